"""The one image decoder and the one resizer, shared by training, evaluation, prediction and export."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..errors import UserError
from .pixels import array_to_rgb

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jp2", ".mpo", ".png", ".bmp"),
    *(".tif", ".tiff", ".webp", ".avif", ".gif", ".ppm", ".pgm"),
)
MAX_PIXELS = 400_000_000
THUMBNAIL = 16
_PREVIEW_OR_MASK = 0b101  # of a TIFF page's NewSubfileType
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


File = str | os.PathLike[str] | io.BytesIO


class ImageError(UserError):
    def __init__(self, file: File, cause: str) -> None:
        super().__init__("The bytes given" if isinstance(file, io.BytesIO) else file, cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.cause}"


@dataclass(frozen=True, slots=True)
class Header:
    """An image's size as displayed, and the EXIF orientation (1 to 8) that turns the stored pixels upright.

    Attributes:
        thumbnail: `THUMBNAIL` × `THUMBNAIL` grey levels of the upright image, once its pixels have been decoded.
    """

    width: int
    height: int
    orientation: int
    thumbnail: bytes | None = None


@contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that EXIF turns on its side.
        with (
            nullcontext(file) if isinstance(file, io.BytesIO) else open(file, "rb") as stream,
            Image.open(stream) as image,
        ):
            _check_size(image)
            image.info["has_deep_colour"] = _stores_sixteen_bits(image)
            yield image
    except Image.DecompressionBombError:
        raise ImageError(file, f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels; split it") from None
    except FileNotFoundError:
        raise ImageError(file, "the image is missing") from None
    except UnidentifiedImageError:
        raise ImageError(file, "the image is corrupt, or not in a format that Pillow reads") from None
    except MemoryError:
        raise ImageError(file, "there is not enough memory for the image; split it") from None
    except UserError as error:
        raise ImageError(file, str(error)) from None
    except (OSError, SyntaxError, ValueError, TypeError, IndexError, EOFError, cv2.error) as error:
        raise ImageError(file, f"the image is corrupt or unreadable ({error})") from error


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _stores_sixteen_bits(image: Any) -> bool:
    """Of a PNG or PPM file. Pillow says so only in its decoder's arguments, which it forgets once it has decoded."""
    if image.format == "PNG":
        return ";16" in image.tile[0].args
    return image.format == "PPM" and image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] > 255


def _pages(image: Any) -> list[int]:
    """The pages of a TIFF, or the frames of an animation. Previews, and a JPEG's further views, are not pages."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return [0]
    if image.format != "TIFF":
        return list(range(image.n_frames))
    pages = []
    for page in range(image.n_frames):
        image.seek(page)
        if page == 0 or not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK:
            pages.append(page)
    image.seek(0)
    return pages


def _check_single(image: Image.Image) -> None:
    if (count := len(_pages(image))) > 1:
        raise UserError(f"the file has {count} pages or frames, where one image is expected; save each as a file")


def read_header(file: str | os.PathLike[str], *, verify: bool = False) -> Header:
    """With `verify`, also decode the pixels (a JPEG at down to an eighth of its size), which finds truncated files."""
    with _opened(file) as image:
        _check_single(image)
        width, height = image.size
        orientation = _orientation(image)
        if orientation >= 5 and image.format != "TIFF":  # Pillow already reports a TIFF's upright size
            width, height = height, width
        if not verify:
            return Header(width, height, orientation)
        image.draft(None, (4 * THUMBNAIL, 4 * THUMBNAIL))
        grey = cv2.cvtColor(_decode(image, file, 0), cv2.COLOR_RGB2GRAY)
        thumbnail = cv2.resize(grey, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
    return Header(width, height, orientation, thumbnail.tobytes())


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(1, 9) else 1


def read_image(file: File) -> np.ndarray:
    """Decode a file to upright RGB: uint8, (H, W, 3)."""
    with _opened(file) as image:
        _check_single(image)
        return _decode(image, file, 0)


def read_pages(file: str | os.PathLike[str]) -> Iterator[tuple[np.ndarray, int]]:
    """As `read_image`, for each page or frame of a file, with their number."""
    with _opened(file) as image:
        pages = _pages(image)
        for page in pages:
            image.seek(page)
            _check_size(image)
            yield _decode(image, file, page), len(pages)


def _decode(image: Image.Image, file: File, page: int) -> np.ndarray:
    if not _is_deep_colour(image):
        if image.format != "TIFF" and _orientation(image) != 1:  # Pillow turns a TIFF as it loads it
            image = ImageOps.exif_transpose(image)
        return to_rgb(image)
    # Pillow would keep only the high byte of each value.
    if isinstance(file, io.BytesIO):
        _, decoded = cv2.imdecodemulti(np.frombuffer(file.getvalue(), np.uint8), cv2.IMREAD_UNCHANGED, range=(0, 1))
    else:
        _, decoded = cv2.imreadmulti(os.fspath(file), start=page, count=1, flags=cv2.IMREAD_UNCHANGED)
    if not decoded:
        raise OSError("OpenCV cannot decode its 16-bit colours")
    pixels = array_to_rgb(decoded[0], bgr=True)
    if image.format == "TIFF":  # OpenCV has turned it
        return pixels
    upright = Image.fromarray(pixels)
    upright.getexif()[ExifTags.Base.Orientation] = _orientation(image)
    return np.asarray(ImageOps.exif_transpose(upright))


def _is_deep_colour(image: Any) -> bool:
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    return image.info.get("has_deep_colour", False)


def to_rgb(image: Image.Image) -> np.ndarray:
    """uint8 (H, W, 3), by the rules in `pixels.py`."""
    if image.mode == "F":
        raise UserError("floating-point pixels have no fixed range; save the image with 8 or 16 bits")
    if image.mode == "RGB" and not image.has_transparency_data:
        return np.asarray(image)
    if not image.mode.startswith("I"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return array_to_rgb(np.asarray(image))


def fit_size(width: int, height: int, long_side: int, short_side: int | None = None) -> tuple[int, int]:
    """The largest (width, height) of the same shape whose sides are within the two limits."""
    scale = min(long_side / max(width, height), (short_side or long_side) / min(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height). Bilinear sampling would skip pixels below half size, so halve by averaging first."""
    while image.shape[1] > 2 * size[0] and image.shape[0] > 2 * size[1]:
        image = cv2.resize(image, ((image.shape[1] + 1) // 2, (image.shape[0] + 1) // 2))
    return image if image.shape[1::-1] == size else cv2.resize(image, size)
