"""Latency from decoded image to detections, with 80 classes, beside the stock implementations.

The `lite` rows need `pip install ultralytics`, which is AGPL and no dependency of pyradet.
"""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pyradet.checkpoint.format import Checkpoint
from pyradet.data.images import resize
from pyradet.inference.contender import predicting
from pyradet.timing import race, table

from . import peers
from .common import arguments, imagenet, photographs, save_int8, save_model, with_boxes

Rows = dict[str, partial[peers.Work]]
_DETECTIONS = "dataset.max_detections=100"


def _ours(name: str, model: Path, images: Sequence[np.ndarray], device: str) -> Rows:
    rows: Rows = {name: partial(predicting, model, images, device=device)}
    if device == "cuda":
        return rows | {f"{name}, compiled": partial(predicting, model, images, device=device, runtime="compiled")}
    return rows | {f"{name}, int8": partial(predicting, save_int8(model, images), images)}


def mft(folder: Path, data: str, device: str) -> Rows:
    images = photographs(data, 512, 512)
    recipe = ("mft_R18.py", "model.backbone.deformable=False")
    baseline = ("model.backbone.ecf=False", "model.msh_scales=1", "model.mrfh=False")
    plain = with_boxes(save_model(folder / "centernet.pth", *recipe, *baseline, depth=18))
    deformable = with_boxes(save_model(folder / "centernet-dcn.pth", "mft_R18.py", *baseline, depth=18))
    return {
        "CenterNet-R18, eager": partial(peers.centernet, plain, images, device),
        "The same with torchvision's DCN": partial(peers.centernet, deformable, images, device),
        "CenterNet-R18, our runtime": partial(predicting, plain, images, device=device),
        **_ours("MFT-R18 without DCN", with_boxes(save_model(folder / "mft.pth", *recipe, depth=18)), images, device),
        **_ours("MFT-R18", with_boxes(save_model(folder / "dcn.pth", "mft_R18.py", depth=18)), images, device),
    }


def fcos(folder: Path, data: str, device: str) -> Rows:
    images = photographs(data, 1067, 800)
    recipe = ("csdam_fcos_R50.py", "model.class_threshold=0.0", "model.head.box_bias=2.0")  # boxes with an area
    torch.save(imagenet(50), folder / "trunk.pth")
    baseline = ("model.backbone.csdam=False", "model.backbone.deformable=None", "model.head.deformable=False")
    plain = save_model(folder / "fcos.pth", *recipe, *baseline, depth=50)
    return {
        "torchvision FCOS-R50": partial(peers.torchvision_fcos, folder / "trunk.pth", images, device),
        "FCOS-R50, our runtime": partial(predicting, plain, images, device=device),
        **_ours("CSDAM-FCOS R50", save_model(folder / "csdam.pth", *recipe, depth=50), images, device),
    }


def _fill_detections(path: Path, image: np.ndarray) -> Path:
    """Set the threshold that about 2,000 of an untrained head's candidates pass, so that 100 survive NMS."""
    checkpoint = Checkpoint.read(path)
    scores = []
    model = checkpoint.build(path)
    model.get_submodule("roi_heads.box_predictor").register_forward_hook(lambda *call: scores.append(call[2][0]))
    with torch.no_grad():
        model.infer(torch.tensor(image[:400, :400]).permute(2, 0, 1).flip(0)[None])
    threshold = scores[0].softmax(1)[:, :-1].flatten().topk(2000).values[-1].item()
    checkpoint.config["roi_heads"]["box_predictor"]["test_score_thresh"] = threshold
    checkpoint.save(path)
    return path


def mask_rcnn(folder: Path, data: str, device: str) -> Rows:
    images = photographs(data, 1067, 800)
    recipe = ("finetune/improved_fpn_R50.py", _DETECTIONS, "model.pixel_std=[57.0,57.0,57.0]")
    improved = _fill_detections(save_model(folder / "improved.pth", *recipe, depth=50), images[0])
    # The new passes start as the identity, so without them the same weights find the same objects.
    checkpoint = Checkpoint.read(improved)
    plain = folder / "plain.pth"
    new = tuple(f"backbone.{part}." for part in ("downsample", "upward", "turn", "downward"))
    checkpoint.model = {name: tensor for name, tensor in checkpoint.model.items() if not name.startswith(new)}
    checkpoint.config["backbone"]["_target_"] = "detectron2.FPN"
    checkpoint.save(plain)
    return {
        "Detectron2 Mask R-CNN R50": partial(peers.detectron2_mask_rcnn, plain, images, device),
        "The same with the improved neck": partial(peers.detectron2_mask_rcnn, improved, images, device),
        "Mask R-CNN R50, our runtime": partial(predicting, plain, images, device=device),
        **_ours("Improved-FPN R50", improved, images, device),
    }


def lite(folder: Path, data: str, device: str) -> Rows:
    images = photographs(data, 640, 640)
    exact, rounded = peers.export_yolo(folder, images)
    rows: Rows = {
        "YOLO26n 640, OpenVINO": partial(peers.yolo, exact, images, "openvino"),
        "YOLO26n 640, ONNX Runtime": partial(peers.yolo, exact, images, "onnxruntime"),
        "YOLO26n 640, OpenVINO int8": partial(peers.yolo, rounded, images, "openvino"),
    }
    model = save_model(folder / "lite.pth", "finetune/mft_lite.py", _DETECTIONS)
    int8 = save_int8(model, [resize(image, (320, 320)) for image in images])
    for size in (Checkpoint.read(model).card.long_side, 640):
        rows[f"mft_lite {size}"] = partial(predicting, model, images, device="cpu", size=size)
        rows[f"mft_lite {size}, int8"] = partial(predicting, int8, images, size=size)
    return rows


def main() -> None:
    suites = {"mft": (mft, 30), "fcos": (fcos, 5), "mask_rcnn": (mask_rcnn, 5), "lite": (lite, 40)}
    args = arguments(__doc__, list(suites))
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            prepare, rounds = suites[name]
            contenders = prepare(Path(folder), args.data, args.device)
            # Users' later runs start from the cache of compiled models, so fill it first.
            race({key: row for key, row in contenders.items() if row.func is predicting}, rounds=1, warm_up=0)
            warm_up = 5 if args.device == "cuda" else 1
            print(table(race(contenders, rounds=args.rounds or rounds, warm_up=warm_up)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
