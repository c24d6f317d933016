"""Weights from files, URLs and the hub: they load as they should, and can run nothing."""

import functools
import http.server
import os
import pickle
import threading

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from helpers import build, cli, randomise, tiny
from torchvision.models.feature_extraction import create_feature_extractor

import pyradet
from pyradet.checkpoint.initial import initialise
from pyradet.checkpoint.sources import resolve
from pyradet.checkpoint.zoo_pickle import read_zoo_pickle
from pyradet.errors import UserError


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def edited(overfitted, path, change):
    content = torch.load(overfitted("mft") / "model_final.pth", weights_only=True)
    change(content)
    torch.save(content, path)
    return path


@pytest.mark.parametrize("runtime", ["auto", "torch"])
@pytest.mark.parametrize("target", ["os.mkdir", "torch.load", "detectron2.LazyConfig.load", ["os", "mkdir"]])
def test_a_checkpoint_cannot_name_a_callable(target, runtime, overfitted, tmp_path):
    node = {"_target_": target, "path": str(tmp_path / "ran")}
    path = edited(overfitted, tmp_path / "bad.pth", lambda content: content["config"].update(boxes=node))
    with pytest.raises(UserError, match="bad.pth.*not a registered model part"):
        pyradet.load(path, runtime=runtime)
    assert not (tmp_path / "ran").exists()


def test_pickled_objects_never_run(tmp_path):
    torch.save({"format_version": 1, "model": Payload(tmp_path / "ran")}, tmp_path / "bad.pth")
    with pytest.raises(UserError, match="could run code"):
        pyradet.load(tmp_path / "bad.pth")
    for content in (Payload(tmp_path / "ran"), np.array([Payload(tmp_path / "ran")])):
        (tmp_path / "bad.pkl").write_bytes(pickle.dumps({"model": {"weight": content}}))
        with pytest.raises(UserError, match="bad.pkl.*are allowed"):
            read_zoo_pickle(tmp_path / "bad.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_zoo_pickles_of_any_protocol(protocol, tmp_path):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"model": {"w": array}, "__author__": "x"}, protocol))
    np.testing.assert_array_equal(read_zoo_pickle(tmp_path / "a.pkl")["w"], array)


def test_unusable_model_files_are_named(overfitted, shapes, tmp_path, capsys):
    edited(overfitted, tmp_path / "newer.pth", lambda content: content.update(format_version=99))
    edited(overfitted, tmp_path / "partial.pth", lambda content: content["model"].pop("heatmap_head.weights"))
    (tmp_path / "cut.pth").write_bytes((tmp_path / "newer.pth").read_bytes()[:5000])
    (tmp_path / "text.onnx").write_text("not a model")
    torch.save({"weight": torch.zeros(1)}, tmp_path / "foreign.pth")
    causes = {
        "newer.pth": "newer pyradet",
        "partial.pth": "missing: heatmap_head.weights",
        "cut.pth": "truncated",
        "text.onnx": "not a readable ONNX",
        "foreign.pth": "not a pyradet checkpoint",
    }
    for file, cause in causes.items():
        assert cli("predict", tmp_path / file, shapes / "val", "--out", tmp_path / "out") == 2
        error = capsys.readouterr().err
        assert file in error and cause in error


def test_weights_by_url_are_fetched_once_and_a_failure_says_what_to_do(overfitted):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=overfitted("mft"))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert len(pyradet.load(f"{url}/model_final.pth", runtime="torch").classes) == 3
            with pytest.raises(UserError, match="Could not download .*lost.pth.*give its path"):
                pyradet.load(f"{url}/lost.pth")
        finally:
            server.shutdown()
    assert len(pyradet.load(f"{url}/model_final.pth", runtime="torch").classes) == 3


def test_offline_the_hub_says_how_to_supply_the_file(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="huggingface.co/timm/absent/resolve/main/model.safetensors.*init_checkpoint"):
        initialise(tiny("mft"), "hf://timm/absent", ["a"])


@pytest.mark.parametrize("depth", [18, 50])
@pytest.mark.parametrize("origin", ["hub", "file"])
def test_imagenet_weights_give_torchvisions_features(depth, origin, tmp_path):
    stock, source = getattr(torchvision.models, f"resnet{depth}")(), f"hf://timm/resnet{depth}.tv_in1k"
    if origin == "hub":
        try:
            stock.load_state_dict(safetensors.torch.load_file(resolve(source, hub_file="model.safetensors", option="")))
        except UserError as error:
            pytest.skip(str(error))
    else:
        source = str(tmp_path / "resnet.pth")
        torch.save(randomise(stock).state_dict(), source)
    model, pixels = build(f"mft_R{depth}.py").eval(), torch.randint(256, (1, 3, 64, 96))
    initialise(model, source, ["a"])
    preset = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    stages = create_feature_extractor(stock.eval(), {f"layer{n}": f"res{n + 1}" for n in range(1, 5)})
    with torch.no_grad():
        expected = stages(torchvision.transforms.functional.normalize(pixels / 255, preset.mean, preset.std))
        actual = model.backbone.bottom_up((pixels - model.pixel_mean) / model.pixel_std)
    for name, feature in expected.items():
        torch.testing.assert_close(actual[name], feature, rtol=0, atol=1e-4 * feature.abs().max().item())


@pytest.mark.parametrize("trunk", ["mobilenetv4_conv_small.e2400_r224_in1k", "convnext_atto", "regnetx_002"])
def test_timm_trunks_take_their_classifiers_weights(trunk, tmp_path):
    classifier = randomise(timm.create_model(trunk)).eval()
    safetensors.torch.save_model(classifier, tmp_path / "model.safetensors")
    model = build("finetune/mft_lite.py", f"model.backbone.bottom_up.name={trunk}").eval()
    initialise(model, str(tmp_path / "model.safetensors"), ["a"])
    images = torch.randn(1, 3, 64, 96)
    with torch.no_grad():
        expected = classifier.forward_intermediates(images, intermediates_only=True)[-1]
        torch.testing.assert_close(model.backbone.bottom_up(images)["res5"], expected)
        assert model.backbone(images)["f1"].shape[2:] == (16, 24)


def test_timm_trunks_refuse_what_would_be_silently_wrong(tmp_path):
    safetensors.torch.save_model(timm.create_model("regnetx_002"), tmp_path / "other.safetensors")
    for overrides, message in (((), "not the weights of"), (["model.pixel_std=[1,1,1]"], "Set model.pixel_std")):
        with pytest.raises(UserError, match=message):
            initialise(build("finetune/mft_lite.py", *overrides), str(tmp_path / "other.safetensors"), ["a"])
    with pytest.raises(UserError, match="timm has no model"):
        build("finetune/mft_lite.py", "model.backbone.bottom_up.name=hf-hub:timm/resnet18")
