"""Finding the image that a label file names.

What the file literally says wins. A fallback applies only where that does not exist, has one candidate, and
contradicts nothing in the name. The caller reports it.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from .folder import Folder, path_parts, plain, split_named, written_path
from .images import IMAGE_SUFFIXES

_IMAGE_FOLDERS = ("images", "JPEGImages", "data", "img", "imgs")
Places = Sequence[Sequence[str]]  # groups of folders that a name may be relative to, the likeliest group first


class Match(NamedTuple):
    """One candidate is the answer; none means that the image is missing, and several that the name is ambiguous."""

    candidates: list[str]
    literal: bool = False


class Locator:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def places(self, label_file: Path, tag: str) -> Places:
        """Where exports keep the images of one label file. `tag`, such as `instances_val2017`, says whose they are."""
        split = split_named(tag) or self.folder.split_of(label_file)
        own = []  # folders that are called by this split's name
        tagged = []  # those whose whole name is in the tag
        for folder in self.folder.image_folders:
            name = os.path.basename(folder)
            if split and split_named(name) == split:
                own.append(folder)
            if plain(f"_{tag}").endswith(plain(f"_{name}")):
                tagged.append(folder)
        home = str(label_file.parent)
        shared = [home, os.path.dirname(home), str(self.folder.root)]
        groups = [[home], tagged, self._inner(tagged), own, self._inner(own)]
        for folder in shared:
            groups += [[folder], self._inner([folder])]
        return [group for group in dict.fromkeys(map(tuple, groups)) if group]

    @staticmethod
    def _inner(folders: Sequence[str]) -> list[str]:
        inner = (os.path.join(folder, name) for folder in folders for name in _IMAGE_FOLDERS)
        return [folder for folder in inner if os.path.isdir(folder)]

    def find(self, names: Sequence[str], places: Places, split: str | None = None) -> list[Match]:
        """The images that one file names. No fallback takes an image from the folder of another split."""
        matches = [self._literal(name, places) for name in names]
        # If some names hold as written then the dataset has not moved, and a folder in a relative name is meant.
        moved = not any(match.candidates for match in matches)
        for position, name in enumerate(names):
            if not matches[position].candidates:
                matches[position] = Match(self._fallback(name, places, split, moved=moved))
        # Two different names are two images. Neither may fall back on the other's.
        pairs = {(match.candidates[0], name) for match, name in zip(matches, names, strict=True) if match.candidates}
        claims = Counter(image for image, _ in pairs)
        for position, match in enumerate(matches):
            if not match.literal and len(match.candidates) == 1 and claims[match.candidates[0]] > 1:
                matches[position] = Match([])
        return matches

    def _literal(self, name: str, places: Places) -> Match:
        for group in places:
            paths = dict.fromkeys(written_path(folder, name) for folder in group)
            if existing := [path for path in paths if self.folder.has(path)]:
                return Match(existing, literal=True)
        return Match([])

    def _fallback(self, name: str, places: Places, split: str | None, *, moved: bool) -> list[str]:
        parts = path_parts(name)
        if not parts:
            return []
        # The name is whole, but is spelled otherwise or leaves its first folders out.
        found = self._at(parts, places) or self._of_split(self._by_ending.get("/".join(parts), []), split)
        is_foreign = re.match(r"[/\\]|\w+:|\.\.[/\\]", name)  # absolute, a URL, or above the dataset
        if found or not (moved or is_foreign):
            return found
        # The name starts with folders on another machine.
        for start in range(1, len(parts)):
            dropped = parts[start - 1]
            if not self._is_folder_in(dropped, places) or dropped in map(plain, _IMAGE_FOLDERS):
                found = self._at(parts[start:], places)
                found = self._of_split(found, split_named(dropped))
            if found:
                return self._of_split(found, split)
        return []

    def _at(self, parts: list[str], places: Places) -> list[str]:
        for group in places:
            paths = ("/".join([*path_parts(folder), *parts]) for folder in group)
            if found := [image for path in paths for image in self._by_path.get(path, [])]:
                return found
        return []

    def _is_folder_in(self, name: str, places: Places) -> bool:
        """If `cam2` is here, then `cam2/1.jpg` can be nowhere else."""
        return any(plain(os.path.join(folder, name)) in self._folders for group in places for folder in group)

    def _of_split(self, images: list[str], split: str | None) -> list[str]:
        """`train/1.jpg` is not a lost `val/1.jpg`, unless the validation images have no folder of their own."""
        if split not in self._splits_with_folders:
            return images
        own = [image for image in images if self.folder.split_of(image) == split]
        return own or [image for image in images if self.folder.split_of(image) is None]

    @cached_property
    def _splits_with_folders(self) -> set[str]:
        splits = (split_named(self.folder.relative(folder)) for folder in self.folder.image_folders[1:])
        return {split for split in splits if split}

    @cached_property
    def _folders(self) -> set[str]:
        return set(map(plain, self.folder.image_folders))

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        """By the whole path, with and without its extension."""
        index = defaultdict(list)
        for image in self.folder.images:
            path = "/".join(path_parts(image))
            index[path].append(image)
            bare = os.path.splitext(path)[0]
            if not bare.endswith(IMAGE_SUFFIXES):  # `a.jpg` does not name `a.jpg.png`
                index[bare].append(image)
        return index

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """By each run of last components that lies within the dataset."""
        index: dict[str, list[str]] = defaultdict(list)
        above = len(path_parts(str(self.folder.root)))
        for path, images in self._by_path.items():
            parts = path.split("/")
            for start in range(min(above, len(parts) - 1), len(parts)):
                index["/".join(parts[start:])] += images
        return index
