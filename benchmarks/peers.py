"""The stock detectors, as contenders. Each returns the work to time, from decoded image to detections."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

Work = Callable[[int], int]


def _timed(detect: Callable[[torch.Tensor], Any], images: Sequence[np.ndarray]) -> Work:
    def work(round_: int) -> int:
        with torch.inference_mode():
            return len(detect(torch.tensor(images[round_ % len(images)]).permute(2, 0, 1).float().contiguous()))

    return work


def use_torchvisions_dcn() -> None:
    """In this process, for every deformable layer."""
    import torchvision

    import pyradet.layers.deform

    def stock(x: Any, offset: Any, mask: Any, *rest: Any) -> torch.Tensor:
        return torchvision.ops.deform_conv2d(x, offset, *rest, mask=mask)

    pyradet.layers.deform.deform_conv2d = stock  # type: ignore[assignment]


def centernet(checkpoint: Path, images: Sequence[np.ndarray], device: str) -> Work:
    from pyradet.checkpoint.format import Checkpoint

    from .plain_mft import PlainMFT

    use_torchvisions_dcn()
    built: Any = Checkpoint.read(checkpoint).build(checkpoint)
    model = PlainMFT(built).to(device).eval()
    return _timed(lambda image: model.detect(image)[0].cpu(), images)


def torchvision_fcos(trunk: Path, images: Sequence[np.ndarray], device: str) -> Work:
    """Its threshold lets about 1,000 candidates through on the finest level. Ours always ranks 1,000 on each."""
    from torchvision.models.detection import fcos_resnet50_fpn

    torch.manual_seed(0)
    model = fcos_resnet50_fpn(weights=None, weights_backbone=None, num_classes=80).to(device).eval()
    model.backbone.body.load_state_dict(torch.load(trunk), strict=False)

    def calibrate(_: Any, __: Any, output: dict[str, torch.Tensor]) -> None:
        scores = (output["cls_logits"].sigmoid() * output["bbox_ctrness"].sigmoid()).sqrt()
        model.score_thresh = scores.flatten().topk(2000).values[-1].item()
        hook.remove()

    hook = model.head.register_forward_hook(calibrate)
    return _timed(lambda image: model([image.to(device) / 255])[0]["boxes"].cpu(), images)


def detectron2_mask_rcnn(checkpoint: Path, images: Sequence[np.ndarray], device: str) -> Work:
    """Detectron2's `GeneralizedRCNN`, on the parts of a plain-FPN checkpoint."""
    from detectron2.modeling import GeneralizedRCNN

    from pyradet.checkpoint.format import Checkpoint

    ours: Any = Checkpoint.read(checkpoint).build(checkpoint)
    parts = {name: getattr(ours, name) for name in ("backbone", "proposal_generator", "roi_heads")}
    scaling = {name: getattr(ours, name).flatten().tolist() for name in ("pixel_mean", "pixel_std")}
    model = GeneralizedRCNN(**parts, **scaling).to(device).eval()
    return _timed(lambda image: model([{"image": image.flip(0)}])[0]["instances"].to("cpu"), images)


@mock.patch.dict(os.environ)  # importing Ultralytics sets OMP_NUM_THREADS=1, which later contenders would inherit
def export_yolo(folder: Path, images: Sequence[np.ndarray]) -> tuple[Path, Path]:
    """YOLO26n with random weights, fused and exported by Ultralytics: as ONNX, and as OpenVINO's int8."""
    import nncf
    import openvino
    from ultralytics import YOLO

    YOLO("yolo26n.yaml").save(folder / "yolo26n.pt")
    exact = Path(YOLO(folder / "yolo26n.pt").export(format="onnx", imgsz=640, nms=False, simplify=False, verbose=False))
    samples = nncf.Dataset(images[:2], _yolo_input)
    openvino.save_model(nncf.quantize(openvino.Core().read_model(exact), samples), folder / "yolo26n.xml", False)
    return exact, folder / "yolo26n.xml"


def _yolo_input(image: np.ndarray) -> np.ndarray:
    import cv2

    return cv2.dnn.blobFromImage(image, 1 / 255, (640, 640))


def yolo(model: Path, images: Sequence[np.ndarray], runtime: str) -> Work:
    """Straight on the runtime, without Ultralytics' own overhead. Its graph needs no NMS."""
    if runtime == "openvino":
        import openvino

        from pyradet.inference.graph_runtimes import OpenVinoRuntime

        run = openvino.compile_model(model, "CPU", OpenVinoRuntime.OPTIONS)
    else:
        import onnxruntime

        session = onnxruntime.InferenceSession(model)

        def run(batch: np.ndarray) -> Any:
            return session.run(None, {"images": batch})

    return lambda round_: len(run(_yolo_input(images[round_ % len(images)]))[0][0])
