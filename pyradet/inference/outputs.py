"""`predict`'s outputs, written as they come so that memory stays flat."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import msgspec
import numpy as np
from detectron2.structures import Instances

from ..checkpoint.card import Card
from ..drawing import JPEG_MAX_SIDE, draw, save_image
from ..errors import UserError
from ..evaluation.detections import Detections
from ..files import atomic_write
from .destination import Destination
from .inputs import Input
from .video import Film, filming

PREDICTIONS = "predictions.json"


class Place(NamedTuple):
    """Where a frame is from."""

    source: Input
    number: int | None  # in a video or among a file's pages, from 0
    time: float | None


class Results:
    """`predictions.json`. It is written only if there was a frame, and an earlier one is set aside only then."""

    def __init__(self, destination: Destination, card: Card, stack: ExitStack) -> None:
        self.destination = destination
        self.card = card
        self.frames = 0
        self.detections = 0
        self._stack = stack
        self._file: IO[bytes] | None = None

    def add(self, place: Place, image_id: int, instances: Instances) -> None:
        if self._file is None:
            self._file = self._stack.enter_context(atomic_write(self.destination.folder / PREDICTIONS))
            self._file.write(b"[")
        name = place.source.name.encode(errors="replace").decode()
        extra = {key: value for key, value in (("frame", place.number), ("time", place.time)) if value is not None}
        found = Detections.of(instances, 0)
        for result in found.results({0: (image_id, name)}, self.card.classes, self.card.category_ids):
            separator = b",\n" if self.detections else b"\n"
            self._file.write(separator + msgspec.json.encode(result | extra))
            self.detections += 1
        self.frames += 1

    def finish(self) -> None:
        if self._file is not None:
            self._file.write(b"\n]\n")
            self._file.flush()
            self.destination.earlier.set_aside(self.destination.folder / PREDICTIONS)


class Drawings:
    """Drawn images and videos. Frames must come in order. One that fails goes to `report`, and the rest are done."""

    def __init__(self, destination: Destination, classes: list[str], report: Callable[[UserError], None]) -> None:
        self.destination = destination
        self.classes = classes
        self.report = report
        self._video = ExitStack()
        self._filmed: Input | None = None
        self._film: Film | None = None

    def add(self, place: Place, instances: Instances, pixels: np.ndarray) -> None:
        if place.source is not self._filmed:
            self.close()
        elif self._film is None:
            return  # this video has already failed
        try:
            masks = instances.pred_masks.patches() if instances.has("pred_masks") else ()
            boxes = instances.pred_boxes.tensor.numpy()
            drawn = draw(pixels, boxes, instances.pred_classes.tolist(), self.classes, instances.scores.tolist(), masks)
            if place.time is None:
                save_image(self.destination.claim(_image_name(place, drawn)), drawn)
            else:
                self._add_frame(place.source, drawn, place.time)
        except UserError as error:
            self.report(error)
        except (MemoryError, OSError, ValueError, cv2.error) as error:
            self.report(UserError(f"{place.source.name}: could not be drawn ({error})"))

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


def _image_name(place: Place, drawn: np.ndarray) -> Path:
    name = place.source.drawing
    if place.number is not None:
        name = name.with_stem(f"{name.stem}-frame{place.number}")
    return name.with_suffix(".png") if max(drawn.shape) > JPEG_MAX_SIDE else name
