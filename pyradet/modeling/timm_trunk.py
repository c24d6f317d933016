"""Any timm model with features at strides 4, 8, 16 and 32, as a Detectron2 backbone."""

import logging
from typing import Any

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor

from ..errors import UserError, suggest
from ..layers.depthwise import speed_up_depthwise
from .registry import buildable

_NAMES = {4: "res2", 8: "res3", 16: "res4", 32: "res5"}


def _create(name: str, **options: Any) -> Any:
    try:
        import timm  # slow to import, and most models do without it
    except ModuleNotFoundError:
        raise UserError(f"The trunk {name} needs timm. Run `pip install timm`.") from None

    # Only timm's own names: with a prefix such as `hf-hub:`, a checkpoint could make us download a config.
    if ":" in name or not timm.is_model(name):
        raise UserError(f"timm has no model called {name}.{suggest(name, timm.list_models())}")
    return timm.create_model(name, features_only=True, **options)


@buildable
class TimmTrunk(Backbone):
    """Its outputs have a ResNet's names, `res2` to `res5`. `name` may end with the tag of its pretrained weights."""

    def __init__(self, *, name: str) -> None:
        super().__init__()
        self.name = name
        try:
            self.net = _create(name)
        except RuntimeError as error:
            raise UserError(f"timm cannot make a feature extractor of {name}: {error}") from error
        speed_up_depthwise(self.net)
        levels = {stride: level for level, stride in enumerate(self.net.feature_info.reduction())}
        if not levels.keys() >= _NAMES.keys():
            raise UserError(f"{name} has features at strides {list(levels)}, and the necks need {list(_NAMES)}.")
        self.levels = {stride: levels[stride] for stride in _NAMES}

    def output_shape(self) -> dict[str, ShapeSpec]:
        channels = self.net.feature_info.channels()
        return {_NAMES[s]: ShapeSpec(channels=channels[level], stride=s) for s, level in self.levels.items()}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.net(images)
        order = (0, 3, 1, 2) if getattr(self.net, "output_fmt", None) == "NHWC" else None
        return {
            _NAMES[stride]: features[level].permute(order) if order else features[level]
            for stride, level in self.levels.items()
        }

    def adopt(self, weights: dict[str, Tensor], mean: Tensor, std: Tensor, source: str) -> dict[str, Tensor]:
        """A timm classifier's weights under this module's names. `mean` and `std` are the detector's."""
        for key, own in (("mean", mean), ("std", std)):
            wanted = [round(255 * value, 3) for value in self.net.pretrained_cfg[key]]
            if not torch.allclose(own.flatten().cpu(), torch.tensor(wanted).float(), atol=0.5):
                raise UserError(f"{source}: these weights expect other input. Set model.pixel_{key}='{wanted}'.")
        # timm passes over missing weights when it builds some feature extractors, which would leave them random.
        import timm

        try:
            timm.create_model(self.name).load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(f"{source}: these are not the weights of timm's {self.name}.") from error
        builder_log = logging.getLogger("timm.models._builder")
        level = builder_log.level
        builder_log.setLevel(logging.ERROR)  # it would warn that the classifier is unused
        try:
            loaded = _create(self.name, pretrained=True, pretrained_cfg_overlay={"state_dict": weights})
        finally:
            builder_log.setLevel(level)
        return {f"net.{name}": tensor for name, tensor in loaded.state_dict().items()}
