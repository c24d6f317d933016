"""Detections on a benchmark's unlabelled split, as its evaluation server takes them."""

import logging
import zipfile
from pathlib import Path
from typing import Any

import msgspec

from ..data.dataset import Dataset
from ..data.split import Split
from ..evaluation.detections import Detections, xywh
from ..files import atomic_write, free_path

logger = logging.getLogger(__name__)


def write_submission(folder: Path, dataset: Dataset, split: Split, detections: Detections) -> None:
    """One zip of one JSON file for the boxes, and another for any masks: COCO's server scores them apart."""
    ids = [split.image_id(index) for index in range(len(split))]
    columns = (detections.images.tolist(), detections.labels.tolist(), detections.scores.round(5).tolist())
    common = [
        {"image_id": ids[image], "category_id": dataset.category_ids[label], "score": score}
        for image, label, score in zip(*columns, strict=True)
    ]
    shapes: dict[str, Any] = {"bbox": xywh(detections.boxes).round(2).tolist(), "segmentation": detections.masks}
    for key, values in shapes.items():
        if values is None:
            continue
        results = [row | {key: value} for row, value in zip(common, values, strict=True)]
        name = f"detections_{dataset.submission}_{key[:4]}_results"
        path = free_path(folder / f"{name}.zip")
        with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"{name}.json", msgspec.json.encode(results))
        logger.info("Wrote %s, with %d detections, to upload.", path, len(results))
