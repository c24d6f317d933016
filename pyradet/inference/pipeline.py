"""`predict`: a stream of frames → files."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..progress import progress_bar
from ..stopping import on_stop_signals
from ..threads import cores, mapped
from .destination import Destination
from .finder import Finder
from .inputs import Input
from .outputs import Drawing, Drawings, Results, render
from .stream import Frame, Report, stream

if TYPE_CHECKING:
    from .prelabels import Prelabels

_MOST_PAINTERS = 4


class Summary(NamedTuple):
    results: Results
    labels: "Prelabels | None"
    seconds: float
    signal: int  # that ended the work, or 0


def _numbered(inputs: Sequence[Input]) -> bool:
    """Whether the files' names are image ids, as COCO's are."""
    stems = [Path(item.name).stem for item in inputs if item.kind == "image"]
    return len({int(stem) for stem in stems if stem.isdecimal() and len(stem) < 16}) == len(inputs)


def predict_files(
    finder: Finder,
    inputs: Sequence[Input],
    out: Path,
    *,
    report: Report,
    draw: bool = True,
    track: bool = False,
    labels: str | None = None,
    max_frames: int | None = None,
) -> Summary:
    """Write `predictions.json`, the drawings, and with `labels` a dataset in that layout.

    An input that fails goes to `report`, and the rest are done. SIGINT or SIGTERM ends the work with everything so far
    written.
    """
    signals: list[int] = []
    numbered = _numbered(inputs)
    are_stills = all(item.kind == "image" for item in inputs)
    progress = progress_bar(total=len(inputs) if are_stills else None, unit="frame")
    started = time.perf_counter()

    def with_drawing(frame: Frame) -> tuple[Frame, Drawing | None]:
        return frame, render(frame, finder.card.classes) if draw else None

    with progress, on_stop_signals(signals.append), ExitStack() as files:
        destination = files.enter_context(closing(Destination(out)))
        drawings = files.enter_context(closing(Drawings(destination, report)))
        results = Results(destination, finder.card, files)
        prelabels = None
        if labels is not None:
            from .prelabels import Prelabels  # it imports the dataset readers

            prelabels = files.enter_context(closing(Prelabels(out, labels, finder.card)))
        frames = files.enter_context(closing(stream(finder, inputs, track=track, max_frames=max_frames, report=report)))
        wanted = takewhile(lambda _: not signals, frames)
        for frame, drawing in files.enter_context(closing(mapped(with_drawing, wanted, min(cores(), _MOST_PAINTERS)))):
            results.add(frame, int(Path(frame.name).stem) if numbered else results.frames + 1)
            if drawing is not None:
                drawings.add(frame, drawing)
            if prelabels is not None:
                prelabels.add(frame)
            if len(inputs) == 1 and frame.total:
                progress.total = min(frame.total, max_frames or frame.total)
            progress.update()
        if prelabels is not None:
            prelabels.finish(destination.earlier)
        results.finish()
    return Summary(results, prelabels, time.perf_counter() - started, signals[0] if signals else 0)
