"""A model's classes → a dataset's, by name."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.found import Found
from ..errors import UserError, some

logger = logging.getLogger(__name__)


class ClassMap:
    """Detections of a class that the data lacks are dropped."""

    def __init__(self, model_classes: Sequence[str], data_classes: Sequence[str]) -> None:
        indices = {name: index for index, name in enumerate(data_classes)}
        self.labels = np.array([indices.get(name, -1) for name in model_classes])
        if (self.labels < 0).all():
            raise UserError(
                f"The model's classes ({some(model_classes)}) include none of the data's ({some(data_classes)})."
            )
        if unknown := [name for name in data_classes if name not in model_classes]:
            logger.warning("The model was not trained on these classes, which will score 0: %s", some(unknown))

    def __call__(self, detections: Any) -> Any:
        """`Found` or `Instances`, to the same type."""
        if isinstance(detections, Found):
            labels = self.labels[detections.classes]
            return replace(detections, classes=labels)[labels >= 0]
        instances = detections.to("cpu")  # a new object, whose fields can be replaced
        instances.pred_classes = instances.pred_classes.new_tensor(self.labels)[instances.pred_classes]
        return instances[instances.pred_classes >= 0]
