"""Decoding, inference and drawing at the same time, with a bounded number of frames in flight."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from detectron2.structures import Instances
from tqdm import tqdm

from ..errors import UserError, some
from ..stopping import on_stop_signals
from .destination import Destination
from .inputs import Input
from .outputs import Drawings, Place, Results
from .predictor import Predictor

T = TypeVar("T")


class _Frame(NamedTuple):
    place: Place
    pixels: np.ndarray | None  # kept only to be drawn on or tiled
    prepared: dict[str, Any]


def _ahead(items: Iterator[T], depth: int) -> Iterator[T]:
    """The same items, made by another thread up to `depth` before they are asked for."""
    with ThreadPoolExecutor(1) as pool:
        pending: deque[Future[Any]] = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, items, None))
            yield item


def _numbered(inputs: Sequence[Input]) -> bool:
    """Whether the files' names are image ids, as COCO's are."""
    stems = [Path(item.name).stem for item in inputs if item.kind == "image"]
    return len({int(stem) for stem in stems if stem.isdecimal() and len(stem) < 16}) == len(inputs)


def _decode(
    inputs: Sequence[Input], report: Callable[[UserError], None], max_frames: int | None, progress: tqdm
) -> Iterator[tuple[Place, np.ndarray]]:
    for source in inputs:
        try:
            limit = None if source.kind == "image" else max_frames
            for number, frame in enumerate(islice(source.frames(), limit)):
                if len(inputs) == 1 and frame.total:
                    progress.total = min(frame.total, limit or frame.total)
                is_lone_image = source.kind == "image" and frame.total == 1
                yield Place(source, None if is_lone_image else number, frame.time), frame.pixels
        except UserError as error:
            report(error)


def predict_files(
    predictor: Predictor,
    inputs: Sequence[Input],
    out: Path,
    *,
    report: Callable[[UserError], None],
    draw: bool = True,
    tile: int | None = None,
    max_frames: int | None = None,
) -> tuple[Results, int]:
    """Write the drawings and `predictions.json`. An input that fails goes to `report`, and the rest are done.

    SIGINT or SIGTERM ends the work with everything so far written. Returns the results, and that signal or 0.
    """
    signals: list[int] = []
    stills = all(item.kind == "image" for item in inputs)
    progress = tqdm(total=len(inputs) if stills else None, unit="frame", leave=False, disable=None)
    batch_size = 1 if tile else predictor.batch_size
    numbered = _numbered(inputs)

    def prepared() -> Iterator[_Frame]:
        for place, pixels in _decode(inputs, report, max_frames, progress):
            if signals:
                return
            yield _Frame(place, pixels if draw or tile else None, {} if tile else predictor.prepare(pixels))

    def write(frame: _Frame, instances: Instances) -> None:
        image_id = int(Path(frame.place.source.name).stem) if numbered else results.frames + 1
        results.add(frame.place, image_id, instances)
        if draw and frame.pixels is not None:
            drawings.add(frame.place, instances, frame.pixels)

    with progress, on_stop_signals(signals.append), ExitStack() as files:
        destination = files.enter_context(closing(Destination(out)))
        drawings = files.enter_context(closing(Drawings(destination, predictor.classes, report)))
        results = Results(destination, predictor.card, files)
        writes: deque[Future[None]] = deque()
        frames = _ahead(prepared(), batch_size)
        with ThreadPoolExecutor(1) as pool:
            while batch := list(islice(frames, batch_size)):
                for frame, instances in _detect(predictor, batch, tile, report):
                    writes.append(pool.submit(write, frame, instances))
                while len(writes) > batch_size:
                    writes.popleft().result()
                progress.update(len(batch))
        for pending in writes:
            pending.result()
        results.finish()
    return results, signals[0] if signals else 0


def _detect(
    predictor: Predictor, batch: list[_Frame], tile: int | None, report: Callable[[UserError], None]
) -> list[tuple[_Frame, Instances]]:
    try:
        if tile:
            found = predictor([frame.pixels for frame in batch], tile=tile)
        else:
            found = predictor.run([frame.prepared for frame in batch])
    except (MemoryError, RuntimeError) as error:  # the runtimes' own errors, as for an image that is too large
        names = some(dict.fromkeys(frame.place.source.name for frame in batch))
        report(UserError(f"{names}: the model could not be run ({str(error).strip()[:300]})"))
        return []
    return list(zip(batch, found, strict=True))
