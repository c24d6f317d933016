"""Exported and compiled models, kept between runs. A cache that is damaged, full or read-only costs only time."""

import hashlib
import os
import re
import shutil
import sys
import zlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ..files import WriteError, atomic_write, cache_folder

_KEPT = 8
_CHECKSUM_BYTES = 4


def _fingerprint(content: bytes, packages: set[str], settings: object) -> str:
    """Of the model, and of the code that turns it into a graph: editing a detector must not leave a stale one."""
    digest = hashlib.sha256(content)
    digest.update(repr((settings, version("torch"), version("openvino"))).encode())
    for module in map(sys.modules.__getitem__, sorted(packages)):
        folders = getattr(module, "__path__", ())
        sources: list[Any] = sorted(source for folder in folders for source in Path(folder).rglob("*.py"))
        for source in sources or [getattr(module, "__file__", None)]:
            digest.update(Path(source).read_bytes() if source else os.urandom(8))  # no file: a notebook's class
    return digest.hexdigest()[:32]


def _checksum(content: Any) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


class Cache:
    """What is derived from one model. The least recently used models are removed.

    Args:
        content: the very bytes that the model is built from. Its file may be replaced at any moment, by a training run.
    """

    def __init__(self, content: bytes, packages: set[str], settings: object = None) -> None:
        self.folder = cache_folder("compiled") / _fingerprint(content, packages, settings)
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            os.utime(self.folder)
            ours = [folder for folder in self.folder.parent.iterdir() if re.fullmatch("[0-9a-f]{32}", folder.name)]
            for stale in sorted(ours, key=os.path.getmtime)[:-_KEPT]:
                shutil.rmtree(stale, ignore_errors=True)

    def get(self, name: str) -> np.ndarray | None:
        """The bytes that were put under this name, mapped from the disk, if they are still whole."""
        try:
            stored = np.memmap(self.folder / name, mode="c")
        except (OSError, ValueError):
            return None
        content = stored[:-_CHECKSUM_BYTES]
        return content if len(content) and _checksum(content) == stored[-_CHECKSUM_BYTES:].tobytes() else None

    def put(self, name: str, content: bytes | memoryview) -> None:
        with suppress(WriteError), atomic_write(self.folder / name) as file:
            file.write(content)
            file.write(_checksum(content))
