"""CenterNet's `resdcn` models for COCO and VOC, for MFT."""

import torch
from detectron2.data.datasets.pascal_voc import CLASS_NAMES as VOC_CLASSES

from ...errors import UserError
from ...modeling import Detector
from ..preprocessing import TORCHVISION, Preprocessing
from .classifiers import resnet_in
from .common import COCO_CLASSES, Start, Weights, WeightsFile, renamed, under

# By the number of classes. Both take BGR, although the VOC models' mean and std are ImageNet's for RGB.
_DATASETS = {
    80: (COCO_CLASSES, Preprocessing("BGR", [104.0136, 114.0342, 119.9166], [73.6028, 69.8908, 70.9151], False)),
    20: (list(VOC_CLASSES), TORCHVISION._replace(input_format="BGR")),
}
_HEADS = {
    "hm.0.": "heatmap_head.hidden.f1.",
    "hm.2.": "heatmap_head.logits.f1.",
    "wh.0.": "box_head.size.f1.hidden.",
    "wh.2.": "box_head.size.f1.out.",
    "reg.0.": "box_head.offset.f1.hidden.",
    "reg.2.": "box_head.offset.f1.out.",
}


def _neck(layers: Weights) -> Weights:
    """Each of its three stages is six layers: DCNv2, a norm, a ReLU, a deconvolution, a norm and a ReLU."""
    rules = [(r"\.conv_offset_mask\.", ".sampling.")]
    for stage in range(3):
        first = 6 * stage
        # Our convolution has no bias, and the norm after it can take that up.
        mean = f"{first + 1}.running_mean"
        layers[mean] = layers[mean] - layers.pop(f"{first}.bias")
        for offset, own in ((0, "0"), (1, "0.norm"), (3, "1"), (4, "2")):
            rules.append((rf"^{first + offset}\.", f"backbone.stages.{stage}.{own}."))
    return renamed(layers, rules)


def _neutral(model: Detector) -> Weights:
    """ECF adds nothing, and the fusion gives all the weight to F1's heatmap."""
    neutral = {}
    for name, tensor in model.state_dict().items():
        if name.startswith("backbone.ecf."):
            neutral[name] = torch.zeros_like(tensor)
        elif name == "heatmap_head.weights":
            neutral[name] = torch.eye(len(tensor))[0]
    return neutral


def detector(file: WeightsFile, model: Detector) -> Start | None:
    theirs = renamed(file.weights, [(r"^module\.", "")])  # as DataParallel saves them
    if not {"hm.2.bias", "deconv_layers.0.conv_offset_mask.weight"} <= theirs.keys():
        return None
    count = len(theirs["hm.2.bias"])
    if count not in _DATASETS:
        raise UserError(f"{file.name}: this CenterNet has {count} classes. Only COCO's and VOC's have a known input.")
    classes, preprocessing = _DATASETS[count]

    weights = resnet_in(model, theirs) | _neck(under("deconv_layers.", theirs))
    for prefix, own in _HEADS.items():
        weights |= {own + name: tensor for name, tensor in under(prefix, theirs).items()}
    cure = f"Set {' '.join(preprocessing.overrides())}"
    return Start("CenterNet", weights, preprocessing, classes=classes, neutral=_neutral(model), cure=cure)
