"""A runtime with one call's options: RGB pixels in, detections out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..checkpoint.card import Card
from ..data.found import Found
from ..data.images import fit_size, resize
from . import tiling
from .flip import merge_views
from .runtime import Runtime, Scaled

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finder:
    """Any thread may call `scale`. As many as the runtime has lanes may call `find`.

    Attributes:
        threshold: the least score that is returned.
        labels: the classes that are returned, if not all.
        tile: the side of the squares that images are cut into, if they are.
        with_weak: also return what lies under the threshold.
    """

    runtime: Runtime
    card: Card
    threshold: float
    labels: tuple[int, ...] | None = None
    tile: int | None = None
    flip: bool = False
    batch_size: int = 1
    with_weak: bool = False

    def scale(self, pixels: np.ndarray) -> Scaled:
        """An image that will be tiled stays as it is."""
        height, width = pixels.shape[:2]
        if self.tile:
            return Scaled.as_it_is(pixels)
        if fixed := self.runtime.header.input_size:
            factor = min(fixed[0] / height, fixed[1] / width)
            size = (max(1, round(width * factor)), max(1, round(height * factor)))
        else:
            size = fit_size(width, height, self.card.long_side, self.card.short_side)
        return Scaled(resize(pixels, size), (height, width))

    def find(self, images: Sequence[Scaled]) -> list[Found]:
        """The images run together, where they are of one size."""
        if self.tile:
            whole = replace(self, tile=None)
            return [tiling.detect_in_tiles(whole.find_each, image.pixels, self.tile) for image in images]
        found = self.runtime(images)
        if self.flip:
            mirrored = self.runtime([Scaled(image.pixels[:, ::-1], image.image_size) for image in images])
            found = [merge_views(*views) for views in zip(found, mirrored, strict=True)]
        return [self._select(each) for each in found]

    def find_each(self, images: Sequence[np.ndarray]) -> list[Found]:
        """Any number of unscaled images, a batch at a time."""
        batches = (images[start : start + self.batch_size] for start in range(0, len(images), self.batch_size))
        return [found for batch in batches for found in self.find([self.scale(pixels) for pixels in batch])]

    def _select(self, found: Found) -> Found:
        limit = self.runtime.header.max_detections
        if len(found) >= limit and found.scores[-1] >= self.threshold > 0:
            _warn_of_limit(limit)
        is_wanted = found.scores >= (0 if self.with_weak else self.threshold)
        if self.labels is not None:
            is_wanted &= np.isin(found.classes, self.labels)
        return found[is_wanted]


@cache
def _warn_of_limit(limit: int) -> None:
    logger.warning(
        "An image reached the limit of %d detections, so objects may be missing. "
        "Raise --max-detections (max_detections in Python), or use --tile.",
        limit,
    )
