"""Held-out and leaked images, and results that are matched to the right images and classes."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import DETECTORS, TINY, cli, read_json, train
from PIL import Image
from writers import SIMPLE, coco, edit_json, write_text, yolo

from pyradet.checkpoint.format import Checkpoint
from pyradet.data.dataset import open_dataset
from pyradet.data.record import DataRecord
from pyradet.data.synthetic import generate


def scene(seed, size=(64, 48)):
    """A smooth picture."""
    coarse = np.random.default_rng(seed).integers(256, size=(size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def add(root, name, pixels, label=0):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(root / name)
    write_text((root / name).with_suffix(".txt"), f"{label} .5 .5 .2 .2\n")
    write_text(root / "classes.txt", "a\nb\nc\nd\n")


def held_out(root, **options):
    dataset = open_dataset(root, **options)
    dataset.raise_errors()
    return sorted(map(dataset.relative, dataset.split("val").all_files()))


@pytest.mark.parametrize("share", [0.1, 0.2, 0.5])
def test_the_share_is_kept_and_the_choice_survives_a_move(share, tmp_path):
    for index in range(80):
        add(tmp_path / "a", f"photo{index}.png", scene(index))
    chosen = held_out(tmp_path / "a", val_share=share)
    assert len(chosen) == pytest.approx(80 * share, rel=0.25)
    assert held_out((tmp_path / "a").rename(tmp_path / "b"), val_share=share) == chosen


def test_copies_and_near_copies_stay_together(tmp_path):
    for index in range(30):
        picture = scene(index)
        views = [picture, picture, cv2.resize(picture, (96, 72)), picture[:, ::-1], picture // 2 + 40]
        for prefix, view in zip(("a", "copy", "large", "mirror", "dim"), views, strict=True):
            add(tmp_path, f"{prefix}_{index}.{'jpg' if prefix == 'large' else 'png'}", view)
    pictures = [Path(name).stem.partition("_")[2] for name in held_out(tmp_path)]
    assert len(pictures) > 20 and all(pictures.count(picture) == 5 for picture in pictures)


@pytest.mark.parametrize("speed", [1, 4], ids=["slow pan", "quick pan"])
def test_one_video_gives_its_last_frames(speed, tmp_path):
    panorama = scene(0, (400, 48))
    for index in range(50):
        add(tmp_path, f"frame_{index}.png", panorama[:, speed * index : speed * index + 64])
    assert held_out(tmp_path) == [f"frame_{index}.png" for index in range(40, 50)]


@pytest.mark.parametrize("videos", [2, 10])
def test_several_videos_are_kept_whole(videos, tmp_path):
    for video in range(videos):
        for index in range(12):
            add(tmp_path, f"video{video}/{index:05d}.png", scene(video, (128, 48))[:, index : index + 64])
    folders = [Path(name).parent for name in held_out(tmp_path)]
    assert all(folders.count(folder) == 12 for folder in folders)


def test_every_class_stays_in_training(tmp_path):
    for index in range(20):
        add(tmp_path, f"photo{index}.png", scene(index))
    for label, name in enumerate(held_out(tmp_path)[:3], 1):
        write_text((tmp_path / name).with_suffix(".txt"), f"{label} .5 .5 .2 .2\n")
    assert set(open_dataset(tmp_path).split("train").objects["label"]) == {0, 1, 2, 3}


def test_a_released_run_keeps_the_images_that_it_held_out(tmp_path):
    for index in range(12):
        add(tmp_path, f"photo{index}.png", scene(index))
    assert held_out(tmp_path, record=DataRecord(by_name=True)) == [
        "photo10.png",
        "photo4.png",
        "photo7.png",
        "photo8.png",
    ]


def evaluate(capsys, *arguments):
    capsys.readouterr()
    assert cli("evaluate", *arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)["bbox"]["AP"]


def test_a_runs_split_is_recorded_and_scored_again(overfitted, tmp_path, capsys):
    data = generate(tmp_path / "data", train=16, val=0, size=(96, 72))
    (data / "annotations/instances_val.json").unlink()
    run = tmp_path / "run"
    start = f"train.init_checkpoint={overfitted('mft') / 'model_final.pth'}"
    assert train("mft", data, run, start, "dataset.val_share=0.5") == 0
    expected = read_json(run / "results.json")["bbox"]["AP"]
    assert 6 <= len(read_json(run / "split.json")["files"]["val"]) <= 10 and expected > 5
    assert evaluate(capsys, data, run / "detections_val.json") == pytest.approx(expected)
    weights = shutil.copy(run / "model_final.pth", tmp_path)
    assert train("mft", data, tmp_path / "again", "--eval-only", f"train.init_checkpoint={weights}") == 0
    assert read_json(tmp_path / "again/results.json")["bbox"]["AP"] == expected
    # Without the record, nothing says which images were meant.
    assert cli("evaluate", data, shutil.copy(run / "detections_val.json", tmp_path)) == 2
    assert "split.json" in capsys.readouterr().err


@pytest.mark.parametrize("resave", [False, True])
def test_leaked_images_do_not_count(resave, shapes, overfitted, tmp_path, capsys):
    data = shutil.copytree(shapes, tmp_path / "data")
    leak = data / "train/synthetic_train_0001.jpg"
    Image.open(leak).save(data / "val/leak.jpg", quality=70) if resave else shutil.copy(leak, data / "val/leak.jpg")
    labels = [
        item for item in read_json(data / "annotations/instances_train.json")["annotations"] if item["image_id"] == 1
    ]

    def add_leak(content):
        content["images"].append({"id": 99, "file_name": "leak.jpg"})
        content["annotations"] += [item | {"id": 900 + item["id"], "image_id": 99} for item in labels]

    edit_json(data / "annotations/instances_val.json", add_leak)
    model = overfitted("mft") / "model_final.pth"
    expected = read_json(model.with_name("results.json"))["bbox"]["AP"]
    assert train("mft", data, tmp_path / "run", "--eval-only", f"train.init_checkpoint={model}") == 0
    assert "1 val images are also in train" in capsys.readouterr().out
    assert read_json(tmp_path / "run/results.json")["bbox"]["AP"] == expected
    assert cli("predict", model, data / "val", "--out", tmp_path / "out", "--threshold", 0) == 0
    assert evaluate(capsys, data, tmp_path / "out/predictions.json") == pytest.approx(expected, abs=0.1)


def test_a_fixed_cameras_frames_are_not_leaks(tmp_path):
    for index, split in enumerate(["train", "val"]):
        frame = scene(0, (640, 480))
        frame[100:104, 100 + 200 * index : 104 + 200 * index] = 255
        add(tmp_path, f"{split}/{index}.png", frame)
        write_text(tmp_path / f"{split}/{index}.txt", f"0 {0.16 + 0.31 * index} .21 .01 .01\n")
    assert not open_dataset(tmp_path).leaked


def numbered(tmp_path, **changes):
    """Twelve images called by their numbers, and perfect results whose ids are those numbers."""
    images = [(str(n), (64, 48), [(["cat", "dog"][n % 2], [4 * n, 6, 4 * n + 8, 20])]) for n in range(1, 13)]
    results = [
        {"image_id": n, "category_id": n % 2, "bbox": [4 * n, 6, 8, 14], "score": 0.9}
        | {key: change(n) for key, change in changes.items()}
        for n in range(1, 13)
    ]
    write_text(tmp_path / "results.json", json.dumps(results))
    return yolo(tmp_path / "data", {"val": images}), tmp_path / "results.json"


@pytest.mark.parametrize("changes", [{}, {"image_id": str}, {"category_id": lambda n: n % 2 + 1}])
def test_ids_are_stems_where_the_labels_have_none(changes, tmp_path, capsys):
    assert evaluate(capsys, *numbered(tmp_path, **changes)) == pytest.approx(100)


def test_ids_that_could_mislead_are_refused(tmp_path, capsys):
    assert cli("evaluate", *numbered(tmp_path, image_id=lambda n: n - 1)) == 2
    assert "must be the file's stem" in capsys.readouterr().err
    assert cli("evaluate", *numbered(tmp_path, bbox=lambda n: [n / 16, 0.1, 0.1, 0.3])) == 2
    assert "fractions" in capsys.readouterr().err
    data, results = numbered(tmp_path, category_id=lambda n: n % 2 + 1)
    write_text(data / "data.yaml", "val: images/val\nnames: [cat, dog, emu]\n")
    assert cli("evaluate", data, results) == 2 and "count from 0 or from 1" in capsys.readouterr().err


def test_a_training_images_results_are_not_scored_on_its_namesake(tmp_path, capsys):
    data = yolo(tmp_path / "data", {"train": [("1", (30, 30), [("cat", [1, 1, 9, 9])])], "val": [("1", (32, 32), [])]})
    result = {"file_name": "elsewhere/train/1.png", "category_name": "cat", "bbox": [1, 1, 8, 8], "score": 1}
    write_text(tmp_path / "results.json", json.dumps([result]))
    assert evaluate(capsys, data, tmp_path / "results.json") == pytest.approx(100)
    assert cli("evaluate", data, tmp_path / "results.json", "--split", "val") == 2


def test_the_shared_results_files(shared, capsys):
    case = shared / "inputs/results-numeric-stems"
    assert evaluate(capsys, case / "input", case / "detections.json") == pytest.approx(100)
    case = shared / "inputs/results-classes-from-one"
    assert cli("evaluate", case / "input", case / "detections.json") == 2 and "class ids" in capsys.readouterr().err


def test_without_validation_objects_the_best_model_is_the_latest(tmp_path):
    data = coco(tmp_path / "data", {"train": SIMPLE["train"], "val": [("c", (64, 48), [])]})
    assert train("mft", data, tmp_path / "run", "train.eval_period=1", "train.patience=1") == 0
    assert Checkpoint.read(tmp_path / "run/model_best.pth").iteration == 4


@pytest.mark.parametrize("steps", [4, 6], ids=["finished", "extended"])
def test_resuming_on_other_data_does_not_keep_the_old_best(steps, shapes, overfitted, tmp_path):
    start = f"train.init_checkpoint={overfitted('mft') / 'model_final.pth'}"
    assert train("mft", shapes, tmp_path / "run", start) == 0
    before = (tmp_path / "run/model_best.pth").read_bytes()
    other = generate(tmp_path / "other", train=8, val=3, size=(400, 40), seed=1)
    assert train("mft", other, tmp_path / "run", start, "--resume", f"train.max_iter={steps}") == 0
    best = Checkpoint.read(tmp_path / "run/model_best.pth")
    assert (best.iteration, best.score) == (steps, read_json(tmp_path / "run/results.json")["bbox"]["AP"])
    assert (tmp_path / "run/earlier/model_best.pth").read_bytes() == before


def test_ablate_trains_again_when_the_data_has_changed(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    settings = [f"--set={item}" for item in (*TINY, *DETECTORS["mft"])]
    command = ["ablate", "finetune/mft_R18.py", "--data", data, "--seeds", 1, "--out", tmp_path / "out", *settings]
    assert cli(*command) == 0
    edit_json(data / "annotations/instances_train.json", lambda content: content["annotations"].pop())
    assert cli(*command) == 0
    assert len(list(tmp_path.glob("out/*/model_final.pth"))) == 2
