"""Starting a model from `train.init_checkpoint`."""

from ..modeling import Detector
from .adapters import WeightsFile, adapt
from .transfer import transfer
from .zoo import find_weights


def initialise(model: Detector, source: str, classes: list[str], stated_format: str | None = None) -> list[str]:
    """Load what `source` has for the model, and return the names of the parameters that have something new to learn.

    Args:
        source: a path, a URL, `hf://OWNER/REPO[/FILE]`, `detectron2://NAME` or a name in the zoo.
        classes: the names of the model's classes.
        stated_format: the channel order of a file that records none.
    """
    path = find_weights(source, hub_file="model.safetensors", option="train.init_checkpoint=FILE")
    file = WeightsFile.read(path, source, stated_format)
    return transfer(model, adapt(file, model), classes, source)
