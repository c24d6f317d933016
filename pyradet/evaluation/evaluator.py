"""COCO AP and VOC mAP on any split, through Detectron2's evaluator interface."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances
from detectron2.utils import comm

from ..data.split import Split
from ..errors import UserError, some
from .coco import Figures
from .detections import Detections

logger = logging.getLogger(__name__)
Metric = Callable[[Split, Detections], dict[str, Figures]]


class ClassMap:
    """Turns a model's classes into the data's, by name. Detections of a class that the data lacks are dropped."""

    def __init__(self, model_classes: Sequence[str], data_classes: Sequence[str]) -> None:
        indices = {name: index for index, name in enumerate(data_classes)}
        self.labels = torch.tensor([indices.get(name, -1) for name in model_classes])
        if (self.labels < 0).all():
            raise UserError(
                f"The model's classes ({some(model_classes)}) include none of the data's ({some(data_classes)})."
            )
        if unknown := [name for name in data_classes if name not in model_classes]:
            logger.warning("The model was not trained on these classes, which will score 0: %s", some(unknown))

    def __call__(self, instances: Instances) -> Instances:
        instances = instances.to("cpu")  # a new object, whose fields can be replaced
        instances.pred_classes = self.labels[instances.pred_classes]
        return instances[instances.pred_classes >= 0]


class Evaluator(DatasetEvaluator):
    """Collects detections from all workers and scores them on the main one, where they stay in `detections`."""

    def __init__(self, dataset: Split, *, coco: Metric | None, voc: Metric | None) -> None:
        self.split = dataset
        self.metrics = [metric for metric in (coco, voc) if metric is not None]
        self.index = {file: index for index, file in enumerate(dataset.all_files())}
        self.reset()

    def reset(self) -> None:
        self.parts: list[Detections] = []
        self.detections = Detections.join([])

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for item, output in zip(inputs, outputs, strict=True):
            self.parts.append(Detections.of(output["instances"], self.index[os.path.abspath(item["file_name"])]))

    def evaluate(self) -> dict[str, Figures]:
        gathered = comm.gather(Detections.join(self.parts))
        self.parts = []
        if not comm.is_main_process():
            return {}
        self.detections = Detections.join(gathered)
        return {kind: row for metric in self.metrics for kind, row in metric(self.split, self.detections).items()}
