import argparse

from ..checkpoint.zoo import find_weights
from ..errors import UserError
from ..exporter.export import export


def main(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() != ".onnx":
        raise UserError(f"{args.out}: the name must end with .onnx.")
    if args.int8 and args.data is None:
        raise UserError("--int8 calibrates on your training images. Pass --data PATH.")
    export(
        find_weights(args.model, hub_file="model_final.pth", option="MODEL"), args.out, data=args.data, int8=args.int8
    )
