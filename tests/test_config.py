import subprocess
import sys

import pytest
import torch
from detectron2.config import instantiate
from helpers import cli

from pyradet import model_zoo
from pyradet.config import CONFIGS, load_config, zoo_names
from pyradet.engine.launch import Cluster
from pyradet.engine.preparation import read_config
from pyradet.errors import UserError
from pyradet.modeling import Detector, registry
from pyradet.nodes import resolve


@pytest.mark.parametrize("config", zoo_names())
def test_every_config_builds_and_has_its_own_folder(config):
    cfg = read_config(config)
    with torch.device("meta"):
        assert isinstance(registry.build(registry.describe(resolve(cfg.model))), Detector)
    assert cfg.train.output_dir == f"output/{config.removesuffix('.py')}"
    assert 0 < instantiate(cfg.lr_multiplier)(0.5) <= 1 and instantiate(cfg.dataloader.train.mapper).is_train


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.max_itre=5", r"Did you mean train\.max_iter\?"),
        ("trian.max_iter=5", r"Did you mean train\.max_iter\?"),
        ("model.backbone.efc=False", r"Did you mean model\.backbone\.ecf\?"),
        ("train.max_iter.x=5", "Unknown config key"),
        ("train.max_iter=many", "is a number"),
        ("train.max_iter=0", r"train\.max_iter"),
        ("train.max_iter=1.5", r"train\.max_iter"),
        ("model.mrfh=perhaps", "true or false"),
        ("train.max_iter", "key=value"),
    ],
)
def test_bad_overrides(override, message):
    with pytest.raises(UserError, match=message):
        read_config("mft_R18.py", overrides=[override])


@pytest.mark.parametrize("line", ["train.max_itre = 5", "model.mrhf = False", "dataloader.train.batch_size = 2"])
def test_unknown_keys_in_a_config_file(line, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(f"from pyradet import model_zoo\nlocals().update(model_zoo.get_config('mft_R18.py'))\n{line}\n")
    with pytest.raises(UserError, match="Unknown config key .* Did you mean"):
        read_config(file)


def test_override_values():
    folder = "~/跑 (1),a=b/${x}"
    overrides = ["model.mrfh=off", "train.amp.enabled=no", "train.init_checkpoint=None", f"train.output_dir={folder}"]
    cfg = load_config("mft_R18.py", [*overrides, "optimizer.lr=1e-3", "optimizer.eps=1e-6", "image_size.long_side=256"])
    assert (cfg.model.heatmap_head.mrfh, cfg.train.amp.enabled, cfg.train.init_checkpoint) == (False, False, None)
    assert (cfg.train.output_dir, cfg.optimizer.lr, cfg.optimizer.eps) == (folder, 0.001, 1e-6)
    assert cfg.dataloader.test.mapper.augmentations[0].long_side == 256


def test_the_rate_follows_the_batch_size():
    cfg = load_config("csdam_fcos_R50.py", ["dataloader.train.total_batch_size=4"])
    assert instantiate(cfg.optimizer.lr) == pytest.approx(0.0025)


def test_model_zoo(overfitted):
    assert model_zoo.get_config_file("mft_R18.py") == str(CONFIGS / "mft_R18.py")
    assert model_zoo.get("mft_R18.py", device="cpu").heatmap_head.logits["f1"].out_channels == 80
    with pytest.raises(UserError, match="no trained weights for mft_R18.py"):
        model_zoo.get("mft_R18.py", trained=True)
    with pytest.raises(UserError, match=r"Did you mean mft_R18\.py"):
        model_zoo.get_config("mft_r18.py")
    with pytest.raises(UserError, match="do not fit"):
        model_zoo.get("mft_R50.py", weights=overfitted("mft") / "model_final.pth")


def test_too_few_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UserError, match="needs 2 GPUs and this machine has 1"):
        Cluster.plan("auto", 2)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert str(Cluster.plan("auto", 2)) == "No GPU found: running 2 CPU workers over gloo."


def test_missing_datasets_say_where_they_go(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    for config, cure in (("mft_R18.py", "$DETECTRON2_DATASETS"), ("finetune/mft_R18.py", "--data")):
        assert cli("train", "--config-file", config, f"train.output_dir={tmp_path / 'run'}") == 2
        assert cure in capsys.readouterr().err


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_without_detectron2_a_command_says_how_to_get_it():
    hide = "import sys; sys.modules['detectron2'] = None; from pyradet.cli import main; "
    result = python(hide + "sys.exit(main(['train', '--data', 'a']))")
    assert result.returncode == 2 and "conda-forge detectron2" in result.stderr and "Traceback" not in result.stderr


def test_help_and_data_commands_do_not_import_torch():
    result = python("import sys, pyradet.cli.check, pyradet.cli.evaluate; print('torch' in sys.modules)")
    assert result.stdout == "False\n"


def test_telemetry_is_off():
    result = python(
        "import pyradet, openvino, openvino_telemetry; print(openvino_telemetry.Telemetry.opted_out_by_env())"
    )
    assert result.stdout == "True\n", result.stderr
