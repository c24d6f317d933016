"""Writing files so that a crash or a full disk leaves the previous version whole, and no other file is replaced."""

import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import platformdirs

from .errors import UserError

_WRITES = itertools.count()


class WriteError(UserError):
    def __init__(self, path: Path, cause: str | None) -> None:
        super().__init__(path, cause)

    def __str__(self) -> str:
        path, cause = self.args
        return f"{path}: could not be written ({cause}). Any earlier version is intact."


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary file that takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(f".{path.name[:50]}.{os.getpid()}-{next(_WRITES)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()
    except OSError as error:
        raise WriteError(path, error.strerror) from error


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    write_bytes(path, json.dumps(value, indent=indent, allow_nan=False).encode())


def check_writable(folder: Path) -> None:
    """Make a folder, and find out now rather than after the work whether it can be written to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"{folder}: cannot be written to ({error.strerror}). Choose another output folder.") from error


def free_path(path: Path, is_taken: Callable[[Path], bool] = os.path.lexists) -> Path:
    """`path`, or else the first of `NAME-2`, `NAME-3`, … that is not taken."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], numbered) if not is_taken(candidate))


class Earlier:
    """Where a command puts what stands in the way of its own output: a new folder, `earlier` or `earlier-N`."""

    NAME = "earlier"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.destination: Path | None = None

    def set_aside(self, path: Path) -> None:
        """Move a file out of its place in the folder, if it is there."""
        if not os.path.lexists(path):
            return
        self.destination = self.destination or free_path(self.folder / self.NAME)
        target = self.destination / path.relative_to(self.folder)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        except OSError as error:
            raise WriteError(path, error.strerror) from error

    def __str__(self) -> str:
        return f"The earlier output was moved to {self.destination}." if self.destination else ""


def cache_folder(name: str) -> Path:
    """A folder for files that can be made or downloaded again: under $PYRADET_CACHE, or the user's cache."""
    return Path(os.environ.get("PYRADET_CACHE") or platformdirs.user_cache_dir("pyradet")) / name
