"""Choosing validation images for a dataset that has none.

Kindred images stay together, and every class stays in training. Among the groups, a hash of the file names decides,
so that the choice survives moving the folder, and mostly survives adding images.
"""

import hashlib
from collections import defaultdict

import numpy as np

from .kinship import kinship, photograph_name
from .split import Split

DEFAULT_SHARE = 0.2
_TOLERANCE = 0.25  # of the share


def name_ranks(split: Split) -> np.ndarray:
    """(N,): a number from 0 to 1 for each image, by its name alone."""
    names = (photograph_name(file).encode(errors="surrogateescape") for file in split.all_files())
    return np.array([int.from_bytes(hashlib.sha256(name).digest()[:6]) / 2**48 for name in names])


def _members(numbers: np.ndarray) -> list[np.ndarray]:
    """The indices that share each number."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)


class _Choice:
    """The images taken so far, and how many more of each class's images training can spare."""

    def __init__(self, split: Split, share: float) -> None:
        self.taken = np.zeros(len(split), bool)
        self.count = 0
        self.has_objects = False
        objects = split.objects[~split.objects["crowd"]]
        self._classes_of = defaultdict(list)
        pairs = np.unique(np.column_stack([objects["image"], objects["label"]]), axis=0)
        for image, label in pairs.tolist():
            self._classes_of[image].append(label)
        images_by_class = np.bincount(pairs[:, 1], minlength=len(split.classes))
        self._spare = images_by_class - np.ceil(images_by_class * (1 - share) / 2).astype(int)

    def labels_of(self, images: np.ndarray) -> list[int]:
        return [label for image in images.tolist() for label in self._classes_of.get(image, ())]

    def take(self, images: np.ndarray, limit: float) -> None:
        """Unless that would pass `limit` images in all, or leave training short of a class."""
        if self.taken[images].any() or self.count + len(images) > min(limit, len(self.taken) - 1):
            return
        labels, counts = np.unique(np.array(self.labels_of(images), int), return_counts=True)
        if (counts <= self._spare[labels]).all():
            self._spare[labels] -= counts
            self.taken[images] = True
            self.count += len(images)
            self.has_objects |= len(labels) > 0


def choose(split: Split, thumbnails: np.ndarray, share: float) -> np.ndarray:
    """(N,): whether each image is held out. None is, if all are one picture or each is a class's only one."""
    kin = kinship(split, thumbnails)
    ranks = name_ranks(split)
    target = max(1.0, share * len(split))
    least = (1 - _TOLERANCE) * target
    most = (1 + _TOLERANCE) * target
    choice = _Choice(split, share)

    # A group is ranked by its first image, so that a large one is no likelier than a small one.
    groups = sorted(_members(kin.groups), key=lambda images: ranks[images[0]])
    for images in groups:
        if ranks[images[0]] <= share or choice.count < least:
            choice.take(images, most)
    # With a few long videos, a whole one is better than the right share.
    for images in sorted(groups, key=len):
        if choice.count < least:
            choice.take(images, max(most, len(split) / 2))

    # What is left is too large to take whole. Its last frames have only one neighbour in training.
    pictures = sorted(_members(kin.copies), key=lambda images: (-kin.lateness[images].min(), ranks[images[0]]))
    if choice.count < least:
        sizes = np.bincount(kin.groups)
        for images in sorted(pictures, key=lambda images: sizes[kin.groups[images[0]]] <= most):
            if choice.count < round(target):
                choice.take(images, most if choice.count else len(split))
    for images in (*groups, *pictures):
        if not choice.has_objects and choice.labels_of(images):
            choice.take(images, max(most + 1, len(split) / 2))
    return choice.taken
