"""Progress bars, shown only where someone is watching."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def is_watched() -> bool:
    """In a terminal or a notebook, and not in a pipe or a log file."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def progress_bar(items: Iterable[Any] | None = None, *, shown: bool = True, **options: Any) -> tqdm:
    return tqdm(items, leave=False, disable=not (shown and is_watched()), **options)
