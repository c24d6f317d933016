import argparse
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from ..data.dataset import open_annotations
from ..data.split import Split
from ..evaluation.coco import CocoAP
from ..evaluation.detections import Detections
from ..evaluation.results_file import ResultsFile
from ..evaluation.scoring import scored_pair
from ..evaluation.table import table
from ..evaluation.voc import VocMAP


def _is_model(name: str) -> bool:
    """A weights file by its suffix; or what is no file, such as a name in the zoo."""
    suffix = Path(name).suffix.lower()
    return suffix in (".pth", ".pt", ".onnx") or (suffix != ".json" and not os.path.exists(name))


def _read_detections(args: argparse.Namespace) -> tuple[Split, Detections]:
    file = ResultsFile(Path(args.scored))
    first, *others = map(Path, args.ground_truth)
    if not others and first.is_file() and first.suffix.lower() == ".json":
        split = open_annotations(first)
        detections = file.match(split)
    else:
        split, detections = scored_pair(file, args.ground_truth, args.split, exif=args.exif, val_share=args.val_share)
    for note in file.notes:
        print(f"warning: {args.scored}: {note}", file=sys.stderr)
    return split, detections


def main(args: argparse.Namespace) -> None:
    if _is_model(args.scored):
        from ..inference.assessment import detect_in_dataset

        options = {"exif": args.exif, "val_share": args.val_share, "device": args.device}
        split, detections = detect_in_dataset(args.scored, args.ground_truth, args.split or "val", **options)
    else:
        split, detections = _read_detections(args)
    results = CocoAP(max_detections=args.max_detections)(split, detections)
    if args.inclusive_pixels:
        objects = split.objects.copy()
        objects["box"] += (0, 0, 1, 1)
        split = replace(split, objects=objects)
        detections = replace(detections, boxes=detections.boxes + (0, 0, 1, 1))
    results |= VocMAP(iou=args.voc_iou, eleven_point=args.voc_11_point)(split, detections)
    print(json.dumps(results, indent=2) if args.json else table(results))
