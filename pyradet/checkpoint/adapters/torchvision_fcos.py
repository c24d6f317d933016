"""torchvision's `fcos_resnet50_fpn`, for CSDAM-FCOS. CSDAM and DCNv2 start as the identity by themselves."""

import torch

from ...modeling import Detector
from ..preprocessing import TORCHVISION
from .classifiers import resnet_in
from .common import COCO_CLASSES, COCO_IDS, Start, Weights, WeightsFile, renamed, under

_COCO_ROWS = 91  # one for each id up to COCO's highest
_TOWER_DEPTH = 4


def _pyramid(weights: Weights) -> Weights:
    rules = [(r"^extra_blocks\.", "backbone.top_block.")]
    for index in range(3):  # later releases of torchvision wrap each convolution, which adds `.0`
        rules.append((rf"^inner_blocks\.{index}\.(0\.)?", f"backbone.fpn_lateral{index + 3}."))
        rules.append((rf"^layer_blocks\.{index}\.(0\.)?", f"backbone.fpn_output{index + 3}."))
    return renamed(weights, rules)


def _tower(weights: Weights, name: str) -> Weights:
    """torchvision lists a convolution, a norm and a ReLU for each layer."""
    rules = []
    for layer in range(_TOWER_DEPTH):
        rules.append((rf"^{3 * layer}\.", f"head.{name}.{layer}."))
        rules.append((rf"^{3 * layer + 1}\.", f"head.{name}.{layer}.norm."))
    return renamed(weights, rules)


def detector(file: WeightsFile, model: Detector) -> Start | None:
    if "head.regression_head.bbox_ctrness.weight" not in file.weights:
        return None
    classification = under("head.classification_head.", file.weights)
    regression = under("head.regression_head.", file.weights)
    weights = resnet_in(model, under("backbone.body.", file.weights))
    weights |= _pyramid(under("backbone.fpn.", file.weights))
    weights |= _tower(under("conv.", classification), "class_tower")
    weights |= _tower(under("conv.", regression), "box_tower")

    is_coco = len(classification["cls_logits.bias"]) == _COCO_ROWS
    for kind in ("weight", "bias"):
        logits = classification[f"cls_logits.{kind}"]
        weights[f"head.logits.{kind}"] = logits[COCO_IDS] if is_coco else logits
        weights[f"head.box.{kind}"] = torch.cat([regression[f"bbox_reg.{kind}"], regression[f"bbox_ctrness.{kind}"]])
    # Its distances run from a cell's corner, and ours from its centre, half a stride further right and down.
    weights["head.box.bias"] += torch.tensor([0.5, 0.5, -0.5, -0.5, 0.0])
    return Start("torchvision's FCOS", weights, TORCHVISION, classes=COCO_CLASSES if is_coco else None)
