"""The contract between a detector and everything that trains, evaluates, runs or exports it.

B: images    H, W: image size    N: labelled objects in a batch    K: detections for each image
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone, build_backbone
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ..layers import clip
from .outputs import detect_each


class Objects(NamedTuple):
    """A batch's labelled objects in flat tensors."""

    boxes: Tensor  # (N, 4): x1, y1, x2, y2 in input pixels
    classes: Tensor  # (N,)
    images: Tensor  # (N,): the image that each is in

    @classmethod
    def of(cls, targets: Sequence[Instances], device: torch.device) -> "Objects":
        fields = (
            torch.cat([target.gt_boxes.tensor for target in targets]),
            torch.cat([target.gt_classes for target in targets]),
            torch.repeat_interleave(torch.tensor([len(target) for target in targets])),
        )
        return cls(*(field.to(device, non_blocking=True) for field in fields))


class Detector(nn.Module):
    """A Detectron2 meta-architecture whose inference is one traceable function. Subclasses write `losses` and `detect`.

    Attributes:
        class_layers: prefixes of the parameters that have rows for each class, in order, before any shared rows.
        score_layers: those of them that give scores, where not all do.
        dense_layers: the modules whose work depends only on their input's size, and so can be compiled.
        takes_batches: whether `detect` accepts more than one image.
        short_keys: for `model.KEY` in a config, the keys within the heads that it sets.
    """

    class_layers: tuple[str, ...] = ()
    score_layers: tuple[str, ...] = ()
    dense_layers: tuple[str, ...] = ("backbone",)
    takes_batches = True
    short_keys: ClassVar[dict[str, tuple[str, ...]]] = {}
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        backbone: Backbone,
        max_detections: int,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        input_format: str,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.max_detections = max_detections
        self.input_format = input_format
        self.register_buffer("pixel_mean", torch.tensor(list(pixel_mean)).float().view(3, 1, 1), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(list(pixel_std)).float().view(3, 1, 1), persistent=False)

    @classmethod
    def from_config(cls, cfg: Any) -> dict[str, Any]:
        """The arguments that every detector takes from a YAML config."""
        return {
            "backbone": build_backbone(cfg),
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "input_format": cfg.INPUT.FORMAT,
        }

    @classmethod
    def format_1_heads(cls, shapes: dict[str, ShapeSpec]) -> dict[str, dict[str, Any]]:
        """The descriptions of the heads that the class built for itself in format 1, given its backbone's outputs."""
        return {}

    def losses(self, images: ImageList, targets: list[Instances]) -> dict[str, Tensor]:
        """`images` are normalised, padded and on the model's device. `targets` are as the mapper made them."""
        raise NotImplementedError

    def detect(self, images: Tensor, size: tuple[Any, Any]) -> tuple[Tensor, ...]:
        """Detect in normalised, padded images (B, 3, H, W) whose height and width before padding were `size`.

        Returns:
            Boxes (B, K, 4) as x1, y1, x2, y2; scores (B, K), falling, zero for unused rows; classes (B, K); and,
            from a model with masks, each box's mask probabilities (B, K, M, M).
        """
        raise NotImplementedError

    def meanings(self) -> dict[str, str]:
        """The layers whose inputs or outputs are not the baseline's, by their parameters' prefix, and what they are.

        Weights carry over between two models only where these agree: equal shapes do not show it.
        """
        return {}

    def learned_scalars(self) -> dict[str, Tensor]:
        """Single learned values that are worth logging, by name."""
        return {}

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def compile_dense_layers(self, mode: str | None = None) -> None:
        """`torch.compile`, in place. Parameters keep their names."""
        for name in self.dense_layers:
            self.get_submodule(name).compile(mode=mode)

    def padded(self, side: Any) -> Any:
        """The length to which a side is padded."""
        multiple = max(1, self.backbone.size_divisibility)
        return (side + multiple - 1) // multiple * multiple

    def _prepare(self, images: Tensor, height: Any, width: Any) -> Tensor:
        images = (images.to(self.device, non_blocking=True).float() - self.pixel_mean) / self.pixel_std
        return F.pad(images, (0, self.padded(width) - images.shape[3], 0, self.padded(height) - images.shape[2]))

    def infer(self, images: Tensor) -> tuple[Tensor, ...]:
        """`detect` for images (B, 3, H, W) of any one size, from 0 to 255, in `input_format`. Boxes are clipped."""
        height, width = images.shape[2:]
        prepared = self._prepare(images, height, width).contiguous(memory_format=torch.channels_last)
        boxes, *rest = self.detect(prepared, (height, width))
        return clip(boxes, (height, width)), *rest

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """Detectron2's convention: a dict of losses in training, and otherwise `{"instances": …}` for each image."""
        if not self.training:
            return detect_each(self.infer, batched_inputs, batched=self.takes_batches)
        sizes = [tuple(item["image"].shape[1:]) for item in batched_inputs]
        height, width = map(max, zip(*sizes, strict=True))  # each image is padded to the largest
        images = torch.cat([self._prepare(item["image"][None], height, width) for item in batched_inputs])
        batch = ImageList(images.contiguous(memory_format=torch.channels_last), sizes)
        return self.losses(batch, [item["instances"] for item in batched_inputs])


def trunk_of(model: nn.Module) -> tuple[str, Backbone]:
    """The innermost backbone, which ImageNet weights are for, and the prefix of its parameters' names."""
    name, trunk = [(name, module) for name, module in model.named_modules() if isinstance(module, Backbone)][-1]
    return f"{name}.", trunk
