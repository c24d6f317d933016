import argparse

from ..engine.run import Job, run


def main(args: argparse.Namespace) -> None:
    job = Job(args.config_file, args.overrides, args.data, args.split, args.resume, args.eval_only)
    run(job, workers=args.num_gpus, machines=args.num_machines, machine_rank=args.machine_rank, url=args.dist_url)
