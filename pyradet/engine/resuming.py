"""Taking up a run from its `model_last.pth`."""

import logging
from pathlib import Path
from typing import Any

from detectron2.utils import comm

from ..checkpoint.format import Checkpoint, load_exactly
from ..checkpoint.preprocessing import Preprocessing
from ..checkpoint.transfer import changed_meanings
from ..errors import UserError, some
from ..modeling import Detector
from ..nodes import flatten

logger = logging.getLogger(__name__)


def load(
    path: Path, model: Detector, classes: list[str], settings: dict[str, Any]
) -> tuple[int, dict[str, Any]] | None:
    """Load the weights, and return the steps that were taken and the trainer's state, if there is a file.

    Args:
        settings: today's config, as `to_plain` gives it.
    """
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
    if last.iteration > settings["train"]["max_iter"]:
        raise UserError(f"{path} is already at step {last.iteration}. Set train.max_iter to that or more.")
    load_exactly(model, last.model, path)
    _check_same_model(model, last.build(path), path)

    logger.info("Resuming after step %d.", last.iteration)
    for key, now in flatten(settings).items():
        before = last.trainer["settings"].get(key, now)
        if before != now and not key.startswith("dataset.plan."):
            logger.warning("%s was %s, and is now %s.", key, before, now)
    return last.iteration, last.trainer


def _check_same_model(model: Detector, earlier: Detector, path: Path) -> None:
    """Equal shapes do not make equal models."""
    cure = "Resume with the run's own config.yaml, or start a new run from it with train.init_checkpoint."
    Preprocessing.of(earlier).check(model, path, cure)
    for prefix, difference in changed_meanings(model.meanings(), earlier.meanings()).items():
        raise UserError(f"{path} is of another model: {prefix}* has {difference}. {cure}")
