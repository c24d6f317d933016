"""MFT-R18 at 512 px through the command line and through Python, from file to result, at several sizes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import pyradet
from pyradet.data.images import resize
from pyradet.drawing import save_image

from .common import arguments, photographs, save_model, with_boxes

_MEASURED = "import resource,subprocess,sys;subprocess.run(sys.argv[1:],check=True,stdout=subprocess.DEVNULL);print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss>>10)"  # noqa: E501


def _command(*words: object) -> str:
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", _MEASURED, sys.executable, "-m", "pyradet", *map(str, words)])
    return f"{time.perf_counter() - start:.2f} s, {int(peak)} MB"


def _write_inputs(folder: Path, images: list[np.ndarray]) -> dict[str, Path]:
    rng = np.random.default_rng(0)
    save_image(folder / "small.jpg", resize(images[0], (320, 240)))
    save_image(folder / "large.jpg", resize(images[0], (6000, 4000)))
    for index in range(40):
        width, height = rng.integers(320, 1600, 2).tolist()
        save_image(folder / f"mixed/{index}.jpg", resize(images[index % len(images)], (width, height)))
    for frames in (40, 200):
        video = cv2.VideoWriter(str(folder / f"{frames}.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1280, 720))
        for index in range(frames):
            video.write(np.roll(images[0][..., ::-1], 3 * index, 1))
        video.release()
    names = ("small.jpg", "large.jpg", "mixed", "40.mp4", "200.mp4")
    titles = ("One 320 px image", "One 24 MP image", "40 images, each of another size", "40 frames", "200 frames")
    return {title: folder / name for title, name in zip(titles, names, strict=True)}


def main() -> None:
    args = arguments(__doc__)
    print(f"--help: {_command('--help')}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["PYRADET_CACHE"] = name
        inputs = _write_inputs(folder, photographs(args.data, 1280, 720))
        for classes in (3, 80):
            overrides = (f"dataset.num_classes={classes}", "model.backbone.deformable=False")
            model = save_model(folder / "mft.pth", "mft_R18.py", *overrides, depth=18)
            with_boxes(model, 10)
            options = ("--out", folder / "out", "--device", args.device)
            print(f"{classes} classes, first run: {_command('predict', model, folder / 'small.jpg', *options)}")
            predictor = pyradet.load(model, device=args.device)
            predictor(folder / "small.jpg")
            for title, path in inputs.items():
                line = f"  {title}: command {_command('predict', model, path, *options)}"
                if path.suffix != ".mp4":
                    start = time.perf_counter()
                    predictor(sorted(path.iterdir()) if path.is_dir() else [path])
                    line += f"; Python, once loaded, {time.perf_counter() - start:.2f} s"
                print(line, flush=True)


if __name__ == "__main__":
    main()
