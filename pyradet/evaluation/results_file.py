"""Reading a COCO results file against a split."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..data import rle
from ..data.coco import read_json_bytes
from ..data.folder import path_parts, shared_tail
from ..data.labels import class_name
from ..data.split import Split
from ..errors import UserError, some
from .detections import Detections


class _Result(msgspec.Struct, gc=False):
    score: float
    image_id: int | str | None = None
    file_name: str | None = None
    category_id: int | None = None
    category_name: str | None = None
    bbox: tuple[float, ...] | None = None
    segmentation: rle.Segmentation | None = None


def read_results(file: Path, split: Split) -> Detections:
    """Names, where the file has them, count before ids: ids differ from one export of a dataset to the next."""
    try:
        results = msgspec.json.decode(read_json_bytes(file), type=list[_Result], strict=False)
        images = _lookup([(item.file_name, item.image_id) for item in results], _image_finder(split), "images")
        labels = _lookup([(item.category_name, item.category_id) for item in results], _class_finder(split), "classes")
        masks = _masks(results, split.sizes[images].tolist())
        return Detections(images, labels, _boxes(results, masks), np.array([item.score for item in results]), masks)
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}.") from error
    except msgspec.DecodeError as error:
        raise UserError(f"{file}: not a JSON list of COCO results: {error}") from error
    except ValueError as error:
        raise UserError(f"{file}: {error}") from error


def _lookup(keys: list[tuple[Any, Any]], find: Any, kind: str) -> np.ndarray:
    found = {key: find(*key) for key in dict.fromkeys(keys)}
    if unknown := [name or id_ for (name, id_), index in found.items() if index is None]:
        raise UserError(f"the ground truth has no such {kind}: {some(unknown)}. Check the dataset and --split.")
    return np.array([found[key] for key in keys], int)


def _image_finder(split: Split) -> Any:
    by_id = {str(split.image_id(index)): index for index in range(len(split))}
    by_name = defaultdict(list)
    for index in range(len(split)):
        parts = path_parts(split.file(index))
        by_name[parts[-1]].append((parts, index))

    def find(name: str | None, id_: int | str | None) -> int | None:
        if not name:
            return by_id.get(str(id_))
        wanted = path_parts(name)
        tails = sorted((shared_tail(parts, wanted), index) for parts, index in by_name.get(wanted[-1], ()))
        if len(tails) > 1 and tails[-1][0] == tails[-2][0]:
            raise UserError(f"several images are called {name}; give more of its path in file_name.")
        return tails[-1][1] if tails else None

    return find


def _class_finder(split: Split) -> Any:
    labels = {name: label for label, name in enumerate(split.classes)}
    return lambda name, id_: labels.get(class_name(name) if name else split.category_ids.get(id_, ""))


def _masks(results: list[_Result], sizes: list[list[int]]) -> list[Any] | None:
    if not any(item.segmentation for item in results):
        return None
    masks = [rle.clean(item.segmentation) for item in results]
    for position, (mask, (width, height)) in enumerate(zip(masks, sizes, strict=True)):
        if mask is None:
            raise UserError(f"result {position} has no segmentation, and others do.")
        if isinstance(mask, dict) and width and mask["size"] != [height, width]:
            raise UserError(f"result {position} has a mask of size {mask['size']} on an image of {[height, width]}.")
    return masks


def _boxes(results: list[_Result], masks: list[Any] | None) -> np.ndarray:
    rows = []
    for position, item in enumerate(results):
        if item.bbox and len(item.bbox) == 4 and min(item.bbox[2:]) >= 0:
            x, y, width, height = item.bbox
            rows.append([x, y, x + width, y + height])
        elif masks and not item.bbox:
            rows.append(rle.bounds(masks[position]))
        else:
            raise UserError(f"result {position} needs a bbox of x, y, width and height, not {item.bbox}.")
    return np.array(rows, np.float64).reshape(-1, 4)
