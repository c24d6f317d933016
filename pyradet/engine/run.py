"""From a command line to workers: the config and the data are checked once, before any starts."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from detectron2.utils import comm
from omegaconf import DictConfig

from ..allocator import keep_freed_memory
from ..checkpoint.format import Checkpoint
from ..checkpoint.sources import resolve as resolve_weights
from ..config import call, check_keys, literal, load_config, resolve
from ..data.dataset import Dataset, open_dataset
from ..data.problems import describe
from ..data.record import DataRecord, read_record, record_of, write_split
from ..data.split import detection_cap
from ..errors import UserError
from ..files import check_writable, write_bytes
from . import folder
from .evaluation import Validation
from .launch import Cluster, launch
from .options import Data, ImageSize, Plan, Train, read_section
from .trained import load_trained
from .training import train

logger = logging.getLogger(__name__)
_SECTIONS = ("model", "dataset", "image_size", "dataloader", "optimizer", "lr_multiplier", "train")


@dataclass(frozen=True)
class Job:
    """What `train_net.py` was asked to do."""

    config_file: str
    overrides: Sequence[str] = ()
    data: str | None = None
    split: str = "val"
    resume: bool = False
    eval_only: bool = False

    @property
    def overridden(self) -> list[str]:
        return [override.partition("=")[0] for override in self.overrides]

    def config(self) -> tuple[DictConfig, Train]:
        cfg = load_config(self.config_file, self.overrides)
        if missing := [section for section in _SECTIONS if section not in cfg]:
            raise UserError(
                f"{self.config_file} lacks {', '.join(missing)}. Import them from one of pyradet's configs."
            )
        if self.data is not None:
            cfg.dataset.path = literal(self.data)
        check_keys(cfg.dataloader, ("train", "test", "evaluator"), "dataloader.")
        data = resolve(cfg.dataset)
        read_section(data.pop("plan", {}), Plan, "dataset.plan")
        read_section(data, Data, "dataset")
        read_section(resolve(cfg.image_size), ImageSize, "image_size")
        return cfg, read_section(resolve(cfg.train), Train, "train")


def run(job: Job, *, workers: int = 1, machines: int = 1, machine_rank: int = 0, url: str = "auto") -> None:
    cfg, options = job.config()
    cluster = Cluster.plan(options.device, workers, machines, machine_rank, url)
    output = Path(options.output_dir)
    if cfg.dataset.path and output.resolve().is_relative_to(Path(cfg.dataset.path).expanduser().resolve()):
        raise UserError(f"{output} is inside the dataset, which is never written to. Set train.output_dir elsewhere.")
    if job.split == "train" and not job.eval_only:
        raise UserError("--split train would choose the best checkpoint on the training images. Add --eval-only.")
    weights = _trained_weights(job, options) if job.eval_only else None
    check_writable(output)
    if job.eval_only and not (output / folder.LAST).exists():
        folder.refuse_users_files(output, folder.result_files(job.split))
    with nullcontext() if job.eval_only or not cluster.leads else folder.claim(output, job.split, resume=job.resume):
        with folder.logging_to(output, main=cluster.leads):
            logger.info("%s", cluster)
            record = _earlier_record(job, weights, output)
            dataset = open_data(cfg, (job.split,) if job.eval_only else ("train", job.split), record)
        launch(partial(_work, job, dataset, weights, cluster.device), cluster)


def _earlier_record(job: Job, weights: Path | None, output: Path) -> DataRecord | None:
    """That of the run which is evaluated or resumed. An export's is in the run's folder, if it is anywhere."""
    if weights is not None and weights.suffix.lower() == ".onnx":
        return read_record(weights.parent) or read_record(output)
    checkpoint = weights or (output / folder.LAST if job.resume else None)
    return Checkpoint.read(checkpoint).data if checkpoint and checkpoint.exists() else None


def _trained_weights(job: Job, options: Train) -> Path:
    """Those named on the command line; or else the run's own; or else a detector's that the config names."""
    source, final = options.init_checkpoint, Path(options.output_dir) / folder.FINAL
    is_named = source and "train.init_checkpoint" in job.overridden
    if not is_named and (final.exists() or not str(source).endswith((".pth", ".onnx"))):
        source = str(final) if final.exists() else None
    if not source:
        raise UserError(f"There are no weights to evaluate: {final} does not exist. Set train.init_checkpoint=FILE.")
    return resolve_weights(source, hub_file=folder.FINAL, option="train.init_checkpoint=FILE")


def open_data(cfg: DictConfig, splits: tuple[str, ...], record: DataRecord | None = None) -> Dataset:
    if cfg.dataset.path is None and cfg.dataset.source is None:
        raise UserError("This config has no dataset of its own. Pass --data PATH.")
    source = cfg.dataset.path or call(cfg.dataset.source, splits)
    dataset = open_dataset(source, splits=splits, exif=cfg.dataset.exif, val_share=cfg.dataset.val_share, record=record)
    dataset.raise_errors()
    if dataset.problems:
        logger.warning("%s", describe(dataset.problems))
    sizes = (
        f"{name}: {len(dataset.split(name))} images, {len(dataset.split(name).objects)} objects" for name in splits
    )
    logger.info("%d classes; %s", len(dataset.classes), "; ".join(sizes))
    if not len(dataset.split(splits[0]).objects):
        raise UserError(f"{dataset.root}: the {splits[0]} split has no labelled objects. See `pyradet check`.")
    if not len(dataset.split(splits[-1]).objects):
        logger.warning(
            "The %s split has no objects, so there is no AP, and %s is the latest model.", splits[-1], folder.BEST
        )
    return dataset


def _work(job: Job, dataset: Dataset, weights: Path | None, device: str) -> None:
    cfg, options = job.config()
    keep_freed_memory()
    warnings.filterwarnings("ignore", "torch.meshgrid")  # about Detectron2's anchors, and nothing a user can change
    cfg.dataset.num_classes = len(dataset.classes)
    wants_masks = cfg.dataloader.train.mapper.get("use_masks", False) and weights is None
    cfg.dataset.has_masks = cfg.dataset.has_masks and dataset.split(job.split if weights else "train").has_masks
    most = max(dataset.split(name).most_objects for name in ([job.split] if weights else ["train", job.split]))
    cfg.dataset.max_detections = max(cfg.dataset.max_detections, detection_cap(most))
    torch.backends.cudnn.benchmark = options.cudnn_benchmark
    with folder.logging_to(Path(options.output_dir), main=comm.is_main_process()):
        if wants_masks and not cfg.dataset.has_masks:
            logger.info("The training data has no masks, so only boxes are trained.")
        level = logging.WARNING if cfg.model.max_detections < most else logging.INFO
        logger.log(level, "model.max_detections is %d, and an image has %d objects.", cfg.model.max_detections, most)
        if weights is None:
            train(cfg, options, dataset, job.split, device, resume=job.resume)
            return
        model, card = load_trained(cfg, weights, job.overridden, device)
        validation = Validation(cfg, dataset, job.split, card.classes, device)
        validation.run(model, flip=options.flip_test)
        if comm.is_main_process():
            output = Path(options.output_dir)
            destination = folder.evaluation_folder(output, job.split)
            validation.write(destination, weights.name)
            write_split(destination, dataset, record_of(dataset, job.split))
            # The run's folder also gets the files that are named for the split, if it has none.
            for name in folder.result_files(job.split)[2:]:
                if not (output / name).exists():
                    write_bytes(output / name, (destination / name).read_bytes())
