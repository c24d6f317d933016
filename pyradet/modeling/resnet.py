"""Detectron2's ResNet, laid out as torchvision's so that ImageNet weights give the same features."""

from collections.abc import Callable, Sequence
from typing import Any

from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, BottleneckBlock, ResNet
from torch import nn

from ..errors import UserError
from .registry import buildable

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
_DEPTHS = (18, 34, 50, 101, 152)


@buildable
def resnet(
    *,
    depth: int,
    norm: str = "BN",
    out_features: Sequence[str] = ("res2", "res3", "res4", "res5"),
    freeze_at: int = 0,
    stride_in_1x1: bool = False,
    width: int = 64,
) -> ResNet:
    """A ResNet whose stages are `res2` to `res5`.

    Args:
        freeze_at: 1 freezes the stem, 2 also res2, and so on.
        stride_in_1x1: only for weights from Detectron2's zoo.
        width: of the stem. Pretrained weights need 64.
    """
    if depth not in _DEPTHS:
        raise UserError(f"There is no ResNet of depth {depth}. Choose from {list(_DEPTHS)}.")
    options: dict[str, Any] = {"norm": norm} | ({"stride_in_1x1": stride_in_1x1} if depth >= 50 else {})
    stages = ResNet.make_default_stages(depth, block_class=_scaled_block(depth, width), **options)
    stem = BasicStem(out_channels=width, norm=norm)
    return ResNet(stem, stages, out_features=list(out_features), freeze_at=freeze_at)


def _scaled_block(depth: int, width: int) -> Callable[..., nn.Module]:
    """Builds the depth's kind of block, with every count of channels scaled as the stem's is."""
    block = BottleneckBlock if depth >= 50 else BasicBlock

    def build(**arguments: Any) -> nn.Module:
        scaled = {key: value * width // 64 for key, value in arguments.items() if key.endswith("_channels")}
        return block(**arguments | scaled)

    return build


def use_imagenet_resnet(cfg: Any, *, depth: int, norm: str, freeze_at: int, out_features: list[str]) -> None:
    """Set a YAML config's trunk and preprocessing to what torchvision's weights expect."""
    options = cfg.MODEL.RESNETS
    options.DEPTH = depth
    options.NORM = norm
    options.OUT_FEATURES = out_features
    options.STRIDE_IN_1X1 = False
    cfg.MODEL.BACKBONE.FREEZE_AT = freeze_at
    cfg.MODEL.PIXEL_MEAN = list(IMAGENET_MEAN)
    cfg.MODEL.PIXEL_STD = list(IMAGENET_STD)
    cfg.INPUT.FORMAT = "RGB"


def resnet_from_yacs(cfg: Any) -> ResNet:
    options = cfg.MODEL.RESNETS
    return resnet(
        depth=options.DEPTH,
        norm=options.NORM,
        out_features=options.OUT_FEATURES,
        freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT,
        stride_in_1x1=options.STRIDE_IN_1X1,
    )
