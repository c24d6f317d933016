import argparse
from pathlib import Path

from ..allocator import keep_freed_memory
from ..data.dataset import open_dataset
from ..data.record import read_record
from ..data.synthetic import generate
from ..engine.commands import train
from ..errors import UserError
from ..files import free_path
from . import main as command

# Shapes are easy, and small images of them are enough.
_QUICK = ("train.max_iter=300", "image_size.long_side=224", "train.eval_period=0", "train.checkpointer.period=0")
_DRAWN = 12


def main(args: argparse.Namespace) -> int:
    keep_freed_memory()
    out = args.out or free_path(Path("output", "demo"))
    data = args.data
    overrides = [*args.overrides, f"train.output_dir={out}"]
    if data is None:
        if (out / "synthetic").exists():
            raise UserError(f"{out / 'synthetic'} already exists. Give --out a new folder.")
        data = generate(out / "synthetic")
        overrides = [*_QUICK, *overrides]
        print(f"Generated a synthetic dataset of shapes in {data}")
    run = train("finetune/mft_R18.py", data=data, overrides=overrides)
    split = open_dataset(data, splits=["val"], verify=False, record=read_record(out)).split("val")
    return command(["predict", str(run.final), *split.all_files()[:_DRAWN], "--out", str(out / "predictions")])
