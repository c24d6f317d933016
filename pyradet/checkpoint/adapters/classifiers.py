"""ImageNet classifiers from torchvision and timm, as trunks."""

from ...modeling import Detector, TimmTrunk
from ...modeling.detector import trunk_of
from ..preprocessing import TORCHVISION, Preprocessing
from .common import Start, Weights, WeightsFile, in_trunk, renamed

_RENAMES = (
    (r"^conv1\.", "stem.conv1."),
    (r"^bn1\.", "stem.conv1.norm."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
    *((rf"^layer{stage}\.", f"res{stage + 1}.") for stage in range(1, 5)),
)


def resnet_in(model: Detector, weights: Weights) -> Weights:
    """The stem and the stages of a ResNet with torchvision's names, as the model's trunk."""
    stages = {name: tensor for name, tensor in weights.items() if name.startswith(("conv1.", "bn1.", "layer"))}
    return in_trunk(model, renamed(stages, _RENAMES))


def torchvision_resnet(file: WeightsFile, model: Detector) -> Start | None:
    if "layer1.0.conv1.weight" not in file.weights:
        return None
    return Start("an ImageNet ResNet", resnet_in(model, file.weights), TORCHVISION, is_trunk=True)


def timm_trunk(file: WeightsFile, model: Detector) -> Start | None:
    """timm's models share no names, so the trunk itself refuses a file that is not its own, and checks the input."""
    _, trunk = trunk_of(model)
    if not isinstance(trunk, TimmTrunk):
        return None
    weights = trunk.adopt(file.weights, model.pixel_mean, model.pixel_std, file.name)
    preprocessing = Preprocessing.of(model)._replace(input_format="RGB")
    return Start(f"timm's {trunk.name}", in_trunk(model, weights), preprocessing, is_trunk=True)
