"""Which images are so alike that validating on one, after training on another, would prove little.

N: images    T: the pixels of a thumbnail
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .copies import first_with_same_bytes, label_signatures, neighbours, resaved
from .folder import plain, stem_of
from .images import THUMBNAIL
from .split import Split

_NEAR_COPY = 0.97  # the correlation of two thumbnails
_NEXT_FRAME = 0.75  # the same, for images whose numbers follow each other
_FOOTAGE = 0.7  # in footage, a frame differs from the next by at most this share of what it does from a distant one
_LEAST_FOOTAGE = 8  # frames, below which that could be chance


class Kinship(NamedTuple):
    copies: np.ndarray  # (N,): a number that the copies of one picture share
    groups: np.ndarray  # (N,): one that they also share with near-copies, and with the frames of one run
    lateness: np.ndarray  # (N,): how far along its numbered sequence each image is, from 0 to 1


def photograph_name(file: str) -> str:
    """Roboflow names the augmented copies of one photograph `NAME.rf.HASH.jpg`."""
    return plain(stem_of(file)).split(".rf.")[0]


def kinship(split: Split, thumbnails: np.ndarray) -> Kinship:
    files = split.all_files()
    everyone = np.arange(len(files))
    first_named: dict[str, int] = {}
    names = (photograph_name(file) if ".rf." in file else file for file in files)
    namesakes = np.array([first_named.setdefault(name, index) for index, name in enumerate(names)])

    # Only an image that is no copy itself has copies. Otherwise slow footage would chain into one picture.
    signatures = label_signatures(split)
    original = resaved(thumbnails, signatures, thumbnails, signatures)
    original = np.where((original >= 0) & (original[original] == original), original, everyone)
    copy_links = [first_with_same_bytes(files), namesakes, original]

    patterns = _patterns(thumbnails)
    previous = everyone.copy()
    lateness = np.zeros(len(files))
    for sequence in _sequences(files):
        follows = _follows(patterns[sequence])
        previous[sequence[1:][follows]] = sequence[:-1][follows]
        lateness[sequence] = np.linspace(0, 1, len(sequence))
    group_links = [*copy_links, previous, *_near_copies(patterns)]
    return Kinship(_components(copy_links), _components(group_links), lateness)


def _components(links: Sequence[np.ndarray]) -> np.ndarray:
    """Each link (N,) joins every image to one other, or to itself."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(links[0])
    sources = np.tile(np.arange(count), len(links))
    graph = coo_array((np.ones(len(sources), bool), (sources, np.concatenate(links))), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _patterns(thumbnails: np.ndarray) -> np.ndarray:
    """(N, T), without brightness and contrast: the product of two is their correlation."""
    patterns = thumbnails.astype(np.float32)
    patterns -= patterns.mean(1, keepdims=True)
    return patterns / np.linalg.norm(patterns, axis=1, keepdims=True).clip(1)


def _near_copies(patterns: np.ndarray) -> list[np.ndarray]:
    everyone = np.arange(len(patterns))
    mirrored = patterns.reshape(-1, THUMBNAIL, THUMBNAIL)[:, :, ::-1].reshape(patterns.shape)
    links = []
    for view in (patterns, mirrored):
        for candidate in neighbours(view, patterns, np.sqrt(2 - 2 * _NEAR_COPY)).T:
            correlation = np.einsum("nt,nt->n", view, patterns[candidate])
            links.append(np.where((candidate >= 0) & (correlation >= _NEAR_COPY), candidate, everyone))
    return links


def _sequences(files: Sequence[str]) -> list[np.ndarray]:
    """The images of each folder whose names differ only in their numbers, in the order of those."""
    sequences = defaultdict(list)
    for index, file in enumerate(files):
        name = re.sub(r"^[0-9a-f]{8}-", "", photograph_name(file))  # Label Studio's prefix
        numbers = [int(digits) for digits in re.findall(r"\d{1,18}", name)]
        sequences[os.path.dirname(file), re.sub(r"\d+", "0", name)].append((numbers, index))
    return [np.array([index for _, index in sorted(items)]) for items in sequences.values() if len(items) > 1]


def _follows(patterns: np.ndarray) -> np.ndarray:
    """(N - 1,): whether each image of a sequence continues the one before, as a video's frames do."""
    to_next = np.linalg.norm(patterns[1:] - patterns[:-1], axis=1)
    follows = to_next <= np.sqrt(2 - 2 * _NEXT_FRAME)
    if len(patterns) >= _LEAST_FOOTAGE:  # a moving camera's frames are alike only in comparison
        to_distant = np.median(np.linalg.norm(patterns - np.roll(patterns, len(patterns) // 2, 0), axis=1))
        if np.median(to_next) <= _FOOTAGE * to_distant:
            follows |= to_next <= (1 + _FOOTAGE) / 2 * to_distant
    return follows
