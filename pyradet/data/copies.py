"""Telling which images are the same picture: by their bytes, or by their thumbnails and their labels.

N: images    T: the pixels of a thumbnail
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from .audit import read_headers
from .images import THUMBNAIL, Header
from .split import Split

_SAME_LEVELS = 12  # the most by which saving again or resizing moves a thumbnail's grey level
_SAME_PLACE = 0.01  # of the image's size, for the mean corner of its boxes
_NEIGHBOURS = 8
_COARSE = 4  # a thumbnail is first compared at this size, which a k-d tree can search


def digest(file: str) -> str:
    """Names a file by its content: its length, which is quick to compare, and a hash."""
    with open(file, "rb") as stream:
        return f"{os.path.getsize(file)}-{hashlib.file_digest(stream, 'sha256').hexdigest()[:16]}"


def among(files: Sequence[str], digests: Sequence[str]) -> np.ndarray:
    """(N,): which files have one of these digests. Only those of the right length are read."""
    wanted = set(digests)
    lengths = {int(item.partition("-")[0]) for item in digests}
    return np.array([_length(file) in lengths and digest(file) in wanted for file in files], bool)


def _length(file: str) -> int | None:
    try:
        return os.path.getsize(file)
    except OSError:
        return None  # the audit reports it


def first_with_same_bytes(files: Sequence[str]) -> np.ndarray:
    """(N,): for each file, the first that has its content."""
    by_length = defaultdict(list)
    for index, file in enumerate(files):
        by_length[_length(file)].append(index)
    first = np.arange(len(files))
    for length, group in by_length.items():
        seen: dict[str, int] = {}
        for index in group if length and len(group) > 1 else ():
            first[index] = seen.setdefault(digest(files[index]), index)
    return first


class Thumbnails:
    """Each image's thumbnail, decoded once."""

    def __init__(self) -> None:
        self._known: dict[str, bytes] = {}

    def keep(self, files: Sequence[str], headers: Sequence[object]) -> None:
        for file, header in zip(files, headers, strict=True):
            if isinstance(header, Header) and header.thumbnail:
                self._known[file] = header.thumbnail

    def of(self, files: Sequence[str]) -> np.ndarray:
        """uint8 (N, T). An unreadable image is black."""
        unknown = [file for file in files if file not in self._known]
        self.keep(unknown, read_headers(unknown, verify=True))
        black = bytes(THUMBNAIL**2)
        joined = b"".join(self._known.get(file, black) for file in files)
        return np.frombuffer(joined, np.uint8).reshape(len(files), THUMBNAIL**2)


def _levels_agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    difference = np.maximum(first, second) - np.minimum(first, second)  # unsigned
    return (difference.max(-1) <= _SAME_LEVELS) & (difference.mean(-1) <= _SAME_LEVELS / 4)


def look_the_same(files: Sequence[str]) -> bool:
    thumbnails = Thumbnails().of(files)
    return bool(_levels_agree(thumbnails, thumbnails[:1]).all())


def neighbours(queries: np.ndarray, known: np.ndarray, radius: float) -> np.ndarray:
    """(Q, K): for each query thumbnail, the nearest known ones that may be within `radius` of it, or else -1."""
    from scipy.spatial import KDTree  # slow to import, and many datasets do without it

    def coarse(thumbnails: np.ndarray) -> np.ndarray:
        block = THUMBNAIL // _COARSE
        sums = thumbnails.reshape(-1, _COARSE, block, _COARSE, block).sum((2, 4), dtype=np.float64)
        return sums.reshape(len(thumbnails), -1) / block  # a projection, so no distance grows

    # A tree cannot part equal points, and would compare each with all the others.
    points, first = np.unique(coarse(known), axis=0, return_index=True)
    _, found = KDTree(points).query(coarse(queries), _NEIGHBOURS, eps=1, distance_upper_bound=2 * radius, workers=-1)
    return np.append(first, -1)[found]


def label_signatures(split: Split) -> np.ndarray:
    """(N, 5): each image's count of objects, and their mean box in fractions of its size."""
    objects = split.objects
    boxes = objects["box"] / np.tile(split.sizes.clip(1), 2)[objects["image"]]
    counts = np.diff(split.starts)
    means = [np.bincount(objects["image"], corner, len(split)) / counts.clip(1) for corner in boxes.T]
    return np.column_stack([counts, *means])


def resaved(
    thumbnails: np.ndarray, signatures: np.ndarray, known_thumbnails: np.ndarray, known_signatures: np.ndarray
) -> np.ndarray:
    """(Q,): for each image, the first known one of which it is a resized or re-encoded copy, or else -1.

    The labels must agree too: from a fixed camera, frames with different small objects have one thumbnail.
    """
    best = np.full(len(thumbnails), len(known_thumbnails))
    for candidate in neighbours(thumbnails, known_thumbnails, _SAME_LEVELS / 2 * THUMBNAIL).T:
        same_labels = np.abs(signatures - known_signatures[candidate]).max(1) <= _SAME_PLACE
        is_copy = (candidate >= 0) & same_labels & _levels_agree(thumbnails, known_thumbnails[candidate])
        best = np.where(is_copy, np.minimum(best, candidate), best)
    return np.where(best < len(known_thumbnails), best, -1)


def originals(split: Split, earlier: Split, thumbnails: Thumbnails) -> np.ndarray:
    """(N,): for each of a split's images, the one in `earlier` that it is a copy of, or else -1."""
    from scipy.spatial import KDTree

    if not len(split) or not len(earlier):
        return np.full(len(split), -1)
    files = split.all_files()
    earlier_files = earlier.all_files()
    found = first_with_same_bytes([*earlier_files, *files])[len(earlier) :]
    found[found >= len(earlier)] = -1

    # Only images whose labels have a twin on the other side are decoded.
    signatures = label_signatures(split)
    earlier_signatures = label_signatures(earlier)

    def with_twin(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        distances, _ = KDTree(np.unique(other, axis=0)).query(own, p=np.inf, distance_upper_bound=_SAME_PLACE)
        return np.flatnonzero(np.isfinite(distances))

    rows = with_twin(signatures, earlier_signatures)
    earlier_rows = with_twin(earlier_signatures, signatures)
    if len(rows) and len(earlier_rows):
        small = thumbnails.of([files[row] for row in rows])
        earlier_small = thumbnails.of([earlier_files[row] for row in earlier_rows])
        copies = resaved(small, signatures[rows], earlier_small, earlier_signatures[earlier_rows])
        found[rows] = np.where((copies >= 0) & (found[rows] < 0), earlier_rows[copies], found[rows])
    return found
