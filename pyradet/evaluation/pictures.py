"""The report's pictures: JPEGs, with boxes that the page draws over them."""

import base64
import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..data.copies import Thumbnails
from ..data.images import fit_size, read_image, resize
from ..data.split import Split
from ..errors import some
from .analysis import Analysis

_SHOWN = 12
_CONSIDERED = 200  # of the worst images, among which different ones are looked for
_ALIKE = 10  # the mean difference in grey levels between the thumbnails of two frames of one scene


class Mark(NamedTuple):
    kind: str  # hit, false, miss or label
    box: Sequence[float] | np.ndarray  # x1, y1, x2, y2
    title: str  # shown on hovering, since writing on the picture would hide small boxes


class Picture(NamedTuple):
    jpeg: str  # in base 64
    size: tuple[int, int]  # width, height
    marks: list[Mark]
    caption: str


def picture(pixels: np.ndarray, marks: Sequence[Mark], caption: str, side: int) -> Picture:
    size = fit_size(pixels.shape[1], pixels.shape[0], side)
    small = cv2.cvtColor(resize(np.ascontiguousarray(pixels), size), cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 80])
    scale = size[0] / pixels.shape[1]
    scaled = [mark._replace(box=np.multiply(mark.box, scale).round(1).tolist()) for mark in marks]
    return Picture(base64.b64encode(jpeg).decode(), size, scaled, caption)


def _different(split: Split, images: Sequence[int]) -> list[int]:
    """The positions of the first few images, but for those that look like an earlier one."""
    thumbnails = Thumbnails()
    seen: list[np.ndarray] = []
    chosen = []
    for position, image in enumerate(images[:_CONSIDERED]):
        levels = thumbnails.of([split.file(image)])[0].astype(float)
        # Plain images, as from a microscope, differ by few levels however unlike they are.
        if all(np.abs(levels - other).mean() > min(_ALIKE, levels.std() / 2) for other in seen):
            seen.append(levels)
            chosen.append(position)
        if len(chosen) == _SHOWN:
            break
    return chosen


def worst_images(split: Split, analysis: Analysis) -> list[Picture]:
    return [_with_errors(split, analysis, analysis.worst[position]) for position in _different(split, analysis.worst)]


def _with_errors(split: Split, analysis: Analysis, image: int) -> Picture:
    shown = analysis.shown
    marks = []
    errors: Counter[str] = Counter()
    for row in np.flatnonzero((shown.images == image) & ~analysis.matches.ignored):
        name = split.classes[shown.labels[row]]
        is_hit = analysis.matches.objects[row] >= 0
        marks.append(Mark("hit" if is_hit else "false", shown.boxes[row], f"{name} {shown.scores[row]:.2f}"))
        errors.update([] if is_hit else [f"false {name}"])
    for item in split.objects[[row for row in split.rows(image) if analysis.missed[row]]]:
        marks.append(Mark("miss", item["box"], split.classes[item["label"]]))
        errors[f"missed {split.classes[item['label']]}"] += 1
    counts = some(f"{count} {what}" for what, count in errors.most_common())
    return picture(read_image(split.file(image)), marks, f"{os.path.basename(split.file(image))}: {counts}", 560)


def suspect_labels(split: Split, analysis: Analysis) -> list[Picture]:
    """Close-ups of the confident detections that the labels contradict."""
    images = analysis.shown.images[analysis.suspects].tolist()
    return [_close_up(split, analysis, analysis.suspects[position]) for position in _different(split, images)]


def _close_up(split: Split, analysis: Analysis, row: int) -> Picture:
    shown = analysis.shown
    image = shown.images[row]
    box = shown.boxes[row]
    centre = (box[:2] + box[2:]) / 2
    reach = max(32, (box[2:] - box[:2]).max())
    left, top = (centre - reach).clip(0).astype(int)
    right, bottom = np.ceil(centre + reach).astype(int)
    corner = (left, top, left, top)
    found = f"{split.classes[shown.labels[row]]} {shown.scores[row]:.2f}"
    objects = split.objects[list(split.rows(image))]
    marks = [Mark("label", item["box"] - corner, split.classes[item["label"]]) for item in objects]
    marks.append(Mark("false", box - corner, found))
    labelled = analysis.labelled_as[row]
    verdict = "with no label" if labelled < 0 else f"labelled {split.classes[labelled]}"
    caption = f"{found}, {verdict}, in {os.path.basename(split.file(image))}"
    return picture(read_image(split.file(image))[top:bottom, left:right], marks, caption, 260)
