import argparse
import sys

from tqdm import tqdm

from ..allocator import keep_freed_memory
from ..errors import UserError
from ..files import check_writable
from ..inference.inputs import find_inputs, refuse_drawing_on_inputs
from ..inference.pipeline import predict_files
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
    results, signal = predict_files(
        predictor, inputs, args.out, report=report, draw=not args.no_draw, tile=tile, max_frames=args.max_frames
    )
    if results.frames:
        found = f"{results.detections} detections at threshold {predictor.threshold:.3g} in {results.frames} images"
        print(f"{found}: {args.out}\n{results.destination.earlier}".strip())
    if failures:
        print(f"error: {len(failures)} of the inputs could not be read or drawn.", file=sys.stderr)
        return 2
    # A camera has no end but Ctrl-C.
    return 128 + signal if signal and inputs[-1].kind != "camera" else 0
