"""Real images, and models whose activations are of a realistic size."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from pyradet.checkpoint.adapters.classifiers import resnet_in
from pyradet.checkpoint.format import Checkpoint
from pyradet.checkpoint.onnx_file import to_onnx
from pyradet.checkpoint.sources import resolve
from pyradet.data.dataset import open_dataset
from pyradet.data.images import read_image, resize
from pyradet.exporter.quantize import quantize
from pyradet.files import write_bytes
from pyradet.inference.contender import untrained


def arguments(description: str | None, rows: Sequence[str] = (), *, data: bool = True) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    if rows:
        parser.add_argument("--only", nargs="+", choices=rows, default=rows)
    if data:
        parser.add_argument("--data", required=True, metavar="PATH", help="a dataset, for its images")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--rounds", type=int, metavar="N")
    return parser.parse_args()


def photographs(data: str, width: int, height: int, count: int = 6) -> list[np.ndarray]:
    """Validation images at one size, so that every contender sees the same pixels."""
    split = open_dataset(data, splits=["val"], verify=False).split("val")
    chosen = np.random.default_rng(0).permutation(len(split))[:count].tolist()
    return [resize(read_image(split.file(index)), (width, height)) for index in chosen]


def imagenet(depth: int) -> dict[str, torch.Tensor]:
    file = resolve(f"hf://timm/resnet{depth}.tv_in1k", hub_file="model.safetensors", option="a file")
    return safetensors.torch.load_file(file)


def save_model(path: Path, config: str, *overrides: str, depth: int | None = None) -> Path:
    """Random weights, but for a ResNet of `depth`: with frozen norms, a random one's activations explode."""
    checkpoint = untrained(config, overrides)
    if depth is not None:
        trunk = resnet_in(checkpoint.build(config), imagenet(depth))
        checkpoint.model.update({name: tensor for name, tensor in trunk.items() if name in checkpoint.model})
    checkpoint.save(path)
    return path


def with_boxes(path: Path, cells: float = 1) -> Path:
    """Give an MFT's boxes this size: an untrained head's are near zero, and empty boxes are dropped."""
    checkpoint = Checkpoint.read(path)
    checkpoint.model["box_head.size.f1.out.bias"] += cells
    checkpoint.save(path)
    return path


def save_int8(checkpoint: Path, images: Sequence[np.ndarray]) -> Path:
    """Calibrated on a corner of two images: enough for timing, and no guide to accuracy."""
    read = Checkpoint.read(checkpoint)
    path = checkpoint.with_suffix(".int8.onnx")
    samples = [image[None, :320, :320].copy() for image in images[:2]]
    model = read.build(checkpoint)
    write_bytes(path, quantize(to_onnx(model, read.header(model)), samples).SerializeToString())
    return path
