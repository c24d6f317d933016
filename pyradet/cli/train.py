import argparse

from .. import RECOMMENDED
from ..allocator import keep_freed_memory
from ..engine.commands import evaluate_config, train
from ..errors import UserError


def main(args: argparse.Namespace) -> None:
    if args.config_file is None and args.data is None:
        raise UserError("Pass --data PATH to train the recommended recipe on it, or --config-file FILE.")
    config = args.config_file or RECOMMENDED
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
        evaluate_config(config, **common)
    else:
        train(config, resume=args.resume, **common)
