import argparse
import json
import sys
from dataclasses import replace

from ..data.dataset import open_annotations
from ..evaluation.coco import CocoAP
from ..evaluation.results_file import ResultsFile
from ..evaluation.scoring import scored_pair
from ..evaluation.table import table
from ..evaluation.voc import VocMAP


def main(args: argparse.Namespace) -> None:
    file = ResultsFile(args.detections)
    if args.ground_truth.is_file() and args.ground_truth.suffix.lower() == ".json":
        split = open_annotations(args.ground_truth)
        detections = file.match(split)
    else:
        split, detections = scored_pair(file, args.ground_truth, args.split, exif=args.exif, val_share=args.val_share)
    for note in file.notes:
        print(f"warning: {args.detections}: {note}", file=sys.stderr)
    results = CocoAP(max_detections=args.max_detections)(split, detections)
    if args.inclusive_pixels:
        objects = split.objects.copy()
        objects["box"] += (0, 0, 1, 1)
        split = replace(split, objects=objects)
        detections = replace(detections, boxes=detections.boxes + (0, 0, 1, 1))
    results |= VocMAP(iou=args.voc_iou, eleven_point=args.voc_11_point)(split, detections)
    print(json.dumps(results, indent=2) if args.json else table(results))
