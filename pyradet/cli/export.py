import argparse

from ..exporter.export import export


def main(args: argparse.Namespace) -> None:
    export(args.model, out=args.out, data=args.data, int8=args.int8, size=args.size)
