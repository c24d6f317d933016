import argparse
import sys

from ..data.convert import convert
from ..data.dataset import open_dataset
from ..data.problems import describe


def main(args: argparse.Namespace) -> None:
    dataset = open_dataset(args.data, exif=args.exif, val_share=args.val_share, as_read=True)
    dataset.raise_errors()
    if dataset.problems:
        print(describe(dataset.problems), file=sys.stderr)
    for loss in convert(dataset, args.to, args.out):
        print(f"warning: {loss}", file=sys.stderr)
    counts = (f"{name}: {len(split)} images, {len(split.objects)} objects" for name, split in dataset.splits.items())
    print(f"Wrote {args.out} ({'; '.join(counts)}).")
