"""The rows of a YOLO label file: a class, then a box or a polygon in fractions of the image's size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...errors import UserError

_SLACK = 0.1  # of a box's size, by which a keypoint may lie outside it
_MOST = 0.9  # the share of rows that must fit a reading
_ENOUGH_ROWS = 30  # that polygons would not all fit one by chance
_PREDICTION = "the box is followed by a confidence or a track id, as in a model's predictions; remove those columns"


class Row(NamedTuple):
    file: str
    line: int
    image: int
    name: str
    values: list[float]


def parse(words: Sequence[str], names: dict[int, str]) -> tuple[str, list[float]]:
    """A row's class name and its numbers."""
    try:
        class_id, *values = map(float, words)
    except ValueError:
        raise UserError("expected numbers with decimal points, parted by spaces") from None
    if not class_id.is_integer() or int(class_id) not in names:
        raise UserError(f"class {words[0]} is not among the {len(names)} names")
    if len(values) < 4:
        raise UserError(f"expected a class and 4 box numbers or a polygon's x y pairs, found {len(words)} values")
    return names[int(class_id)], values


def box_of(values: Sequence[float]) -> list[float]:
    """x1, y1, x2, y2, from a row that starts with a centre and a size."""
    x, y, width, height = values[:4]
    if not all(abs(value) <= 2 for value in values[:4]):
        raise UserError("coordinates must be fractions of the image's size, from 0 to 1")
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def polygon_of(values: list[float]) -> list[float]:
    if len(values) == 5 or (len(values) == 6 and values[5] >= 2 and values[5].is_integer()):
        raise UserError(_PREDICTION)
    if len(values) % 2:
        raise UserError(f"expected a class and 4 box numbers or a polygon's x y pairs, found {len(values) + 1} values")
    if not all(-1 < value < 2 for value in values):
        raise UserError("coordinates must be fractions of the image's size, from 0 to 1")
    return values


def doubt_about_polygons(rows: Sequence[Row]) -> str | None:
    """Why a dataset's rows of more than four numbers may not be polygons. Nothing in a row says what it is."""
    lengths = {len(row.values) for row in rows}
    if len(lengths) != 1:  # outlines differ in length, and a model's columns do not
        return None
    table = np.array([row.values for row in rows])
    extra = table[:, 4:]
    if extra.shape[1] == 2 and (extra[:, 1] % 1 == 0).all():
        return _PREDICTION
    for dimensions in (3, 2):
        if extra.shape[1] % dimensions == 0 and _are_keypoints(table[:, :4], extra.reshape(len(rows), -1, dimensions)):
            shape = f"[{extra.shape[1] // dimensions}, {dimensions}]"
            return f"each looks like a box followed by keypoints; add `kpt_shape: {shape}` to a data.yaml"
    return None


def _are_keypoints(boxes: np.ndarray, points: np.ndarray) -> bool:
    """`boxes` are (N, 4), as centre and size. `points` are (N, K, 2), or (N, K, 3) with a visibility flag."""
    if points.shape[2] == 3 and np.isin(points[..., 2], (0, 1, 2)).all():
        return True
    centres = boxes[:, None, :2]
    sizes = boxes[:, None, 2:]
    in_image = (np.abs(centres - 0.5) + sizes / 2 <= 0.51).all((1, 2))
    in_box = (np.abs(points[..., :2] - centres) <= (0.5 + _SLACK) * sizes).all(2)
    unlabelled = (points[..., :2] <= 0).all(2)
    fits = in_image & (in_box | unlabelled).all(1)
    # A small polygon fits too, since its second corner is near its first. A box's size has no reason to be.
    size_is_no_corner = (np.abs(sizes - centres) > (0.5 + _SLACK) * sizes).any((1, 2))
    spread = np.ptp(points[..., :2], axis=1).max(1) / np.maximum(sizes.max((1, 2)), 1e-9)
    fills_box = np.median(spread) > 0.5 and len(boxes) >= _ENOUGH_ROWS
    return bool(fits.mean() >= _MOST and ((fits & size_is_no_corner).any() or fills_box))
