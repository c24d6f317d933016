"""`pyradet.train`, and evaluating a config: claim the folder, prepare the config once, and start the workers."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detectron2.engine import HookBase
from omegaconf import DictConfig

from .. import RECOMMENDED
from ..checkpoint.zoo import find_weights
from ..config import Config
from ..data import catalog
from ..data.dataset import as_paths
from ..errors import UserError
from ..evaluation.coco import Figures
from ..files import check_writable
from ..overrides import Overrides, overridden_keys
from . import folder, worker
from .launch import Cluster, launch
from .preparation import DataSpec, prepare, read_config

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A training run that has ended."""

    folder: Path

    @property
    def results(self) -> dict[str, Figures]:
        """The final model's figures, as in `results.json`."""
        return json.loads((self.folder / "results.json").read_bytes())

    @property
    def best(self) -> Path:
        return self.folder / folder.BEST

    @property
    def final(self) -> Path:
        return self.folder / folder.FINAL


def train(
    config: Config = RECOMMENDED,
    *,
    data: DataSpec = None,
    overrides: Overrides = None,
    hooks: Sequence[HookBase] = (),
    split: str = "val",
    resume: bool = False,
    workers: int = 1,
    machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> Run:
    """Train a detector, and write its checkpoints, figures and report in `train.output_dir`.

    Args:
        config, data, overrides, split: as for `prepare`.
        hooks: Detectron2 hooks, which run in every worker after each step's evaluation. Their `state_dict` is saved for
            `resume`, and must be tensors and plain data.
        resume: continue the run that is in the folder.
        workers: on each machine, one for each GPU. With none, they share the CPU.
        machines, machine_rank, url: for several machines, of which the one of rank 0 listens at `tcp://HOST:PORT`.
    """
    if split == "train":
        raise UserError("--split train would choose the best checkpoint on the training images. Add --eval-only.")
    cfg = read_config(config, data, overrides)
    cluster = Cluster.plan(cfg.train.device, workers, machines, machine_rank, url)
    output = _output_folder(cfg)
    with folder.claim(output, split, resume=resume) if cluster.leads else nullcontext():
        with folder.logging_to(output, main=cluster.leads):
            logger.info("%s", cluster)
            cfg.train.device = cluster.device
            cfg = prepare(cfg, overrides=overrides, split=split, workers=cluster.size, resume=resume)
        _launch(partial(worker.train, config_name=_name_of(config), hooks=hooks, resume=resume), cfg, cluster)
    return Run(output)


def evaluate_config(
    config: Config,
    *,
    data: DataSpec = None,
    overrides: Overrides = None,
    split: str = "val",
    workers: int = 1,
    machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> Path:
    """Evaluate the model in `train.output_dir`, or `train.init_checkpoint`. Returns the folder of the results."""
    cfg = read_config(config, data, overrides)
    cluster = Cluster.plan(cfg.train.device, workers, machines, machine_rank, url)
    weights = _trained_weights(cfg, "train.init_checkpoint" in overridden_keys(cfg, overrides))
    output = _output_folder(cfg)
    destination = folder.evaluation_folder(output, split)
    with folder.logging_to(output, main=cluster.leads):
        logger.info("%s", cluster)
        cfg.train.device = cluster.device
        cfg = prepare(cfg, overrides=overrides, split=split, weights=weights)
    _launch(partial(worker.evaluate, config_name=_name_of(config), destination=destination), cfg, cluster)
    return destination


def _name_of(config: Config) -> str:
    return "built in Python; see config.yaml" if isinstance(config, DictConfig) else str(config)


def _output_folder(cfg: DictConfig) -> Path:
    output = Path(cfg.train.output_dir)
    if any(
        output.resolve().is_relative_to(Path(path).expanduser().resolve()) for path in as_paths(cfg.dataset.path or ())
    ):
        raise UserError(f"{output} is inside the dataset, which is never written to. Set train.output_dir elsewhere.")
    check_writable(output)
    return output


def _trained_weights(cfg: DictConfig, is_overridden: bool) -> Path:
    """Those that an override names; or else the run's own; or else a detector's that the config names."""
    source = cfg.train.init_checkpoint
    final = Path(cfg.train.output_dir) / folder.FINAL
    if not (source and is_overridden):
        if final.exists():
            return final
        if not str(source).endswith((".pth", ".onnx")):
            raise UserError(
                f"There are no weights to evaluate: {final} does not exist. Set train.init_checkpoint=FILE."
            )
    return find_weights(source, hub_file=folder.FINAL, option="train.init_checkpoint=FILE")


def _launch(work: Callable[[DictConfig], None], cfg: DictConfig, cluster: Cluster) -> None:
    """A worker in a process of its own starts with empty catalogs, so it is given the entries that it needs."""
    entries = {name: catalog.entry_of(name) for name in (cfg.dataset.train, cfg.dataset.test) if name}
    launch(partial(worker.run, work, cfg, entries), cluster)
