"""Memory and time as the work grows: large annotation files, long runs and many masks. Linux only."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from pyradet.timing import peak_mb

from .generated import write_annotations


def _touch(record: dict[str, Any]) -> dict[str, Any]:
    return {"private": psutil.Process().memory_full_info().uss if record["image_id"] % 500 == 0 else 0}


def load(file: Path) -> str:
    """Without opening the images. Then two loader workers read 20,000 records."""
    from pyradet.data.dataset import open_annotations

    start = time.perf_counter()
    split = open_annotations(file)
    seconds = time.perf_counter() - start
    peak = peak_mb()
    kept = psutil.Process().memory_info().rss / 2**20

    from pyradet.data.loader import build_train_loader

    batches = iter(build_train_loader(split, mapper=_touch, total_batch_size=200, num_workers=2))
    private = max(item["private"] for _ in range(100) for item in next(batches)) / 2**20
    return (
        f"{len(split):,} images, {len(split.objects):,} objects, {file.stat().st_size / 2**20:.0f} MB of JSON: "
        f"{seconds:.1f} s, peak {peak:.0f} MB, then {kept:.0f} MB; each loader worker's own memory {private:.0f} MB"
    )


def cycles(folder: Path) -> str:
    from pyradet.data.synthetic import generate
    from pyradet.engine import hooks
    from pyradet.engine.commands import train

    resident = []
    after_step = hooks.Save.after_step

    def record(hook: hooks.Save) -> None:
        after_step(hook)
        if hook.trainer.due(2):
            resident.append(psutil.Process().memory_info().rss >> 20)

    hooks.Save.after_step = record  # type: ignore[method-assign, assignment]
    options = ["train.max_iter=40", "train.eval_period=2", "train.checkpointer.period=2", "image_size.long_side=192"]
    data = str(generate(folder / "data", train=16, val=6))
    train("finetune/mft_R18.py", data=data, overrides=[*options, f"train.output_dir={folder / 'run'}"])
    return f"Resident MB after each of 20 train-and-evaluate cycles: {resident}"


def masks(_: Path) -> str:
    """Encode and draw 300 masks of up to 1,000 pixels a side on a 24-megapixel image."""
    import numpy as np
    import torch

    from pyradet.drawing import draw
    from pyradet.modeling.outputs import BoxMasks

    torch.manual_seed(0)
    corners = torch.rand(300, 2) * torch.tensor([5000, 3000])
    boxes = torch.cat([corners, corners + 100 + 900 * torch.rand(300, 2)], 1)
    found = BoxMasks(torch.rand(300, 28, 28), boxes, (4000, 6000))
    image = np.full((4000, 6000, 3), 99, np.uint8)
    before = peak_mb()
    start = time.perf_counter()
    found.rles()
    draw(image, boxes.numpy(), [0] * 300, ["thing"], None, found.patches())
    return f"300 masks on 24 megapixels: {time.perf_counter() - start:.1f} s and {peak_mb() - before:.0f} MB more"


def _alone(work: Any, path: Path) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        print(pool.submit(work, path).result(), flush=True)


def main() -> None:
    from .common import arguments

    args = arguments(__doc__, ["coco", "coco10", "cycles", "masks"], data=False)
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            if name.startswith("coco"):
                _alone(load, write_annotations(Path(folder, "a.json"), 118_000 if name == "coco" else 1_180_000))
            else:
                _alone(cycles if name == "cycles" else masks, Path(folder))


if __name__ == "__main__":
    main()
