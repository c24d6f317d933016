import argparse
import os
import sys

from tqdm import tqdm

from ..allocator import keep_freed_memory
from ..errors import UserError
from ..inference.inputs import find_inputs, refuse_overwriting
from ..inference.pipeline import predict_files
from ..inference.predictor import load


def main(args: argparse.Namespace) -> int:
    keep_freed_memory()
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # a bad video gets one line from us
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
        refuse_overwriting(inputs)
    options = ("threshold", "device", "runtime", "size", "max_detections", "batch_size", "flip")
    predictor = load(args.model, **{name: getattr(args, name) for name in options})
    tile = predictor.card.long_side if args.tile == 0 else args.tile
    writer, signal = predict_files(
        predictor, inputs, args.out, report=report, draw=not args.no_draw, tile=tile, max_frames=args.max_frames
    )
    print(
        f"{writer.detections} detections at threshold {predictor.threshold:.3g} in {writer.frames} images: {args.out}"
    )
    if failures:
        print(f"error: {len(failures)} of the inputs could not be read.", file=sys.stderr)
        return 2
    # A camera has no end but Ctrl-C.
    return 128 + signal if signal and inputs[-1].kind != "camera" else 0
