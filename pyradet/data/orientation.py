"""Turning labels that were drawn on an image's stored pixels to where EXIF displays them."""

from dataclasses import replace

import msgspec
import numpy as np

from . import rle
from .split import Packed, Split

# EXIF orientation: transpose, then mirror left to right, then top to bottom.
_STEPS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


def _turn_points(values: np.ndarray | list[float], orientation: int, size: np.ndarray) -> np.ndarray:
    transpose, *mirror = _STEPS[orientation]
    points = np.reshape(values, (-1, 2))[:, :: -1 if transpose else 1]
    return np.where(mirror, size - points, points)


def _turn_mask(mask: rle.Mask, orientation: int, size: np.ndarray) -> rle.Mask:
    if not isinstance(mask, dict):
        return [_turn_points(polygon, orientation, size).ravel().tolist() for polygon in mask]
    transpose, mirror_x, mirror_y = _STEPS[orientation]
    patch, x, y = rle.to_patch(mask, *mask["size"][::-1])
    left, top = _turn_points([x, y, x + patch.shape[1], y + patch.shape[0]], orientation, size).min(0).tolist()
    patch = (patch.T if transpose else patch)[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
    return rle.from_patch(patch, left, top, *size.tolist())


def turn_labels(split: Split, orientations: dict[int, int]) -> Split:
    """`orientations` maps image indices to EXIF values. The split's sizes are already the upright ones."""
    if not orientations:
        return split
    objects = split.objects.copy()
    masks = [split.segmentations[row] for row in range(len(objects))]
    for image, orientation in orientations.items():
        for row in split.rows(image):
            if (objects["box"][row, 2:] > objects["box"][row, :2]).all():  # an empty box must stay empty
                corners = _turn_points(objects["box"][row], orientation, split.sizes[image])
                objects["box"][row] = [*corners.min(0), *corners.max(0)]
            if mask := split.segmentation(row):
                masks[row] = msgspec.json.encode(_turn_mask(mask, orientation, split.sizes[image]))
    return replace(split, objects=objects, segmentations=Packed.of(masks))
