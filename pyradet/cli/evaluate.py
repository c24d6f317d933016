import argparse
import json
from dataclasses import replace

from ..data.dataset import open_annotations, open_dataset
from ..data.split import Split
from ..errors import UserError
from ..evaluation.coco import CocoAP
from ..evaluation.detections import Detections
from ..evaluation.results_file import read_results
from ..evaluation.table import table
from ..evaluation.voc import VocMAP


def _read(args: argparse.Namespace) -> tuple[Split, Detections]:
    if args.ground_truth.is_file() and args.ground_truth.suffix.lower() == ".json":
        split = open_annotations(args.ground_truth)
        return split, read_results(args.detections, split)
    if args.split is not None:
        dataset = open_dataset(args.ground_truth, splits=[args.split], verify=False)
    else:
        dataset = open_dataset(args.ground_truth, verify=False, hold_out=False)
    dataset.raise_errors()
    fitting, errors = {}, []
    for name in ("val", "test", "train") if args.split is None else [args.split]:
        if name in dataset.splits:
            try:
                fitting[name] = dataset.splits[name], read_results(args.detections, dataset.splits[name])
            except UserError as error:
                errors.append(error)
    if not fitting:
        raise errors[0]
    if len(fitting) > 1:
        raise UserError(f"{args.detections} could be for the {' or the '.join(fitting)} split. Pass --split.")
    return next(iter(fitting.values()))


def main(args: argparse.Namespace) -> None:
    split, detections = _read(args)
    results = CocoAP(max_detections=args.max_detections)(split, detections)
    if args.inclusive_pixels:
        objects = split.objects.copy()
        objects["box"] += (0, 0, 1, 1)
        split, detections = replace(split, objects=objects), replace(detections, boxes=detections.boxes + (0, 0, 1, 1))
    results |= VocMAP(iou=args.voc_iou, eleven_point=args.voc_11_point)(split, detections)
    print(json.dumps(results, indent=2) if args.json else table(results))
