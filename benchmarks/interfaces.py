"""Whole commands and programs, from files to results: `mft_lite` beside YOLO26n, both at 640 px with 80 classes.

It needs `pip install ultralytics`, which is AGPL and no dependency of pyradet.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import av
import numpy as np

from pyradet.data.convert import convert
from pyradet.data.dataset import open_dataset
from pyradet.data.images import read_image, resize
from pyradet.drawing import save_image

from .common import arguments, save_model

Command = list[str]
PHOTOGRAPHS = 500
FRAMES = 200
DRAWN = 20  # boxes on each image, on both sides, since the weights are random
# A small process starts the command, which would otherwise inherit this one's peak memory.
_MEASURED = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"""
_YOLO = "from ultralytics import YOLO; model = YOLO('yolo26n.pt')"
_YOLO_OPTIONS = f"imgsz=640, conf=0.0, max_det={DRAWN}, verbose=False"
_OURS = f"import pyradet; model = pyradet.load('lite.pth', threshold=0, max_detections={DRAWN})"
_EACH = "import glob\nfor file in glob.glob('photos/*'): model"


def _python(code: str) -> Command:
    return [sys.executable, "-c", code]


def _pyradet(words: str) -> Command:
    return [sys.executable, "-m", "pyradet", *words.split()]


def _yolo(words: str) -> Command:
    return [*_python("from ultralytics.cfg import entrypoint; entrypoint()"), *words.split()]


def _predicting(source: str, options: str = "") -> dict[str, Command]:
    theirs = f"predict source={source} imgsz=640 conf=0.0 max_det={DRAWN} verbose=False project={Path.cwd()}"
    return {
        "ours": _pyradet(f"predict lite.pth {source} --threshold 0 --max-detections {DRAWN} {options}"),
        "yolo": _yolo(f"{theirs} model=yolo26n.pt"),
        "yolo on OpenVINO": _yolo(f"{theirs} model=yolo26n_openvino_model"),
    }


def _groups() -> Iterator[tuple[str, int, dict[str, Command]]]:
    """Each comparison's title, its rounds and its contenders."""
    yield (
        "Export",
        1,
        {
            "ours": _pyradet("export lite.pth --out lite.onnx"),
            "yolo": _yolo("export model=yolo26n.pt format=onnx simplify=False"),
            "yolo to OpenVINO": _yolo("export model=yolo26n.pt format=openvino dynamic=True"),
        },
    )
    yield "One photograph, compiling the model", 1, {"ours": _predicting("photos/0.jpg")["ours"]}
    yield "The same, for an export", 1, {"ours": _pyradet("predict lite.onnx photos/0.jpg")}
    yield "The same, for mft_voc", 1, {"ours": _pyradet("predict mft_voc photos/0.jpg")}
    yield (
        "One photograph",
        5,
        _predicting("photos/0.jpg")
        | {
            "ours, an export": _pyradet("predict lite.onnx photos/0.jpg"),
            "ours, mft_voc": _pyradet("predict mft_voc photos/0.jpg"),
            "import torch": _python("import torch"),
        },
    )
    yield (
        "One 24-megapixel photograph",
        2,
        _predicting("large.jpg") | {"ours, in tiles": _predicting("large.jpg", "--tile")["ours"]},
    )
    yield f"{PHOTOGRAPHS} photographs", 1, _predicting("photos")
    yield (
        f"{FRAMES} frames of 1080p",
        1,
        _predicting("clip.mp4") | {"ours, tracking": _predicting("clip.mp4", "--track")["ours"]},
    )
    yield (
        f"Python, a call for each of {PHOTOGRAPHS} photographs",
        1,
        {
            "ours": _python(f"{_OURS}\n{_EACH}(file)"),
            "yolo": _python(f"{_YOLO}\n{_EACH}(file, {_YOLO_OPTIONS})"),
        },
    )
    yield (
        f"Python, a stream of {FRAMES} frames",
        1,
        {
            "ours": _python(f"{_OURS}\nfor frame in model.stream('clip.mp4'): frame.instances"),
            "ours, in NumPy": _python(f"{_OURS}\nfor frame in model.stream('clip.mp4'): frame.found"),
            "ours, in NumPy, tracking": _python(
                f"{_OURS}\nfor frame in model.stream('clip.mp4', track=True): frame.found"
            ),
            "yolo": _python(f"{_YOLO}\nfor result in model('clip.mp4', stream=True, {_YOLO_OPTIONS}): result.boxes"),
        },
    )
    scan = "from ultralytics.data import YOLODataset, utils; data = utils.check_det_dataset('dataset/data.yaml')"
    yield (
        "Checking the dataset",
        1,
        {
            "ours": _pyradet("check dataset"),
            "yolo's scan": _python(f"{scan}\nfor name in ('train', 'val'): YOLODataset(data[name], data=data)"),
        },
    )


def _write_inputs(data: str) -> None:
    from ultralytics import YOLO

    YOLO("yolo26n.yaml").save("yolo26n.pt")
    save_model(Path("lite.pth"), "finetune/mft_lite.py", "image_size.long_side=640", "dataset.max_detections=100")
    dataset = open_dataset(data, verify=False)
    convert(dataset, "yolo", Path("dataset"))
    files = np.resize(dataset.split("train").all_files(), PHOTOGRAPHS).tolist()
    for number, file in enumerate(files):
        save_image(Path(f"photos/{number}.jpg"), read_image(file))

    # A mosaic has a large photograph's detail. The video pans across it.
    tiles = np.stack([resize(read_image(file), (500, 400)) for file in files[:120]])
    mosaic = tiles.reshape(10, 12, 400, 500, 3).swapaxes(1, 2).reshape(4000, 6000, 3)
    save_image(Path("large.jpg"), mosaic)
    with av.open("clip.mp4", "w") as container:
        video = container.add_stream("libx264", rate=30, width=1920, height=1080, options={"preset": "veryfast"})
        for step in range(FRAMES):
            pixels = np.ascontiguousarray(mosaic[step : step + 1080, 3 * step : 3 * step + 1920])
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(video.encode())


def _run(command: Command) -> tuple[float, int]:
    """Its seconds and its peak megabytes."""
    start = time.perf_counter()
    peak = subprocess.check_output([*_python(_MEASURED), *command])
    return time.perf_counter() - start, int(peak)


def main() -> None:
    args = arguments(__doc__)
    data = os.path.abspath(args.data)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(PYRADET_CACHE=folder, YOLO_CONFIG_DIR=folder, YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")
        _write_inputs(data)
        for title, rounds, commands in _groups():
            runs = [[_run(command) for command in commands.values()] for _ in range(args.rounds or rounds)]
            print(title)
            for name, own in zip(commands, zip(*runs, strict=True), strict=True):
                seconds, peaks = zip(*own, strict=True)
                print(f"  {name}: {statistics.median(seconds):.2f} s, {max(peaks)} MB", flush=True)


if __name__ == "__main__":
    main()
