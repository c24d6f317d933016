"""Pairing images with label files of the same stem, for the formats that have one file for each image."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence

from ..errors import UserError, some
from .folder import Folder, path_parts, plain, split_named, stem_of, written_path
from .locate import Match

Key = tuple[tuple[str, ...], str]  # the folders that tell files apart, and the stem


def mirrored_folder(folder: str, old: str, new: str) -> str | None:
    """`folder`, with `old` replaced in the last component that holds it: `images_v2/a` gives `labels_v2/a`."""
    before, found, after = folder.rpartition(old)
    return before + new + after if found else None


class Pairing:
    """A label file and an image can be a pair if their stems agree and their folders do not disagree.

    A folder name that occurs among both the images and the labels, such as `cam1` or `train`, must be in both paths.
    One that occurs on one side only, such as `JPEGImages` or `xml`, says what the folder holds, and is passed over.
    """

    def __init__(self, folder: Folder, label_files: Sequence[str]) -> None:
        self.folder = folder
        image_folders = self._named(folder.images)
        label_folders = self._named(label_files)
        on_images = {name for names in image_folders.values() for name in names}
        on_labels = {name for names in label_folders.values() for name in names}
        shared = on_images & on_labels
        self._telling = {
            path: tuple(name for name in names if name in shared)
            for path, names in (image_folders | label_folders).items()
        }
        self._images = self._index(folder.images)
        self._labels = self._index(label_files)

    def _named(self, files: Sequence[str]) -> dict[str, list[str]]:
        """Each folder's components. `Valid` and `val` are one name."""
        names = {}
        for path in set(map(os.path.dirname, files)):
            parts = path_parts(self.folder.relative(os.path.join(path, "")))
            names[path] = [split_named(part) or part if part.isalpha() else part for part in parts]
        return names

    def _key(self, file: str) -> Key:
        return self._telling.get(os.path.dirname(file), ()), plain(stem_of(file))

    def _index(self, files: Sequence[str]) -> dict[Key, list[str]]:
        index = defaultdict(list)
        for file in files:
            index[self._key(file)].append(file)
        return index

    def labels_for(self, image: str) -> list[str]:
        return self._labels.get(self._key(image), [])

    def images_for(self, label_file: str) -> list[str]:
        """Those beside it or in VOC's `JPEGImages`, where there are any."""
        images = self._images.get(self._key(label_file), [])
        home = os.path.dirname(label_file)
        for folder in (home, mirrored_folder(home, "Annotations", "JPEGImages")):
            if near := [image for image in images if os.path.dirname(image) == folder]:
                return near
        return images

    def image_of(self, label_file: str, written: str, written_in: Callable[[str], str]) -> Match:
        """The image of a file that also names it. Tools leave that name stale when files are renamed or copied.

        Args:
            written_in: gives the name inside another label file.
        """
        namesakes = self.images_for(label_file)
        named = self._written(label_file, written) if written else []
        if len(named) != 1:
            return Match(named or namesakes, literal=not written)
        if not namesakes or named[0] in namesakes or plain(stem_of(named[0])) == plain(stem_of(label_file)):
            return Match(named, literal=True)
        # This file is a copy, if that image has one of its own that names it.
        is_copy = any(self._written(other, written_in(other)) == named for other in self.labels_for(named[0]))
        if is_copy and len(namesakes) == 1:
            return Match(namesakes)
        raise UserError(
            f"it names the image '{written}', and is itself named for another, {some(namesakes)}; "
            "correct the name inside it, or rename it"
        )

    def _written(self, label_file: str, written: str) -> list[str]:
        literal = written_path(os.path.dirname(label_file), written)
        if self.folder.has(literal):
            return [literal]
        *folders, name = path_parts(written) or [""]
        # The image's name, in the folders that go with the label file's.
        stand_in = os.path.join(os.path.dirname(label_file), name)
        images = [image for image in self.images_for(stand_in) if plain(os.path.basename(image)) == name]
        if len(images) > 1 and folders:
            return [image for image in images if path_parts(image)[-2] == folders[-1]] or images
        return images
