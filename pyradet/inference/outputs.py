"""`predict`'s results and drawings, written as they come so that memory stays flat."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import cv2
import msgspec
import numpy as np

from ..checkpoint.card import Card
from ..drawing import JPEG_MAX_SIDE, draw_found, encode_image
from ..errors import UserError
from ..evaluation.detections import Detections
from ..files import atomic_write, write_bytes
from .destination import Destination
from .inputs import Input
from .stream import Frame, Report
from .video import Film, filming

PREDICTIONS = "predictions.json"
Drawing = np.ndarray | memoryview | UserError  # a video's frame, an image's file, or why there is neither


class Results:
    """`predictions.json`. It is written only if there was a frame, and an earlier one is set aside only then.

    Attributes:
        objects: how many distinct objects of each class were tracked.
    """

    def __init__(self, destination: Destination, card: Card, stack: ExitStack) -> None:
        self.destination = destination
        self.card = card
        self.frames = 0
        self.detections = 0
        self.objects: Counter[str] = Counter()
        self._last_id = 0
        self._stack = stack
        self._file: IO[bytes] | None = None

    def add(self, frame: Frame, image_id: int) -> None:
        if self._file is None:
            self._file = self._stack.enter_context(atomic_write(self.destination.folder / PREDICTIONS))
            self._file.write(b"[")
        name = frame.name.encode(errors="replace").decode()
        place = {key: value for key, value in (("frame", frame.page), ("time", frame.time)) if value is not None}
        found = Detections.from_found(frame.found, 0)
        track_ids = [] if frame.found.track_ids is None else frame.found.track_ids.tolist()
        for row, result in enumerate(found.results({0: (image_id, name)}, self.card.classes, self.card.category_ids)):
            if track_ids:
                result["track_id"] = track_ids[row]
                self.objects[result["category_name"]] += track_ids[row] > self._last_id  # ids only rise
            separator = b",\n" if self.detections else b"\n"
            self._file.write(separator + msgspec.json.encode(result | place))
            self.detections += 1
        self._last_id = max([self._last_id, *track_ids])
        self.frames += 1

    def finish(self) -> None:
        if self._file is not None:
            self._file.write(b"\n]\n")
            self._file.flush()
            self.destination.earlier.set_aside(self.destination.folder / PREDICTIONS)


def render(frame: Frame, classes: list[str]) -> Drawing:
    """The slow part of a drawing, which any thread may do."""
    try:
        drawn = draw_found(frame.image, frame.found, classes)
        return encode_image(image_name(frame), drawn) if frame.time is None else drawn
    except UserError as error:
        return error
    except (MemoryError, OSError, ValueError, cv2.error) as error:
        return UserError(f"{frame.name}: could not be drawn ({error})")


def image_name(frame: Frame) -> Path:
    """For a frame that is saved as an image, within the output folder."""
    name = frame.source.drawing if frame.time is None else frame.source.relative.with_suffix(".jpg")
    if frame.page is not None:
        name = name.with_stem(f"{name.stem}-frame{frame.page}")
    return name.with_suffix(".png") if max(frame.image.shape) > JPEG_MAX_SIDE else name


class Drawings:
    """Drawn images and videos. Frames must come in order. One that fails goes to `report`, and the rest are done."""

    def __init__(self, destination: Destination, report: Report) -> None:
        self.destination = destination
        self.report = report
        self._video = ExitStack()
        self._filmed: Input | None = None
        self._film: Film | None = None

    def add(self, frame: Frame, drawing: Drawing) -> None:
        if frame.source is not self._filmed:
            self.close()
        elif self._film is None:
            return  # this video has already failed
        try:
            if isinstance(drawing, UserError):
                raise drawing
            if isinstance(drawing, memoryview):
                write_bytes(self.destination.claim(image_name(frame)), drawing)
            else:
                self._add_frame(frame.source, drawing, frame.time or 0.0)
        except UserError as error:
            self.report(error)
        except (MemoryError, OSError, ValueError) as error:
            self.report(UserError(f"{frame.name}: could not be drawn ({error})"))

    def _add_frame(self, source: Input, drawn: np.ndarray, seconds: float) -> None:
        film = self._film
        self._filmed = source
        self._film = None
        with self._video:  # an error discards the unfinished file
            film = film or self._video.enter_context(filming(self.destination.claim(source.drawing)))
            film.add(drawn, seconds)
            still_open = self._video.pop_all()
        self._video = still_open
        self._film = film

    def close(self) -> None:
        self._filmed = None
        self._film = None
        try:
            self._video.close()
        except UserError as error:
            self.report(error)
