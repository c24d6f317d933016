"""Any depth and any channels → 8-bit RGB, by one rule for training and prediction."""

import cv2
import numpy as np

_WIDE_SPAN = 2**14  # a quarter of the 16-bit range, and more than 14-bit data can cover
_BACKDROPS = (255, 0, 128)  # white, black and grey, in order of preference
_CONFUSABLE = 48  # grey levels


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Integers (H, W) or (H, W, 3) → uint8.

    Data that really has 16 bits keeps its high byte. Data from a 10, 12 or 14-bit or a thermal sensor fills only a
    narrow band, and is stretched from its darkest value to its brightest.
    """
    values = values.astype(np.float32)
    smooth = cv2.medianBlur(values, 3)  # so that one dead or hot pixel does not set the range
    measured = smooth if smooth.max() > smooth.min() else values
    low = float(measured.min())
    high = float(measured.max())
    if low >= 0 and high <= 65535:
        is_widened = not (values[::4, ::4] % 257).any()  # from 8 bits, by repeating the byte
        if high - low >= _WIDE_SPAN or is_widened or high == low:
            return (values.clip(0, 65535) // 256).astype(np.uint8)
    stretched = (values - low) * (255 / max(high - low, 1))
    return np.rint(stretched).clip(0, 255).astype(np.uint8)


def without_alpha(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Lay uint8 RGB (H, W, 3) on the backdrop that hides least of it. `alpha` is uint8 (H, W)."""
    colour = np.ascontiguousarray(colour)
    if alpha.min() == 255 or alpha.max() == 0:  # some writers leave the channel empty
        return colour
    grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
    visible = (alpha > alpha.max() // 2).astype(np.uint8)
    counts = cv2.calcHist([grey], [0], visible, [256], [0, 256]).ravel()
    hidden = [counts[max(0, level - _CONFUSABLE) : level + _CONFUSABLE].sum() for level in _BACKDROPS]
    backdrop = np.full_like(colour, _BACKDROPS[int(np.argmin(hidden))])
    opacity = alpha.astype(np.float32) / 255
    return cv2.blendLinear(colour, backdrop, opacity, 1 - opacity)


def array_to_rgb(pixels: np.ndarray, *, bgr: bool = False) -> np.ndarray:
    """Integers (H, W), or (H, W, C) as grey, grey and alpha, colour, or colour and alpha → uint8 RGB (H, W, 3)."""
    pixels = np.atleast_3d(pixels)
    has_alpha = pixels.shape[2] in (2, 4)
    colour = pixels[..., :-1] if has_alpha else pixels
    if colour.dtype != np.uint8:
        colour = to_eight_bits(colour)
    if colour.ndim == 2 or colour.shape[2] == 1:
        colour = cv2.cvtColor(colour, cv2.COLOR_GRAY2RGB)
    elif bgr:
        colour = cv2.cvtColor(colour, cv2.COLOR_BGR2RGB)
    if not has_alpha:
        return colour
    alpha = pixels[..., -1]
    return without_alpha(colour, alpha if alpha.dtype == np.uint8 else (alpha >> 8).astype(np.uint8))
