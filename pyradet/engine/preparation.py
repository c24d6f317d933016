"""`pyradet.prepare`: a config, its overrides and the data → a finished config, which is then only read."""

import logging
import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from detectron2.config import instantiate
from detectron2.utils import comm
from omegaconf import DictConfig, OmegaConf

from .. import RECOMMENDED
from ..checkpoint.format import Checkpoint
from ..checkpoint.header import is_export, read_header
from ..config import Config, load_config
from ..data import catalog
from ..data.dataset import Dataset, Paths, as_paths, open_dataset
from ..data.problems import describe
from ..data.record import DataRecord, read_record
from ..data.split import Split, detection_cap
from ..errors import UserError
from ..inference.assessment import recorded_data
from ..nodes import check_keys, flatten, literal, resolve
from ..overrides import Overrides, overridden_keys
from . import folder, plan
from .adopt import adopt_model
from .launch import choose_device
from .options import Data, ImageSize, Plan, Train, read_section

logger = logging.getLogger(__name__)
DataSpec = Paths | Mapping[str, str] | None
_SECTIONS = ("model", "dataset", "image_size", "dataloader", "optimizer", "lr_multiplier", "train")


def read_config(config: Config, data: DataSpec = None, overrides: Overrides = None) -> DictConfig:
    """The first half of `prepare`, which is quick: everything that needs no data is checked."""
    cfg = load_config(config, overrides)
    if missing := [section for section in _SECTIONS if section not in cfg]:
        name = "The config" if isinstance(config, DictConfig) else config
        raise UserError(f"{name} lacks {', '.join(missing)}. Import them from one of pyradet's configs.")
    if isinstance(data, Mapping):
        cfg.dataset.update(path=None, registered=dict(data), train=None, test=None)
    elif data is not None:
        paths = list(map(literal, as_paths(data)))
        cfg.dataset.update(path=paths[0] if len(paths) == 1 else paths, registered=None, train=None, test=None)

    check_keys(cfg.dataloader, ("train", "test", "evaluator"), "dataloader.")
    dataset = resolve(cfg.dataset)
    read_section(dataset.pop("plan", {}), Plan, "dataset.plan")
    read_section(dataset, Data, "dataset")
    read_section(resolve(cfg.image_size), ImageSize, "image_size")
    options = options_of(cfg)
    if options.patience and not options.eval_period:
        raise UserError("train.patience counts evaluations, and train.eval_period is 0. Set it to a number of steps.")
    if cfg.dataloader.train.total_batch_size < 1:
        raise UserError("dataloader.train.total_batch_size must be at least 1.")
    return cfg


def options_of(cfg: DictConfig) -> Train:
    return read_section(resolve(cfg.train), Train, "train")


def prepare(
    config: Config = RECOMMENDED,
    *,
    data: DataSpec = None,
    overrides: Overrides = None,
    split: str = "val",
    workers: int | None = None,
    resume: bool = False,
    weights: str | os.PathLike[str] | None = None,
) -> DictConfig:
    """Read the data, register it in Detectron2's catalogs, and fit the config to it and to the device.

    Args:
        config: a file, a name in the zoo, or a LazyConfig, which is left as it is. One that has been prepared keeps its
            data and its plan.
        data: a dataset's path, several, or `{"train": NAME, "val": NAME}` of registered datasets.
        overrides: a dict from dotted keys to values, or `key=value` strings.
        split: the split to evaluate.
        workers: how many will share each batch. By default, those of the running process group.
        resume: keep the split and the plan of the run in `train.output_dir`.
        weights: a checkpoint or an export to evaluate, whose model and image size the config then takes.

    Returns:
        A new config, whose every node works with `detectron2.config.instantiate`.
    """
    cfg = read_config(config, data, overrides)
    overridden = overridden_keys(cfg, overrides)
    workers = workers or comm.get_world_size()
    cfg.train.device = choose_device(cfg.train.device)
    last_file = Path(cfg.train.output_dir) / folder.LAST
    last = Checkpoint.read(last_file) if resume and last_file.exists() else None

    roles = (split,) if weights else ("train", split)
    is_prepared = _has_data(cfg, roles, overridden)
    if not is_prepared:
        record = None if last is None else last.data
        if weights:
            record = _record_of(Path(weights), cfg)
        _register(cfg, _open(cfg, roles, record), roles)
    dataset = catalog.entry_of(cfg.dataset.test).dataset
    splits = [catalog.entry_of(name).split for name in (cfg.dataset.train, cfg.dataset.test)[-len(roles) :]]
    _fit_model(cfg, dataset, splits, is_training=not weights)

    if weights:
        adopt_model(cfg, Path(weights), overridden)
        return cfg
    _check_class_counts(cfg)
    _share_batch(cfg, workers, overridden)
    if cfg.train.max_epochs is not None:
        steps = plan.epoch(splits[0], cfg.dataloader.train.total_batch_size)
        cfg.train.max_iter = math.ceil(cfg.train.max_epochs * steps)
        logger.info("%g epochs are %d steps.", cfg.train.max_epochs, cfg.train.max_iter)
    if "plan" in cfg.dataset:
        if last is not None and last.trainer is not None:
            plan.keep(cfg, last.trainer["settings"])
        elif not is_prepared:
            plan.choose(cfg, splits[0], workers)
        plan.announce(cfg, splits[0])
    return cfg


def _has_data(cfg: DictConfig, roles: tuple[str, ...], overridden: Collection[str]) -> bool:
    """Whether an earlier call has registered the splits that are wanted."""
    if any(key.startswith("dataset.") for key in overridden):
        return False
    names = (cfg.dataset.train, cfg.dataset.test)[-len(roles) :]
    return all(catalog.is_known(name) for name in names) and catalog.entry_of(names[-1]).role == roles[-1]


def _record_of(weights: Path, cfg: DictConfig) -> DataRecord | None:
    """What the model's run held out. An older export's record is in the run's folder, if it is anywhere."""
    if is_export(weights):
        header = read_header(weights.read_bytes(), weights)
        return recorded_data(header, weights) or read_record(Path(cfg.train.output_dir))
    return Checkpoint.read(weights).data


def _open(cfg: DictConfig, roles: tuple[str, ...], record: DataRecord | None) -> Dataset:
    options = cfg.dataset
    source: Any = options.path
    if source is None and options.registered is not None:
        source = catalog.registered_source(resolve(options.registered))
    elif source is None and options.source is not None:
        source = instantiate(resolve(options.source) | {"splits": list(roles)})
    elif source is None:
        raise UserError("This config has no dataset of its own. Pass --data PATH, or in Python data=PATH.")
    dataset = open_dataset(source, splits=roles, exif=options.exif, val_share=options.val_share, record=record)
    dataset.raise_errors()
    if dataset.problems:
        logger.warning("%s", describe(dataset.problems))

    splits = {role: dataset.split(role) for role in roles}
    sizes = (f"{role}: {len(split)} images, {len(split.objects)} objects" for role, split in splits.items())
    logger.info("%d classes; %s", len(dataset.classes), "; ".join(sizes))
    if not len(splits[roles[0]].objects) and dataset.submission is None:
        raise UserError(f"{dataset.root}: the {roles[0]} split has no labelled objects. See `pyradet check`.")
    if len(roles) > 1 and not len(splits[roles[1]].objects):
        logger.warning("The %s split has no objects, so it has no AP, and the best model is the latest.", roles[1])
    return dataset


def _register(cfg: DictConfig, dataset: Dataset, roles: tuple[str, ...]) -> None:
    own_names = cfg.dataset.registered or {}
    names = [catalog.register(dataset, role, own_names.get(role)) for role in roles]
    cfg.dataset.train = names[0] if len(roles) > 1 else None
    cfg.dataset.test = names[-1]


def _fit_model(cfg: DictConfig, dataset: Dataset, splits: list[Split], *, is_training: bool) -> None:
    """Set the keys that the rest of the config refers to."""
    if is_training and cfg.dataloader.train.mapper.get("use_masks") and not splits[0].has_masks:
        logger.info("The training data has no masks, so only boxes are trained.")
    most_objects = max(split.most_objects for split in splits)
    cfg.dataset.num_classes = len(dataset.classes)
    cfg.dataset.has_masks = cfg.dataset.has_masks and splits[0].has_masks
    cfg.dataset.max_detections = max(cfg.dataset.max_detections, detection_cap(most_objects))
    level = logging.WARNING if cfg.model.max_detections < most_objects else logging.INFO
    logger.log(
        level, "model.max_detections is %d, and an image has %d objects.", cfg.model.max_detections, most_objects
    )


def _check_class_counts(cfg: DictConfig) -> None:
    count = cfg.dataset.num_classes
    for key, value in flatten(resolve(cfg.model), "model.").items():
        if key.endswith(".num_classes") and value != count:
            raise UserError(
                f"{key} is {value}, and the data has {count} classes. Set it to '${{dataset.num_classes}}'."
            )


def _share_batch(cfg: DictConfig, workers: int, overridden: Collection[str]) -> None:
    """Round the batch to what the workers can share equally. The rate follows it, and so does a recipe's length."""
    wanted = cfg.dataloader.train.total_batch_size
    parts = workers * cfg.train.accumulate
    if wanted % parts == 0:
        return
    batch_size = max(1, round(wanted / parts)) * parts
    cfg.dataloader.train.total_batch_size = batch_size
    message = (
        f"dataloader.train.total_batch_size is now {batch_size}, since {wanted} does not divide into {parts} parts"
    )
    is_recipes_own = "train.max_iter" not in overridden and not OmegaConf.is_interpolation(cfg.train, "max_iter")
    if is_recipes_own and cfg.train.max_epochs is None:
        cfg.train.max_iter = max(1, round(cfg.train.max_iter * wanted / batch_size))
        message += f", and train.max_iter is {cfg.train.max_iter}, to see as many images"
    logger.warning("%s.", message)
