"""What every way of running a model has in common.

B: images    H, W: the size that the network sees
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..checkpoint.header import Header
from ..data.found import Found, Size, batches_of

PADDING = 114  # the grey around an image in a graph of fixed shape


class Scaled(NamedTuple):
    """An image at the size that the network sees."""

    pixels: np.ndarray  # uint8 RGB, (H, W, 3)
    image_size: Size  # the original's

    @classmethod
    def as_it_is(cls, pixels: np.ndarray) -> "Scaled":
        return cls(pixels, (pixels.shape[0], pixels.shape[1]))


def padded(images: np.ndarray, header: Header) -> np.ndarray:
    """(B, H, W, 3), each in the top left corner of the graph's fixed size, if it has one."""
    if header.input_size is None:
        return images
    count, height, width, _ = images.shape
    whole = np.full((count, *header.input_size, 3), PADDING, np.uint8)
    whole[:, :height, :width] = images
    return whole


def graph_input(images: np.ndarray, header: Header) -> np.ndarray:
    """A graph of fixed shape takes float32 (1, 3, H, W), as OpenCV and TensorRT expect."""
    return images if header.input_size is None else images.transpose(0, 3, 1, 2).astype(np.float32, order="C")


class Runtime:
    """Subclasses write `infer`.

    Attributes:
        lanes: how many threads can usefully call it at once.
    """

    header: Header
    on_gpu = False
    lanes = 1

    def infer(self, images: np.ndarray) -> Sequence[np.ndarray]:
        """As `Detector.infer`, for uint8 RGB images (B, H, W, 3)."""
        raise NotImplementedError

    def for_many(self) -> "Runtime":
        """The same model, set up to finish many images soonest rather than each one."""
        return self

    def __call__(self, images: Sequence[Scaled]) -> list[Found]:
        results = {}
        for positions in batches_of([image.pixels.shape for image in images], batched=self.header.takes_batches):
            batch = np.stack([images[position].pixels for position in positions])  # (B, H, W, 3)
            size = (batch.shape[1], batch.shape[2])
            boxes, *rest = self.infer(padded(batch, self.header))
            boxes = np.minimum(boxes, np.array(size[::-1] * 2, np.float32))  # none reaches into the padding
            for position, *rows in zip(positions, boxes, *rest, strict=True):
                results[position] = Found.from_outputs(rows, size, images[position].image_size)
        return [results[position] for position in range(len(images))]
