"""YOLO's text files, one for each image, whichever kind of description lists the images and names the classes."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ...errors import UserError, some
from .. import rle
from ..copies import look_the_same
from ..folder import Folder, split_named, stem_of, written_path
from ..labels import Labels, class_name, file_start, read_lines, read_text
from ..locate import Locator
from ..pairing import Pairing, mirrored_folder
from . import yolo_rows
from .yolo_rows import Row

SUFFIX = ".txt"
ClassNames = dict[int, str]


def recognises(file: str) -> bool:
    words = file_start(file, 400).removeprefix(b"\xef\xbb\xbf").split()[:5]
    return len(words) == 5 and all(word[-1:].isdigit() and word[:1] in b"-+.0123456789" for word in words)


def is_class_list(file: str) -> bool:
    name = os.path.basename(file).lower()
    return name in ("classes.txt", "_darknet.labels") or name.endswith(".names")


def read_class_list(file: str | Path) -> ClassNames:
    try:
        names = [class_name(line) for line in read_text(Path(file)).strip().splitlines()]
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    if not names or "" in names:
        raise UserError(f"{file}: an empty line leaves the classes' numbers unclear. Write one name on each line.")
    return dict(enumerate(names))


def label_path(image: str) -> str:
    """Ultralytics' rule: the last `images` folder becomes `labels`. Without one, the label lies beside the image."""
    folder = os.path.join(os.path.dirname(image), "")
    folder = mirrored_folder(folder, f"{os.sep}images{os.sep}", f"{os.sep}labels{os.sep}") or folder
    return folder + stem_of(image) + SUFFIX


def tree_of(image_folder: str) -> str:
    """The smallest folder that holds both these images and, by `label_path`, their labels."""
    before, found, _ = os.path.join(image_folder, "").rpartition(f"{os.sep}images{os.sep}")
    return before or os.sep if found else image_folder


def read_image_list(file: str, folder: Folder, labels: Labels) -> list[str]:
    """The images in a list. Its names are relative to the list, the dataset or where the trainer was run."""
    try:
        names = read_lines(Path(file))
        if not names and split_named(stem_of(file)) != "test":
            raise UserError("the list names no images")
    except (OSError, UserError) as error:
        labels.error(file, error)
        return []
    places = [[os.path.dirname(file)], [str(folder.root)], [str(folder.root.parent)]]
    matches = Locator(folder).find(names, places)
    images = (labels.resolved(file, name, match) for name, match in zip(names, matches, strict=True))
    return [image for image in images if image is not None]


def listed_trees(file: str) -> set[str]:
    """The trees of the images that a list names as they really are, which may lie outside the dataset's folder."""
    try:
        folders = {os.path.dirname(written_path(os.path.dirname(file), name)) for name in read_lines(Path(file))}
    except (OSError, UserError):
        return set()  # reported when the list is read
    return {tree_of(folder) for folder in folders if os.path.isdir(folder)}


class TextReader:
    """Reads the label file of each image that it is given.

    Args:
        names_for: the class names that hold for a label file.
        long_rows: what rows of more than four numbers are, if the description says: `polygons` or `keypoints`.
    """

    def __init__(self, folder: Folder, names_for: Callable[[str], ClassNames], long_rows: str | None = None) -> None:
        self.folder = folder
        self.names_for = names_for
        self.long_rows = long_rows
        self.texts = [file for file in folder.ending(SUFFIX) if not is_class_list(file)]
        self.pairing = Pairing(folder, self.texts)
        self._literal = {label_path(image) for image in folder.images}

    def candidates(self, image: str) -> list[str]:
        """The files that could hold an image's labels. A fallback never takes what is literally another image's."""
        literal = label_path(image)
        if self.folder.has(literal):
            return [literal]
        beside = os.path.splitext(image)[0] + SUFFIX
        if self.folder.has(beside):
            return [beside]
        spare = [text for text in self.pairing.labels_for(image) if text not in self._literal]
        renamed = mirrored_folder(os.path.dirname(image), "images", "labels")
        return [text for text in spare if os.path.dirname(text) == renamed] or spare

    def read(self, images: Mapping[str, Sequence[str]], splits: Mapping[str, Labels]) -> None:
        """Add each split's `images`, and their objects, to its labels."""
        owners: dict[str, set[str]] = defaultdict(set)  # each label file's images
        long_rows: list[tuple[Labels, Row]] = []
        for split, group in images.items():
            labels = splits[split]
            labels.in_fractions = True
            for image in group:
                if text := self._label_file(image, labels):
                    owners[text].add(image)
                    long_rows += [(labels, row) for row in self._read_file(text, labels.add_image(image), labels)]
        self._add_polygons(long_rows)
        for labels in splits.values():
            self._check_owners(labels, owners)
        self._find_orphans(images, splits)

    def _label_file(self, image: str, labels: Labels) -> str | None:
        texts = self.candidates(image)
        if not texts:
            labels.add_unlabelled(image)
            return None
        labels.label_files.update(texts)
        if len(texts) > 1:
            labels.error(image, f"its labels could be any of {some(texts, 3)}; keep one")
            return None
        if texts[0] not in (label_path(image), os.path.splitext(image)[0] + SUFFIX):
            what = "images have no label file at the usual path, and each fits one other"
            labels.note(self.folder.root, what, f"{self.folder.relative(image)} has {self.folder.relative(texts[0])}")
        return texts[0]

    def _read_file(self, text: str, image: int, labels: Labels) -> list[Row]:
        """Add the boxes, and return the longer rows, whose meaning only the whole dataset can settle."""
        try:
            names = self.names_for(text)
            lines = read_text(Path(text)).splitlines()
        except (OSError, UserError) as error:
            labels.error(text, error)
            return []
        long_rows = []
        for line, content in enumerate(lines, 1):
            if words := content.split():
                try:
                    name, values = yolo_rows.parse(words, names)
                    if len(values) == 4 or self.long_rows == "keypoints":
                        labels.add_object(image, name, yolo_rows.box_of(values))
                    else:
                        long_rows.append(Row(text, line, image, name, values))
                except UserError as error:
                    labels.error(text, f"line {line}: {error}")
        return long_rows

    def _add_polygons(self, rows: list[tuple[Labels, Row]]) -> None:
        doubt = None if self.long_rows else yolo_rows.doubt_about_polygons([row for _, row in rows])
        if doubt:
            labels, first = rows[0]
            message = f"{len(rows)} rows, from line {first.line} here, do not look like polygons: {doubt}"
            labels.error(first.file, f"{message}. If they are polygons, put `task: segment` in the data.yaml")
            return
        for labels, row in rows:
            try:
                mask = [yolo_rows.polygon_of(row.values)]
                labels.add_object(row.image, row.name, rle.bounds(mask), mask=mask)
            except UserError as error:
                labels.error(row.file, f"line {row.line}: {error}")

    @staticmethod
    def _check_owners(labels: Labels, owners: Mapping[str, set[str]]) -> None:
        for text in sorted(labels.label_files):
            images = sorted(owners.get(text, ()))
            if len(images) > 1 and not look_the_same(images):
                labels.error(text, f"it is the label file of different pictures, {some(images, 3)}; rename one")

    def _find_orphans(self, images: Mapping[str, Sequence[str]], splits: Mapping[str, Labels]) -> None:
        """Label files without an image, in the folders that a split's labels are or should be in."""
        homes: dict[str, Labels] = {}
        for split, group in images.items():
            labels = splits[split]
            expected = [label_path(image) for image in labels.unlabelled or group[:1]]
            homes |= {os.path.dirname(text): labels for text in (*expected, *labels.label_files)}
        read = {text for labels in splits.values() for text in labels.label_files}
        for text in self.texts:
            owner = homes.get(os.path.dirname(text))
            if owner is None or text in read or text in self._literal or self.pairing.images_for(text):
                continue
            if recognises(text):
                owner.label_files.add(text)
                owner.missing[os.path.dirname(text)].append(os.path.basename(text))
