"""Which operators an export may use. Layers that have a plainer form ask here while they are traced."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Form(NamedTuple):
    fixed: bool = False  # no shape depends on the data, and every operator is one that OpenCV 4 and TensorRT have
    gathered: bool = False  # a deformable convolution is a gather and a 1×1 convolution, which can be quantised


_FORM: ContextVar[Form | None] = ContextVar("form", default=None)


def form() -> Form:
    return _FORM.get() or Form()


@contextmanager
def tracing_as(wanted: Form) -> Iterator[None]:
    token = _FORM.set(wanted)
    try:
        yield
    finally:
        _FORM.reset(token)
