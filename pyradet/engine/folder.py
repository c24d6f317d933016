"""A run's output folder: its files' names, its log, and keeping other runs out of it."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
from tqdm import tqdm

from ..data.record import SPLIT_FILE
from ..errors import UserError
from ..files import Earlier, free_path, write_bytes

BEST = "model_best.pth"
FINAL = "model_final.pth"
LAST = "model_last.pth"
LOG = "log.txt"
_RUN_FILES = ("config.yaml", "metrics.json", SPLIT_FILE, "tensorboard")


def result_files(split: str) -> tuple[str, ...]:
    """What an evaluation writes. The last two are named for the split."""
    return ("results.json", "report.html", f"results_{split}.json", f"detections_{split}.json")


def _is_ours(folder: Path) -> bool:
    """Whether a run or an evaluation has logged here."""
    if not (folder / LOG).is_file():
        return False
    with (folder / LOG).open("rb") as log:
        return re.match(rb"[\d :,-]+(No GPU found|Running)", log.readline(200)) is not None


def refuse_users_files(folder: Path, names: Iterable[str]) -> None:
    if not _is_ours(folder) and (taken := [name for name in names if (folder / name).exists()]):
        raise UserError(
            f"{folder} already has a {taken[0]}, which is not a run's. Set train.output_dir to a new folder."
        )


@contextmanager
def claim(folder: Path, split: str, *, resume: bool) -> Iterator[None]:
    """Hold the folder for one training run, unless that would overwrite another's checkpoints or the user's files."""
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=8)  # a killed run's loader workers linger for 5 s
    except filelock.Timeout:
        raise UserError(f"{folder}: another run is training here. Set train.output_dir to a new folder.") from None
    with lock:
        has_checkpoints = any(folder.glob("model_*.pth"))
        if has_checkpoints and not resume:
            raise UserError(
                f"{folder} holds an earlier run's checkpoints. "
                "Add --resume to continue that run, or train.output_dir=NEW_FOLDER to start another."
            )
        if (folder / FINAL).exists() and not (folder / LAST).exists():
            raise UserError(f"{folder} has no {LAST} to resume from. Set train.output_dir to a new folder.")
        if not has_checkpoints:  # what is here is an evaluation's, or that of a run that never saved
            names = (*_RUN_FILES, *result_files(split))
            refuse_users_files(folder, names)
            earlier = Earlier(folder)
            for name in names:
                earlier.set_aside(folder / name)
        for partial in folder.glob(".model_*.partial"):
            partial.unlink()
        yield


def evaluation_folder(folder: Path, split: str) -> Path:
    """Where `--eval-only` will write. In a training run's folder, that is a new one within it."""
    if any(folder.glob("model_*.pth")) and any((folder / name).exists() for name in (LAST, *_RUN_FILES[:2])):
        return free_path(folder / f"eval_{split}")
    refuse_users_files(folder, result_files(split))
    return folder


@contextmanager
def receiving_results(folder: Path, destination: Path, split: str) -> Iterator[None]:
    """Around the writing of an evaluation's files in `destination`, so that none is replaced."""
    earlier = Earlier(destination)
    for name in (*result_files(split), SPLIT_FILE):
        earlier.set_aside(destination / name)
    yield
    # A run's folder also gets the files that are named for the split, if it has none.
    for name in result_files(split)[2:]:
        if not (folder / name).exists():
            write_bytes(folder / name, (destination / name).read_bytes())


class _Console(logging.StreamHandler[Any]):
    """Writes above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode():
            super().emit(record)


class _LogFile(logging.FileHandler):
    """A full disk is reported once, by the write that it stops, and not with a traceback for each line of the log."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def logging_to(folder: Path, *, main: bool) -> Iterator[None]:
    """The main worker's progress goes to the console; that, the details and Detectron2's messages to `log.txt`."""
    ours = logging.getLogger("pyradet")
    theirs = logging.getLogger("detectron2")
    handlers: list[tuple[logging.Logger, logging.Handler]] = [
        (ours, logging.NullHandler()),
        (theirs, logging.NullHandler()),
    ]
    if main:
        console = _Console(sys.stdout)
        file = _LogFile(folder / LOG, encoding="utf-8", errors="backslashreplace")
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
