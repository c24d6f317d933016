"""`pyradet.load`."""

import logging
import os
from collections.abc import Sequence
from typing import Any, overload

import msgspec
import numpy as np
import torch
from detectron2.structures import Instances
from PIL import Image, ImageOps

from ..checkpoint.card import Card
from ..checkpoint.zoo import find_weights
from ..data.images import fit_size, read_image, resize, to_rgb
from ..data.pixels import array_to_rgb
from ..errors import UserError
from ..modeling.flip import with_flip
from . import tiling
from .opening import open_model
from .runtime import Runtime

logger = logging.getLogger(__name__)
Picture = str | os.PathLike[str] | Image.Image | np.ndarray


def _pixels(image: Picture, bgr: bool) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if isinstance(image, Image.Image):
        return to_rgb(ImageOps.exif_transpose(image))
    if not isinstance(image, np.ndarray):
        raise UserError(f"An image is a path, a PIL image or a NumPy array, not a {type(image).__name__}.")
    channels = 1 if image.ndim == 2 else image.shape[2] if image.ndim == 3 else 0
    if image.dtype not in (np.uint8, np.uint16) or channels not in (1, 3, 4) or not image.size:
        raise UserError(
            f"An array must be uint8 or uint16 of shape (H, W) or (H, W, 1, 3 or 4), not {image.dtype} {image.shape}."
        )
    return array_to_rgb(image, bgr=bgr)


class Predictor:
    """Call it on an image, or on a list of them.

    Attributes:
        classes: the names that `pred_classes` indexes.
        threshold: the least score that is returned.
    """

    def __init__(self, runtime: Runtime, card: Card, batch_size: int = 1, flip: bool = False) -> None:
        self.runtime = runtime
        self.card = card
        self.batch_size = batch_size
        self.flip = flip
        self.classes = card.classes
        self.threshold = card.threshold
        self._warned = False

    @overload
    def __call__(self, images: Picture, *, bgr: bool = False, tile: int | None = None) -> Instances: ...
    @overload
    def __call__(self, images: list[Any], *, bgr: bool = False, tile: int | None = None) -> list[Instances]: ...
    def __call__(self, images: Any, *, bgr: bool = False, tile: int | None = None) -> Any:
        """Detect objects. An image's detections do not depend on the others in the list.

        Args:
            images: paths, PIL images or uint8 arrays (H, W, 3). Files and PIL images are turned upright by EXIF.
            bgr: arrays are RGB, unless this says that they are in OpenCV's order.
            tile: look at overlapping squares of this many pixels, and merge objects across their seams.

        Returns:
            `Instances` on the CPU, by falling score: `pred_boxes` (x1, y1, x2, y2 in the image's pixels), `scores`,
            `pred_classes` and, from a model with masks, `pred_masks` as `BoxMasks`.
        """
        if not isinstance(images, list | tuple):
            return self([images], bgr=bgr, tile=tile)[0]
        if tile:
            return [tiling.detect_in_tiles(self, _pixels(image, bgr), tile) for image in images]
        results = []
        for start in range(0, len(images), self.batch_size):
            results += self.run(
                [self.prepare(_pixels(image, bgr)) for image in images[start : start + self.batch_size]]
            )
        return results

    def prepare(self, pixels: np.ndarray) -> dict[str, Any]:
        """An RGB image → the model's input. Other threads may do this while `run` works."""
        height, width = pixels.shape[:2]
        small = resize(pixels, fit_size(width, height, self.card.long_side, self.card.short_side))
        image = torch.from_numpy(np.require(small, requirements=["C", "W"]))
        return {"image": image.permute(2, 0, 1), "height": height, "width": width}

    def run(self, inputs: Sequence[dict[str, Any]]) -> list[Instances]:
        outputs = with_flip(self.runtime, inputs) if self.flip else self.runtime(inputs)
        found = [output["instances"] for output in outputs]
        found = [instances[instances.scores >= self.threshold] for instances in found]
        limit = self.runtime.max_detections
        if not self._warned and self.threshold > 0 and any(len(instances) >= limit for instances in found):
            self._warned = True
            logger.warning(
                "An image reached the limit of %d detections, so objects may be missing. "
                "Raise --max-detections (max_detections in Python), or use --tile.",
                limit,
            )
        return found


def load(
    path: str | os.PathLike[str],
    *,
    threshold: float | None = None,
    device: str = "auto",
    runtime: str = "auto",
    size: int | None = None,
    max_detections: int | None = None,
    batch_size: int | None = None,
    flip: bool = False,
) -> Predictor:
    """Open a checkpoint or an ONNX export, which holds everything that prediction needs.

    Args:
        path: a file, a URL, `hf://OWNER/REPO[/FILE]` or a name in the zoo, such as `mft_voc`.
        threshold: by default, the one with the best F1 on the model's validation data.
        device: `cpu`, `cuda` or `cuda:N`. By default, a GPU where there is one.
        runtime: `openvino`, `onnxruntime`, `torch`, or `compiled` for `torch.compile`. By default, OpenVINO on a CPU
            and `torch` on a GPU.
        size: the long side to scale images to, if not the one that the model was trained at.
        max_detections: the limit for each image, if not the model's own.
        batch_size: how many images of one size run together. By default, 8 on a GPU and 1 on a CPU.
        flip: also look at each image's mirror image, and average the two. It takes twice as long.
    """
    file = find_weights(path, hub_file="model_final.pth", option="the model")
    opened, card = open_model(file, device=device, runtime=runtime, max_detections=max_detections)
    if size is not None:
        short = card.short_side and round(card.short_side * size / card.long_side)
        card = msgspec.structs.replace(card, long_side=size, short_side=short)
    if threshold is not None:
        card = msgspec.structs.replace(card, threshold=threshold)
    return Predictor(opened, card, batch_size or (8 if opened.on_gpu else 1), flip)
