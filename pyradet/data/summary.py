"""What `pyradet check` shows of a dataset."""

from typing import Any

import numpy as np

from ..drawing import draw
from . import rle
from .dataset import Dataset
from .images import ImageError, fit_size, read_image, resize
from .split import Split

SIZES = {"small": "under 32 x 32 pixels", "medium": "up to 96 x 96", "large": "over 96 x 96"}


def summarise(split: Split) -> dict[str, Any]:
    objects = split.objects
    by_size = np.bincount(np.digitize(objects["area"], (32**2, 96**2)), minlength=3)
    by_class = np.bincount(objects["label"], minlength=len(split.classes))
    return {
        "images": len(split),
        "objects": len(objects),
        "backgrounds": int((np.diff(split.starts) == 0).sum()),
        "masks": int(np.count_nonzero(np.diff(split.segmentations.spans))),
        "most_objects": split.most_objects,
        "classes": dict(zip(split.classes, by_class.tolist(), strict=True)),
        "sizes": dict(zip(SIZES, by_size.tolist(), strict=True)),
    }


def _sample(split: Split, index: int, side: int) -> np.ndarray:
    pixels = read_image(split.file(index))
    rows = split.rows(index)
    height, width = pixels.shape[:2]
    masks = (rle.to_patch(mask, width, height) for mask in map(split.segmentation, rows) if mask)
    size = fit_size(width, height, side)
    small = resize(draw(pixels, np.zeros((0, 4)), [], [], masks=masks), size)
    objects = split.objects[rows.start : rows.stop]
    return draw(small, objects["box"] * size[0] / width, objects["label"].tolist(), split.classes)


def sheet(dataset: Dataset, columns: int = 4, side: int = 480) -> np.ndarray:
    """Labelled images as the trainer will read them: two rows for training, then one for each other split."""
    rng = np.random.default_rng(0)
    rows = []
    for name, split in dataset.splits.items():
        cells = np.full((2 if name == "train" else 1, columns, side + 8, side + 8, 3), 255, np.uint8)
        for cell, index in zip(cells.reshape(-1, *cells.shape[2:]), rng.permutation(len(split)).tolist(), strict=False):
            try:
                picture = _sample(split, index, side)
            except ImageError:
                continue  # already among the problems
            cell[4 : 4 + picture.shape[0], 4 : 4 + picture.shape[1]] = picture
        rows += [np.hstack(list(row)) for row in cells]
    return np.vstack(rows)
