"""What a detector is built from, and what the trainer and the predictor expect of one."""

from .detector import Detector, Objects
from .encoded import Encoded
from .frozen import Frozen
from .narrowed import Narrowed
from .registry import buildable
from .resnet import IMAGENET_MEAN, IMAGENET_STD, resnet, resnet_from_yacs, use_imagenet_resnet
from .second_look import SecondLook
from .timm_trunk import TimmTrunk

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Detector",
    "Encoded",
    "Frozen",
    "Narrowed",
    "Objects",
    "SecondLook",
    "TimmTrunk",
    "buildable",
    "resnet",
    "resnet_from_yacs",
    "use_imagenet_resnet",
]
