"""Whether a graph of fixed shape is being traced. Layers that have a plainer form for it ask here."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_FIXED = ContextVar("is_fixed", default=False)


def is_fixed() -> bool:
    """If so, no shape may depend on the data, and every operator must be one that OpenCV 4 and TensorRT have."""
    return _IS_FIXED.get()


@contextmanager
def fixed_shapes(wanted: bool = True) -> Iterator[None]:
    token = _IS_FIXED.set(wanted)
    try:
        yield
    finally:
        _IS_FIXED.reset(token)
