import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pycocotools.mask as oracle
import pytest
from helpers import assert_same_detections, cli, read_json
from PIL import Image

import pyradet
from pyradet.checkpoint.format import Checkpoint
from pyradet.data.found import Found
from pyradet.data.images import read_image
from pyradet.errors import UserError
from pyradet.inference import tiling
from pyradet.inference.cache import Cache
from pyradet.inference.video import read_video
from pyradet.modeling.outputs import to_instances


def count_frames(path):
    return sum(1 for _ in read_video(str(path)))


def test_a_folder_is_drawn_and_listed(name, overfitted, shapes, tmp_path):
    path = overfitted(name) / "model_final.pth"
    assert cli("predict", path, shapes / "train", "--out", tmp_path) == 0
    results, predictor = read_json(tmp_path / "predictions.json"), pyradet.load(path)
    assert predictor.threshold == Checkpoint.read(path).card.threshold <= min(item["score"] for item in results)
    for file in (shapes / "train").iterdir():
        own, expected = [item for item in results if item["file_name"] == str(file)], predictor(file)
        assert [item["category_name"] for item in own] == [predictor.classes[c] for c in expected.pred_classes]
        boxes = np.reshape([item["bbox"] for item in own], (-1, 4))
        np.testing.assert_allclose(boxes[:, :2] + boxes[:, 2:], expected.pred_boxes.tensor[:, 2:], atol=1e-3)
        assert read_image(tmp_path / file.name).shape == (72, 96, 3)
        if name == "improved_fpn":
            for item, mask in zip(own, expected.pred_masks.tensor, strict=True):
                np.testing.assert_array_equal(oracle.decode(item["segmentation"]), mask)


def test_an_unreadable_file_is_reported_and_the_rest_are_done(model, picture, tmp_path, capsys):
    (tmp_path / "bad.jpg").write_text("not an image")
    (tmp_path / "bad.mp4").write_text("not a video")
    inputs = [tmp_path / "bad.jpg", tmp_path / "lost.png", tmp_path / "bad.mp4", picture]
    assert cli("predict", model, *inputs, "--out", tmp_path / "out", "--threshold", 0.05) == 2
    error = capsys.readouterr().err
    assert all(file.name in error for file in inputs[:3])
    assert {item["file_name"] for item in read_json(tmp_path / "out/predictions.json")} == {str(picture)}


def test_inputs_never_overwrite_each_other_or_themselves(model, picture, tmp_path):
    inputs = [tmp_path / name for name in ("a/猫 1.jpg", "b/猫 1.jpg", "b/猫 1.bmp")]
    for file in inputs:
        file.parent.mkdir(exist_ok=True)
        shutil.copy(picture, file)
    assert cli("predict", model, *inputs, "--out", tmp_path / "out", "--threshold", 0.05) == 0
    assert len(list((tmp_path / "out").glob("*.jpg"))) == 3
    assert len({item["image_id"] for item in read_json(tmp_path / "out/predictions.json")}) == 3
    assert cli("predict", model, tmp_path / "a", "--out", tmp_path / "a") == 2
    assert inputs[0].read_bytes() == picture.read_bytes()


def test_video(model, picture, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 12, (96, 72))
    for _ in range(7):
        video.write(cv2.imread(str(picture)))
    video.release()
    options = ["--out", tmp_path / "out", "--batch-size", 3, "--threshold", 0.05]
    assert cli("predict", model, tmp_path / "clip.avi", *options) == 0
    assert {item["frame"] for item in read_json(tmp_path / "out/predictions.json")} == set(range(7))
    assert count_frames(tmp_path / "out/clip.mp4") == 7


def test_camera(model, picture, tmp_path, monkeypatch):
    class Camera:
        opened = []

        def __init__(self, index):
            self.opened.append(index)

        def get(self, _):
            return -1

        def read(self):
            return True, cv2.imread(str(picture))

        def release(self):
            self.opened.append("released")

    with monkeypatch.context() as patch:
        patch.setattr(cv2, "VideoCapture", Camera)
        assert cli("predict", model, 0, "--out", tmp_path, "--max-frames", 4) == 0
    assert Camera.opened == [0, "released"] and count_frames(tmp_path / "camera0.mp4") == 4


def test_paths_pil_images_and_arrays_agree(model, picture):
    predictor, pixels = pyradet.load(model, threshold=0.1), read_image(picture)
    expected = predictor(picture)
    for found in (
        *predictor([str(picture), Image.open(picture), pixels, np.dstack([pixels, np.full_like(pixels[..., 0], 255)])]),
        predictor(pixels[..., ::-1], bgr=True),
    ):
        assert_same_detections(found, expected)
    with pytest.raises(UserError, match="uint8"):
        predictor(pixels / 255)


def test_the_compiled_model_is_kept_between_runs(model, picture, monkeypatch):
    expected = pyradet.load(model, threshold=0.1, device="cpu")(picture)
    monkeypatch.delattr("pyradet.checkpoint.onnx_file.to_onnx")
    monkeypatch.delattr("pyradet.inference.winograd.rewrite")
    assert_same_detections(pyradet.load(model, threshold=0.1, device="cpu")(picture), expected)


def test_editing_a_detectors_code_makes_its_compiled_model_stale(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_detector.py").write_text("depth = 1")
    cache = Cache(b"weights")
    cache.depend_on(["my_detector"])
    cache.put("graph", b"traced")
    assert Cache(b"weights").get("graph").tobytes() == b"traced" and "my_detector" not in sys.modules
    (tmp_path / "my_detector.py").write_text("depth = 2")
    assert Cache(b"weights").get("graph") is None


def find_blobs(images):
    """A perfect detector of whatever is white."""
    found = []
    for image in images:
        stats = cv2.connectedComponentsWithStats(image[..., 0].copy())[2][1:, :4].astype(np.float32)
        boxes, count = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:]]), len(stats)
        grids = np.ones((count, 28, 28), np.float32)
        found.append(Found(image.shape[:2], boxes, np.ones(count), np.zeros(count, int), grids))
    return found


@pytest.mark.parametrize("seed", range(5))
def test_tiles_find_each_object_once_and_whole(seed):
    rng, image, expected = np.random.default_rng(seed), np.zeros((700, 900, 3), np.uint8), []
    for _ in range(60):
        (x, y), (w, h) = rng.integers(5, (740, 540)), rng.integers(8, 150, 2)
        if not image[y - 3 : y + h + 3, x - 3 : x + w + 3].any():
            image[y : y + h, x : x + w] = 255
            expected.append([x, y, x + w, y + h])
    found = to_instances(tiling.detect_in_tiles(find_blobs, image, 200))
    assert sorted(found.pred_boxes.tensor.tolist()) == sorted(expected)
    assert (found.pred_masks.tensor.any(0).numpy() != (image[..., 0] > 0)).mean() < 0.005


def test_tiling_finds_objects_that_shrinking_loses(model, picture, tmp_path):
    large = np.full((400, 500, 3), 60, np.uint8)
    large[150:222, 200:296] = read_image(picture)
    Image.fromarray(large).save(tmp_path / "large.png")
    assert cli("predict", model, tmp_path / "large.png", "--out", tmp_path / "out", "--tile", "--threshold", 0.1) == 0
    best = pyradet.load(model, threshold=0.1)(picture).pred_boxes.get_centers()[0].numpy() + (200, 150)
    boxes = np.array([item["bbox"] for item in read_json(tmp_path / "out/predictions.json")])
    assert np.abs(boxes[:, :2] + boxes[:, 2:] / 2 - best).max(1).min() < 5


def test_an_export_that_differs_is_not_written(model, tmp_path, monkeypatch, capsys):
    def fold_wrongly(graph):
        graph.model.heatmap_head.weights.mul_(0.9)

    monkeypatch.setattr("pyradet.checkpoint.onnx_file.fold_norms", fold_wrongly)
    assert cli("export", model, "--out", tmp_path / "model.onnx") == 1
    assert "differs from PyTorch" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_benchmark_command(model, picture, capsys):
    options = ["--images", picture, "--runtime", "openvino", "torch", "--device", "cpu", "--rounds", 2, "--json"]
    assert cli("benchmark", model, *options) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [Path(row["name"]).name for row in rows] == ["model_final.pth (openvino)", "model_final.pth (torch)"]
    assert [row["count"] for row in rows] == [len(pyradet.load(model)(picture))] * 2
