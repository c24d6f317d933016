"""Boxes, masks and names, drawn on an image."""

import colorsys
import logging
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .data.found import Found
from .errors import UserError
from .files import write_bytes

logger = logging.getLogger(__name__)
JPEG_MAX_SIDE = 65_500
_CROWD = 15  # objects, beyond which names would hide the small ones


@cache
def colour(index: int) -> tuple[int, ...]:
    """Neighbouring indices get distant hues."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.58 + 0.382 * index) % 1, 0.85, 0.85))


@cache
def _font_for(name: str) -> str | None:
    """An installed font that has all of the name's characters."""
    from matplotlib import font_manager, ft2font

    for path in (font_manager.findfont("DejaVu Sans"), *sorted(font_manager.findSystemFonts())):
        try:
            font = ft2font.FT2Font(path)
        except (OSError, RuntimeError):
            continue
        if font.scalable and all(font.get_char_index(ord(character)) for character in name):
            return str(path)
    logger.warning("No installed font can write %s, so pictures show its class number. Install a Noto font.", name)
    return None


@lru_cache(maxsize=64)
def _font(path: str | None, size: int) -> Any:
    return ImageFont.truetype(path, size) if path else ImageFont.load_default(size)


@lru_cache(maxsize=4096)
def _word(text: str, label: int, size: int) -> np.ndarray:
    """White on the class's colour. Tags are put together from words, of which there are few."""
    path = None if text.isascii() else _font_for(text)
    text = " ".join((text if path or text.isascii() else f"class {label}").split())[:60]
    font = _font(path, size)
    word = Image.new("RGB", (round(font.getlength(text)) + size // 3, round(1.3 * size)), colour(label))
    ImageDraw.Draw(word).text((size // 6, word.height / 2), text, "white", font, anchor="lm")
    return np.asarray(word)


def draw(
    image: np.ndarray,
    boxes: np.ndarray,
    labels: Sequence[int],
    classes: Sequence[str],
    scores: Sequence[float] | None = None,
    masks: Iterable[tuple[np.ndarray, int, int]] = (),
    track_ids: Sequence[int] | None = None,
) -> np.ndarray:
    """A copy of an RGB image with the objects on it, the first on top. `masks` are bitmaps with their corners' x, y."""
    canvas = np.array(image, order="C")
    height, width = canvas.shape[:2]
    for index, (patch, left, top) in enumerate(masks):
        region = canvas[top : top + patch.shape[0], left : left + patch.shape[1]]
        if region.size:
            tint = np.column_stack([0.55 * np.eye(3), 0.45 * np.array(colour(index))])
            cv2.copyTo(cv2.transform(region, tint), patch.view(np.uint8), region)
    unit = min(max(height, width), 4 * min(height, width)) / 640  # a long strip must not get a banner's letters
    corners = np.rint(boxes).astype(int).tolist()
    for (x1, y1, x2, y2), label in zip(corners[::-1], labels[::-1], strict=True):
        cv2.rectangle(canvas, (x1, y1), (x2, y2), colour(label), max(1, round(2 * unit)))
    size = max(10, round(13 * unit))
    for row, (x1, y1, x2, _) in reversed(list(enumerate(corners))):
        always = [] if track_ids is None else [f"#{track_ids[row]}"]
        texts = [*always, classes[labels[row]], *([] if scores is None else [f"{scores[row]:.2f}"])]
        words = [_word(text, labels[row], size) for text in texts]
        if len(corners) > _CROWD and sum(word.shape[1] for word in words) > 1.5 * (x2 - x1):
            words = words[: len(always)]
        if words:
            tag = np.concatenate(words, 1)[:height, :width]
            top = min(max(0, y1 - tag.shape[0]), height - tag.shape[0])
            left = min(max(0, x1), width - tag.shape[1])
            canvas[top : top + tag.shape[0], left : left + tag.shape[1]] = tag
    return canvas


def draw_found(image: np.ndarray, found: Found, classes: Sequence[str]) -> np.ndarray:
    track_ids = None if found.track_ids is None else found.track_ids.tolist()
    return draw(image, found.boxes, found.classes.tolist(), classes, found.scores.tolist(), found.patches(), track_ids)


def encode_image(path: Path, pixels: np.ndarray) -> memoryview:
    """In the format that the path's suffix names."""
    if not cv2.haveImageWriter(f"image{path.suffix}"):
        raise UserError(f"{path}: cannot write this kind of image. End its name with .jpg or .png.")
    is_encoded, encoded = cv2.imencode(path.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    if not is_encoded:
        raise UserError(f"{path}: this format cannot hold an image of {pixels.shape[1]}x{pixels.shape[0]} pixels.")
    return encoded.data


def save_image(path: Path, pixels: np.ndarray) -> None:
    write_bytes(path, encode_image(path, pixels))
