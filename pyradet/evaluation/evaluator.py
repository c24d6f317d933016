"""COCO AP and VOC mAP on any split, through Detectron2's evaluator interface."""

import os
from collections.abc import Callable
from typing import Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.split import Split
from .coco import Figures
from .detections import Detections

Metric = Callable[[Split, Detections], dict[str, Figures]]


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
