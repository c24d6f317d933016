"""Every command's arguments."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import RECOMMENDED, RUNTIMES, __version__

_SPLITS = ("train", "val", "test")
_DATA = "a folder of images and their labels: COCO, VOC, YOLO, Darknet, LabelMe, CVAT or CSV"
_SEVERAL = f"{_DATA}; several are joined by class name"
_REPEATED = f"{_DATA}; repeat the option to join several"
_MODEL = "a checkpoint or ONNX file, as a path, a URL or hf://OWNER/REPO[/FILE]; or a name in the zoo, such as mft_voc"


def _at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return integer


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return float(text)


def _share(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError("must be a share of at least 0 and under 1")
    return float(text)


def _reading(parser: argparse.ArgumentParser) -> None:
    """The options that training takes as `dataset.exif` and `dataset.val_share`."""
    parser.add_argument("--exif", default="auto", choices=("auto", "upright", "stored"), help="which way up labels are")
    help_text = "of the images, to hold out where there is no validation split (default: 0.2)"
    parser.add_argument("--val-share", type=_share, default=0.2, metavar="SHARE", help=help_text)


def _train(parser: argparse.ArgumentParser) -> None:
    help_text = f"a path, or a zoo name (default, with --data: {RECOMMENDED})"
    parser.add_argument("--config-file", metavar="FILE", help=help_text)
    parser.add_argument("--data", nargs="+", action="extend", metavar="PATH", help=_SEVERAL)
    parser.add_argument("--split", default="val", choices=_SPLITS, help="the split to evaluate (default: val)")
    parser.add_argument("--resume", action="store_true", help="continue the run in train.output_dir")
    parser.add_argument("--eval-only", action="store_true", help="evaluate that run's model, or train.init_checkpoint")
    parser.add_argument("--num-gpus", type=_at_least(0), default=1, metavar="N", help="workers on each machine")
    parser.add_argument("--num-machines", type=_at_least(1), default=1, metavar="N")
    parser.add_argument("--machine-rank", type=_at_least(0), default=0, metavar="N")
    parser.add_argument("--dist-url", default="auto", metavar="URL", help="tcp://HOST:PORT of machine 0")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as train.max_iter=500")


def _ablate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rows", nargs="+", metavar="ROW", help="a config, or in quotes a config and its own overrides")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument("--data", action="append", metavar="PATH", help=_REPEATED)
    parser.add_argument("--seeds", type=_at_least(1), default=3, metavar="N", help="runs of each row (default: 3)")
    parser.add_argument("--split", default="val", choices=_SPLITS[1:], help="the split to report (default: val)")
    parser.add_argument("--num-gpus", type=_at_least(0), default=1, metavar="N", help="for each run")
    parser.add_argument("--set", action="append", default=[], metavar="key=value", help="an override for every row")


def _check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=_SEVERAL)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--sheet", type=Path, metavar="FILE.jpg", help="draw a sheet of labelled samples")
    _reading(parser)


def _convert(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=_SEVERAL)
    parser.add_argument("--to", required=True, choices=("coco", "yolo"))
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    _reading(parser)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ground_truth", nargs="+", metavar="GROUND_TRUTH", help=f"a COCO JSON file, or {_SEVERAL}")
    parser.add_argument("scored", metavar="DETECTIONS.json|MODEL", help=f"a list of COCO results, or {_MODEL}")
    parser.add_argument("--split", choices=_SPLITS, help="by default val, or the one that has the detections' images")
    parser.add_argument("--device", default="auto", help="for a model: auto, cpu or cuda")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--voc-iou", type=fraction, default=0.5, metavar="T", help="VOC's threshold (default: 0.5)")
    parser.add_argument("--voc-11-point", action="store_true", help="make VOC2007's average the headline mAP")
    parser.add_argument("--inclusive-pixels", action="store_true", help="for VOC mAP, add 1 to each width and height")
    parser.add_argument("--max-detections", type=_at_least(11), metavar="N", help="COCO's cap for an image and class")
    _reading(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="images, folders, videos, URLs, a camera's index")
    parser.add_argument("--out", default="output/predictions", type=Path, metavar="DIR", help="default: %(default)s")
    parser.add_argument("--threshold", type=fraction, metavar="T", help="default: the model's best-F1 threshold")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="keep only these")
    parser.add_argument("--track", action="store_true", help="give each object an id that follows it through a video")
    parser.add_argument("--labels", choices=("coco", "yolo"), help="also write the detections as a dataset, DIR/labels")
    parser.add_argument("--tile", type=_at_least(64), nargs="?", const=0, metavar="PIXELS", help="detect in tiles")
    parser.add_argument("--size", type=_at_least(32), metavar="PIXELS", help="the long side that the network sees")
    parser.add_argument("--max-detections", type=_at_least(1), metavar="N", help="for each image or tile")
    parser.add_argument("--batch-size", type=_at_least(1), metavar="N", help="default: 8 on a GPU, 1 on a CPU")
    parser.add_argument("--max-frames", type=_at_least(1), metavar="N", help="of each video or camera")
    parser.add_argument("--flip", action="store_true", help="average with each image's mirror image")
    parser.add_argument("--no-draw", action="store_true", help="write only predictions.json")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--runtime", default="auto", choices=RUNTIMES)


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a checkpoint, as a path, a URL or hf://OWNER/REPO[/FILE]")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.onnx")
    parser.add_argument("--int8", action="store_true", help="quantise, and print AP and latency before and after")
    parser.add_argument("--data", action="append", metavar="PATH", help="to calibrate and validate --int8 on")
    help_text = "a graph of this fixed shape and no loops, for OpenCV 4 and TensorRT"
    parser.add_argument("--size", nargs=2, type=_at_least(32), metavar=("H", "W"), help=help_text)


def _benchmark(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help=f"{_MODEL}; or a config, with random weights")
    parser.add_argument("--images", nargs="+", metavar="PATH", help="images or folders; by default, generated ones")
    parser.add_argument("--runtime", nargs="+", default=["auto"], choices=RUNTIMES, help="one or more to compare")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--size", type=_at_least(32), metavar="PIXELS", help="the long side that the network sees")
    parser.add_argument(
        "--rounds", type=_at_least(1), default=20, metavar="N", help="timed calls of each (default: 20)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def _demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="PATH", help=f"{_DATA}; by default, synthetic shapes")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder in output/")
    parser.add_argument("overrides", nargs="*", metavar="key=value")


_COMMANDS = {
    "train": (_train, "Train or evaluate a detector."),
    "ablate": (_ablate, "Train several configs over several seeds, and tabulate the mean and spread."),
    "check": (_check, "List a dataset's classes, sizes and problems."),
    "convert": (_convert, "Write a dataset, as it was read, in COCO's or YOLO's layout."),
    "evaluate": (_evaluate, "Score a model or a detections file: COCO AP and VOC mAP."),
    "predict": (_predict, "Detect objects in images and video."),
    "export": (_export, "Write a model as one ONNX file."),
    "benchmark": (_benchmark, "Time models side by side, from decoded image to detections."),
    "demo": (_demo, "Train MFT, evaluate it and draw its predictions."),
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="pyradet", description="Train, evaluate, run and export detectors.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_arguments, summary) in _COMMANDS.items():
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    if argv and argv[0] in _COMMANDS:  # options may follow overrides, which a parser with subcommands cannot allow
        args = commands.choices[argv[0]].parse_intermixed_args(argv[1:], argparse.Namespace(command=argv[0]))
        if args.command == "train" and args.data:
            _part_overrides_from_data(args, argv)
        return args
    return parser.parse_args(argv)


def _part_overrides_from_data(args: argparse.Namespace, argv: Sequence[str]) -> None:
    """`--data` has taken every word after it. Of two overrides of one key the later wins, so they keep their order."""
    first, *rest = args.data
    taken = [word for word in rest if "=" in word and not os.path.exists(word)]
    args.data = [first, *(word for word in rest if word not in taken)]
    overrides = {*taken, *args.overrides}
    args.overrides = [word for word in argv if word in overrides]
