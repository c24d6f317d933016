"""The MFT meta-architecture.

B: images    C: classes    H, W: the heatmap's size    N: objects    K: detections for each image
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone
from detectron2.structures import ImageList, Instances
from torch import Tensor

from pyradet.layers import cells_of, keep_best, top_pairs
from pyradet.modeling import IMAGENET_MEAN, IMAGENET_STD, Detector, Objects, buildable

from .boxes import BoxHead, LinearBoxes, LogBoxes
from .heatmap import HeatmapHead
from .targets import heatmap_loss

STRIDE = 4


@META_ARCH_REGISTRY.register()
@buildable
class MFT(Detector):
    """With `msh_scales=1`, `mrfh=False` and a neck without ECF, this is CenterNet.

    Args:
        backbone: gives `f1`, `f2` and `f3` at strides 4, 8 and 16, as `DeconvNeck` does.
        msh_scales, mrfh, learned_fusion: see `HeatmapHead`.
        mismatch: see `BoxHead`.
        boxes: how outputs become boxes, and their loss. The paper's `LinearBoxes` by default.
        nms_threshold: removes duplicate peaks on large objects. The paper has no NMS.
    """

    class_layers = ("heatmap_head.logits.",)
    dense_layers = ("backbone", "heatmap_head")

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        num_classes: int,
        msh_scales: int = 3,
        mrfh: bool = True,
        learned_fusion: bool = True,
        mismatch: Sequence[str] = (),
        hidden: int = 64,
        boxes: LinearBoxes | LogBoxes | None = None,
        nms_threshold: float | None = None,
        max_detections: int = 100,
        pixel_mean: Sequence[float] = IMAGENET_MEAN,
        pixel_std: Sequence[float] = IMAGENET_STD,
        input_format: str = "RGB",
    ) -> None:
        super().__init__(backbone, max_detections, pixel_mean, pixel_std, input_format)
        self.heatmap_head = HeatmapHead(
            backbone.output_shape(),
            num_classes=num_classes,
            msh_scales=msh_scales,
            mrfh=mrfh,
            learned_fusion=learned_fusion,
            hidden=hidden,
        )
        self.box_head = BoxHead(self.heatmap_head.channels, hidden=hidden, mismatch=mismatch)
        self.boxes, self.nms_threshold = boxes or LinearBoxes(), nms_threshold

    @classmethod
    def from_config(cls, cfg: Any) -> dict[str, Any]:
        options = cfg.MODEL.MFT
        return {
            "num_classes": options.NUM_CLASSES,
            "msh_scales": options.MSH_SCALES,
            "mrfh": options.MRFH,
            "learned_fusion": options.LEARNED_FUSION,
            **super().from_config(cfg),
        }

    def meanings(self) -> dict[str, str]:
        if isinstance(self.boxes, LinearBoxes):
            return {}
        outputs = (name for name, _ in self.box_head.named_modules() if name.endswith(".out"))
        return {f"box_head.{name}.": f"{type(self.boxes).__name__} outputs" for name in outputs}

    def losses(self, images: ImageList, targets: list[Instances]) -> dict[str, Tensor]:
        logits, features = self.heatmap_head(self.backbone(images.tensor))
        objects = Objects.of(targets, self.device)
        corners = objects.boxes / STRIDE
        centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]

        def on_map(points: Tensor) -> Tensor:
            x, y = points.long().clamp(min=0).unbind(-1)
            return torch.stack([x.clamp(max=logits.shape[3] - 1), y.clamp(max=logits.shape[2] - 1)], -1)

        cells = on_map(self.boxes.supervised(centres, sizes))
        raw = self.box_head(features, objects.images.repeat_interleave(cells.shape[1]), cells.flatten(0, 1))
        return {
            "loss_heatmap": heatmap_loss(logits, objects.images, objects.classes, on_map(centres), sizes),
            **self.boxes.losses(raw.view(*cells.shape[:2], 4), cells, centres, sizes),
        }

    def detect(self, images: Tensor, size: tuple[Any, Any]) -> tuple[Tensor, ...]:
        logits, features = self.heatmap_head(self.backbone(images))
        # The sigmoid is monotonic, so only the chosen peaks need it. The rest fall to where it is zero.
        peaks = torch.where(logits >= F.max_pool2d(logits, 3, 1, 1), logits, -1e4)
        spare = 1 if self.nms_threshold is None else 2
        values, locations, classes = top_pairs(peaks.flatten(2), spare * self.max_detections)
        scores = values.float().sigmoid() * (values > -1e3)
        cells = cells_of(locations, logits.shape[3])
        owners = torch.arange(cells.shape[0], device=cells.device)[:, None].expand_as(locations)
        raw = self.box_head(features, owners.flatten(), cells.flatten(0, 1))
        boxes = self.boxes.decode(raw.view(cells.shape[0], -1, 4), cells) * STRIDE
        if self.nms_threshold is None:
            return boxes, scores, classes
        return keep_best(boxes, scores, classes, threshold=self.nms_threshold, k=self.max_detections)
