"""Several datasets as one: classes are joined by name, and splits by theirs."""

from collections.abc import Mapping, Sequence

import numpy as np

from . import copies
from .split import Packed, Split


def joined_classes(parts: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """Each class's id. The first dataset to have a class gives it its place, and its id unless that is taken."""
    ids: dict[str, int] = {}
    for part in parts:
        for name, id_ in part.items():
            if name not in ids:
                ids[name] = max(ids.values()) + 1 if id_ in ids.values() else id_
    return ids


def _joined_bytes(parts: Sequence[Packed]) -> Packed:
    starts = np.cumsum([0, *(len(part.buffer) for part in parts)])
    spans = [part.spans + start for part, start in zip(parts, starts, strict=False)]
    return Packed(np.concatenate([part.buffer for part in parts]), np.concatenate(spans))


def join(parts: Sequence[Split], ids: Mapping[str, int]) -> tuple[Split, np.ndarray]:
    """One split, and the part (I,) that each of its images is from. Of one file in several parts, the last is kept."""
    index = {name: position for position, name in enumerate(ids)}
    objects = []
    count = 0
    for part in parts:
        own = part.objects.copy()
        own["image"] += count
        own["label"] = np.array([index[name] for name in part.classes], np.int32)[own["label"]]
        objects.append(own)
        count += len(part)
    whole = Split(
        classes=list(ids),
        category_ids={id_: name for name, id_ in ids.items()},
        files=_joined_bytes([part.files for part in parts]),
        ids=Packed.of([b"%d" % (number + 1) for number in range(count)]),  # the parts' own would collide
        sizes=np.concatenate([part.sizes for part in parts]),
        objects=np.concatenate(objects),
        segmentations=_joined_bytes([part.segmentations for part in parts]),
    )

    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])  # (I,): each image's part
    twins = copies.first_with_same_bytes(whole.all_files())  # (I,)
    last_owner = np.zeros(count, int)
    np.maximum.at(last_owner, twins, owners)
    is_current = owners == last_owner[twins]
    return whole.select(is_current), owners[is_current]
