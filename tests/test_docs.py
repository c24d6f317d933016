"""The manual's code runs, and its lists and links are true."""

import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import instantiate
from detectron2.data.transforms import RandomFlip
from helpers import DETECTORS, ROOT, TINY, build, cli, moving_clip, read_json, snippets, tiny

import pyradet
from pyradet.checkpoint.preprocessing import TORCHVISION
from pyradet.config import load_config, zoo_names
from pyradet.data.dataset import open_dataset
from pyradet.data.synthetic import generate
from pyradet.engine import preparation

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("projects/*/README.md")]


def run(code):
    names = {}
    exec(code, names)
    return names


@pytest.fixture
def photo(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copy(shapes / "train/synthetic_train_0001.jpg", "photo.jpg")


def test_python_prediction(overfitted, photo, capsys):
    shutil.copy(overfitted("mft") / "model_final.pth", ".")
    code = snippets("docs/prediction.md")[0]
    assert len(run(code)["found"]) == len(capsys.readouterr().out.splitlines()) > 0


def test_onnx_runtime_alone(name, overfitted, photo):
    assert cli("export", overfitted(name) / "model_final.pth", "--out", "model.onnx") == 0
    code = snippets("docs/export.md")[0]
    expected = pyradet.load("model.onnx")(photo).pred_boxes.tensor
    assert len(expected)
    np.testing.assert_allclose(run(code)["boxes"], expected, atol=0.05)


def test_modules_in_stock_models():
    names = run(snippets("docs/extending.md")[0])
    assert [type(names[key].backbone).__name__ for key in ("retinanet", "faster_rcnn")] == ["CSDAMFPN", "ImprovedFPN"]


def test_freezing_a_trunk():
    model = build(run(snippets("docs/weights.md")[0])["cfg"])
    stages = {key.split(".")[1] for key, value in model.backbone.bottom_up.named_parameters() if value.requires_grad}
    assert stages == {"res5"}


def test_a_fourth_detector(shapes, photo, tmp_path, monkeypatch):
    _, module, config = snippets("docs/extending.md")
    (tmp_path / "grid.py").write_text(module)
    (tmp_path / "grid_R18.py").write_text(config)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    options = ["train.max_iter=40", "image_size.long_side=96", "train.init_checkpoint=None", "train.output_dir=run"]
    assert cli("train", "--config-file", "grid_R18.py", "--data", shapes, "model.backbone.width=16", *options) == 0
    assert cli("export", "run/model_final.pth", "--out", "grid.onnx") == 0
    for model in ("run/model_final.pth", "grid.onnx"):
        assert cli("predict", model, photo, "--out", "drawn", "--threshold", 0) == 0
        assert read_json("drawn/predictions.json")
    del sys.modules["grid"]


def test_training_from_python_and_with_detectron2s_tools(shapes, tmp_path, monkeypatch):
    """The pages' code, with the recipe narrowed and its starting weights made up."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shapes, "my-dataset")
    torch.save(tiny("mft").state_dict(), "start.pth")
    narrow = [*TINY, *DETECTORS["mft"], "train.init_checkpoint=start.pth"]
    read = preparation.load_config
    monkeypatch.setattr(preparation, "load_config", lambda *arguments: read(read(*arguments), narrow))
    monkeypatch.setattr("pyradet.checkpoint.adapters.detectron2_files.DETECTRON2", TORCHVISION)
    assert run(snippets("docs/training.md")[0])["run"].final.exists()
    names = run(snippets("docs/detectron2.md")[0])
    assert names["trainer"].iter == 4 and "AP-circle" in names["results"]["bbox"]


def narrow_recipes(monkeypatch, *overrides):
    """Make every recipe the tiny MFT. The page's own overrides come last."""
    read = preparation.load_config
    narrow = [*TINY, *DETECTORS["mft"], *overrides]

    def load(config, own=None):
        return read(read("finetune/mft_R18.py", narrow) if isinstance(config, str) else config, own)

    monkeypatch.setattr(preparation, "load_config", load)


def test_the_walkthrough(model, shapes, picture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shapes, "my-dataset")
    shutil.move(generate(tmp_path / "more", train=0, val=4, size=(96, 80)) / "val", "new-images")
    moving_clip(tmp_path / "clip.mp4", picture)
    narrow_recipes(monkeypatch, f"train.init_checkpoint={model}", "optimizer.lr=1e-5", "train.max_iter=2")
    *before, after = snippets("docs/walkthrough.md")
    names = run("".join(before))
    assert names["figures"]["bbox"] == pytest.approx(names["run"].results["bbox"], abs=0.1)
    steady = [path for path in names["paths"].values() if len(path) == 12]
    assert len(steady) >= len(open_dataset(shapes).split("train")[1]["annotations"])
    assert all(np.ptp(path, axis=0).max() < 8 for path in steady)

    (command,) = snippets("docs/walkthrough.md", "sh")
    assert cli(*shlex.split(command)[1:]) == 0
    exec(after, names)
    files = read_json(names["again"].folder / "split.json")["files"]
    assert (len(files["train"]), len(files["val"])) == (8 + 4, 3) and names["again"].results["bbox"]["AP"] > 0


def test_supervision_and_fastapi(model, photo):
    from fastapi.testclient import TestClient

    shutil.copy(model, ".")
    pyradet.export(model, out="model.onnx")
    converting, _, serving = snippets("docs/integrations.md")
    names = run(converting)
    assert len(names["detections"]) == len(names["rows"]) > 0
    client = TestClient(run(serving)["app"])
    served = client.post("/detect", content=Path(photo).read_bytes()).json()
    assert served == [pytest.approx(row, abs=1e-3) for row in names["rows"]]
    assert [client.post("/detect", content=body).status_code for body in (b"text", bytes(31_000_000))] == [400, 413]


def test_mlflow(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    shutil.copytree(shapes, "my-dataset")
    narrow_recipes(monkeypatch)
    names = run(snippets("docs/integrations.md")[1])
    client, run_id = names["mlflow"].MlflowClient(), names["tracked"].info.run_id
    assert [entry.step for entry in client.get_metric_history(run_id, "total_loss")] == [0, 1, 2, 3]
    assert client.get_run(run_id).data.metrics["bbox/AP"] == names["run"].results["bbox"]["AP"]


def test_switching_off_flipping():
    (override,) = re.findall(r"dataloader\S+prob=0", (ROOT / "docs/training.md").read_text(encoding="utf-8"))
    for config in (name for name in zoo_names() if name.startswith("finetune/")):
        augmentations = instantiate(load_config(config, [override]).dataloader.train.mapper.augmentations)
        assert [each.prob for each in augmentations if isinstance(each, RandomFlip)] == [0]


def test_the_zoo_page_lists_every_config():
    page = (ROOT / "MODEL_ZOO.md").read_text(encoding="utf-8")
    assert [name for name in zoo_names() if f"{name.removeprefix('ablations/')}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
