"""The errors that a command reports without a traceback."""

import difflib
import importlib.util
from collections.abc import Iterable

# For the launcher's `grace_period`. pip cannot be told: it would replace the PyTorch that Detectron2 was built for.
_LEAST_TORCH = "2.6"


class UserError(ValueError):
    """A mistake in the user's files or options. The message names the file or key, and the cure."""


class Stopped(Exception):
    """A run that ended early through no mistake of the user's: by a signal, or by losing a worker."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, status)
        self.message = message
        self.status = status


def require_detectron2() -> None:
    if importlib.util.find_spec("detectron2") is None:
        raise UserError(
            "Detectron2 is not installed. Run `make env` in a pyradet checkout and use .conda/bin/pyradet, "
            "or `conda install -c conda-forge detectron2`, "
            "or `pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git`."
        )
    import torch  # every caller is about to

    if torch.__version__ < _LEAST_TORCH:
        raise UserError(f"PyTorch is {torch.__version__}, and pyradet needs {_LEAST_TORCH} or later.")


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or nothing when none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and a count of the rest."""
    words = [str(item) for item in items]
    return ", ".join(words[:limit]) + (f" and {len(words) - limit} more" if len(words) > limit else "")
