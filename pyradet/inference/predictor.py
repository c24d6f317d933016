"""`pyradet.load`, and the predictor that it returns."""

import io
import os
from collections.abc import Generator, Iterable
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, overload

import msgspec
import numpy as np
from PIL import Image, ImageOps

from ..checkpoint.card import Card
from ..checkpoint.zoo import find_weights
from ..data.found import Found
from ..data.images import read_image, to_rgb
from ..data.pixels import array_to_rgb
from ..drawing import draw_found
from ..errors import UserError, some, suggest
from .finder import Finder
from .inputs import find_inputs
from .opening import open_model
from .runtime import Runtime
from .stream import Frame, as_instances, stream

if TYPE_CHECKING:
    from detectron2.structures import Instances

Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Classes = str | Iterable[str | int] | None
Source = str | os.PathLike[str] | int


def _pixels(image: Picture, bgr: bool) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return read_image(io.BytesIO(image))
    if isinstance(image, Image.Image):
        return to_rgb(ImageOps.exif_transpose(image))
    if not isinstance(image, np.ndarray):
        raise UserError(f"An image is a path, a file's bytes, a PIL image or an array, not a {type(image).__name__}.")
    channels = 1 if image.ndim == 2 else image.shape[2] if image.ndim == 3 else 0
    if image.dtype not in (np.uint8, np.uint16) or channels not in (1, 3, 4) or not image.size:
        raise UserError(
            f"An array must be uint8 or uint16 of shape (H, W) or (H, W, 1, 3 or 4), not {image.dtype} {image.shape}."
        )
    return array_to_rgb(image, bgr=bgr)


class Predictor:
    """Call it on an image, or on a list of them. Several threads may share it.

    Attributes:
        classes: the names that `pred_classes` indexes.
        threshold: the least score that is returned, unless a call gives its own.
    """

    def __init__(self, runtime: Runtime, card: Card, batch_size: int = 1, flip: bool = False) -> None:
        self.runtime = runtime
        self.card = card
        self.batch_size = batch_size
        self.flip = flip
        self.classes = card.classes
        self.threshold = card.threshold

    @overload
    def __call__(self, images: Picture, **options: Any) -> "Instances": ...
    @overload
    def __call__(self, images: list[Any], **options: Any) -> "list[Instances]": ...
    def __call__(self, images: Any, **options: Any) -> Any:
        """Detect objects. It takes what `arrays` takes.

        Returns:
            `Instances` on the CPU, by falling score: `pred_boxes` (x1, y1, x2, y2 in the image's pixels), `scores`,
            `pred_classes` and, from a model with masks, `pred_masks` as `BoxMasks`.
        """
        found = self.arrays(images, **options)
        return list(map(as_instances, found)) if isinstance(found, list) else as_instances(found)

    def arrays(
        self,
        images: Any,
        *,
        threshold: float | None = None,
        classes: Classes = None,
        bgr: bool = False,
        tile: int | None = None,
    ) -> Any:
        """As a call, but each result is a `Found`, of NumPy arrays. It needs neither Detectron2 nor PyTorch.

        An image's detections do not depend on the others in the list.

        Args:
            images: paths, files' bytes, PIL images or uint8 arrays (H, W, 3). All but arrays are turned by EXIF.
            threshold: the least score, for this call.
            classes: the names or indices of those to return.
            bgr: arrays are RGB, unless this says that they are in OpenCV's order.
            tile: look at overlapping squares of this many pixels, and merge objects across their seams.
        """
        finder = self.finder(threshold, classes, tile)
        if not isinstance(images, list | tuple):
            return finder.find_each([_pixels(images, bgr)])[0]
        decoded = (_pixels(image, bgr) for image in images)
        batches = iter(lambda: list(islice(decoded, self.batch_size)), [])
        return [found for batch in batches for found in finder.find_each(batch)]

    def stream(
        self,
        source: Source | list[Source],
        *,
        track: bool = False,
        threshold: float | None = None,
        classes: Classes = None,
        tile: int | None = None,
        max_frames: int | None = None,
    ) -> Generator[Frame, None, None]:
        """Each frame of a video, a folder, a camera's index or a URL, with its detections.

        A live source drops the frames that come while the last is still being worked on.

        Args:
            track: give each detection the id of its object, as `track_ids`.
            max_frames: of each video, camera or stream.
        """
        sources = source if isinstance(source, list | tuple) else [source]
        inputs, errors = find_inputs([str(each) if isinstance(each, int) else os.fspath(each) for each in sources])
        if errors:
            raise errors[0]
        return stream(self.finder(threshold, classes, tile), inputs, track=track, max_frames=max_frames)

    def draw(self, image: Picture, detections: "Instances | Found", *, bgr: bool = False) -> Image.Image:
        """A copy of the image with the detections on it. A notebook shows it, and `.save(path)` writes it."""
        pixels = _pixels(image, bgr)
        found = Found.of(detections)
        if pixels.shape[:2] != tuple(found.image_size):
            raise UserError(f"The detections are of an image of size {found.image_size}, not {pixels.shape[:2]}.")
        return Image.fromarray(draw_found(pixels, found, self.classes))

    def records(self, detections: "Instances | Found") -> list[dict[str, Any]]:
        """One dict of plain values for each detection, for pandas or JSON."""
        found = Found.of(detections)
        columns: dict[str, Any] = {
            "category_name": [self.classes[label] for label in found.classes],
            "score": found.scores.tolist(),
            **dict(zip(("x1", "y1", "x2", "y2"), found.boxes.T.tolist(), strict=True)),
        }
        if found.track_ids is not None:
            columns["track_id"] = found.track_ids.tolist()
        if found.grids is not None:
            columns["segmentation"] = found.rles()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def finder(self, threshold: float | None = None, classes: Classes = None, tile: int | None = None) -> Finder:
        threshold = self.threshold if threshold is None else threshold
        if not 0 <= threshold <= 1:
            raise UserError(f"The threshold is {threshold}; make it a score from 0 to 1.")
        finder = Finder(self.runtime, self.card, threshold, tile=tile, flip=self.flip, batch_size=self.batch_size)
        if classes is None:
            return finder
        return replace(finder, labels=tuple(map(self._label, [classes] if isinstance(classes, str) else classes)))

    def _label(self, wanted: str | int) -> int:
        if wanted in self.classes:
            return self.classes.index(str(wanted))
        if not isinstance(wanted, str) and wanted in range(len(self.classes)):
            return int(wanted)
        raise UserError(
            f"The model has no class {wanted!r}. It has {some(self.classes, 20)}.{suggest(str(wanted), self.classes)}"
        )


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
    opened = open_model(file, device=device, runtime=runtime, max_detections=max_detections)
    card = opened.header
    if size is not None:
        if card.input_size is not None:
            raise UserError(f"{file} has the fixed size {card.input_size}. For another, export the checkpoint again.")
        short = card.short_side and round(card.short_side * size / card.long_side)
        card = msgspec.structs.replace(card, long_side=size, short_side=short)
    if threshold is not None:
        card = msgspec.structs.replace(card, threshold=threshold)
    return Predictor(opened, card, batch_size or (8 if opened.on_gpu else 1), flip)
