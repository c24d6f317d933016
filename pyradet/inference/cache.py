"""Exported and compiled models, kept between runs. A cache that is damaged, full or read-only costs only time."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_128

from ..files import WriteError, atomic_write, cache_folder

_KEPT = 8
_CHECKSUM_BYTES = 8
_PACKAGES = "packages"


def _sources(package: str) -> list[Path]:
    """A package's or module's files, found without importing it."""
    module = sys.modules.get(package)
    spec = None if module else importlib.util.find_spec(package)
    folders = getattr(module, "__path__", None) or getattr(spec, "submodule_search_locations", None)
    if folders:
        return sorted(source for folder in folders for source in Path(folder).rglob("*.py"))
    file = getattr(module, "__file__", None) or getattr(spec, "origin", None)
    return [Path(file)] if file and os.path.isfile(file) else []


def _code_digest(packages: Collection[str]) -> bytes:
    digest = xxh3_128()
    for package in sorted(packages):
        contents = [source.read_bytes() for source in _sources(package)]
        digest.update(b"".join(contents) if contents else os.urandom(8))  # no file: a notebook's class
    return digest.digest()


class Cache:
    """What is derived from one model, by today's code. The least recently used models are removed.

    Args:
        content: the very bytes that the model is built from. Its file may be replaced at any moment, by a training run.
    """

    def __init__(self, content: bytes, settings: object = None) -> None:
        key = xxh3_128(content)
        key.update(repr(settings).encode() + _code_digest(["pyradet"]))
        self.folder = cache_folder("compiled") / key.hexdigest()
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            os.utime(self.folder)
            ours = [folder for folder in self.folder.parent.iterdir() if re.fullmatch("[0-9a-f]{32}", folder.name)]
            for stale in sorted(ours, key=os.path.getmtime)[:-_KEPT]:
                shutil.rmtree(stale, ignore_errors=True)
        self._salt = b""
        if (packages := self.get(_PACKAGES)) is not None:
            self._salt = _code_digest(packages.tobytes().decode().split())

    def depend_on(self, packages: Collection[str]) -> None:
        """What is put from now on is stale once any of these is edited: their code is part of each checksum."""
        self._salt = b""
        self.put(_PACKAGES, " ".join(packages).encode() + b"\n")
        self._salt = _code_digest(packages)

    def _checksum(self, content: Any) -> bytes:
        digest = xxh3_64(self._salt)
        digest.update(content)
        return digest.digest()

    def get(self, name: str) -> np.ndarray | None:
        """The bytes that were put under this name, mapped from the disk, if they are still whole and current."""
        try:
            stored = np.memmap(self.folder / name, mode="c")
        except (OSError, ValueError):
            return None
        content = stored[:-_CHECKSUM_BYTES]
        return content if len(content) and self._checksum(content) == stored[-_CHECKSUM_BYTES:].tobytes() else None

    def put(self, name: str, content: bytes | memoryview) -> None:
        with suppress(WriteError), atomic_write(self.folder / name) as file:
            file.write(content)
            file.write(self._checksum(content))
