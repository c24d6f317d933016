"""The files in a dataset folder, and what their paths say about splits."""

import os
import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from .images import IMAGE_SUFFIXES

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@lru_cache(maxsize=4096)
def split_named(*texts: str) -> str | None:
    """The split that the first telling name speaks of: `instances_val2017` and `Valid` both give `val`."""
    for text in texts:
        for word in re.findall("[a-z]+", text.lower()):
            if word in _SPLIT_WORDS:
                return _SPLIT_WORDS[word]
    return None


def walk(root: str | Path) -> Iterator[str]:
    """Every file below `root` in a stable order, through links, without hidden files and archive litter."""
    ancestors: dict[str, set[str]] = {str(root): set()}
    for folder, folders, files in os.walk(root, followlinks=True):
        above = ancestors.pop(folder)
        real = os.path.realpath(folder)
        if real in above:  # a link back to a folder that holds it
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        ancestors.update({os.path.join(folder, name): above | {real} for name in folders})
        yield from (os.path.join(folder, name) for name in sorted(files) if not name.startswith("."))


def plain(path: str) -> str:
    """A path without what only its spelling adds: case, separator, Unicode form and percent-encoding."""
    return unicodedata.normalize("NFC", unquote(path)).casefold().replace("\\", "/")


def path_parts(path: str) -> list[str]:
    """The components of a `plain` path that name something."""
    return [part for part in plain(path).split("/") if part not in ("", ".", "..")]


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def is_within(path: str | Path, folder: str | Path) -> bool:
    """Of absolute paths, as they are written."""
    return f"{path}{os.sep}".startswith(os.path.join(folder, ""))


def written_path(base: str | Path, name: str) -> str:
    """What `name` literally means from `base`. An absolute name stands alone."""
    return os.path.normpath(os.path.join(base, name.replace("\\", "/")))


class Folder:
    """A listing of `root`, and of any other trees that the dataset's description points to. All paths are absolute."""

    def __init__(self, root: Path, *others: str) -> None:
        self.root = root
        self.trees = [str(root)]
        for tree in sorted(others):  # a folder sorts before those within it
            if not any(is_within(tree, known) for known in self.trees):
                self.trees.append(tree)

    @cached_property
    def files(self) -> list[str]:
        return list(dict.fromkeys(file for tree in self.trees for file in walk(tree)))

    @cached_property
    def _listed(self) -> set[str]:
        return set(self.files)

    def has(self, path: str) -> bool:
        """Whether this is a file. The disk is asked only about paths that the listing does not cover."""
        if path in self._listed:
            return True
        covered = is_within(path, self.root) and f"{os.sep}." not in path
        return not covered and os.path.isfile(path)

    def ending(self, *suffixes: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(suffixes)]

    @cached_property
    def images(self) -> list[str]:
        return self.ending(*IMAGE_SUFFIXES)

    @cached_property
    def image_folders(self) -> list[str]:
        """Every folder with an image in it or below it, up to the root."""
        folders: set[str] = set()
        for folder in set(map(os.path.dirname, self.images)):
            while folder not in folders and is_within(folder, self.root):
                folders.add(folder)
                folder = os.path.dirname(folder)
        return sorted(folders)

    def relative(self, path: str | Path) -> str:
        """From the root; a path outside it stays whole."""
        return str(path).removeprefix(os.path.join(self.root, ""))

    def split_of(self, file: str | Path) -> str | None:
        """The split that the file's folders name, the innermost first."""
        folders = self.relative(file).split(os.sep)[:-1]
        return split_named(*reversed(folders))
