"""Writing files so that a crash or a full disk leaves the previous version whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import platformdirs

from .errors import UserError


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary file that takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"{path}: could not be written ({error.strerror}). Any earlier version is intact.") from error


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    write_bytes(path, json.dumps(value, indent=indent, allow_nan=False).encode())


def cache_folder(name: str) -> Path:
    """A folder for files that can be made or downloaded again: under $PYRADET_CACHE, or the user's cache."""
    return Path(os.environ.get("PYRADET_CACHE") or platformdirs.user_cache_dir("pyradet")) / name
