"""Decoding, inference and drawing at the same time, with a bounded number of frames in flight."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from ..engine.stopping import on_stop_signals
from ..errors import UserError
from ..files import atomic_write
from .inputs import Input
from .outputs import Writer
from .predictor import Predictor

T = TypeVar("T")


class _Frame(NamedTuple):
    source: Input
    number: int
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


def predict_files(
    predictor: Predictor,
    inputs: Sequence[Input],
    out: Path,
    *,
    report: Callable[[UserError], None],
    draw: bool = True,
    tile: int | None = None,
    max_frames: int | None = None,
) -> tuple[Writer, int]:
    """Write the drawings and `predictions.json`. An unreadable input goes to `report`, and the rest are done.

    SIGINT or SIGTERM ends the work with everything so far written. Returns the writer, and that signal or 0.
    """
    signals: list[int] = []
    stills = all(item.kind == "image" for item in inputs)
    progress = tqdm(total=len(inputs) if stills else None, unit="frame", leave=False, disable=None)

    def decode() -> Iterator[_Frame]:
        for source in inputs:
            try:
                for number, pixels in enumerate(islice(source.frames(), max_frames)):
                    if signals:
                        return
                    if len(inputs) == 1 and source.length > 0:
                        progress.total = min(source.length, max_frames or source.length)
                    yield _Frame(
                        source, number, pixels if draw or tile else None, {} if tile else predictor.prepare(pixels)
                    )
            except UserError as error:
                report(error)

    size, numbered, count = 1 if tile else predictor.batch_size, _numbered(inputs), 0
    writes: deque[Future[None]] = deque()
    with (
        progress,
        on_stop_signals(signals.append),
        atomic_write(out / "predictions.json") as file,
        closing(Writer(file, predictor.card)) as writer,
        ThreadPoolExecutor(1) as pool,
    ):
        frames = _ahead(decode(), size)
        while batch := list(islice(frames, size)):
            found = predictor([batch[0].pixels], tile=tile) if tile else predictor.run([f.prepared for f in batch])
            for frame, instances in zip(batch, found, strict=True):
                count += 1
                image_id = int(Path(frame.source.name).stem) if numbered else count
                pixels = frame.pixels if draw else None
                writes.append(pool.submit(writer.write, frame.source, frame.number, image_id, instances, pixels))
            while len(writes) > size:
                writes.popleft().result()
            progress.update(len(batch))
        for write in writes:
            write.result()
    return writer, signals[0] if signals else 0
