"""`predict`'s output folder, in which no file is ever replaced."""

import json
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from ..files import Earlier, WriteError, write_json

_LEDGER = ".pyradet-drawings.json"  # each drawing's size and time, by which an unchanged one is known later


class Destination:
    """An earlier call's drawing is set aside, so that its name holds today's. Any other file keeps its place."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.earlier = Earlier(folder)
        self._claimed: dict[str, Path] = {}  # by name, without case
        self._next_number: dict[Path, int] = defaultdict(lambda: 2)
        self._ledger: dict[str, list[int]] = {}
        with suppress(OSError, ValueError, TypeError):  # without it, earlier drawings count as the user's files
            self._ledger = dict(json.loads((folder / _LEDGER).read_bytes()))

    def claim(self, wanted: Path) -> Path:
        """A path that is free to write: `wanted`, within the folder, or else that with a number."""
        relative = wanted
        while not self._is_available(relative):
            relative = wanted.with_stem(f"{wanted.stem}-{self._next_number[wanted]}")
            self._next_number[wanted] += 1
        self._claimed[str(relative).casefold()] = relative
        self.earlier.set_aside(self.folder / relative)
        return self.folder / relative

    def _is_available(self, relative: Path) -> bool:
        if str(relative).casefold() in self._claimed:
            return False
        stamp = self._stamp(relative)
        return stamp is None or stamp == self._ledger.get(str(relative))

    def _stamp(self, relative: Path) -> list[int] | None:
        try:
            status = os.lstat(self.folder / relative)
        except OSError:
            return None
        return [status.st_size, status.st_mtime_ns]

    def close(self) -> None:
        stamps = {str(relative): stamp for relative in self._claimed.values() if (stamp := self._stamp(relative))}
        if stamps:
            with suppress(WriteError):
                write_json(self.folder / _LEDGER, self._ledger | stamps)
