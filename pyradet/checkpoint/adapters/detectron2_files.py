"""What Detectron2 publishes or writes: whole detectors, and its two kinds of ImageNet ResNet."""

import logging

import torch
from detectron2.checkpoint.c2_model_loading import convert_basic_c2_names
from torch import nn

from ...errors import UserError
from ...modeling.detector import Detector, trunk_of
from ..preprocessing import DETECTRON2, TORCHVISION, Preprocessing
from .common import COCO_CLASSES, Start, WeightsFile, in_trunk

logger = logging.getLogger(__name__)
_STAGES = ("stem.conv1.", "res2.", "res3.", "res4.", "res5.")
_SCORES = "roi_heads.box_predictor.cls_score.bias"


def detector(file: WeightsFile, model: Detector) -> Start | None:
    """A state dict under Detectron2's names, which records neither its input nor its classes."""
    if not any(name.startswith("backbone.") for name in file.weights):
        return None
    start = Start("a detector's state dict", file.weights, DETECTRON2)
    if file.stated_format is not None:
        start.preprocessing = Preprocessing.of(model)._replace(input_format=file.stated_format)
    else:
        start.kind += ", which records no input and is taken to follow Detectron2's convention, BGR"
        start.cure = (
            "That is Detectron2's convention, which is assumed because the file records none. "
            f"If it was trained with this config's input, set train.init_format={model.input_format}."
        )
    scores = [tensor for name, tensor in file.weights.items() if name.startswith(model.class_layers[:1])]
    if _SCORES in file.weights:
        scores = [file.weights[_SCORES][:-1]]  # without the background
    if scores and len(scores[0]) == len(COCO_CLASSES):
        logger.info("%s names no classes and has 80, which are taken to be COCO's.", file.name)
        start.classes = COCO_CLASSES
    return start


def torchvision_trunk(file: WeightsFile, model: Detector) -> Start | None:
    """`ImageNetPretrained/torchvision/R-50.pkl`: torchvision's weights, under Detectron2's names."""
    if "stem.conv1.norm.running_var" not in file.weights or "res2.0.conv1.weight" not in file.weights:
        return None
    weights = {name: tensor for name, tensor in file.weights.items() if name.startswith(_STAGES)}
    return Start("Detectron2's copy of torchvision's ResNet", in_trunk(model, weights), TORCHVISION, is_trunk=True)


def msra_trunk(file: WeightsFile, model: Detector) -> Start | None:
    """`ImageNetPretrained/MSRA/R-50.pkl`: Caffe2's names, with each norm reduced to a scale and a shift."""
    if "res2_0_branch2a_w" not in file.weights:
        return None
    if any(isinstance(module, nn.BatchNorm2d) for module in trunk_of(model)[1].modules()):
        raise UserError(f"{file.name}: its norms have no statistics. Set model.backbone.bottom_up.norm=FrozenBN.")
    names = convert_basic_c2_names(list(file.weights))
    weights = {}
    for name, tensor in zip(names, file.weights.values(), strict=True):
        layer, _, kind = name.rpartition(".")
        is_norm = layer.endswith(".norm")
        if not name.startswith(_STAGES) or not (is_norm or kind == "weight"):
            continue
        weights[name] = tensor
        if is_norm:
            weights.setdefault(f"{layer}.running_mean", torch.zeros_like(tensor))
            weights.setdefault(f"{layer}.running_var", torch.ones_like(tensor))
    return Start("MSRA's ResNet", in_trunk(model, weights), DETECTRON2, is_trunk=True)
