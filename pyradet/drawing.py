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

from .errors import UserError
from .files import write_bytes

logger = logging.getLogger(__name__)
JPEG_MAX_SIDE = 65_500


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


@lru_cache(maxsize=2048)
def _tag(name: str, label: int, suffix: str, size: int) -> np.ndarray:
    path = None if name.isascii() else _font_for(name)
    font: Any = ImageFont.truetype(path, size) if path else ImageFont.load_default(size)
    text = " ".join((name if path or name.isascii() else f"class {label}").split())[:60] + suffix
    tag = Image.new("RGB", (round(font.getlength(text)) + size // 2, round(1.3 * size)), colour(label))
    ImageDraw.Draw(tag).text((size // 4, tag.height / 2), text, "white", font, anchor="lm")
    return np.asarray(tag)


def draw(
    image: np.ndarray,
    boxes: np.ndarray,
    labels: Sequence[int],
    classes: Sequence[str],
    scores: Sequence[float] | None = None,
    masks: Iterable[tuple[np.ndarray, int, int]] = (),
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
    for row, (x1, y1, x2, _) in reversed(list(enumerate(corners))):
        label = labels[row]
        size = max(10, round(13 * unit))
        tag = _tag(classes[label], label, "" if scores is None else f" {scores[row]:.2f}", size)[:height, :width]
        if len(corners) <= 15 or tag.shape[1] <= 1.5 * (x2 - x1):  # in a crowd, names would hide the small objects
            top, left = np.clip((y1 - tag.shape[0], x1), 0, (height - tag.shape[0], width - tag.shape[1]))
            canvas[top : top + tag.shape[0], left : left + tag.shape[1]] = tag
    return canvas


def save_image(path: Path, pixels: np.ndarray) -> None:
    if not cv2.haveImageWriter(f"image{path.suffix}"):
        raise UserError(f"{path}: cannot write this kind of image. End its name with .jpg or .png.")
    is_encoded, encoded = cv2.imencode(path.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    if not is_encoded:
        raise UserError(f"{path}: this format cannot hold an image of {pixels.shape[1]}x{pixels.shape[0]} pixels.")
    write_bytes(path, encoded.data)
