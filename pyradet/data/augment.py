"""Augmentations on Detectron2's interface, so that they mix freely with its own."""

from collections.abc import Sequence

import cv2
import numpy as np
from detectron2.data import transforms as T

from .images import fit_size, resize

_MEAN_COLOUR = (124, 116, 104)
_LUMA = np.array([0.299, 0.587, 0.114])


class WindowTransform(T.Transform):
    """Resize the image to `size`, then cut a `window` (both width, height) at `corner`, which may lie outside it."""

    def __init__(
        self,
        original: tuple[int, int],
        size: tuple[int, int],
        corner: tuple[int, int] = (0, 0),
        window: tuple[int, int] | None = None,
    ) -> None:
        self.original = original
        self.size = size
        self.corner = corner
        self.window = window or size

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        img = resize(np.ascontiguousarray(img), self.size)
        if self.window == self.size and self.corner == (0, 0):
            return img
        shift = np.array([[1, 0, -self.corner[0]], [0, 1, -self.corner[1]]], np.float64)
        return cv2.warpAffine(img, shift, self.window, flags=cv2.INTER_NEAREST, borderValue=_MEAN_COLOUR)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return coords * np.divide(self.size, self.original) - self.corner


class Resize(T.Augmentation):
    """Scale to the largest size within both limits, after drawing `short_side` from `smallest` to 1 times itself."""

    def __init__(self, *, long_side: int, short_side: int | None = None, smallest: float = 1.0) -> None:
        self.long_side = long_side
        self.short_side = short_side
        self.smallest = smallest

    def get_transform(self, image: np.ndarray) -> T.Transform:
        short = round((self.short_side or self.long_side) * np.random.uniform(self.smallest, 1))
        original = (image.shape[1], image.shape[0])
        return WindowTransform(original, fit_size(*original, self.long_side, short))


class SquareCrop(T.Augmentation):
    """CenterNet's augmentation: a random square of the image, at a random scale.

    Args:
        long_side, short_side: the limits on the image's size at test time.
        scale: the range of the factor by which the square covers more of the image than at test time.
        fraction: the square's side as a share of `long_side`. Below 1, a step costs less.
        overhang: how far the square may stray past the image's edges, as a share of its side.
        border: in place of that, CenterNet's rule: the square's centre is anywhere at least this many of the image's
            own pixels from its edges, or half as many, and so on, where the image is too small for that.
    """

    def __init__(
        self,
        *,
        long_side: int,
        short_side: int | None = None,
        scale: Sequence[float],
        fraction: float = 1.0,
        overhang: float = 0.0,
        border: int | None = None,
    ) -> None:
        self.long_side = long_side
        self.short_side = short_side
        self.scale = scale
        self.fraction = fraction
        self.overhang = overhang
        self.border = border

    def get_transform(self, image: np.ndarray) -> T.Transform:
        original = (image.shape[1], image.shape[0])
        factor = np.random.uniform(self.scale[0], self.scale[1])
        size = fit_size(*original, round(self.long_side / factor), round((self.short_side or self.long_side) / factor))
        side = max(32, round(self.long_side * self.fraction / 32) * 32)
        x = self._start(original[0], size[0], side)
        y = self._start(original[1], size[1], side)
        return WindowTransform(original, size, (x, y), (side, side))

    def _start(self, original: int, resized: int, side: int) -> int:
        """Where the square starts along one axis, whose lengths before and after resizing are given."""
        if self.border is None:
            stray = self.overhang * side
            return round(np.random.uniform(min(0, resized - side) - stray, max(0, resized - side) + stray))
        border = self.border
        while original <= 2 * border:
            border //= 2
        centre = np.random.uniform(border, original - border) * resized / original
        return round(centre - side / 2)


class ColourJitter(T.Augmentation):
    """Brightness, contrast and saturation, each by a factor within 1 ± `strength`, in one pass over an RGB image."""

    def __init__(self, *, strength: float) -> None:
        self.strength = strength

    def get_transform(self, image: np.ndarray) -> T.Transform:
        brightness, contrast, saturation = 1 + np.random.uniform(-self.strength, self.strength, 3)
        mix = contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
        grey = (1 - contrast) * (_LUMA @ cv2.mean(np.ascontiguousarray(image))[:3])
        matrix = brightness * np.column_stack([mix, np.full(3, grey)])
        return T.ColorTransform(lambda pixels: cv2.transform(np.ascontiguousarray(pixels), matrix))
