"""`pyradet check`'s time and memory as a dataset grows. The images are 320×240 JPEGs with five boxes each."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

_FRAMES = 50  # in each folder, as `videoN/00000.jpg`


def write_dataset(root: Path, count: int) -> None:
    """Images with YOLO labels, described twice: with a validation split, and without."""
    rng = np.random.default_rng(0)
    for index in range(count):
        video, frame = divmod(index, _FRAMES)
        name = Path("val" if video % 5 == 0 else "train", f"video{video}", f"{frame:05d}")
        for kind in ("images", "labels"):
            (root / kind / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = cv2.resize(rng.integers(256, size=(12, 16, 3), dtype=np.uint8), (320, 240))
        cv2.imwrite(str(root / "images" / name.with_suffix(".jpg")), pixels)
        boxes = np.hstack([rng.uniform(0.2, 0.8, (5, 2)), rng.uniform(0.05, 0.3, (5, 2))])
        rows = (f"0 {x:.5f} {y:.5f} {width:.5f} {height:.5f}\n" for x, y, width, height in boxes)
        (root / "labels" / name.with_suffix(".txt")).write_text("".join(rows))
    (root / "split.yaml").write_text("train: images/train\nval: images/val\nnames: [thing]\n")
    (root / "whole.yaml").write_text("train: images\nnames: [thing]\n")


def timed_check(data: Path, count: int) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "pyradet", "check", data, "--json"], stdout=subprocess.PIPE)
    assert process.stdout is not None
    report = json.load(process.stdout)
    usage = os.wait4(process.pid, 0)[2]
    assert sum(split["images"] for split in report["splits"].values()) == count
    return f"{time.perf_counter() - start:.1f} s, peak {usage.ru_maxrss >> 10} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)  # `common` imports PyTorch, whose memory a child would count
    parser.add_argument("--images", type=int, nargs="+", default=[1600, 10_000, 100_000])
    for count in parser.parse_args().images:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder, "yolo")
            write_dataset(root, count)
            print(f"{count:,} images, YOLO with a validation split: {timed_check(root / 'split.yaml', count)}")
            print(f"{count:,} images, YOLO without one: {timed_check(root / 'whole.yaml', count)}")
            coco = Path(folder, "coco")
            convert = ["convert", str(root / "split.yaml"), "--to", "coco", "--out", str(coco)]
            subprocess.run([sys.executable, "-m", "pyradet", *convert], check=True, capture_output=True)
            print(f"{count:,} images, COCO with a validation split: {timed_check(coco, count)}", flush=True)


if __name__ == "__main__":
    main()
