"""`pyradet.export`: the file is written only once it has been seen to work."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import onnx

from ..checkpoint.format import Checkpoint
from ..checkpoint.header import FIXED_SIZE_FORMAT, Header, is_export
from ..checkpoint.onnx_file import to_onnx
from ..checkpoint.zoo import find_weights
from ..data.dataset import Paths, open_dataset
from ..data.images import read_image
from ..data.split import Split
from ..errors import Stopped, UserError
from ..evaluation.class_map import ClassMap
from ..evaluation.coco import CocoAP
from ..evaluation.detections import Detections
from ..evaluation.table import show
from ..files import check_writable, write_bytes
from ..inference.finder import Finder
from ..inference.graph_runtimes import OnnxRuntime, OpenVinoRuntime
from ..inference.runtime import Scaled, graph_input, padded
from ..inference.torch_runtime import TorchRuntime
from ..layers.selection import MOST_FIXED
from ..modeling import Detector
from ..progress import progress_bar
from .fixed import simplify
from .verify import compare, probes

CALIBRATION_IMAGES = 128
_LARGEST_SIDE = 4096  # OpenCV 4 holds indices in float32, which cannot count the cells of a larger image


def export(
    model: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    int8: bool = False,
    data: Paths | None = None,
    size: Sequence[int] | None = None,
) -> Path:
    """Write a checkpoint as one ONNX file, and return its path.

    Args:
        model: a file, a URL, `hf://OWNER/REPO[/FILE]` or a name in the zoo.
        int8: quantise, and print AP and latency before and after. It needs `data`.
        data: the training data, to check, calibrate and validate on.
        size: a height and width, for a graph of fixed shape that OpenCV 4 can run.
    """
    out = Path(out)
    if not is_export(out):
        raise UserError(f"{out}: the name must end with .onnx.")
    if int8 and data is None:
        raise UserError("--int8 calibrates on your training images. Pass --data PATH.")
    path = find_weights(model, hub_file="model_final.pth", option="MODEL")
    check_writable(out.parent)
    checkpoint = Checkpoint.read(path)
    detector = checkpoint.build(path)
    header = checkpoint.header(detector)
    if size is not None:
        header = _with_size(header, size, path)
    reference = Finder(TorchRuntime(detector, header, "cpu"), header, threshold=0)
    images = probes(header)
    dataset = None if data is None else open_dataset(data, splits=("train", "val"), record=checkpoint.data)
    if dataset is not None:
        dataset.raise_errors()
        images += _sample(reference, dataset.split("val"), 4)

    with progress_bar(desc="Exporting", total=2 + int8, unit="stage") as progress:
        proto = _graph(detector, header)
        progress.update()
        count = _verify(proto, reference, images, path)
        progress.update()
        exact = proto
        if int8 and dataset is not None:
            from .quantize import quantize

            samples = [image.pixels[None] for image in _sample(reference, dataset.split("train"), CALIBRATION_IMAGES)]
            inputs = [graph_input(padded(each, header), header) for each in samples]
            proto = quantize(exact, inputs)
    print(f"ONNX Runtime and OpenVINO match PyTorch on {count} detections in {len(images)} images.")
    if not count:
        print("The model found nothing in them, so little was checked. Pass --data PATH to check on your images.")
    if int8 and dataset is not None:
        runtimes = {"float32": exact, "int8": proto}
        finders = {
            name: replace(reference, runtime=OpenVinoRuntime(graph.SerializeToString, path))
            for name, graph in runtimes.items()
        }
        _measure(finders, dataset.split("val"))
    write_bytes(out, proto.SerializeToString())
    print(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")
    return out


def _with_size(header: Header, size: Sequence[int], source: Path) -> Header:
    if len(size) != 2 or not all(32 <= side <= _LARGEST_SIDE for side in size):
        raise UserError(f"The size is {size}. Give a height and a width, each from 32 to {_LARGEST_SIDE}.")
    if not header.takes_batches:
        raise UserError(f"{source}: a two-stage model's shapes depend on what it finds. Export it without --size.")
    if header.max_detections > MOST_FIXED:
        raise UserError(f"{source}: it keeps {header.max_detections} detections, and --size allows {MOST_FIXED}.")
    fixed = (size[0], size[1])
    return msgspec.structs.replace(header, input_size=fixed, takes_batches=False, format_version=FIXED_SIZE_FORMAT)


def _graph(detector: Detector, header: Header) -> onnx.ModelProto:
    proto = to_onnx(detector, header)
    return proto if header.input_size is None else simplify(proto)


def _sample(finder: Finder, split: Split, count: int) -> list[Scaled]:
    """Random images, whose detections stay in the pixels that the network sees."""
    chosen = np.random.default_rng(0).permutation(len(split))[:count].tolist()
    return [Scaled.as_it_is(finder.scale(read_image(split.file(index))).pixels) for index in chosen]


def _verify(proto: onnx.ModelProto, reference: Finder, images: list[Scaled], source: Path) -> int:
    """Returns how many detections were compared."""
    for name, runtime in (("ONNX Runtime", OnnxRuntime), ("OpenVINO", OpenVinoRuntime)):
        fault, count = compare(reference.runtime, runtime(proto.SerializeToString, source), images)
        if fault:
            raise Stopped(f"error: on {name} the export differs from PyTorch: {fault}. Nothing was written.", 1)
    return count


def _measure(finders: dict[str, Finder], split: Split) -> None:
    """Print each one's AP, and its median time from decoded image to detections. They take turns on each image."""
    class_map = ClassMap(next(iter(finders.values())).card.classes, split.classes)
    parts: dict[str, list[Detections]] = {name: [] for name in finders}
    times: dict[str, list[float]] = {name: [] for name in finders}
    for index in progress_bar(range(len(split)), desc="Evaluating"):
        pixels = read_image(split.file(index))
        for name, finder in finders.items():
            start = time.perf_counter()
            (found,) = finder.find_each([pixels])
            times[name].append(time.perf_counter() - start)
            parts[name].append(Detections.from_found(class_map(found), index))
    print(f"On {len(split)} validation images, with OpenVINO:")
    for name in finders:
        results = CocoAP()(split, Detections.join(parts[name]))
        figures = "  ".join(f"{kind} AP {show(row['AP'])}" for kind, row in results.items())
        print(f"  {name:<8} {figures}  latency {1000 * np.median(times[name]):.1f} ms")
