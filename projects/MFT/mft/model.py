"""The MFT meta-architecture.

B: images    C: classes    H, W: the heatmap's size    N: objects    S: supervised cells for each object
K: peaks for each image
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import META_ARCH_REGISTRY, Backbone
from detectron2.structures import ImageList, Instances
from torch import Tensor

from pyradet.layers import best_pairs, cells_of, keep_best, rows_at, top_k
from pyradet.modeling import IMAGENET_MEAN, IMAGENET_STD, Detector, Objects, SecondLook, buildable

from .boxes import BoxHead
from .coding import LinearBoxes, LogBoxes
from .heatmap import HeatmapHead
from .neck import FEATURES
from .targets import heatmap_loss

STRIDE = 4
_NOT_A_PEAK = -1e4  # a logit whose sigmoid is zero


@META_ARCH_REGISTRY.register()
@buildable
class MFT(Detector):
    """With one heatmap and a neck without ECF, this is CenterNet.

    Args:
        backbone: gives `f1`, `f2` and `f3` at strides 4, 8 and 16, as `DeconvNeck` does.
        heatmap_head: says where objects' centres are.
        box_head: gives four raw values at any cell.
        boxes: how those values become boxes, and their loss. The paper's `LinearBoxes` by default.
        nms_threshold: removes duplicate peaks on large objects. The paper has no NMS.
        second_look: corrects and scores each box again. The paper has none.
    """

    class_layers = ("heatmap_head.logits.", "second_look.classes.")
    dense_layers = ("backbone", "heatmap_head")
    short_keys = {
        "num_classes": ("heatmap_head.num_classes",),
        "msh_scales": ("heatmap_head.msh_scales",),
        "mrfh": ("heatmap_head.mrfh",),
        "learned_fusion": ("heatmap_head.learned_fusion",),
        "mismatch": ("box_head.mismatch",),
        "hidden": ("heatmap_head.hidden", "box_head.hidden"),
    }

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        heatmap_head: HeatmapHead,
        box_head: BoxHead,
        boxes: LinearBoxes | LogBoxes | None = None,
        nms_threshold: float | None = None,
        second_look: SecondLook | None = None,
        max_detections: int = 100,
        pixel_mean: Sequence[float] = IMAGENET_MEAN,
        pixel_std: Sequence[float] = IMAGENET_STD,
        input_format: str = "RGB",
    ) -> None:
        super().__init__(backbone, max_detections, pixel_mean, pixel_std, input_format)
        self.heatmap_head = heatmap_head
        self.box_head = box_head
        self.boxes = boxes or LinearBoxes()
        self.nms_threshold = nms_threshold
        self.second_look = second_look

    @classmethod
    def from_config(cls, cfg: Any) -> dict[str, Any]:
        arguments = super().from_config(cfg)
        options = cfg.MODEL.MFT
        channels = _widths(arguments["backbone"].output_shape())
        arguments["heatmap_head"] = HeatmapHead(
            channels=channels,
            num_classes=options.NUM_CLASSES,
            msh_scales=options.MSH_SCALES,
            mrfh=options.MRFH,
            learned_fusion=options.LEARNED_FUSION,
        )
        arguments["box_head"] = BoxHead(channels=channels)
        return arguments

    @classmethod
    def format_1_heads(cls, shapes: dict[str, ShapeSpec]) -> dict[str, dict[str, Any]]:
        return {
            "heatmap_head": {"_target_": "mft.HeatmapHead", "channels": _widths(shapes)},
            "box_head": {"_target_": "mft.BoxHead", "channels": _widths(shapes)},
        }

    def meanings(self) -> dict[str, str]:
        if isinstance(self.boxes, LinearBoxes):
            return {}
        outputs = (name for name, _ in self.box_head.named_modules() if name.endswith(".out"))
        return {f"box_head.{name}.": f"{type(self.boxes).__name__} outputs" for name in outputs}

    def learned_scalars(self) -> dict[str, Tensor]:
        """The weights of eq. 6, which the paper's table 6 lists."""
        head = self.heatmap_head
        if not head.weights.requires_grad:
            return {}
        return {f"fusion/{name}": weight for name, weight in zip(head.channels, head.weights.detach(), strict=True)}

    def losses(self, images: ImageList, targets: list[Instances]) -> dict[str, Tensor]:
        logits, features = self.heatmap_head(self.backbone(images.tensor))  # (B, C, H, W)
        objects = Objects.of(targets, self.device)
        corners = objects.boxes / STRIDE  # (N, 4), in cells
        centres = (corners[:, :2] + corners[:, 2:]) / 2  # (N, 2)
        sizes = corners[:, 2:] - corners[:, :2]  # (N, 2)

        # The box head is run only at the cells that learn a box.
        cells = _on_map(self.boxes.supervised(centres, sizes), logits)  # (N, S, 2)
        owners = objects.images.repeat_interleave(cells.shape[1])  # (N · S,)
        raw = self.box_head(features, owners, cells.flatten(0, 1)).view(*cells.shape[:2], 4)  # (N, S, 4)
        losses = {
            "loss_heatmap": heatmap_loss(logits, objects.images, objects.classes, _on_map(centres, logits), sizes),
            **self.boxes.losses(raw, cells, centres, sizes),
        }
        if self.second_look is not None:
            with torch.no_grad():
                proposals, _, _ = self._best_peaks(logits, features, self.second_look.samples)
            losses |= self.second_look.losses(features, proposals, objects)
        return losses

    def _best_peaks(self, logits: Tensor, features: dict[str, Tensor], count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes (B, K, 4) in pixels, scores (B, K) and classes (B, K), at the heatmap's `count` highest peaks."""
        # The sigmoid is monotonic, so only the chosen peaks need it.
        is_peak = logits >= F.max_pool2d(logits, 3, 1, 1)
        peaks = torch.where(is_peak, logits, _NOT_A_PEAK)  # (B, C, H, W)

        # The best pairs of a cell and a class lie at the cells with the best maxima, so only those are read.
        _, locations = top_k(peaks.amax(1, keepdim=True).flatten(1), count)  # (B, N)
        shortlist = rows_at(peaks, *_flat_cells(locations, logits)).view(*locations.shape, -1)  # (B, N, C)
        values, locations, classes = best_pairs(shortlist, locations, count)  # each (B, K)
        scores = values.float().sigmoid() * (values > _NOT_A_PEAK / 10)

        owners, cells = _flat_cells(locations, logits)
        raw = self.box_head(features, owners, cells)  # (B · K, 4)
        boxes = self.boxes.decode(raw, cells).view(*locations.shape, 4) * STRIDE
        return boxes, scores, classes

    def detect(self, images: Tensor, size: tuple[Any, Any]) -> tuple[Tensor, ...]:
        logits, features = self.heatmap_head(self.backbone(images))  # (B, C, H, W)
        is_nms_alone = self.nms_threshold is not None and self.second_look is None  # it needs some peaks to spare
        boxes, scores, classes = self._best_peaks(logits, features, self.max_detections * (2 if is_nms_alone else 1))
        if self.second_look is not None:
            boxes, scores = self.second_look(features, boxes, scores, classes)
        elif self.nms_threshold is None:
            return boxes, scores, classes
        threshold = 1.0 if self.nms_threshold is None else self.nms_threshold  # at 1, this only sorts
        return keep_best(boxes, scores, classes, threshold=threshold, k=self.max_detections)


def _widths(shapes: dict[str, ShapeSpec]) -> list[int]:
    return [shapes[name].channels for name in FEATURES]


def _flat_cells(locations: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """For locations (B, K) in the flattened heatmap: each one's image (B · K,) and its x, y (B · K, 2)."""
    owners = torch.arange(locations.shape[0], device=locations.device)[:, None].expand_as(locations)
    return owners.flatten(), cells_of(locations, logits.shape[3]).flatten(0, 1)


def _on_map(points: Tensor, logits: Tensor) -> Tensor:
    """The heatmap's cells (..., 2) that are nearest to holding these x, y points."""
    x, y = points.long().clamp(min=0).unbind(-1)
    return torch.stack([x.clamp(max=logits.shape[3] - 1), y.clamp(max=logits.shape[2] - 1)], -1)
