"""Which of a split's images and classes a results file means. What it literally says wins, and nothing is guessed."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..data.folder import path_parts, plain, split_named, stem_of
from ..data.labels import class_name
from ..data.split import Split
from ..errors import UserError, some

Key = tuple[str | None, int | str | None]  # a name and an id, either of which a result may lack


class Images:
    """Finds a split's images. `others` are the dataset's images in other splits, which a name may mean instead."""

    def __init__(self, split: Split, others: Sequence[str] = ()) -> None:
        self.split = split
        self.files = [*split.all_files(), *others]
        self._by_path = {file: index for index, file in reversed(list(enumerate(self.files)))}
        self._by_ending = defaultdict(list)  # by each run of a path's last components
        folders = [path_parts(os.path.dirname(file)) for file in self.files]
        for index, file in enumerate(self.files):
            parts = path_parts(file)
            for start in range(len(parts)):
                self._by_ending[tuple(parts[start:])].append(index)
        above = len(os.path.commonprefix(folders)) if folders else 0
        self._telling_folders = {name for parts in folders for name in parts[above:]}

    def find(self, keys: Sequence[Key], notes: list[str]) -> dict[Key, int]:
        """Each key's index in the split. Names count before ids, which differ from one export to the next."""
        found = {key: self._named(key[0]) for key in keys if key[0]}
        by_id = self._by_id([id_ for name, id_ in keys if not name], notes)
        found |= {key: by_id.get(str(key[1])) for key in keys if not key[0]}
        if unknown := [name or id_ for (name, id_), index in found.items() if index is None]:
            cure = "" if self.split.has_ids else " Where results have no file_name, image_id must be the file's stem."
            raise UserError(
                f"the ground truth has no such images: {some(unknown)}. Check the dataset and --split.{cure}"
            )
        claims = Counter(index for index, _ in {(index, name) for (name, _), index in found.items() if name})
        if shared := [name for (name, _), index in found.items() if claims[index] > 1]:
            raise UserError(f"different file names lead to one image of the ground truth: {some(shared)}.")
        return {key: index for key, index in found.items() if index is not None}

    def _named(self, name: str) -> int | None:
        index = self._by_path.get(os.path.abspath(name))
        if index is not None:
            return index if index < len(self.split) else None
        parts = path_parts(name)
        for start in range(len(parts)):
            candidates = self._by_ending.get(tuple(parts[start:]), [])
            if not candidates:
                continue
            # The folder that did not match must not be one that tells the dataset's images apart.
            dropped = parts[start - 1] if start else ""
            own = [index for index in candidates if index < len(self.split)]
            if not own or dropped in self._telling_folders or self._in_other_split(dropped, own[0]):
                return None
            if len(own) > 1:
                raise UserError(f"several images are called {name}; give more of its path in file_name.")
            return own[0]
        return None

    def _in_other_split(self, folder: str, index: int) -> bool:
        own = split_named(*path_parts(self.files[index])[-2:-4:-1])
        named = split_named(folder)
        return own is not None and named is not None and own != named

    def _by_id(self, ids: Sequence[int | str | None], notes: list[str]) -> dict[str, int]:
        """By the ground truth's own ids where it has them, and otherwise by the files' stems."""
        own = {str(self.split.image_id(index)): index for index in range(len(self.split))} if self.split.has_ids else {}
        if all(str(id_) in own for id_ in ids):
            return own
        by_stem = defaultdict(list)
        for index, file in enumerate(self.files[: len(self.split)]):
            by_stem[_stem_key(stem_of(file.replace("\\", "/")))].append(index)
        candidates = {str(id_): by_stem.get(_stem_key(str(id_)), []) for id_ in ids}
        if own and not all(candidates.values()):
            return own
        if ambiguous := [id_ for id_, indices in candidates.items() if len(indices) > 1]:
            raise UserError(f"several images have the stem {some(ambiguous)}; give each result a file_name.")
        if own:
            notes.append("Its image ids are not the ground truth's, and are read as the files' stems.")
        return {id_: indices[0] for id_, indices in candidates.items() if indices}


def _stem_key(stem: str) -> str:
    """`000012.jpg` has the id 12."""
    return stem.lstrip("0") or "0" if stem.isdecimal() else plain(stem)


def find_classes(keys: Sequence[Key], split: Split, notes: list[str]) -> tuple[dict[Key, int], list[dict[Key, int]]]:
    """Each key's class index, and any other numbering that the ids would fit as well.

    Only COCO's files give classes ids. For other formats, tools count the classes from 0 or from 1.
    """
    labels = {name: label for label, name in enumerate(split.classes)}
    numberings = [split.category_ids]
    if not split.has_ids:
        first = min(split.category_ids, default=0)
        numberings.append({id_ + (-1 if first else 1): name for id_, name in split.category_ids.items()})
    readings = []
    for numbering in numberings:
        by_id = {str(id_): name for id_, name in numbering.items()}
        names = [class_name(name) if name else by_id.get(str(id_), "") for name, id_ in keys]
        readings.append({key: labels.get(name, -1) for key, name in zip(keys, names, strict=True)})
    fitting = [reading for reading in readings if -1 not in reading.values()]
    if not fitting:
        unknown = [name or id_ for (name, id_), label in readings[0].items() if label < 0]
        raise UserError(f"the ground truth has no such classes: {some(unknown)}. Check the dataset and --split.")
    if fitting[0] is not readings[0]:
        notes.append(f"Its class ids fit only if they count from {min(numberings[1])}, and are read so.")
    return fitting[0], [reading for reading in fitting[1:] if reading != fitting[0]]
