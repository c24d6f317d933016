"""What weights expect of their input. The wrong convention loads without complaint, and gives wrong features."""

from typing import NamedTuple

import numpy as np
from detectron2.modeling.backbone.resnet import BottleneckBlock

from ..errors import UserError
from ..modeling import IMAGENET_MEAN, IMAGENET_STD, Detector


class Preprocessing(NamedTuple):
    input_format: str
    pixel_mean: list[float]
    pixel_std: list[float]
    stride_in_1x1: bool | None  # None for a trunk without bottleneck blocks

    @classmethod
    def of(cls, model: Detector) -> "Preprocessing":
        strided = [m for m in model.modules() if isinstance(m, BottleneckBlock) and m.stride > 1]
        stride_in_1x1 = strided[0].conv1.stride != (1, 1) if strided else None
        mean, std = (values.flatten().tolist() for values in (model.pixel_mean, model.pixel_std))
        return cls(model.input_format, mean, std, stride_in_1x1)

    def overrides(self) -> list[str]:
        """What sets a config's input to this, as typed in a shell."""
        return [
            f"model.input_format={self.input_format}",
            f"model.pixel_mean='{self.pixel_mean}'",
            f"model.pixel_std='{self.pixel_std}'",
        ]

    def check(self, model: Detector, source: object, cure: str = "Use a config that is made for them.") -> None:
        own = Preprocessing.of(model)
        differences = []
        if own.input_format != self.input_format:
            differences.append(f"{self.input_format} input, and the model takes {own.input_format}")
        for name in ("pixel_mean", "pixel_std"):
            if not np.allclose(getattr(own, name), getattr(self, name), rtol=0.02):
                differences.append(f"model.{name}={[round(value, 3) for value in getattr(self, name)]}")
        if None not in (own.stride_in_1x1, self.stride_in_1x1) and own.stride_in_1x1 != self.stride_in_1x1:
            differences.append(f"stride_in_1x1={self.stride_in_1x1}")
        if differences:
            raise UserError(f"{source}: these weights expect {'; '.join(differences)}. {cure}")


TORCHVISION = Preprocessing("RGB", list(IMAGENET_MEAN), list(IMAGENET_STD), stride_in_1x1=False)
DETECTRON2 = Preprocessing("BGR", [103.53, 116.28, 123.675], [1.0, 1.0, 1.0], stride_in_1x1=True)
