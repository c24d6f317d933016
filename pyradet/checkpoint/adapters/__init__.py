"""One adapter for each source of weights. It knows its files by their content, and gives a `Start` for a model."""

from collections.abc import Callable

from ...errors import UserError
from ...modeling import Detector
from . import centernet, classifiers, detectron2_files, detr, own, torchvision_fcos
from .common import Start, WeightsFile

# Each returns None for a file that is not its own. CenterNet's hold a ResNet's names too, so the order matters.
_ADAPTERS: tuple[Callable[[WeightsFile, Detector], Start | None], ...] = (
    own.checkpoint,
    torchvision_fcos.detector,
    centernet.detector,
    detr.trunk,
    detectron2_files.detector,
    detectron2_files.torchvision_trunk,
    detectron2_files.msra_trunk,
    classifiers.timm_trunk,
    classifiers.torchvision_resnet,
)


def adapt(file: WeightsFile, model: Detector) -> Start:
    for adapter in _ADAPTERS:
        if (start := adapter(file, model)) is not None:
            return start
    raise UserError(
        f"{file.name}: these weights are of no known kind. Give a pyradet checkpoint, a Detectron2 detector or "
        "ImageNet file, a torchvision or timm classifier, DETR, torchvision's FCOS, or CenterNet's resdcn model."
    )
