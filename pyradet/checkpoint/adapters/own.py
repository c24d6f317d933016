"""pyradet's checkpoints, which record all that there is to know."""

import re

from ...modeling.detector import Detector, trunk_of
from ..preprocessing import Preprocessing
from .common import Start, WeightsFile, renamed


def checkpoint(file: WeightsFile, model: Detector) -> Start | None:
    if file.checkpoint is None:
        return None
    earlier = file.checkpoint.build(file.name)
    # Only one of the two trunks may be inside `Frozen`.
    move_trunk = (f"^{re.escape(trunk_of(earlier)[0])}", trunk_of(model)[0])
    return Start(
        "a pyradet checkpoint",
        renamed(file.weights, [move_trunk]),
        Preprocessing.of(earlier),
        classes=file.checkpoint.card.classes,
        meanings=earlier.meanings(),
    )
