"""Frames with their detections, in order and in flat memory. Decoding runs ahead of the model, on other threads."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.found import Found
from ..errors import UserError, require_detectron2, some
from ..threads import mapped
from .finder import Finder
from .inputs import Input
from .runtime import Scaled
from .tracking import Tracker
from .video import Decoded

if TYPE_CHECKING:
    from detectron2.structures import Instances

_LEAST_REACH = 0.05
Report = Callable[[UserError], None]
_Read = tuple[Input, Decoded] | UserError
_Ready = tuple[Input, Decoded, Scaled]


@dataclass(frozen=True)
class Frame:
    """An image, a page, or a frame of video.

    Attributes:
        image: uint8 RGB, (H, W, 3).
        found: its detections, in NumPy arrays.
        index: from 0. In a video, its place there; a live source skips those that were dropped. Images count on.
        time: seconds from a video's first frame. An image has none.
        page: its place in a video or a file of several pages, and otherwise None.
        total: how many frames its source declares, or 0.
        doubt: about how many detections lie near the threshold, on either side.
    """

    image: np.ndarray
    found: Found
    index: int
    time: float | None
    source: Input
    page: int | None
    total: int
    doubt: float

    @property
    def name(self) -> str:
        """Its file, camera or URL."""
        return self.source.name

    @cached_property
    def instances(self) -> "Instances":
        return as_instances(self.found)


def as_instances(found: Found) -> "Instances":
    require_detectron2()
    from ..modeling.outputs import to_instances

    return to_instances(found)


def raise_error(error: UserError) -> None:
    raise error


def stream(
    finder: Finder,
    inputs: Sequence[Input],
    *,
    track: bool = False,
    max_frames: int | None = None,
    report: Report = raise_error,
) -> Generator[Frame, None, None]:
    """An input that fails goes to `report`, in its turn. If that returns, the rest are done.

    Args:
        track: follow objects through each video, and through each folder's images as if they were one.
        max_frames: of each video, camera or stream.
    """
    threshold = finder.threshold
    tracker = Tracker(threshold) if track else None
    if not finder.tile:  # weak detections keep tracks alive, and show doubt; between tiles they would join the strong
        finder = replace(finder, with_weak=True)
    stills = 0
    scene = None
    with closing(_detected(finder, inputs, max_frames)) as results:
        for result in results:
            if isinstance(result, UserError):
                report(result)
                continue
            source, decoded, found = result
            is_still = source.kind == "image"
            doubt = _doubt(found.scores, threshold)
            if tracker is not None:
                previous = scene
                scene = os.path.dirname(source.name) if is_still else source
                if scene != previous:
                    tracker.restart()
                found = tracker(found)
            page = None if is_still and decoded.total == 1 else decoded.number
            index = stills if is_still else decoded.number
            stills += is_still
            found = found[found.scores >= threshold]
            yield Frame(decoded.pixels, found, index, decoded.time, source, page, decoded.total, doubt)


def _doubt(scores: np.ndarray, threshold: float) -> float:
    """Each detection counts 1 at the threshold, and nothing from half of it away."""
    reach = max(threshold / 2, _LEAST_REACH)
    return float((1 - np.abs(scores - threshold) / reach).clip(0).sum())


def _detected(
    finder: Finder, inputs: Sequence[Input], max_frames: int | None
) -> Generator[tuple[Input, Decoded, Found] | UserError, None, None]:
    for are_files, group in groupby(inputs, lambda source: source.kind in ("image", "video")):
        sources = list(group)
        if are_files and (len(sources) > 1 or sources[0].kind == "video"):
            yield from _overlapped(replace(finder, runtime=finder.runtime.for_many()), sources, max_frames)
            continue
        for source in sources:  # a live frame must not wait in a queue
            with closing(_read(source, max_frames)) as frames:
                for item in frames:
                    yield from _find(finder, [_scale(finder, item)])


def _overlapped(finder: Finder, sources: list[Input], max_frames: int | None) -> Iterator[Any]:
    lanes = finder.runtime.lanes

    def begin(source: Input) -> Iterable[_Read]:
        """Decode its first frame. For nearly every image that is all the work."""
        frames = _read(source, max_frames)
        return chain(list(islice(frames, 1)), frames) if source.kind == "image" else frames

    with closing(mapped(begin, sources, lanes)) as begun:
        ready = mapped(lambda item: _scale(finder, item), chain.from_iterable(begun), lanes)
        batches = iter(lambda: list(islice(ready, 1 if finder.tile else finder.batch_size)), [])
        # One lane stays on the caller's thread, which CUDA graphs and the current device are tied to.
        found = mapped(lambda batch: _find(finder, batch), batches, lanes) if lanes > 1 else None
        with closing(ready), closing(found or (_find(finder, batch) for batch in batches)) as results:
            yield from chain.from_iterable(results)


def _read(source: Input, max_frames: int | None) -> Generator[_Read, None, None]:
    try:
        with closing(source.frames()) as frames:
            for decoded in islice(frames, None if source.kind == "image" else max_frames):
                yield source, decoded
    except UserError as error:
        yield error


def _scale(finder: Finder, item: _Read) -> _Ready | UserError:
    return item if isinstance(item, UserError) else (*item, finder.scale(item[1].pixels))


def _find(finder: Finder, batch: list[_Ready | UserError]) -> list[Any]:
    """Each item's source, frame and detections. Errors keep their places."""
    ready = [item for item in batch if not isinstance(item, UserError)]
    try:
        found = iter(finder.find([scaled for *_, scaled in ready]))
    except (MemoryError, RuntimeError) as error:  # the runtimes' own errors, as for an image that is too large
        names = some(dict.fromkeys(source.name for source, *_ in ready))
        failure = UserError(f"{names}: the model could not be run ({str(error).strip()[:300]})")
        return [*(item for item in batch if isinstance(item, UserError)), failure]
    return [item if isinstance(item, UserError) else (*item[:2], next(found)) for item in batch]
