import argparse
import itertools
from pathlib import Path

from ..data.dataset import open_dataset
from ..data.record import read_record
from ..data.synthetic import generate
from ..engine.folder import FINAL
from ..engine.run import Job, run
from ..errors import UserError
from . import main as command

# Shapes are easy, and small images of them are enough.
_QUICK = ("train.max_iter=300", "image_size.long_side=224", "train.eval_period=0", "train.checkpointer.period=0")
_DRAWN = 12


def main(args: argparse.Namespace) -> int:
    folders = (Path("output", "demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    out = args.out or next(folder for folder in folders if not folder.exists())
    data, overrides = args.data, [*args.overrides, f"train.output_dir={out}"]
    if data is None:
        if (out / "synthetic").exists():
            raise UserError(f"{out / 'synthetic'} already exists. Give --out a new folder.")
        data, overrides = str(generate(out / "synthetic")), [*_QUICK, *overrides]
        print(f"Generated a synthetic dataset of shapes in {data}")
    run(Job("finetune/mft_R18.py", overrides, data))
    split = open_dataset(data, splits=["val"], verify=False, record=read_record(out)).split("val")
    images = [split.file(index) for index in range(min(_DRAWN, len(split)))]
    return command(["predict", str(out / FINAL), *images, "--out", str(out / "predictions")])
