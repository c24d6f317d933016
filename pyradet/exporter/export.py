"""`pyradet export`: the file is written only once it has been seen to work."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint.card import Card
from ..checkpoint.format import Checkpoint
from ..checkpoint.onnx_file import to_onnx
from ..data.dataset import open_dataset
from ..data.images import read_image
from ..data.split import Split
from ..errors import Stopped
from ..evaluation.coco import CocoAP
from ..evaluation.evaluator import ClassMap, Evaluator
from ..evaluation.table import show
from ..files import check_writable, write_bytes
from ..inference.predictor import Predictor
from ..inference.runtime import OnnxRuntime, OpenVinoRuntime, Runtime, TorchRuntime
from .verify import compare, probes

CALIBRATION_IMAGES = 128


def _sample(predictor: Predictor, split: Split, count: int) -> list[dict[str, Any]]:
    chosen = np.random.default_rng(0).permutation(len(split))[:count].tolist()
    return [{"image": predictor.prepare(read_image(split.file(index)))["image"]} for index in chosen]


def measure(runtimes: dict[str, Runtime], card: Card, split: Split) -> None:
    """Print each runtime's AP, and its median time from decoded image to detections. They take turns on each image."""
    evaluators = {name: Evaluator(split, coco=CocoAP(), voc=None) for name in runtimes}
    class_map = ClassMap(card.classes, split.classes)
    times: dict[str, list[float]] = {name: [] for name in runtimes}
    for index in range(len(split)):
        pixels = read_image(split.file(index))
        for name, runtime in runtimes.items():
            start = time.perf_counter()
            outputs = runtime([Predictor(runtime, card).prepare(pixels)])
            times[name].append(time.perf_counter() - start)
            found = class_map(outputs[0]["instances"])
            evaluators[name].process([{"file_name": split.file(index)}], [{"instances": found}])
    print(f"On {len(split)} validation images, with OpenVINO:")
    for name, evaluator in evaluators.items():
        figures = "  ".join(f"{kind} AP {show(row['AP'])}" for kind, row in evaluator.evaluate().items())
        print(f"  {name:<8} {figures}  latency {1000 * np.median(times[name]):.1f} ms")


def export(path: Path, out: Path, *, data: str | None = None, int8: bool = False) -> None:
    check_writable(out.parent)
    checkpoint = Checkpoint.read(path)
    model = checkpoint.build(path)
    card = checkpoint.card
    reference = Predictor(TorchRuntime(model, "cpu"), card)
    inputs = probes(min(card.long_side, 512))
    dataset = None if data is None else open_dataset(data, splits=("train", "val"), record=checkpoint.data)
    if dataset is not None:
        dataset.raise_errors()
        inputs += _sample(reference, dataset.split("val"), 4)

    proto = to_onnx(model, card)
    exact = proto.SerializeToString
    for name, runtime in (("ONNX Runtime", OnnxRuntime), ("OpenVINO", OpenVinoRuntime)):
        fault, count = compare(reference.runtime, runtime(exact, path), inputs)
        if fault:
            raise Stopped(f"error: on {name} the export differs from PyTorch: {fault}. {out} was not written.", 1)
    print(f"ONNX Runtime and OpenVINO match PyTorch on {count} detections in {len(inputs)} images.")
    if not count:
        print("The model found nothing in them, so little was checked. Pass --data PATH to check on your images.")
    if int8 and dataset is not None:
        from .quantize import quantize

        unrounded = OpenVinoRuntime(exact, path)
        samples = _sample(reference, dataset.split("train"), CALIBRATION_IMAGES)
        proto = quantize(proto, [item["image"].permute(1, 2, 0).numpy() for item in samples])
        measure(
            {"float32": unrounded, "int8": OpenVinoRuntime(proto.SerializeToString, path)}, card, dataset.split("val")
        )
    write_bytes(out, proto.SerializeToString())
    print(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")
