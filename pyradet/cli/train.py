import argparse

from ..allocator import keep_freed_memory
from ..engine.commands import evaluate_config, train


def main(args: argparse.Namespace) -> None:
    keep_freed_memory()
    common = {
        "data": args.data,
        "overrides": args.overrides,
        "split": args.split,
        "workers": args.num_gpus,
        "machines": args.num_machines,
        "machine_rank": args.machine_rank,
        "url": args.dist_url,
    }
    if args.eval_only:
        evaluate_config(args.config_file, **common)
    else:
        train(args.config_file, resume=args.resume, **common)
