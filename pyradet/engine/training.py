"""One worker's part of a training run."""

import logging
import math
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import instantiate
from detectron2.utils import comm
from omegaconf import DictConfig

from ..checkpoint.card import Card
from ..checkpoint.format import Checkpoint, load_exactly
from ..checkpoint.initial import changed_meanings, initialise
from ..checkpoint.preprocessing import Preprocessing
from ..config import call, flatten, resolve, to_plain
from ..data.dataset import Dataset
from ..data.record import record_of, write_split
from ..data.split import Split
from ..errors import UserError, some
from ..files import write_bytes
from ..modeling import Detector, registry
from ..stopping import on_stop_signals
from . import plan
from .evaluation import Validation
from .folder import LAST
from .hooks import Evaluate, Progress, Save
from .options import Train
from .trainer import Trainer

logger = logging.getLogger(__name__)


def _resumed(path: Path, classes: list[str]) -> Checkpoint | None:
    last = Checkpoint.read(path) if path.exists() else None
    if len(set(comm.all_gather(last and last.iteration))) > 1:
        raise UserError(f"{path} differs between the machines. To resume, they must share train.output_dir.")
    if last is None:
        logger.info("There is no %s to resume from, so the run starts at step 0.", path)
        return None
    if last.trainer is None:
        raise UserError(f"{path} has no optimiser state. Start a new run from it with train.init_checkpoint.")
    if last.card.classes != classes:
        raise UserError(f"{path} was trained on other classes ({some(last.card.classes)}). Give the same --data.")
    logger.info("Resuming after step %d.", last.iteration)
    return last


def _check_same_model(model: Detector, last: Checkpoint, path: Path) -> None:
    """Equal shapes do not make equal models."""
    earlier = last.build(path)
    cure = "Resume with the run's own config.yaml, or start a new run from it with train.init_checkpoint."
    Preprocessing.of(earlier).check(model, path, cure)
    if changed := changed_meanings(model, earlier):
        raise UserError(f"{path} is of another model: {some(changed, 1)} has {next(iter(changed.values()))}. {cure}")


def _check_class_counts(cfg: DictConfig, count: int) -> None:
    for key, value in flatten(resolve(cfg.model), "model.").items():
        if key.endswith(".num_classes") and value != count:
            raise UserError(
                f"{key} is {value}, and the data has {count} classes. Set it to '${{dataset.num_classes}}'."
            )


def _settle(cfg: DictConfig, options: Train, split: Split, device: str, earlier: dict[str, Any] | None) -> None:
    """Fill in what depends on the data, and say what differs from a resumed run's `earlier` settings."""
    batch_size, workers = cfg.dataloader.train.total_batch_size, comm.get_world_size()
    if batch_size < 1 or batch_size % workers:
        raise UserError(
            f"dataloader.train.total_batch_size is {batch_size}; make it a positive multiple of the {workers} workers."
        )
    if options.max_epochs is not None:
        cfg.train.max_iter = math.ceil(options.max_epochs * plan.epoch(split, batch_size))
        logger.info("%g epochs are %d steps.", options.max_epochs, cfg.train.max_iter)
    if "plan" in cfg.dataset:
        plan.choose(cfg, split, device, earlier)
        plan.announce(cfg, split)
    options.max_iter, options.eval_period = cfg.train.max_iter, cfg.train.eval_period
    settings = flatten(to_plain(cfg))
    for key, before in (earlier or {}).items():
        if settings.get(key) != before and not key.startswith("dataset.plan."):
            logger.warning("%s was %s, and is now %s.", key, before, settings.get(key))


def build_optimizer(cfg: DictConfig, model: Detector) -> torch.optim.Optimizer:
    lr = instantiate(resolve(cfg.optimizer)["lr"])
    return call(cfg.optimizer, params=call(cfg.optimizer.params, model, lr=lr), lr=lr)


def train(cfg: DictConfig, options: Train, dataset: Dataset, split: str, device: str, *, resume: bool) -> None:
    if options.patience and not options.eval_period:
        raise UserError("train.patience counts evaluations, and train.eval_period is 0. Set it to a number of steps.")
    folder = Path(options.output_dir)
    last = _resumed(folder / LAST, dataset.classes) if resume else None
    _settle(cfg, options, dataset.split("train"), device, last.trainer["settings"] if last and last.trainer else None)
    _check_class_counts(cfg, len(dataset.classes))
    plain = to_plain(cfg)
    card = Card(classes=dataset.classes, category_ids=dataset.category_ids, **plain["image_size"])
    template = Checkpoint(
        card=card, config=registry.describe(resolve(cfg.model)), model={}, data=record_of(dataset, split)
    )
    torch.manual_seed(options.seed)
    model = registry.build(template.config)
    logger.debug("%s", model)

    if last is not None and last.trainer is not None:
        load_exactly(model, last.model, folder / LAST)
        _check_same_model(model, last, folder / LAST)
        new_layers = last.trainer["new_layers"]
    else:
        source = options.init_checkpoint
        new_layers = initialise(model, source, dataset.classes, options.init_format) if source else []
    start = 0 if last is None else last.iteration
    if start > options.max_iter:
        raise UserError(f"{folder / LAST} is already at step {start}. Set train.max_iter to that or more.")
    model.to(device, memory_format=torch.channels_last)
    if options.compile:
        model.compile_dense_layers()
    if options.new_layers_alone and new_layers:
        logger.info("The new layers train alone until step %d.", math.ceil(options.new_layers_alone * options.max_iter))

    validation = Validation(cfg, dataset, split, dataset.classes, device)
    loader = call(cfg.dataloader.train, dataset.split("train"), seed=options.seed, start=start, device=device)
    with closing(iter(loader)) as batches:
        trainer = Trainer(
            model, batches, build_optimizer(cfg, model), instantiate(cfg.lr_multiplier), options, new_layers
        )
        if last is not None and last.trainer is not None:
            trainer.load_state_dict(last.trainer)
        del last
        if comm.is_main_process():
            write_bytes(folder / "config.yaml", yaml.safe_dump(plain, allow_unicode=True, sort_keys=False).encode())
            write_split(folder, dataset, template.data)
        # Saving comes last: whatever a resumed run will not repeat has been written by then.
        trainer.register_hooks(
            [
                Evaluate(folder, validation, template),
                Progress(folder) if comm.is_main_process() else None,
                Save(folder, template, {"new_layers": new_layers, "settings": flatten(plain)}),
            ]
        )
        with on_stop_signals(lambda number: setattr(trainer, "stop_request", number)):
            trainer.train(start, options.max_iter)
    if trainer.iter == start or options.flip_test:  # checkpoints' scores and thresholds are always without flipping
        validation.run(trainer.result, flip=options.flip_test)
    if comm.is_main_process():
        validation.write(folder, type(model).__name__)
