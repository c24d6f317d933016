"""Trained models by name. Each is put together once, and then kept in the cache as an ordinary checkpoint."""

import os
from pathlib import Path

from xxhash import xxh3_64

from ... import __version__
from ...errors import require_detectron2
from ..sources import kept, resolve

_FOLDER = Path(__file__).parent


def find_weights(source: str | os.PathLike[str], *, hub_file: str, option: str) -> Path:
    """`sources.resolve`, which also takes a name in the zoo. A file of that name comes first."""
    name = os.fspath(source)
    if not name.isidentifier() or os.path.isfile(name):
        return resolve(source, hub_file=hub_file, option=option)

    def make() -> memoryview:
        require_detectron2()
        from .assembly import assemble  # a model that is in the cache needs no PyTorch

        return assemble(name).to_bytes()

    key = xxh3_64(__version__.encode())
    for file in (_FOLDER / "entries.py", *_FOLDER.glob(f"{name}.pth")):
        key.update(file.read_bytes())
    return kept(f"{name}-{key.hexdigest()}", ".pth", make)
