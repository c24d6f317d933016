"""A second look at each box, which corrects its sides and says how good it then is. It is ours, not the papers'.

A dense head places a box from the features at one point. After a short run its boxes are loose, and its scores do not
know which are. This module reads the features across each box and around it.

    B: images    K: boxes for each image    N: labelled objects    C: classes    G: the side of the sampling grid
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from torch import Tensor, nn

from ..layers import giou_loss, paired_iou
from ..layers.bilinear import sample
from .detector import Objects
from .registry import buildable

_GRID = 8
_CONTEXT = 1.5  # the grid's side, as a multiple of the box's
_STEP = 0.2  # a correction of 1 moves a side by this share of the box's size
_LEAST_SIDE = 1.0  # pixels
_JITTER = 0.25  # the most by which a training box's sides are moved, as a share of its size
_LEARNS_BOX = 0.25  # the IoU with its object from which a box learns corrections
_LEARNS_CLASS = 0.5  # and from which it is of its class, rather than background


class Look(NamedTuple):
    boxes: Tensor  # (B, K, 4), corrected
    quality: Tensor  # (B, K): logits of the corrected boxes' IoU with their objects
    logits: Tensor  # (B, K, C + 1), with the background last


@buildable
class SecondLook(nn.Module):
    """Any one-stage detector can take it: it needs only feature maps and boxes.

    Args:
        in_features: the backbone's outputs that it reads, the finest first, each at twice the last one's stride.
        channels: their widths.
        stride: the finest one's.
        width: of the map that is sampled.
        hidden: of the layer that describes each box.
        passes: how many times each box is corrected in prediction.
        samples: how many of the detector's boxes it learns from in each image, besides as many jittered labels.
    """

    def __init__(
        self,
        *,
        in_features: Sequence[str],
        channels: Sequence[int],
        stride: int,
        num_classes: int,
        width: int = 32,
        hidden: int = 256,
        passes: int = 2,
        samples: int = 32,
    ) -> None:
        super().__init__()
        self.in_features = list(in_features)
        self.stride = stride
        self.passes = passes
        self.samples = samples
        self.laterals = nn.ModuleList(nn.Conv2d(own, width, 1) for own in channels)
        self.conv = Conv2d(width, width, 3, bias=False, norm=nn.BatchNorm2d(width), activation=F.relu_)
        self.describe = nn.Sequential(nn.Linear(width * (_GRID - 2) ** 2, hidden), nn.LayerNorm(hidden), nn.ReLU())
        self.box = nn.Linear(hidden, 5)  # four corrections and the quality
        self.classes = nn.Linear(hidden, num_classes + 1)
        for parameter in (*self.box.parameters(), *self.classes.parameters()):
            nn.init.zeros_(parameter)  # it starts by leaving boxes and their order as they are

    def _merged(self, features: dict[str, Tensor]) -> Tensor:
        """One map at the finest stride, in float32: half precision cannot address a fraction of a cell."""
        *finer, merged = (
            lateral(features[name]) for name, lateral in zip(self.in_features, self.laterals, strict=True)
        )
        for level in reversed(finer):
            merged = level + F.interpolate(merged, scale_factor=2.0, mode="bilinear", align_corners=False)
        return merged.float()

    def _sample(self, merged: Tensor, boxes: Tensor) -> Tensor:
        """The map (B, width, H, W) on a grid over each box (B, K, 4): (B · K, width, G, G)."""
        steps = ((torch.arange(_GRID, device=boxes.device) + 0.5) / _GRID - 0.5) * _CONTEXT  # (G,)
        offsets = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2).view(-1, 2)  # (G², 2)
        centres = (boxes[:, :, None, :2] + boxes[:, :, None, 2:]) / 2  # (B, K, 1, 2)
        x, y = (centres + offsets * _sizes(boxes)[:, :, None]).unbind(3)  # each (B, K, G²)
        sampled = sample(merged, y / self.stride, x / self.stride)  # (B, K, G², width)
        return sampled.reshape(-1, _GRID, _GRID, self.conv.in_channels).permute(0, 3, 1, 2)

    def _look(self, merged: Tensor, boxes: Tensor) -> Look:
        described = self.describe(self.conv(self._sample(merged, boxes)).flatten(1))  # (B · K, hidden)
        raw = self.box(described).float().view(boxes.shape[0], -1, 5)
        logits = self.classes(described).float().view(boxes.shape[0], -1, self.classes.out_features)
        sizes = _sizes(boxes)
        corrections = _STEP * raw[..., :4] * torch.cat([sizes, sizes], 2)
        return Look(boxes + corrections, raw[..., 4], logits)

    def forward(
        self, features: dict[str, Tensor], boxes: Tensor, scores: Tensor, classes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Better boxes (B, K, 4) and scores (B, K), for a detector's. A score of zero stays zero."""
        merged = self._merged(features)
        look = self._look(merged, boxes)
        for _ in range(self.passes - 1):
            look = self._look(merged, look.boxes)
        own_class = look.logits.softmax(2).gather(2, classes[..., None])[..., 0]  # (B, K)
        return look.boxes, (scores * own_class).sqrt() * look.quality.sigmoid()

    def losses(self, features: dict[str, Tensor], proposals: Tensor, objects: Objects) -> dict[str, Tensor]:
        """`proposals` (B, K, 4) are the detector's own best boxes, right and wrong."""
        boxes = torch.cat([proposals.detach(), _jittered_labels(proposals.detach(), objects)], 1)
        look = self._look(self._merged(features), boxes)
        background = self.classes.out_features - 1

        # Each box learns the object in its image that it overlaps most. One more object stands for none.
        truth = F.pad(objects.boxes, (0, 0, 0, 1))  # (N + 1, 4)
        labels = F.pad(objects.classes, (0, 1), value=background)
        in_image = F.pad(objects.images, (0, 1), value=-1) == torch.arange(len(boxes), device=boxes.device)[:, None]
        before, nearest = (paired_iou(boxes[:, :, None], truth) * in_image[:, None]).max(2)  # each (B, K)
        targets = truth[nearest]  # (B, K, 4)
        after = paired_iou(look.boxes.detach(), targets) * (before > 0)

        learns_box = before >= _LEARNS_BOX
        box_loss = (giou_loss(look.boxes, targets) * learns_box).sum() / learns_box.sum().clamp(min=1)
        classes = torch.where(after >= _LEARNS_CLASS, labels[nearest], background)
        return {
            "loss_look_box": 5 * box_loss,
            "loss_look_quality": 2 * F.binary_cross_entropy_with_logits(look.quality, after),
            "loss_look_class": F.cross_entropy(look.logits.flatten(0, 1), classes.flatten()),
        }


def _sizes(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=_LEAST_SIDE)


def _jittered_labels(proposals: Tensor, objects: Objects) -> Tensor:
    """(B, K, 4): boxes near random objects of each image, or near its proposals if it has none."""
    batch, count, _ = proposals.shape
    boxes = proposals
    if len(objects.boxes):
        in_image = objects.images == torch.arange(batch, device=boxes.device)[:, None]  # (B, N)
        draws = torch.rand(batch, count, len(objects.boxes), device=boxes.device) + in_image[:, None]
        boxes = torch.where(in_image.any(1)[:, None, None], objects.boxes[draws.argmax(2)], proposals)
    strength = _JITTER * torch.rand(batch, count, 1, device=boxes.device)
    return boxes + strength * (2 * torch.rand_like(boxes) - 1) * _sizes(boxes).repeat(1, 1, 2)
