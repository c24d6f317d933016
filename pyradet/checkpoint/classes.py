"""Carrying a class layer's rows from one list of classes to another, by name."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_UNLIKELY = math.log(100)  # how far a new class's logit starts below the others' mean


def _plain(name: str) -> str:
    return name.casefold().replace("_", " ").replace("-", " ")


def match(classes: Sequence[str], earlier: Sequence[str]) -> list[int | None]:
    """Each class's place in `earlier`. A name that is not there may differ from just one in case or hyphens."""
    exact = {name: place for place, name in enumerate(earlier)}
    taken = set(classes)
    alike: dict[str, list[int]] = {}
    for place, name in enumerate(earlier):
        if name not in taken:
            alike.setdefault(_plain(name), []).append(place)

    places = []
    for name in classes:
        candidates = [exact[name]] if name in exact else alike.get(_plain(name), [])
        places.append(candidates[0] if len(candidates) == 1 else None)
    return places


def carry(
    tensor: Tensor, places: Sequence[int | None], *, earlier_count: int, rows: int, is_score_bias: bool
) -> Tensor | None:
    """A class layer's weight or bias for the new classes, or None if it is not laid out by class.

    Such a layer has some rows for each class, and then any that are shared, such as the background's. A new class
    starts as the mean of the earlier ones, which is what they have learnt about objects in general.

    Args:
        places: from `match`.
        rows: how many the new layer has.
        is_score_bias: new classes are then made unlikely, so that they take nothing from those that carry over.
    """
    added = len(places) - earlier_count
    per_class = (rows - len(tensor)) // added if added else len(tensor) // earlier_count
    shared = tensor[per_class * earlier_count :]
    if per_class < 0 or per_class * len(places) + len(shared) != rows:
        return None

    by_class = tensor[: per_class * earlier_count].unflatten(0, (earlier_count, per_class))
    newcomer = by_class.mean(0)
    if is_score_bias and any(place is not None for place in places):
        newcomer = newcomer - _UNLIKELY
    return torch.cat([*(newcomer if place is None else by_class[place] for place in places), shared])
