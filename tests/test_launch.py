"""The papers' commands on their datasets' layouts, and the ways to start several workers."""

import json
import resource
import shutil
import socket
import subprocess
import sys
import zipfile

import pytest
from detectron2.config import instantiate
from helpers import DETECTORS, ROOT, TINY, assert_same_weights, cli, finish, read_json, start, train_arguments
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from writers import SIMPLE, voc, write_text

from pyradet.config import load_config

SMALL = [*TINY, *DETECTORS["mft"], "dataloader.train.total_batch_size=2", "train.device=cpu"]
RELEASED = ROOT / "tests/released/mft_paper.pth"  # which has learnt the shapes' training images
AS_RELEASED = ["model.backbone.bottom_up.width=4", "model.backbone.channels=[16,16,16]", "model.hidden=8"]
AS_RELEASED += ["model.mismatch=['f2']", "model.msh_scales=2"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def shapes_as_coco(shapes, tmp_path, monkeypatch):
    """COCO's layout, in which the validation and test images are among the training ones."""
    root = tmp_path / "coco"
    content = read_json(shapes / "annotations/instances_train.json")
    for split in ("train", "val", "test"):
        shutil.copytree(shapes / "train", root / f"{split}2017")
    write_text(root / "annotations/instances_train2017.json", json.dumps(content))
    write_text(root / "annotations/image_info_test-dev2017.json", json.dumps(content | {"annotations": []}))
    content["images"] = content["images"][:1]
    content["annotations"] = [item for item in content["annotations"] if item["image_id"] == 1]
    write_text(root / "annotations/instances_val2017.json", json.dumps(content))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    return root


def test_the_coco_recipe_on_more_workers_than_validation_images(shapes_as_coco, tmp_path):
    def limit_open_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

    command = [sys.executable, "train_net.py", "--config-file", "configs/mft_R18.py", "--num-gpus", "2"]
    command += [*SMALL, *AS_RELEASED, f"train.init_checkpoint={RELEASED}", f"train.output_dir={tmp_path}/o"]
    command += ["dataloader.train.total_batch_size=49", "dataloader.train.num_workers=3", "optimizer.lr=1e-5"]
    options = {"cwd": ROOT, "capture_output": True, "text": True, "timeout": 240, "preexec_fn": limit_open_files}
    result = subprocess.run(command, **options)
    assert result.returncode == 0, result.stderr
    assert "2 CPU workers over gloo" in result.stdout and "val: 1 images" in result.stdout
    assert "total_batch_size is now 48" in result.stdout and "Learned: fusion/f1" in result.stdout
    assert "eta" in result.stdout and "Conv2d" not in result.stdout
    results = read_json(tmp_path / "o/results.json")
    assert results["bbox"]["AP50"] > 50

    command.remove(f"train.init_checkpoint={RELEASED}")
    assert subprocess.run([*command, "--eval-only"], **options).returncode == 0
    assert read_json(tmp_path / "o/eval_val/results.json") == results


def test_a_test_dev_submission(shapes_as_coco, tmp_path):
    options = [*SMALL, *AS_RELEASED, f"train.init_checkpoint={RELEASED}", f"train.output_dir={tmp_path}/o"]
    assert cli("train", "--config-file", "mft_R18.py", *options, "--eval-only", "--split", "test") == 0
    with zipfile.ZipFile(tmp_path / "o/detections_test-dev2017_bbox_results.zip") as archive:
        results = json.loads(archive.read("detections_test-dev2017_bbox_results.json"))
    assert results[0].keys() == {"image_id", "category_id", "bbox", "score"}
    truth = COCO(shapes_as_coco / "annotations/instances_train2017.json")
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[1] > 0.9


def test_a_program_exits_while_its_loader_has_workers(shapes):
    code = (
        "import sys, pyradet, detectron2.config as c\n"
        "cfg = pyradet.prepare('mft_R18.py', data=sys.argv[1], overrides=['dataloader.train.num_workers=2'])\n"
        "batches = iter(c.instantiate(cfg.dataloader.train))\n"
        "print(len(next(batches)))"
    )
    assert subprocess.run([sys.executable, "-c", code, shapes], capture_output=True, timeout=60).stdout == b"50\n"


def test_the_voc_recipe(tmp_path, monkeypatch, capsys):
    voc(tmp_path / "VOC2007", {"trainval": SIMPLE["train"], "test": SIMPLE["val"]})
    voc(tmp_path / "VOC2012", {"trainval": SIMPLE["train"][:1]})
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    assert cli("train", "--config-file", "mft_R18_voc.py", *SMALL, f"train.output_dir={tmp_path}/o") == 0
    assert "train: 4 images" in capsys.readouterr().out
    metric = instantiate(load_config(tmp_path / "o/config.yaml").dataloader.evaluator.voc)
    assert metric.eleven_point and "mAP" in read_json(tmp_path / "o/results.json")["voc"]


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
