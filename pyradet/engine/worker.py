"""One worker's part of a training run or an evaluation. The config is finished, and is only read."""

import copy
import logging
import math
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from detectron2.config import instantiate
from detectron2.engine import HookBase
from detectron2.utils import comm
from omegaconf import DictConfig
from torch import nn

from ..checkpoint.card import Card
from ..checkpoint.format import Checkpoint, load_exactly
from ..checkpoint.header import is_export
from ..checkpoint.initial import initialise
from ..data import catalog
from ..data.loader import Loader
from ..data.record import record_of, write_split
from ..files import write_bytes
from ..inference.adapter import as_model
from ..inference.opening import open_model
from ..modeling import Detector, registry
from ..nodes import flatten, parameters_of, resolve
from ..saved_config import to_plain
from ..stopping import on_stop_signals
from . import background, folder, resuming
from .hooks import Evaluate, Progress, Save
from .launch import choose_device
from .loop import Trainer
from .options import Train
from .preparation import options_of
from .submission import write_submission
from .validation import Validation

logger = logging.getLogger(__name__)
_LEAST_OWN_BATCH = 8  # images on one GPU, below which batch norm's statistics are shared


def run(work: Callable[[DictConfig], None], cfg: DictConfig, entries: Mapping[str, catalog.Entry]) -> None:
    """Do `work` with this process set up for it, and leave the process as it was."""
    for name, entry in entries.items():
        catalog.add(name, entry)
    if "plan" in cfg.dataset and comm.get_world_size() > 1:  # each machine has planned for itself
        cfg = copy.deepcopy(cfg)
        cfg.dataset.plan = comm.all_gather(resolve(cfg.dataset.plan))[0]
    output = Path(cfg.train.output_dir)
    with _own_settings(cfg.train.cudnn_benchmark), folder.logging_to(output, main=comm.is_main_process()):
        work(cfg)


@contextmanager
def _own_settings(cudnn_benchmark: bool) -> Iterator[None]:
    """Training seeds the global generators at every step."""
    with ExitStack() as restore:
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        restore.enter_context(torch.random.fork_rng(gpus))
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(random.setstate, random.getstate())
        restore.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        restore.enter_context(warnings.catch_warnings())
        torch.backends.cudnn.benchmark = cudnn_benchmark
        warnings.filterwarnings("ignore", "torch.meshgrid")  # about Detectron2's anchors, and nothing a user can change
        yield


def build_optimizer(cfg: DictConfig, model: nn.Module) -> torch.optim.Optimizer:
    """By Detectron2's convention, `optimizer.params` is a LazyCall that still needs its `model`."""
    node = resolve(cfg.optimizer)
    if isinstance(node.get("params"), dict) and "model" in (parameters_of(node["params"]) or ["model"]):
        node["params"]["model"] = model
    else:
        node["params"] = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return instantiate(node)


def train(cfg: DictConfig, *, config_name: str, hooks: Sequence[HookBase], resume: bool) -> None:
    options = options_of(cfg)
    output = Path(options.output_dir)
    dataset, role, _ = catalog.entry_of(cfg.dataset.test)
    settings = to_plain(cfg)
    if options.device == choose_device("auto"):  # so that the file serves on another kind of machine
        settings["train"]["device"] = "auto"
    card = Card(classes=dataset.classes, category_ids=dataset.category_ids, **settings["image_size"])
    description = registry.describe(resolve(cfg.model))
    template = Checkpoint(card=card, config=description, model={}, data=record_of(dataset, role))

    torch.manual_seed(options.seed)
    model = registry.build(description)
    logger.debug("%s", model)
    resumed = resuming.load(output / folder.LAST, model, dataset.classes, settings) if resume else None
    start, state = resumed or (0, None)
    new_layers = _start_weights(model, options, dataset.classes) if state is None else state["new_layers"]
    if options.new_layers_alone and new_layers:
        logger.info("The new layers train alone until step %d.", math.ceil(options.new_layers_alone * options.max_iter))
    model = _place(model, options, cfg.dataloader.train.total_batch_size)

    validation = Validation(cfg, dataset.classes)
    with _batches(cfg, start) as batches:
        optimizer = build_optimizer(cfg, model)
        trainer = Trainer(model, batches, optimizer, instantiate(cfg.lr_multiplier), options, new_layers)
        # Saving comes last: whatever a resumed run will not repeat has been written by then.
        trainer.register_hooks(
            [
                Evaluate(output, validation, template),
                *hooks,
                Progress(output) if comm.is_main_process() else None,
                Save(output, template, {"new_layers": new_layers, "settings": flatten(settings)}),
            ]
        )
        if state is not None:
            trainer.load_state_dict(state)
        del resumed, state  # a copy of the optimiser's tensors
        if comm.is_main_process():
            write_bytes(output / "config.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False).encode())
            write_split(output, dataset, template.data)
        with on_stop_signals(trainer.request_stop):
            trainer.train(start, options.max_iter)

    if trainer.iter == start or options.flip_test:  # checkpoints' scores and thresholds are always without flipping
        validation.run(trainer.result, flip=options.flip_test)
    if comm.is_main_process():
        validation.write(output, type(model).__name__, background.of_training(cfg, config_name, trainer))


def _start_weights(model: Detector, options: Train, classes: list[str]) -> list[str]:
    """Load `train.init_checkpoint`, and return the names of the parameters that count as new."""
    if not options.init_checkpoint:
        return []
    afresh = set(initialise(model, options.init_checkpoint, classes, options.init_format))
    return [
        name for name, _ in model.named_parameters() if name in afresh or name.startswith(tuple(options.new_layers))
    ]


def _place(model: Any, options: Train, batch_size: int) -> Detector:
    own_batch = batch_size // comm.get_world_size()
    has_batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    if options.device == "cuda" and comm.get_world_size() > 1 and own_batch < _LEAST_OWN_BATCH and has_batch_norm:
        logger.info("Each GPU has only %d images, so they share batch norm's statistics.", own_batch)
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    model.to(options.device, memory_format=torch.channels_last)
    if options.compile:
        model.compile_dense_layers()
    return model


@contextmanager
def _batches(cfg: DictConfig, start: int) -> Iterator[Iterator[Any]]:
    """The batches from step `start` on. Another loader than ours starts from its own beginning."""
    loader = instantiate(cfg.dataloader.train)
    if not isinstance(loader, Loader):
        yield iter(loader)
        return
    loader.batches.start = start
    with closing(iter(loader)) as batches:
        yield batches


def evaluate(cfg: DictConfig, *, config_name: str, destination: Path) -> None:
    """Of the weights in `train.init_checkpoint`, which `prepare` has made the config fit."""
    weights = Path(cfg.train.init_checkpoint)
    if is_export(weights):
        runtime = open_model(weights)
        model: Any = as_model(runtime)
        classes = runtime.header.classes
    else:
        checkpoint = Checkpoint.read(weights)
        classes = checkpoint.card.classes
        model = registry.build(registry.describe(resolve(cfg.model)))
        load_exactly(model, checkpoint.model, weights)
        model.to(cfg.train.device, memory_format=torch.channels_last)

    validation = Validation(cfg, classes)
    validation.run(model, flip=cfg.train.flip_test)
    if not comm.is_main_process():
        return
    dataset = validation.dataset
    if dataset.submission is not None:
        write_submission(destination, dataset, validation.split, validation.detections)
        return
    with folder.receiving_results(Path(cfg.train.output_dir), destination, validation.role):
        validation.write(destination, weights.name, background.of_evaluation(cfg, config_name))
        write_split(destination, dataset, record_of(dataset, validation.role))
