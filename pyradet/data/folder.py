"""Finding files in a dataset folder, however the labelling tool spelled their paths."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from ..errors import UserError, some
from .images import IMAGE_SUFFIXES

SPLITS = ("train", "val", "test")
_IMAGE_FOLDERS = {"images", "jpegimages", "img", "imgs", "data"}
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_named(*texts: str) -> str | None:
    """The split that the first telling name speaks of: `instances_val2017` and `Valid` both give `val`."""
    for text in texts:
        for word in re.findall("[a-z]+", text.lower()):
            if word in _SPLIT_WORDS:
                return _SPLIT_WORDS[word]
    return None


def walk(root: Path) -> Iterator[str]:
    """Every file below `root` in a stable order, through links, without hidden files and archive litter."""
    ancestors: dict[str, set[str]] = {str(root): set()}
    for folder, folders, files in os.walk(root, followlinks=True):
        above, real = ancestors.pop(folder), os.path.realpath(folder)
        if real in above:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        ancestors.update({os.path.join(folder, name): above | {real} for name in folders})
        yield from (os.path.join(folder, name) for name in sorted(files) if not name.startswith("."))


def path_parts(name: str) -> list[str]:
    """A path's components, without regard to case, separator or Unicode form."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")


def shared_tail(first: list[str], second: list[str]) -> int:
    """How many trailing components two paths have in common."""
    return len(os.path.commonprefix([first[::-1], second[::-1]]))


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[str]:
        return list(walk(self.root))

    def ending(self, *suffixes: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(suffixes)]

    @cached_property
    def images(self) -> list[str]:
        return self.ending(*IMAGE_SUFFIXES)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for image in self.images:
            index[path_parts(os.path.splitext(image)[0])[-1]].append(image)
        return index

    def split_of(self, file: str | Path) -> str | None:
        """The split that the file's folders name, the innermost first."""
        return split_named(*reversed(str(file)[len(str(self.root)) :].split(os.sep)[:-1]))

    @cached_property
    def _split_folders(self) -> set[str | None]:
        """The splits that keep their images in a folder of their own."""
        return {self.split_of(image) for image in {os.path.dirname(image): image for image in self.images}.values()}

    def with_stem(self, stem: str) -> list[str]:
        return self._by_stem.get(path_parts(stem)[-1], [])

    def named(self, name: str) -> list[str]:
        """The images whose paths end most like `name`."""
        wanted = path_parts(name)
        images = self.with_stem(os.path.splitext(wanted[-1])[0])
        tails = [shared_tail(path_parts(image), wanted) for image in images]
        return [image for image, tail in zip(images, tails, strict=True) if tail and tail == max(tails)]

    def nearest(self, images: Iterable[str], label_file: Path, split: str | None, name: str = "") -> str | None:
        """Of several images with one name, the one that `label_file` means.

        A label in one split's folder never takes an image from another's: `train/1.jpg` is not a lost `val/1.jpg`.
        """
        home = self.split_of(label_file) or (split if split in self._split_folders else None)
        images = [image for image in images if home is None or self.split_of(image) in (home, None)]
        if len(images) == 1:
            return images[0]
        label_parts = set(path_parts(str(label_file.parent)))

        def closeness(image: str) -> tuple[bool, int, bool, bool]:
            parts = set(path_parts(os.path.dirname(image)))
            return (
                self.split_of(image) == split,
                len(parts & label_parts),
                os.path.dirname(image) == str(label_file.parent) or bool(parts - label_parts & _IMAGE_FOLDERS),
                bool(name) and image.endswith(name.replace("\\", "/")),
            )

        ranked = sorted(images, key=closeness, reverse=True)
        if len(ranked) > 1 and closeness(ranked[0]) == closeness(ranked[1]):
            raise UserError(f"it could mean any of {some(ranked)}; keep one, or give more of its path")
        return ranked[0] if ranked else None
