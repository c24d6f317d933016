"""The shapes that labelling tools draw, as boxes and polygons. Angles are in degrees, clockwise on the screen."""

import math
from collections.abc import Sequence

import numpy as np

_ELLIPSE_POINTS = 64


def rotated_bounds(box: Sequence[float], angle: float) -> list[float]:
    """The upright box that holds x1, y1, x2, y2 once that has been turned about its centre."""
    x1, y1, x2, y2 = box
    if angle % 180 == 0:
        return [x1, y1, x2, y2]
    cos = abs(math.cos(math.radians(angle)))
    sin = abs(math.sin(math.radians(angle)))
    width = (x2 - x1) * cos + (y2 - y1) * sin
    height = (x2 - x1) * sin + (y2 - y1) * cos
    corners = [x1 + x2 - width, y1 + y2 - height, x1 + x2 + width, y1 + y2 + height]
    return [round(value / 2, 6) for value in corners]


def ellipse(centre: Sequence[float], radii: Sequence[float], angle: float = 0.0) -> list[float]:
    """A polygon, as x, y, x, y, …"""
    turns = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
    points = radii[0] * np.cos(turns) + 1j * radii[1] * np.sin(turns)
    points = points * np.exp(1j * math.radians(angle)) + complex(*centre)
    return np.column_stack([points.real, points.imag]).round(6).ravel().tolist()
