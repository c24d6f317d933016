"""The trained models, by name."""

import pytest
import torch
from helpers import ROOT, build, cli, read_json

import pyradet
from pyradet import model_zoo
from pyradet.checkpoint.format import Checkpoint
from pyradet.checkpoint.initial import initialise
from pyradet.checkpoint.sources import resolve
from pyradet.checkpoint.zoo import find_weights
from pyradet.checkpoint.zoo.entries import ENTRIES
from pyradet.errors import UserError


@pytest.fixture(scope="module")
def voc():
    try:
        resolve(ENTRIES["mft_voc"].source, hub_file="model.safetensors", option="")
    except UserError as error:
        pytest.skip(str(error))
    return find_weights("mft_voc", hub_file="", option="")


@pytest.fixture
def portrait(tmp_path):
    """The photograph of Grace Hopper that matplotlib installs."""
    from matplotlib import cbook

    return cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)


def test_one_command_finds_a_person(voc, portrait, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("predict", "mft_voc", portrait) == 0
    (file,) = tmp_path.rglob("predictions.json")
    (found,) = read_json(file)
    assert found["category_name"] == "person" and found["bbox"][2] > 400 and found["bbox"][3] > 500
    in_pytorch = pyradet.load("mft_voc", runtime="torch")(portrait)
    assert in_pytorch.scores.tolist() == pytest.approx([found["score"]], abs=2e-3)


def test_it_is_the_same_through_every_door(voc):
    expected = Checkpoint.read(voc).model
    cfg = model_zoo.get_config("finetune/mft_accurate.py", trained=True)
    started = build("finetune/mft_accurate.py", f"dataset.num_classes={cfg.dataset.num_classes}")
    assert initialise(started, cfg.train.init_checkpoint, ENTRIES["mft_voc"].card.classes) == []
    for model in (started, model_zoo.get("finetune/mft_accurate.py", trained=True), model_zoo.get("mft_voc", True)):
        actual = {key: tensor.cpu() for key, tensor in model.state_dict().items() if "num_batches" not in key}
        torch.testing.assert_close(actual, {key: expected[key] for key in actual}, atol=0, rtol=0)


def test_only_our_own_layers_are_shipped():
    file = ROOT / "pyradet/checkpoint/zoo/mft_voc.pth"
    own = Checkpoint.read(file)
    assert file.stat().st_size < 15e6 and not [key for key in own.model if ".trunk." in key]
    assert own.card.classes == ENTRIES["mft_voc"].card.classes


def test_a_file_comes_before_a_name_and_a_typo_gets_the_list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mft_voc").touch()
    assert find_weights("mft_voc", hub_file="", option="").resolve() == tmp_path / "mft_voc"
    with pytest.raises(UserError, match="Did you mean csdam_fcos_coco"):
        pyradet.load("csdam_coco")


@pytest.mark.parametrize("name", ENTRIES)
def test_each_record_fits_its_configs_and_its_page(name):
    entry = ENTRIES[name]
    for config in entry.configs:
        with torch.device("meta"):
            model = build(config)
        assert model.input_format == entry.preprocessing.input_format
    (row,) = [
        line for line in (ROOT / "MODEL_ZOO.md").read_text("utf-8").splitlines() if line.startswith(f"| `{name}`")
    ]
    assert entry.figures and all(f"{figure:.1f}" in row for figure in entry.figures.values())
