"""`predict`'s outputs, written as they come so that memory stays flat."""

from typing import IO, Any

import cv2
import msgspec
import numpy as np
from detectron2.structures import Instances

from ..checkpoint.card import Card
from ..drawing import draw, save_image
from ..errors import UserError
from ..evaluation.detections import Detections
from .inputs import Input


class Writer:
    """Appends COCO results to an open `predictions.json`, and draws. Frames must come in order."""

    def __init__(self, file: IO[bytes], card: Card) -> None:
        self.file, self.card = file, card
        self.frames = self.detections = 0
        self._video: Any = None
        self._filming: Input | None = None
        file.write(b"[")

    def write(self, source: Input, frame: int, image_id: int, instances: Instances, pixels: np.ndarray | None) -> None:
        name = source.name.encode(errors="replace").decode()
        for result in Detections.of(instances, 0).results(
            {0: (image_id, name)}, self.card.classes, self.card.category_ids
        ):
            extra = {} if source.kind == "image" else {"frame": frame}
            self.file.write((b",\n" if self.detections else b"\n") + msgspec.json.encode(result | extra))
            self.detections += 1
        self.frames += 1
        if pixels is None:
            return
        masks = instances.pred_masks.patches() if instances.has("pred_masks") else ()
        boxes, labels = instances.pred_boxes.tensor.numpy(), instances.pred_classes.tolist()
        drawn = draw(pixels, boxes, labels, self.card.classes, instances.scores.tolist(), masks)
        if source.kind == "image":
            save_image(source.output, drawn)
        else:
            self._film(source, drawn)

    def _film(self, source: Input, drawn: np.ndarray) -> None:
        if source is not self._filming:
            self._end_video()
            source.output.parent.mkdir(parents=True, exist_ok=True)
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._video = cv2.VideoWriter(str(source.output.absolute()), codec, source.fps, drawn.shape[1::-1])
            self._filming = source
            if not self._video.isOpened():
                raise UserError(f"{source.output}: the video could not be written. Try --no-draw.")
        self._video.write(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR))

    def _end_video(self) -> None:
        if self._video is not None:
            self._video.release()

    def close(self) -> None:
        self._end_video()
        self.file.write(b"\n]\n")
