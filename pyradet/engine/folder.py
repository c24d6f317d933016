"""A run's output folder: its files' names, its log, and keeping other runs out of it."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ..errors import UserError

BEST, FINAL, LAST = "model_best.pth", "model_final.pth", "model_last.pth"


def create(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{folder}: cannot be made ({error.strerror}). Set train.output_dir to another.") from error


@contextmanager
def claim(folder: Path, *, resume: bool) -> Iterator[None]:
    """Hold the folder for one training run, unless that would overwrite another's checkpoints."""
    create(folder)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=8)  # a killed run's loader workers linger for 5 s
    except filelock.Timeout:
        raise UserError(f"{folder}: another run is training here. Set train.output_dir to a new folder.") from None
    with lock:
        if not resume and any(folder.glob("model_*.pth")):
            raise UserError(
                f"{folder} holds an earlier run's checkpoints. "
                "Add --resume to continue that run, or train.output_dir=NEW_FOLDER to start another."
            )
        if (folder / FINAL).exists() and not (folder / LAST).exists():
            raise UserError(f"{folder} has no {LAST} to resume from. Set train.output_dir to a new folder.")
        for partial in folder.glob(".model_*.partial"):
            partial.unlink()
        yield


@contextmanager
def logging_to(folder: Path, *, main: bool) -> Iterator[None]:
    """The main worker's progress goes to the console; that, the details and Detectron2's messages to `log.txt`."""
    ours, theirs = logging.getLogger("pyradet"), logging.getLogger("detectron2")
    handlers: list[tuple[logging.Logger, logging.Handler]] = [
        (ours, logging.NullHandler()),
        (theirs, logging.NullHandler()),
    ]
    if main:
        console = logging.StreamHandler(sys.stdout)
        file = logging.FileHandler(folder / "log.txt", encoding="utf-8", errors="backslashreplace")
        console.setLevel(logging.INFO)
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        handlers = [(ours, console), (ours, file), (theirs, file)]
    before = [(logger, logger.level, logger.propagate) for logger in (ours, theirs)]
    for logger, handler in handlers:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
    try:
        yield
    finally:
        for logger, handler in handlers:
            logger.removeHandler(handler)
            handler.close()
        for logger, level, propagate in before:
            logger.setLevel(level)
            logger.propagate = propagate
