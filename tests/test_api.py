"""`pyradet.evaluate`, `pyradet.export`, and what a predictor offers besides its call."""

import io
import json
import shutil
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from helpers import assert_same_detections, cli, moving_clip, read_json, train
from PIL import Image

import pyradet
from pyradet.data.images import read_image
from pyradet.data.synthetic import generate
from pyradet.errors import UserError

WITHOUT = "import sys; sys.modules.update(dict.fromkeys({})); from pyradet.cli import main; sys.exit(main())"
HEAVY = ["detectron2", "torch", "torchvision", "fvcore", "omegaconf", "timm"]


def without_pytorch(*arguments):
    command = [sys.executable, "-c", WITHOUT.format(HEAVY), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_checkpoint_and_its_export_score_as_the_run_did(name, overfitted, shapes, tmp_path, capsys):
    run = overfitted(name)
    exported = pyradet.export(str(run / "model_final.pth"), out=str(tmp_path / "model.onnx"))
    capsys.readouterr()
    assert exported == tmp_path / "model.onnx" and cli("evaluate", shapes, exported, "--json") == 0
    expected = read_json(run / "results.json")
    for figures in (json.loads(capsys.readouterr().out), pyradet.evaluate(run / "model_final.pth", data=shapes)):
        assert figures.keys() == expected.keys()
        assert all(figures[kind] == pytest.approx(row, abs=0.1) for kind, row in expected.items())


def test_an_export_remembers_the_images_that_were_held_out(model, tmp_path, caplog):
    data = generate(tmp_path / "data", train=10, val=0, size=(96, 72))
    assert train("mft", data, tmp_path / "run", f"train.init_checkpoint={model}", "dataset.val_share=0.5") == 0
    exported = pyradet.export(tmp_path / "run/model_final.pth", out=tmp_path / "elsewhere/model.onnx")
    expected = read_json(tmp_path / "run/results.json")["bbox"]
    assert expected["AP"] > 0 and pyradet.evaluate(exported, data=data)["bbox"] == pytest.approx(expected, abs=0.1)
    # The other model's run held out none of these, so none is set apart.
    assert pyradet.evaluate(model, data=data) == pyradet.evaluate(model, data=data, split="train", val_share=0)
    assert "all are scored" in caplog.text


def test_a_call_takes_its_own_threshold_and_classes(model, picture, tmp_path):
    detect = pyradet.load(model)
    usual, everything = detect(picture), detect(picture, threshold=0)
    expected = everything[(everything.scores >= 0.05) & (everything.pred_classes == 1)]
    for classes in (["square"], "square", [1]):
        assert_same_detections(detect(picture, threshold=0.05, classes=classes), expected)
    assert_same_detections(detect(picture), usual)
    with pytest.raises(UserError, match="Did you mean square"):
        detect(picture, classes=["sqare"])
    assert cli("predict", model, picture, "--out", tmp_path, "--threshold", 0, "--classes", "square,circle") == 0
    assert {item["category_name"] for item in read_json(tmp_path / "predictions.json")} == {"square", "circle"}


def test_reaching_the_limit_is_judged_at_the_calls_threshold(model, picture, caplog):
    detect = pyradet.load(model, max_detections=2, threshold=1, runtime="torch")
    assert len(detect(picture)) == 0 and "reached the limit" not in caplog.text
    (frame,) = detect.stream(picture, threshold=0.01)
    assert len(frame.found) == 2 and "reached the limit of 2" in caplog.text


def test_bytes_are_read_as_their_file_is(model, picture, tmp_path):
    detect = pyradet.load(model, threshold=0.1)
    cv2.imwrite(str(tmp_path / "deep.png"), cv2.imread(str(picture)).astype(np.uint16) * 16)
    for file in (picture, tmp_path / "deep.png"):
        assert_same_detections(detect(file.read_bytes()), detect(file))
    with pytest.raises(UserError, match="The bytes given: the image is corrupt"):
        detect(picture.read_bytes()[:700])


def test_records_and_drawings_are_those_of_the_command(name, overfitted, shapes, tmp_path):
    import supervision as sv

    model, file = overfitted(name) / "model_final.pth", tmp_path / "photo.png"
    Image.open(shapes / "train/synthetic_train_0001.jpg").save(file)
    assert cli("predict", model, file, "--out", tmp_path / "out") == 0
    detect = pyradet.load(model)
    found = detect(file)
    records = json.loads(json.dumps(detect.records(found)))
    assert records == detect.records(detect.arrays(file)) and detect.records(found[:0]) == []
    for record, result in zip(records, read_json(tmp_path / "out/predictions.json"), strict=True):
        assert all(record.get(key) == result.get(key) for key in ("category_name", "score", "segmentation"))
        assert [record["x1"], record["y2"] - record["y1"]] == pytest.approx(result["bbox"][::3])
    shown = Image.open(io.BytesIO(detect.draw(file, found)._repr_png_()))  # what a notebook asks for
    np.testing.assert_array_equal(shown, read_image(tmp_path / "out/photo.png"))
    converted = sv.Detections.from_detectron2({"instances": found})
    assert len(converted) == len(found) > 0 and (converted.mask is not None) == (name == "improved_fpn")


def test_threads_may_share_a_predictor(model, shapes):
    detect, files = pyradet.load(model, threshold=0.1), sorted((shapes / "train").iterdir()) * 3
    with ThreadPoolExecutor(4) as pool:
        for together, file in zip(list(pool.map(detect, files)), files, strict=True):
            assert_same_detections(together, detect(file))


def test_a_notebook_gets_progress_bars(model, shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    assert train("mft", shapes, tmp_path) == 0
    pyradet.export(model, out=tmp_path / "model.onnx")
    out, error = capsys.readouterr()
    assert all(word in error for word in ("Training", "Evaluating", "Exporting"))
    assert "step 4/4" not in out and "step 4/4" in (tmp_path / "log.txt").read_text()


def test_an_export_needs_neither_detectron2_nor_pytorch(overfitted, shapes, picture, tmp_path):
    model = overfitted("improved_fpn") / "model_final.pth"
    exported = pyradet.export(model, out=tmp_path / "model.onnx")
    inputs = [picture, moving_clip(tmp_path / "clip.mp4", picture)]
    options = ["--track", "--flip", "--tile", 64, "--labels", "coco"]
    commands = [
        ["predict", exported, *inputs, "--out", tmp_path / "out", *options],
        ["check", tmp_path / "out/labels"],
        ["convert", shapes, "--to", "yolo", "--out", tmp_path / "yolo"],
        ["evaluate", shapes, exported],
        ["evaluate", shapes, model.with_name("detections_val.json")],
    ]
    for command in commands:
        ended = without_pytorch(*command)
        assert ended.returncode == 0, ended.stderr
    assert all("segmentation" in item for item in read_json(tmp_path / "out/predictions.json"))


def test_a_checkpoint_needs_them_only_until_it_is_compiled(model, picture, tmp_path, monkeypatch):
    monkeypatch.setenv("PYRADET_CACHE", str(tmp_path))
    command = ["predict", shutil.copy(model, tmp_path), picture, "--device", "cpu", "--out"]
    ended = without_pytorch(*command, tmp_path / "cold")
    assert ended.returncode == 2 and "Detectron2 is not installed" in ended.stderr
    assert cli(*command, tmp_path / "first") == 0 and without_pytorch(*command, tmp_path / "warm").returncode == 0
    assert read_json(tmp_path / "warm/predictions.json") == read_json(tmp_path / "first/predictions.json")
