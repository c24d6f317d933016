"""MFT and CenterNet as they are usually written: dense heads, a loop over objects, and PyTorch's default layout."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.structures import ImageList
from torch import Tensor, nn

from mft import MFT
from mft.heatmap import UPSAMPLING, upsample
from mft.targets import gaussian_radius


class PlainMFT(nn.Module):
    """Runs an `MFT`'s own layers."""

    def __init__(self, model: MFT) -> None:
        super().__init__()
        self.model = model

    def maps(self, images: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        model = self.model
        head = self.model.heatmap_head
        images = [(image.to(model.device) - model.pixel_mean) / model.pixel_std for image in images]
        features = model.backbone(ImageList.from_tensors(images, 32).tensor.contiguous())
        if head.mrf is not None:
            features["mrf"] = head.mrf(features["f3"])
        maps = [upsample(head.logits[n](F.relu(head.hidden[n](features[n]))), UPSAMPLING[n]) for n in head.channels]
        logits: Any = maps[0] if len(maps) == 1 else sum(w * m for w, m in zip(head.weights, maps, strict=True))
        return logits.sigmoid(), model.box_head.size["f1"](features["f1"]), model.box_head.offset["f1"](features["f1"])

    def detect(self, image: Tensor, k: int = 100) -> tuple[Tensor, Tensor, Tensor]:
        heat, size, offset = (output[0] for output in self.maps([image]))
        scores, cells = (heat * (F.max_pool2d(heat, 3, 1, 1) == heat)).flatten(1).topk(k)
        scores, best = scores.flatten().topk(k)
        y = cells.flatten()[best] // heat.shape[2]
        x = cells.flatten()[best] % heat.shape[2]
        centres = torch.stack([x, y]) + offset[:, y, x]
        sides = size[:, y, x]
        return 4 * torch.cat([centres - sides / 2, centres + sides / 2]).T, scores, best // k

    def forward(self, batch: list[dict[str, Any]]) -> dict[str, Tensor]:
        heat, size, offset = self.maps([item["image"] for item in batch])
        target = torch.zeros(heat.shape)
        rows = []
        for index, item in enumerate(batch):
            boxes = item["instances"].gt_boxes.tensor / 4
            radii = gaussian_radius(boxes[:, 2:] - boxes[:, :2]).int().tolist()
            for (x1, y1, x2, y2), label, r in zip(boxes.tolist(), item["instances"].gt_classes, radii, strict=True):
                x = int((x1 + x2) / 2)
                y = int((y1 + y2) / 2)
                window = target[index, label, max(0, y - r) : y + r + 1, max(0, x - r) : x + r + 1]
                dy, dx = (torch.arange(n) - min(at, r) for n, at in zip(window.shape, (y, x), strict=True))
                window.copy_(window.maximum(torch.exp(-18 * (dx**2 + dy[:, None] ** 2) / (2 * r + 1) ** 2)))
                rows.append([index, y, x, x2 - x1, y2 - y1, (x1 + x2) / 2 - x, (y1 + y2) / 2 - y])
        target = target.to(heat.device)
        objects = torch.tensor(rows, device=heat.device).view(-1, 7)
        heat = heat.clamp(1e-4, 1 - 1e-4)
        peaks = target == 1
        count = max(1, len(rows))
        focal = peaks * (1 - heat) ** 2 * heat.log() + (1 - target) ** 4 * heat**2 * (1 - heat).log()
        images, ys, xs = objects[:, :3].long().T
        return {
            "loss_heatmap": -focal.sum() / count,
            "loss_size": 0.1 * (size[images, :, ys, xs] - objects[:, 3:5]).abs().sum() / count,
            "loss_offset": (offset[images, :, ys, xs] - objects[:, 5:]).abs().sum() / count,
        }
