"""Running a model over the config's test split, and writing what was found."""

import logging
import math
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import instantiate
from detectron2.evaluation import DatasetEvaluators
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from omegaconf import DictConfig
from torch import nn

from ..data import catalog
from ..data.loader import Loader
from ..evaluation.analysis import analyse, best_f1
from ..evaluation.class_map import ClassMap
from ..evaluation.coco import Figures
from ..evaluation.detections import Detections
from ..evaluation.evaluator import Evaluator
from ..evaluation.report import Background, write_report
from ..evaluation.table import table
from ..files import write_json
from ..inference.adapter import with_flip
from ..modeling import Detector
from ..nodes import resolve
from ..progress import progress_bar

logger = logging.getLogger(__name__)


class Validation:
    """One split, its loader and its evaluator. Results are on the main worker only.

    Args:
        classes: the model's, which are matched to the split's by name.
    """

    def __init__(self, cfg: DictConfig, classes: list[str]) -> None:
        self.cfg = cfg
        self.dataset, self.role, self.split = catalog.entry_of(cfg.dataset.test)
        self.class_map = ClassMap(classes, self.split.classes)
        self.loader = instantiate(cfg.dataloader.test)
        self.results: dict[str, Figures] = {}

        # The threshold and the report need the detections, which only our own evaluator keeps.
        configured = [] if self.dataset.submission else instantiate(resolve(cfg.dataloader)["evaluator"])
        evaluators = configured if isinstance(configured, list) else [configured]
        if not any(isinstance(evaluator, Evaluator) for evaluator in evaluators):
            evaluators.append(Evaluator(self.split, coco=None, voc=None))
        self._collector = next(evaluator for evaluator in evaluators if isinstance(evaluator, Evaluator))
        self.evaluator = DatasetEvaluators(evaluators)

    @property
    def detections(self) -> Detections:
        return self._collector.detections

    def run(self, model: Any, *, flip: bool = False) -> dict[str, Figures]:
        """`model` maps a list of inputs to a list of `{"instances": …}`. All workers must call this."""
        if isinstance(model, nn.Module):
            model.eval()
            if comm.get_world_size() > 1:  # each worker has its own batch-norm statistics; checkpoints hold the first's
                for buffer in model.buffers():
                    dist.broadcast(buffer, 0)
        self.evaluator.reset()
        with torch.no_grad():
            for batch in progress_bar(self.loader, desc="Evaluating", shown=comm.is_main_process()):
                outputs = with_flip(model, batch) if flip else model(batch)
                self.evaluator.process(batch, [{"instances": self.class_map(item["instances"])} for item in outputs])
        self.results = _as_figures(self.evaluator.evaluate())
        return self.results

    def losses(self, model: Detector) -> dict[str, float]:
        """The mean training losses of the split's images, at test size. All workers must call this."""
        loaders = resolve(self.cfg.dataloader)
        mapper = instantiate(loaders["train"]["mapper"] | {"augmentations": loaders["test"]["mapper"]["augmentations"]})
        count = len(self.split)
        workers = comm.get_world_size()
        # A loss may synchronise the workers, so each takes as many images. Repeats are not counted.
        turns = range(comm.get_rank(), math.ceil(count / workers) * workers, workers)
        loader = Loader(self.split, mapper, [[(turn % count, 0)] for turn in turns], 0, str(model.device))
        for module in model.train().modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()

        own_rows = []
        with torch.no_grad(), EventStorage():
            for turn, batch in zip(turns, loader, strict=True):
                torch.manual_seed(turn)  # Mask R-CNN samples its anchors and proposals
                losses = {name: loss.item() for name, loss in model(batch).items()}
                if turn < count:
                    own_rows.append(losses)
        rows = [row for part in comm.all_gather(own_rows) for row in part]
        means = {name: fmean(row[name] for row in rows) for name in rows[0]}
        return {"total_loss": sum(means.values()), **means}

    def score(self) -> float:
        """What `model_best.pth` is chosen by: mask AP, or else box AP, or else VOC mAP."""
        for kind, key in (("segm", "AP"), ("bbox", "AP"), ("voc", "mAP")):
            if key in self.results.get(kind, {}):
                return self.results[kind][key] or 0.0
        return 0.0

    def threshold(self) -> float:
        return best_f1(self.split, self.detections).threshold

    def write(self, folder: Path, model_name: str, background: Background) -> None:
        split = self.split
        for file in ("results.json", f"results_{self.role}.json"):
            write_json(folder / file, self.results, indent=2)
        files = {
            index: (split.image_id(index), self.dataset.relative(split.file(index))) for index in range(len(split))
        }
        # The split's own ids, so that pycocotools can read this file beside the split's JSON.
        own_ids = {name: id_ for id_, name in split.category_ids.items()}
        ids = [own_ids.get(name, id_) for name, id_ in zip(split.classes, self.dataset.category_ids, strict=True)]
        write_json(folder / f"detections_{self.role}.json", list(self.detections.results(files, split.classes, ids)))
        title = f"{model_name} on {self.dataset.name} ({self.role})"
        write_report(folder, title, split, self.results, analyse(split, self.detections), background)
        logger.info("%s\n%s\nWrote results.json and report.html in %s", title, table(self.results), folder)


def _as_figures(results: Mapping[str, Any]) -> dict[str, Figures]:
    """Any evaluator's results, in the shape of ours: numbers by kind and name, with None for the undefined."""
    figures: dict[str, Figures] = {}
    for kind, row in results.items():
        named = row if isinstance(row, Mapping) else {kind: row}
        numbers = {name: value for name, value in named.items() if isinstance(value, Real | None)}
        figures[kind] = {name: None if v is None or not math.isfinite(v) else float(v) for name, v in numbers.items()}
    return figures
