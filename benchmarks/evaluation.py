"""COCO AP on 5,000 generated images, from the ground truth's file and detections in memory to figures."""

import contextlib
import io
import pickle
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pycocotools.mask

from pyradet.timing import race, table

from .common import arguments
from .generated import CLASSES, HEIGHT, WIDTH, outlines, random_boxes, write_annotations

_IMAGES = 5000


def write_detections(truth: Path, file: Path, per_image: int, with_masks: bool) -> Path:
    """Each object is found twice, a little off. False alarms make up the rest."""
    rng = np.random.default_rng(1)
    objects = 2 * msgspec.json.decode(truth.read_bytes())["annotations"]
    boxes = np.array([item["bbox"] for item in objects])
    extra = per_image * _IMAGES - len(objects)
    boxes = np.vstack([boxes + rng.normal(0, 0.06, boxes.shape) * np.tile(boxes[:, 2:], 2), random_boxes(rng, extra)])
    found: dict[str, Any] = {
        "images": np.append([item["image_id"] - 1 for item in objects], rng.integers(_IMAGES, size=extra)),
        "labels": np.append([item["category_id"] - 1 for item in objects], rng.integers(CLASSES, size=extra)),
        "boxes": boxes,
        "scores": np.append(rng.uniform(0.3, 1, len(objects)), rng.uniform(0, 0.6, extra)),
    }
    if with_masks:
        masks = pycocotools.mask.frPyObjects(outlines(boxes).tolist(), HEIGHT, WIDTH)
        found["masks"] = [mask | {"counts": mask["counts"].decode()} for mask in masks]
    file.write_bytes(pickle.dumps(found))
    return file


def ours(truth: Path, file: Path) -> Callable[[int], Any]:
    from pyradet.data.dataset import open_annotations
    from pyradet.evaluation.coco import CocoAP
    from pyradet.evaluation.detections import Detections

    found = pickle.loads(file.read_bytes())
    found["boxes"][:, 2:] += found["boxes"][:, :2]
    return lambda _: 1000 * ([*CocoAP()(open_annotations(truth), Detections(**found)).values()][-1]["AP"] or 0)


def detectron2(truth: Path, file: Path) -> Callable[[int], Any]:
    from detectron2.data import MetadataCatalog
    from detectron2.evaluation import COCOEvaluator

    found = pickle.loads(file.read_bytes())
    MetadataCatalog.get("generated").set(json_file=str(truth))
    columns = ((found["images"] + 1).tolist(), (found["labels"] + 1).tolist(), found["boxes"].tolist(), found["scores"])
    keys = ("image_id", "category_id", "bbox", "score")
    results = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
    for result, mask in zip(results, found.get("masks", ()), strict=False):
        result["segmentation"] = mask

    def work(_: int) -> float:
        with contextlib.redirect_stdout(io.StringIO()):
            evaluator = COCOEvaluator("generated", distributed=False)
            evaluator._predictions = [{"instances": [dict(result) for result in results]}]
            return 1000 * [*evaluator.evaluate().values()][-1]["AP"]

    return work


def main() -> None:
    args = arguments(__doc__, ["boxes", "masks"], data=False)
    with tempfile.TemporaryDirectory() as folder:
        truth = write_annotations(Path(folder, "truth.json"), _IMAGES)
        for kind in args.only:
            per_image = 40 if kind == "masks" else 100  # about what Mask R-CNN and one-stage detectors return
            file = write_detections(truth, Path(folder, "found.pkl"), per_image, kind == "masks")
            contenders = {f"{kind}, {work.__name__}": partial(work, truth, file) for work in (detectron2, ours)}
            print(table(race(contenders, rounds=args.rounds or 3, warm_up=0), "AP × 1000"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
