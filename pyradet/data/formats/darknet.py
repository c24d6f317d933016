"""YOLO labels without a `data.yaml`: Darknet's `obj.data` and lists, or labelImg's and Label Studio's class lists."""

import os
from collections import defaultdict
from pathlib import Path

from ...errors import UserError, some
from ..folder import Folder, split_named, stem_of, written_path
from ..images import IMAGE_SUFFIXES
from ..labels import Labels, file_start, read_lines
from . import yolo_paths, yolo_text
from .yolo_text import ClassNames, TextReader


def _descriptions(folder: Folder) -> list[str]:
    return [file for file in folder.ending(".data") if b"names" in file_start(file)]


def describes(folder: Folder) -> bool:
    return bool(_descriptions(folder)) or any(map(yolo_text.is_class_list, folder.files))


class _ClassLists:
    """Each label file is numbered by the nearest list: in its own folder, or else in one above it."""

    def __init__(self, files: list[str]) -> None:
        self.lists = {file: yolo_text.read_class_list(file) for file in files}
        self._by_folder = defaultdict(list)
        for file in files:
            self._by_folder[os.path.dirname(file)].append(file)
        self._found: dict[str, ClassNames] = {}

    def merged(self) -> ClassNames:
        names = dict.fromkeys(name for own in self.lists.values() for name in own.values())
        return dict(enumerate(names)) if len(self.lists) > 1 else next(iter(self.lists.values()))

    def names_for(self, text: str) -> ClassNames:
        home = os.path.dirname(text)
        if home not in self._found:
            above = (self._by_folder.get(str(folder)) for folder in Path(text).parents)
            files = next(filter(None, above), list(self.lists))
            longest = max((self.lists[file] for file in files), key=len)
            if not all(self.lists[file].items() <= longest.items() for file in files):
                raise UserError(f"its classes could be those of any of {some(files, 3)}; put the right list beside it")
            self._found[home] = longest
        return self._found[home]


def read(folder: Folder, description: Path | None = None) -> tuple[Folder, dict[str, Labels]]:
    """Returns the folder, widened to any images that the lists name outside it, and the splits."""
    descriptions = [str(description)] if description else _descriptions(folder)
    if len(descriptions) > 1:
        raise UserError(
            f"{folder.root}: several files describe a dataset ({some(descriptions)}); give the path of one."
        )
    splits: dict[str, Labels] = defaultdict(Labels)
    if descriptions:
        lists, class_files = _read_description(Path(descriptions[0]), splits)
    else:
        lists = [(str(split_named(stem_of(file))), file) for file in folder.ending(".txt") if _is_split_list(file)]
        class_files = list(filter(yolo_text.is_class_list, folder.files))
    if outside := {tree for _, file in lists for tree in yolo_text.listed_trees(file)} - {str(folder.root)}:
        folder = Folder(folder.root, *outside)

    class_lists = _ClassLists(class_files)
    reader = TextReader(folder, class_lists.names_for)
    images: dict[str, list[str]] = defaultdict(list)
    for split, file in lists:
        images[split] += yolo_text.read_image_list(file, folder, splits[split])
    if not lists:
        labelled_folders = {os.path.dirname(image) for image in folder.images if reader.candidates(image)}
        for image in folder.images:
            # Where no image has labels, all are kept, so that the label files that fit none are reported.
            if os.path.dirname(image) in labelled_folders or not labelled_folders:
                images[folder.split_of(image) or "train"].append(image)
    for split in images:
        splits[split].category_ids = class_lists.merged()
    reader.read(images, splits)
    return folder, splits


def _is_split_list(file: str) -> bool:
    if split_named(stem_of(file)) is None or stem_of(file).lower() == "trainval":
        return False
    first_line = file_start(file).decode("utf-8-sig", errors="ignore").strip().partition("\n")[0]
    return first_line.strip().lower().endswith(IMAGE_SUFFIXES)


def _read_description(file: Path, splits: dict[str, Labels]) -> tuple[list[yolo_paths.Entry], list[str]]:
    """Each split's list, and the class list. Darknet's paths start where it was run, usually the folder above."""
    try:
        settings = [line.partition("=") for line in read_lines(file) if not line.startswith(("#", ";"))]
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    values = {key.strip().lower(): value.strip() for key, _, value in settings}
    lists = []
    for key, value in values.items():
        if split := split_named(key) if key != "eval" else None:  # `eval` names a metric
            if path := _find(file, value, splits[split]):
                lists.append((split, path))
            else:
                splits[split].error(file, f"{key}: {value} does not exist; correct it")
    # Darknet's guides give one list as both `train` and `valid` where there is no second.
    lists = [(split, path) for split, path in lists if split == "train" or ("train", path) not in lists]
    class_file = _find(file, values.get("names", ""), splits["train"])
    if class_file is None:
        raise UserError(f"{file}: its `names` file, {values.get('names')}, does not exist.")
    return lists, [class_file]


def _find(file: Path, written: str, labels: Labels) -> str | None:
    """As written; or else the longest ending of the path that is in the description's own folder."""
    for folder in (file.parent, file.parent.parent):
        if os.path.isfile(path := written_path(folder, written)):
            return path
    parts = written.replace("\\", "/").split("/")
    for start in range(1, len(parts)):
        if os.path.isfile(path := written_path(file.parent, "/".join(parts[start:]))):
            labels.note(file, "paths do not exist as written, and are read from its own folder", written)
            return path
    return None
