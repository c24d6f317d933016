"""What every detector must do."""

import numpy as np
import onnxruntime
import pytest
import torch
from detectron2.utils.events import EventStorage
from helpers import (
    assert_same_detections,
    cli,
    finish,
    read_json,
    sample,
    start,
    tiny,
    train,
    train_arguments,
    weights,
)

import pyradet
from pyradet.checkpoint.format import Checkpoint
from pyradet.config import load_config
from pyradet.data.dataset import open_dataset
from pyradet.data.images import read_image
from pyradet.data.mapper import Mapper
from pyradet.exporter.verify import agreement

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def step(model, batch):
    with EventStorage(), torch.autocast("cuda", torch.float16, enabled=model.device.type == "cuda"):
        losses = model.train()(batch)
    sum(losses.values()).backward()
    assert all(loss.isfinite() for loss in losses.values())
    for key, parameter in model.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), key
    return losses


def images_of(shapes):
    return sorted((shapes / "train").iterdir())


@pytest.mark.parametrize("device", DEVICES)
def test_every_parameter_gets_a_finite_gradient(name, shapes, device):
    mapper, split = Mapper(augmentations=[], is_train=True, use_masks=True), open_dataset(shapes).split("train")
    step(tiny(name).to(device), [mapper(split[0]), mapper(split[1])])


def test_a_batch_without_objects_trains_every_parameter(name):
    step(tiny(name), [sample(64, 64, 0), sample(64, 64, 0)])


@pytest.mark.parametrize("batch", [[(97, 131, 1000), (45, 33, 0)], [(17, 9, 1), (1, 1, 0)]], ids=["crowded", "tiny"])
def test_odd_sizes_and_counts(name, batch):
    model, inputs = tiny(name, "dataset.has_masks=False"), [sample(*item) for item in batch]
    step(model, inputs)
    with torch.no_grad():
        found = [output["instances"] for output in model.eval()(inputs)]
    for instances, (height, width, _) in zip(found, batch, strict=True):
        assert instances.image_size == (height, width)
        assert instances.pred_boxes.inside_box((height, width), boundary_threshold=1e-3).all()
    assert model([]) == []


def test_overfits_a_few_images(name, overfitted, shapes, tmp_path):
    model = overfitted(name) / "model_final.pth"
    assert train(name, shapes, tmp_path, "--eval-only", "--split", "train", f"train.init_checkpoint={model}") == 0
    results = read_json(tmp_path / "results.json")
    assert ("segm" in results) == (name == "improved_fpn")
    assert all(results[kind]["AP50"] > 80 for kind in results.keys() - {"voc"})


def test_checkpoint_round_trip(name, overfitted, shapes, tmp_path):
    folder = overfitted(name)
    expected = {"model_final.pth", "model_best.pth", "config.yaml", "metrics.json", "report.html", "results.json"}
    assert expected <= {file.name for file in folder.iterdir()}
    checkpoint = Checkpoint.read(folder / "model_final.pth")
    assert (checkpoint.card.classes, checkpoint.card.long_side) == (["circle", "square", "triangle"], 96)
    torch.testing.assert_close(checkpoint.build("test").state_dict(), weights(folder / "model_final.pth"))
    assert load_config(folder / "config.yaml").train.max_iter == 120
    options = [f"train.output_dir={tmp_path}", f"train.init_checkpoint={folder / 'model_final.pth'}"]
    assert cli("train", "--config-file", folder / "config.yaml", "--eval-only", *options) == 0
    assert read_json(tmp_path / "results.json") == read_json(folder / "results.json")


def test_two_workers_train_and_score_as_one_does(name, shapes, overfitted, tmp_path):
    first = f"train.init_checkpoint={overfitted(name) / 'model_final.pth'}"
    output = finish(start(train_arguments(name, shapes, tmp_path, "--num-gpus", 2, "train.device=cpu", first)))
    assert "2 CPU workers over gloo" in output
    by_two = read_json(tmp_path / "results.json")
    assert by_two["bbox"]["AP50"] > 0
    assert train(name, shapes, tmp_path, "--eval-only", f"train.init_checkpoint={tmp_path / 'model_final.pth'}") == 0
    assert read_json(tmp_path / "results.json") == by_two


@pytest.mark.parametrize("runtime", ["auto", "onnxruntime", "torch"])
def test_tuned_path_gives_the_plain_models_detections(name, overfitted, shapes, runtime):
    path, files = overfitted(name) / "model_final.pth", images_of(shapes)[:3]
    predictor, plain = (
        pyradet.load(path, threshold=0.2, runtime=runtime, device="cpu"),
        Checkpoint.read(path).build(path),
    )
    for file in files:
        with torch.no_grad():
            expected = plain([{"image": torch.tensor(read_image(file)).permute(2, 0, 1)}])[0]["instances"]
        assert_same_detections(predictor(file), expected[expected.scores >= 0.2])


def test_a_batch_gives_the_same_as_single_images(name, overfitted, shapes):
    predictor = pyradet.load(overfitted(name) / "model_final.pth", threshold=0.1, batch_size=4, device="cpu")
    images = [read_image(file) for file in images_of(shapes)[:5]]
    images[1] = images[1][:, :70]
    for together, image in zip(predictor(images), images, strict=True):
        assert_same_detections(together, predictor(image))


def test_export(name, overfitted, shapes, tmp_path):
    folder, file = overfitted(name), tmp_path / "model.onnx"
    assert cli("export", folder / "model_final.pth", "--out", file) == 0

    session = onnxruntime.InferenceSession(file)
    batch = 1 if name == "improved_fpn" else 3
    for size in ((1, 1), (33, 200), (130, 70)):
        outputs = session.run(None, {"images": np.zeros((batch, *size, 3), np.uint8)})
        assert all(len(output) == batch and np.isfinite(output).all() for output in outputs)

    image = images_of(shapes)[0]
    plain = pyradet.load(folder / "model_final.pth", runtime="torch", device="cpu", size=120, threshold=0.1)
    lone, compared = agreement(plain.arrays(image), pyradet.load(file, size=120, threshold=0.1).arrays(image))
    assert lone == 0 < compared

    assert train(name, shapes, tmp_path, "--eval-only", f"train.init_checkpoint={file}") == 0
    for kind, row in read_json(folder / "results.json").items():
        assert read_json(tmp_path / "results.json")[kind] == pytest.approx(row, abs=0.1)


def test_int8_export(name, overfitted, shapes, tmp_path, capsys):
    model, file = overfitted(name) / "model_final.pth", tmp_path / "int8.onnx"
    assert cli("export", model, "--out", file, "--int8", "--data", shapes) == 0
    printed = capsys.readouterr().out
    assert "float32  bbox AP" in printed and "int8     bbox AP" in printed and "latency" in printed
    assert b"QuantizeLinear" in file.read_bytes()
    assert train(name, shapes, tmp_path, "--eval-only", "--split", "train", f"train.init_checkpoint={file}") == 0
    assert read_json(tmp_path / "results.json")["bbox"]["AP50"] > 70


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_prediction_is_close_to_the_cpus(name, overfitted, shapes):
    path, image = overfitted(name) / "model_final.pth", images_of(shapes)[0]
    on_gpu, on_cpu = (pyradet.load(path, device=device)(image) for device in ("cuda", "cpu"))
    assert_same_detections(on_gpu[:1], on_cpu[:1], atol=0.02)
