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
from ..checkpoint.initial import initialise
from ..config import call, flatten, resolve, to_plain
from ..data.dataset import Dataset
from ..errors import UserError, some
from ..files import write_bytes
from ..modeling import Detector, registry
from .evaluation import Validation
from .folder import LAST
from .hooks import Evaluate, Progress, Save
from .options import Train
from .stopping import on_stop_signals
from .trainer import Trainer

logger = logging.getLogger(__name__)


def _resumed(path: Path, template: Checkpoint, settings: dict[str, Any]) -> Checkpoint | None:
    last = Checkpoint.read(path) if path.exists() else None
    if len(set(comm.all_gather(last and last.iteration))) > 1:
        raise UserError(f"{path} differs between the machines. To resume, they must share train.output_dir.")
    if last is None:
        logger.info("There is no %s to resume from, so the run starts at step 0.", path)
        return None
    if last.trainer is None:
        raise UserError(f"{path} has no optimiser state. Start a new run from it with train.init_checkpoint.")
    if last.card.classes != template.card.classes:
        raise UserError(f"{path} was trained on other classes ({some(last.card.classes)}). Give the same --data.")
    logger.info("Resuming after step %d.", last.iteration)
    for key, before in last.trainer["settings"].items():
        if settings.get(key) != before:
            logger.warning("%s was %s, and is now %s.", key, before, settings.get(key))
    return last


def build_optimizer(cfg: DictConfig, model: Detector) -> torch.optim.Optimizer:
    lr = instantiate(resolve(cfg.optimizer)["lr"])
    return call(cfg.optimizer, params=call(cfg.optimizer.params, model, lr=lr), lr=lr)


def train(cfg: DictConfig, options: Train, dataset: Dataset, split: str, device: str, *, resume: bool) -> None:
    if options.max_epochs is not None:
        steps = options.max_epochs * math.ceil(len(dataset.split("train")) / cfg.dataloader.train.total_batch_size)
        cfg.train.max_iter = options.max_iter = math.ceil(steps)
        logger.info("%g epochs are %d steps.", options.max_epochs, options.max_iter)
    if options.patience and not options.eval_period:
        raise UserError("train.patience counts evaluations, and train.eval_period is 0. Set it to a number of steps.")
    folder, plain = Path(options.output_dir), to_plain(cfg)
    card = Card(classes=dataset.classes, category_ids=dataset.category_ids, **plain["image_size"])
    template = Checkpoint(card=card, config=registry.describe(resolve(cfg.model)), model={})
    torch.manual_seed(options.seed)
    model = registry.build(template.config)
    logger.debug("%s", model)

    last = _resumed(folder / LAST, template, flatten(plain)) if resume else None
    if last is not None and last.trainer is not None:
        load_exactly(model, last.model, folder / LAST)
        new_layers = last.trainer["new_layers"]
    else:
        new_layers = initialise(model, options.init_checkpoint, dataset.classes) if options.init_checkpoint else []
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
