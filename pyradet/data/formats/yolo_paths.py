"""Where a `data.yaml`'s entries lead. As written they win; exports also keep paths from another machine."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..folder import Folder, is_within, split_named, written_path
from ..labels import Labels
from .yolo_text import listed_trees, tree_of

Entry = tuple[str, str]  # a split, and a folder or a list of its images
_ROBOFLOW_VAL = "../valid/images"  # Roboflow writes all three entries, whichever splits the export has


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")]


def _is_absolute(path: str) -> bool:
    return re.match(r"[/\\]|[A-Za-z]:", path) is not None


def _literal(root: str, entry: str) -> str | None:
    """As Ultralytics reads it: from the root, or failing that without one leading `../`."""
    paths = [written_path(root, entry), written_path(root, entry.replace("\\", "/").removeprefix("../"))]
    return next(filter(os.path.exists, paths), None)


def _root(file: Path, written: str, entries: Sequence[Entry]) -> tuple[str, bool]:
    """The folder that `path` means, and whether that is as written."""
    home = str(file.parent)
    written = os.path.expanduser(written)
    literal = [
        path for path in (written_path(home, written), written_path(os.getcwd(), written)) if os.path.isdir(path)
    ]
    # The dataset may have moved together with the file, and still have the name that `path` ends with.
    parts = _parts(written)
    places = (home, os.path.dirname(home), os.path.join(home, "datasets"))
    moved = [os.path.join(place, *parts[start:]) for start in range(len(parts)) for place in places]
    for root in literal or [*moved, home]:
        if any(_literal(root, entry) for _, entry in entries if not _is_absolute(entry)):
            return root, bool(literal)
    return (literal[0], True) if literal else (home, False)


def locate(file: Path, written_root: str, entries: Sequence[Entry], splits: Mapping[str, Labels]) -> list[Entry]:
    """The path of each entry that can be found. Fallbacks and absences are recorded in `splits`."""
    root, is_literal = _root(file, written_root, entries)
    if not is_literal and entries:
        splits[entries[0][0]].warn(file, f"its path {written_root} does not exist, so {root} is read")
    literal = {entry: _literal(root, entry) for _, entry in entries}
    # If a plain relative entry holds then the dataset has not moved, and every folder in another one is meant.
    in_place = any(path and not _is_absolute(entry) and not entry.startswith("..") for entry, path in literal.items())
    lost = [_parts(entry) for entry, path in literal.items() if path is None and not entry.startswith("..")]
    shared = len(os.path.commonprefix(lost)) if len(lost) > 1 else 0

    located = []
    for split, entry in entries:
        path = literal[entry]
        if path is None and (_is_absolute(entry) or entry.startswith("..") or not in_place):
            path = _moved(root, _parts(entry), shared)
            if path is not None:
                splits[split].warn(file, f"{split}: {entry} does not exist, so {path} is read")
        if path is not None:
            located.append((split, path))
        elif split == "test" or entry == _ROBOFLOW_VAL:
            splits[entries[0][0]].warn(file, f"{split}: {entry} does not exist, so there is no such split")
        else:
            splits[split].error(file, f"{split}: {entry} does not exist, from {root}; correct it")
    return located


def _moved(root: str, parts: list[str], shared: int) -> str | None:
    """The longest ending of a path that exists in `root`.

    What is cut off must only say where the dataset was: either all the lost entries start with it, or the rest still
    names the split. So `holdout/images` never becomes `images`.
    """
    for start in range(len(parts)):
        rest = parts[start:]
        names_split = split_named(*rest) is not None or rest[-1].endswith(".txt")
        path = os.path.join(root, *rest)
        if (start <= shared or names_split) and os.path.exists(path):
            return path
    return None


def folder_of(paths: Sequence[str], file: Path, given: Folder | None) -> Folder:
    """A listing that covers the located `paths` and their labels, and not all that a distant YAML file lies among."""
    tops = [_top(path) for path in paths] or [str(file.parent)]
    listed = {tree for path in paths if os.path.isfile(path) for tree in listed_trees(path)}
    home = given.root if given else file.parent
    inside = [top for top in tops if is_within(top, home)]
    if not inside:
        return Folder(Path(tops[0]), *tops, *listed)
    return Folder(home if given else Path(os.path.commonpath(inside)), *tops, *listed)


def _top(path: str) -> str:
    """The dataset's own folder, from that of a split's images: `pets/train/images` gives `pets`."""
    top = tree_of(path) if os.path.isdir(path) else os.path.dirname(path)
    for _ in range(2):
        name = os.path.basename(top).lower()
        if name.startswith("images") or (name.isalpha() and split_named(name)):
            top = os.path.dirname(top)
    return top
