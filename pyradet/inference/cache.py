"""Exported and compiled models, kept between runs."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..files import cache_folder

_KEPT = 8


def _fingerprint(file: Path, packages: set[str], settings: object) -> str:
    """Of the model file, and of the code that turns it into a graph: editing a detector must not leave a stale one."""
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    digest.update(repr((settings, version("torch"), version("openvino"))).encode())
    for module in map(sys.modules.__getitem__, sorted(packages)):
        folders = getattr(module, "__path__", ())
        sources: list[Any] = sorted(source for folder in folders for source in Path(folder).rglob("*.py"))
        for source in sources or [getattr(module, "__file__", None)]:
            digest.update(Path(source).read_bytes() if source else os.urandom(8))  # no file: a notebook's class
    return digest.hexdigest()[:32]


@contextmanager
def folder_for(file: Path, packages: set[str], settings: object = None) -> Iterator[Path]:
    """A folder for what is derived from `file`. The least recently used are removed."""
    folder = cache_folder("compiled") / _fingerprint(file, packages, settings)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        for stale in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
            shutil.rmtree(stale, ignore_errors=True)
    except OSError:  # a read-only home, as in many containers, costs only the time to compile
        with tempfile.TemporaryDirectory() as temporary:
            yield Path(temporary)
    else:
        yield folder
