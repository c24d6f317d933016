"""The papers' commands on their datasets' layouts, and the ways to start several workers."""

import socket
import subprocess
import sys

import pytest
from helpers import DETECTORS, ROOT, TINY, assert_same_weights, cli, finish, read_json, start, train_arguments
from writers import SIMPLE, coco, voc

SMALL = [*TINY, *DETECTORS["mft"], "dataloader.train.total_batch_size=2", "train.device=cpu"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_the_coco_recipe_on_more_workers_than_validation_images(tmp_path, monkeypatch):
    coco(tmp_path / "coco", labels="annotations/instances_{}2017.json", images="{}2017")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    command = [
        "train_net.py",
        "--config-file",
        "configs/mft_R18.py",
        "--num-gpus",
        "2",
        f"train.output_dir={tmp_path}/o",
    ]
    result = subprocess.run([sys.executable, *command, *SMALL], cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    assert "2 CPU workers over gloo" in result.stdout and "val: 1 images" in result.stdout
    assert "eta" in result.stdout and "Conv2d" not in result.stdout
    assert read_json(tmp_path / "o/results.json")["bbox"]["AP"] >= 0


def test_the_voc_recipe(tmp_path, monkeypatch, capsys):
    voc(tmp_path / "VOC2007", {"trainval": SIMPLE["train"], "test": SIMPLE["val"]})
    voc(tmp_path / "VOC2012", {"trainval": SIMPLE["train"][:1]})
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    assert cli("train", "--config-file", "mft_R18_voc.py", *SMALL, f"train.output_dir={tmp_path}/o") == 0
    assert "train: 4 images" in capsys.readouterr().out
    figures = read_json(tmp_path / "o/results.json")["voc"]
    assert figures["mAP"] == figures["mAP_11_points"]


@pytest.fixture
def two_workers(once, shapes):
    options = ["--num-gpus", 2, "train.device=cpu"]
    return once("two", lambda out: finish(start(train_arguments("mft", shapes, out, *options)))) / "model_final.pth"


def test_two_machines(shapes, two_workers, tmp_path):
    options = ["train.device=cpu", "--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{free_port()}"]
    for node in [start(train_arguments("mft", shapes, tmp_path, *options, "--machine-rank", n)) for n in (0, 1)]:
        finish(node)
    assert_same_weights(tmp_path / "model_final.pth", two_workers)


def test_torchrun(shapes, two_workers, tmp_path):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    finish(start(train_arguments("mft", shapes, tmp_path, "train.device=cpu"), launcher))
    assert_same_weights(tmp_path / "model_final.pth", two_workers)
