"""The one image decoder and the one resizer, shared by training, evaluation, prediction and export."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif", ".ppm", ".pgm")
MAX_PIXELS = 400_000_000
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class ImageError(UserError):
    def __init__(self, file: str | os.PathLike[str], cause: str) -> None:
        super().__init__(file, cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.cause}"


@dataclass(frozen=True, slots=True)
class Header:
    """An image's size as displayed, and the EXIF orientation (1 to 8) that turns the stored pixels upright."""

    width: int
    height: int
    orientation: int


@contextmanager
def _opened(file: str | os.PathLike[str]) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that EXIF turns on its side.
        with open(file, "rb") as stream, Image.open(stream) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise ImageError(file, f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels; split it") from None
    except FileNotFoundError:
        raise ImageError(file, "the image is missing") from None
    except UnidentifiedImageError:
        raise ImageError(file, "the image is corrupt, or not in a format that Pillow reads") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ImageError(file, f"the image is corrupt or unreadable ({error})") from error


def read_header(file: str | os.PathLike[str], *, verify: bool = False) -> Header:
    """With `verify`, also decode the pixels (a JPEG at an eighth of its size), which finds truncated files."""
    with _opened(file) as image:
        width, height = image.size
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if verify:
            image.draft(None, (1, 1))
            image.load()
            _check_mode(image)
    if orientation in (5, 6, 7, 8) and image.format != "TIFF":  # Pillow already reports a TIFF's upright size
        width, height = height, width
    return Header(width, height, orientation if orientation in range(1, 9) else 1)


def read_image(file: str | os.PathLike[str]) -> np.ndarray:
    """Decode a file to upright RGB: uint8, (H, W, 3)."""
    with _opened(file) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)


def _check_mode(image: Image.Image) -> None:
    if image.mode == "F":
        raise UserError("floating-point pixels have no fixed range; save the image with 8 or 16 bits")


def to_rgb(image: Image.Image) -> np.ndarray:
    """Alpha is dropped, and 16-bit values keep their high byte."""
    _check_mode(image)
    if image.mode.startswith("I"):
        grey = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
        return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def fit_size(width: int, height: int, long_side: int, short_side: int | None = None) -> tuple[int, int]:
    """The largest (width, height) of the same shape whose sides are within the two limits."""
    scale = min(long_side / max(width, height), (short_side or long_side) / min(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height). Bilinear sampling would skip pixels below half size, so halve by averaging first."""
    while image.shape[1] > 2 * size[0] and image.shape[0] > 2 * size[1]:
        image = cv2.resize(image, ((image.shape[1] + 1) // 2, (image.shape[0] + 1) // 2))
    return image if image.shape[1::-1] == size else cv2.resize(image, size)
