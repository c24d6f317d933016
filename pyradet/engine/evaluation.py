"""Running a model over a split, and writing what was found."""

import logging
import os
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from omegaconf import DictConfig
from torch import nn
from tqdm import tqdm

from ..config import call
from ..data.dataset import Dataset
from ..data.loader import Loader
from ..evaluation.analysis import analyse, best_f1
from ..evaluation.coco import Figures
from ..evaluation.report import write_report
from ..evaluation.table import table
from ..files import write_json
from ..modeling import Detector
from ..modeling.flip import with_flip

logger = logging.getLogger(__name__)


class Validation:
    """One split, its loader and its evaluator. Results are on the main worker only."""

    def __init__(self, cfg: DictConfig, dataset: Dataset, name: str, classes: list[str], device: str) -> None:
        self.cfg, self.dataset, self.name, self.split = cfg, dataset, name, dataset.split(name)
        self.loader = call(cfg.dataloader.test, self.split, device=device)
        self.evaluator = call(cfg.dataloader.evaluator, self.split, classes=classes)
        self.results: dict[str, Figures] = {}

    def run(self, model: Any, *, flip: bool = False) -> dict[str, Figures]:
        """`model` maps a list of inputs to a list of `{"instances": …}`. All workers must call this."""
        if isinstance(model, nn.Module):
            model.eval()
            if comm.get_world_size() > 1:  # each worker has its own batch-norm statistics; checkpoints hold the first's
                for buffer in model.buffers():
                    dist.broadcast(buffer, 0)
        self.evaluator.reset()
        quiet = None if comm.is_main_process() else True
        with torch.no_grad(), closing(iter(self.loader)) as batches:
            for batch in tqdm(batches, "Evaluating", len(self.loader), leave=False, disable=quiet):
                self.evaluator.process(batch, with_flip(model, batch) if flip else model(batch))
        self.results = self.evaluator.evaluate()
        return self.results

    def losses(self, model: Detector) -> dict[str, float]:
        """The mean training losses of the split's images, at test size. All workers must call this."""
        mapper = call(
            self.cfg.dataloader.train.mapper, augmentations=call(self.cfg.dataloader.test.mapper).augmentations
        )
        count, workers = len(self.split), comm.get_world_size()
        # A loss may synchronise the workers, so each takes as many images. Repeats are not counted.
        turns = range(comm.get_rank(), -(-count // workers) * workers, workers)
        loader = Loader(self.split, mapper, [[(turn % count, 0)] for turn in turns], 0, str(model.device))
        for module in model.train().modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        rows = []
        with torch.no_grad(), EventStorage():
            for turn, batch in zip(turns, loader, strict=True):
                torch.manual_seed(turn)  # Mask R-CNN samples its anchors and proposals
                rows.append({name: loss.item() for name, loss in model(batch).items()})
        rows = [row for part in comm.all_gather(rows[: len(range(turns.start, count, workers))]) for row in part]
        means = {name: fmean(row[name] for row in rows) for name in rows[0]}
        return {"total_loss": sum(means.values()), **means}

    def score(self) -> float:
        """What `model_best.pth` is chosen by: mask AP, or else box AP, or else VOC mAP."""
        for kind, key in (("segm", "AP"), ("bbox", "AP"), ("voc", "mAP")):
            if kind in self.results:
                return self.results[kind][key] or 0.0
        return 0.0

    def threshold(self) -> float:
        return best_f1(self.split, self.evaluator.detections).threshold

    def write(self, folder: Path, model_name: str) -> None:
        split, detections = self.split, self.evaluator.detections
        for file in ("results.json", f"results_{self.name}.json"):
            write_json(folder / file, self.results, indent=2)
        files = {
            index: (split.image_id(index), os.path.relpath(split.file(index), self.dataset.root))
            for index in range(len(split))
        }
        # The split's own ids, so that pycocotools can read this file beside the split's JSON.
        own = {name: id_ for id_, name in split.category_ids.items()}
        ids = [own.get(name, id_) for name, id_ in zip(split.classes, self.dataset.category_ids, strict=True)]
        write_json(folder / f"detections_{self.name}.json", list(detections.results(files, split.classes, ids)))
        title = f"{model_name} on {self.dataset.root.name} ({self.name})"
        write_report(folder, title, split, self.results, analyse(split, detections))
        logger.info("%s\n%s\nWrote results.json and report.html in %s", title, table(self.results), folder)
