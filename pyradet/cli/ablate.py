import argparse

from ..allocator import keep_freed_memory
from ..engine.ablation import ablate


def main(args: argparse.Namespace) -> None:
    keep_freed_memory()
    options = {name: getattr(args, name) for name in ("seeds", "split", "data")}
    print(ablate(args.rows, args.out, overrides=args.set, workers=args.num_gpus, **options))
