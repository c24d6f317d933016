import argparse
import sys

from tqdm import tqdm

from ..allocator import keep_freed_memory
from ..errors import UserError, some
from ..files import check_writable
from ..inference.inputs import find_inputs, refuse_drawing_on_inputs
from ..inference.pipeline import Summary, predict_files
from ..inference.predictor import load


def main(args: argparse.Namespace) -> int:
    keep_freed_memory()
    failures = []

    def report(error: UserError) -> None:
        failures.append(error)
        tqdm.write(f"error: {error}", file=sys.stderr)

    inputs, errors = find_inputs(args.inputs, args.out)
    for error in errors:
        report(error)
    if not inputs:
        return 2
    if not args.no_draw:
        refuse_drawing_on_inputs(inputs, args.out)
    check_writable(args.out)
    options = ("threshold", "device", "runtime", "size", "max_detections", "batch_size", "flip")
    predictor = load(args.model, **{name: getattr(args, name) for name in options})
    tile = predictor.card.long_side if args.tile == 0 else args.tile
    finder = predictor.finder(classes=args.classes and _classes(args.classes, predictor.classes), tile=tile)
    outputs = {"draw": not args.no_draw, "track": args.track, "labels": args.labels}
    summary = predict_files(finder, inputs, args.out, report=report, max_frames=args.max_frames, **outputs)
    if summary.results.frames:
        _show(summary, args, predictor.threshold)
    if failures:
        print(f"error: {len(failures)} of the inputs could not be read or drawn.", file=sys.stderr)
        return 2
    # A live source has no end but Ctrl-C.
    return 128 + summary.signal if summary.signal and inputs[-1].kind in ("image", "video") else 0


def _classes(words: list[str], known: list[str]) -> list[str]:
    """Names may also be parted by commas, unless a class has that very name."""
    return [name.strip() for word in words for name in ([word] if word in known else word.split(","))]


def _show(summary: Summary, args: argparse.Namespace, threshold: float) -> None:
    results = summary.results
    print(f"{results.detections} detections at threshold {threshold:.3g} in {results.frames} images: {args.out}")
    if results.frames > 1:
        print(f"{results.frames / summary.seconds:.1f} frames per second")
    if args.track:
        counts = ", ".join(f"{count} {name}" for name, count in results.objects.most_common())
        print(f"{results.objects.total()} distinct objects" + (f": {counts}" if counts else ""))
    if summary.labels is not None:
        print(f"Wrote the dataset {summary.labels.folder}. Check first: {some(summary.labels.least_sure)}")
    if results.destination.earlier.destination:
        print(results.destination.earlier)
