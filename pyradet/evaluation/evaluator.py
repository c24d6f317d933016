"""COCO AP and VOC mAP on any split, through Detectron2's evaluator interface."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.split import Split
from ..errors import UserError, some
from .coco import Figures
from .detections import Detections

logger = logging.getLogger(__name__)
Metric = Callable[[Split, Detections], dict[str, Figures]]


class Evaluator(DatasetEvaluator):
    """Collects detections from all workers and scores them on the main one, where they stay in `detections`.

    Args:
        classes: the model's classes, which are matched to the split's by name. By default they are the split's.
    """

    def __init__(
        self, split: Split, *, coco: Metric | None, voc: Metric | None, classes: Sequence[str] | None = None
    ) -> None:
        self.split, self.metrics = split, [metric for metric in (coco, voc) if metric is not None]
        classes = split.classes if classes is None else classes
        labels = {name: label for label, name in enumerate(split.classes)}
        self.labels = np.array([labels.get(name, -1) for name in classes])
        if (self.labels < 0).all():
            raise UserError(
                f"The model's classes ({some(classes)}) include none of the data's ({some(split.classes)})."
            )
        if unknown := [name for name in split.classes if name not in classes]:
            logger.warning("The model was not trained on these classes, which will score 0: %s", some(unknown))
        self.index = {split.file(index): index for index in range(len(split))}
        self.reset()

    def reset(self) -> None:
        self.parts: list[Detections] = []
        self.detections = Detections.join([])

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for item, output in zip(inputs, outputs, strict=True):
            found = Detections.of(output["instances"], self.index[item["file_name"]])
            labels = self.labels[found.labels]
            self.parts.append(replace(found, labels=labels).take(np.flatnonzero(labels >= 0)))

    def evaluate(self) -> dict[str, Figures]:
        gathered = comm.gather(Detections.join(self.parts))
        self.parts = []
        if not comm.is_main_process():
            return {}
        self.detections = Detections.join(gathered)
        return {kind: row for metric in self.metrics for kind, row in metric(self.split, self.detections).items()}
