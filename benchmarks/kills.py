"""Kill a run at 20 random moments, resuming each time, and compare its weights with those of a run left alone."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from pyradet.data.synthetic import generate

_KILLS = 20
# Narrow and saved at every step, so that many of the kills land inside a save.
_RUN = (
    "--config-file finetune/mft_R18.py --resume train.init_checkpoint=None image_size.long_side=192 "
    "model.backbone.bottom_up.width=16 train.max_iter=200 train.checkpointer.period=1 train.eval_period=7 "
    "train.log_period=1 dataloader.train.num_workers=1"
)


def _start(data: Path, out: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "pyradet", "train", *_RUN.split(), "--data", str(data), f"train.output_dir={out}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = generate(folder / "data", train=30, val=4)
        in_save = 0
        _start(data, folder / "alone").communicate()
        for _ in range(_KILLS):
            with _start(data, folder / "killed") as process:
                next(line for line in process.stdout or () if line.startswith("step "))
                time.sleep(random.uniform(0, 0.6))
                os.killpg(process.pid, signal.SIGKILL)
            if process.returncode != -signal.SIGKILL:
                sys.exit("The run ended before it was killed. Make it longer.")
            in_save += any((folder / "killed").glob(".model_*.partial"))
        _start(data, folder / "killed").communicate()
        for file in ("model_final.pth", "model_best.pth"):
            alone, killed = (torch.load(folder / run / file)["model"] for run in ("alone", "killed"))
            torch.testing.assert_close(killed, alone, rtol=0, atol=0)
    print(f"After {_KILLS} kills, {in_save} of them while a file was being written, the weights are identical.")


if __name__ == "__main__":
    main()
