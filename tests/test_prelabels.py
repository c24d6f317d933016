"""Predictions as a dataset, and several datasets as one."""

import shutil

import numpy as np
import pytest
import yaml
from helpers import cli, contents, moving_clip, read_json, train_arguments
from PIL import Image
from pycocotools.coco import COCO
from writers import coco, write_text

import pyradet
from pyradet.checkpoint.format import Checkpoint
from pyradet.cli.parser import parse
from pyradet.data.dataset import open_dataset
from pyradet.data.images import read_image
from pyradet.data.synthetic import generate


@pytest.fixture
def photos(shapes, picture, tmp_path):
    """Some with objects, one with none, one on its side, and two of one stem."""
    folder = shutil.copytree(shapes / "val", tmp_path / "photos")
    (folder / "more").mkdir()
    Image.new("RGB", (80, 60), "grey").save(folder / "more/blank.bmp")
    Image.open(picture).save(folder / "猫.png")
    exif = Image.Exif()
    exif[274] = 6
    Image.open(picture).rotate(90, expand=True).save(folder / "猫.jpg", exif=exif, quality=98)
    return folder


def test_coco_labels_as_pycocotools_reads_them(name, overfitted, photos, tmp_path):
    model = overfitted(name) / "model_final.pth"
    assert cli("predict", model, photos, "--out", tmp_path / "out", "--labels", "coco", "--threshold", 0.3) == 0
    labels, detect = tmp_path / "out/labels", pyradet.load(model, threshold=0.3)
    read = COCO(labels / "annotations/instances_train.json")
    assert len(read.imgs) == 6 and read.anns and [item["name"] for item in read.cats.values()] == detect.classes
    for image in read.imgs.values():
        file = labels / "images/train" / image["file_name"]
        assert Image.open(file).size == (image["width"], image["height"])
        expected, objects = detect(file), read.imgToAnns[image["id"]]
        if image["file_name"].startswith("猫"):
            continue  # saved again
        assert [read.cats[item["category_id"]]["name"] for item in objects] == [
            detect.classes[label] for label in expected.pred_classes
        ]
        boxes = np.reshape([item["bbox"] for item in objects], (-1, 4))
        np.testing.assert_allclose(boxes[:, :2] + boxes[:, 2:], expected.pred_boxes.tensor[:, 2:], atol=0.02)
        for item, mask in zip(objects, expected.get_fields().get("pred_masks", ()), strict=False):
            if mask.any():  # an empty one is written as its box
                np.testing.assert_array_equal(read.annToMask(item), mask)
    dataset = open_dataset(labels, val_share=0)
    assert not dataset.problems and len(dataset.split("train").objects) == len(read.anns)


def test_yolo_labels_as_supervision_reads_them(model, photos, tmp_path):
    import supervision as sv

    assert cli("predict", model, photos, "--out", tmp_path / "out", "--labels", "yolo", "--no-draw") == 0
    labels, detect = tmp_path / "out/labels", pyradet.load(model)
    read = sv.DetectionDataset.from_yolo(*(str(labels / part) for part in ("images", "labels", "data.yaml")))
    assert len(read) == 6 and read.classes == detect.classes == (labels / "classes.txt").read_text().split()
    for file, _, objects in read:
        if "猫" not in file:
            np.testing.assert_allclose(objects.xyxy, detect(file).pred_boxes.tensor, atol=0.02)
    assert (labels / "labels/more-blank.txt").read_text() == ""
    assert yaml.safe_load((labels / "data.yaml").read_text())["train"] == "images"
    dataset = open_dataset(labels, val_share=0)
    assert not dataset.problems
    assert len(dataset.split("train").objects) == len(read_json(tmp_path / "out/predictions.json")) > 0


def test_coco_labels_have_no_class_of_id_zero(model, picture, tmp_path):
    checkpoint = Checkpoint.read(model)
    checkpoint.card.category_ids = [0, 1, 2]
    checkpoint.save(tmp_path / "model.pth")
    assert (
        cli("predict", tmp_path / "model.pth", picture, "--out", tmp_path, "--labels", "coco", "--runtime", "torch")
        == 0
    )
    assert list(COCO(tmp_path / "labels/annotations/instances_train.json").cats) == [1, 2, 3]


def test_the_least_sure_image_comes_first(model, picture, tmp_path, capsys):
    Image.new("RGB", (96, 72), "grey").save(tmp_path / "blank.png")
    best = float(pyradet.load(model)(picture).scores[0])
    options = ["--out", tmp_path / "out", "--labels", "coco", "--threshold", best + 0.01]
    assert cli("predict", model, tmp_path / "blank.png", picture, *options) == 0
    listed = [line.split()[1] for line in (tmp_path / "out/labels/check-first.md").read_text().splitlines()[2:]]
    assert listed == [picture.name, "blank.png"] and f"Check first: {picture.name}" in capsys.readouterr().out


def test_a_videos_frames_become_images_and_no_labels_are_lost(model, picture, tmp_path):
    command = ["predict", model, moving_clip(tmp_path / "clip.mp4", picture), "--labels", "yolo", "--out"]
    assert cli(*command, tmp_path / "out") == 0
    assert read_image(tmp_path / "out/labels/images/clip-frame11.jpg").shape == (72, 96, 3)
    write_text(tmp_path / "out/labels/labels/clip-frame0.txt", "corrected")
    assert cli(*command, tmp_path / "out") == 0
    assert (tmp_path / "out/earlier/labels/labels/clip-frame0.txt").read_text() == "corrected"
    write_text(tmp_path / "mine/labels/a.txt", "mine")
    assert cli(*command, tmp_path / "mine") == 2 and contents(tmp_path / "mine") == {"labels/a.txt": b"mine"}


def labels_of(split):
    return {
        record["file_name"].split("/")[-1]: [split.classes[item["category_id"]] for item in record["annotations"]]
        for record in split
    }


def test_folders_are_joined_by_class_name_and_the_later_labels_win(tmp_path):
    box = [5, 5, 30, 30]
    splits = {"train": [("a", (64, 48), [("cat", box)]), ("b", (65, 48), [("dog", box)])]}
    old = coco(tmp_path / "old", splits | {"val": [("v", (66, 48), [("dog", [1, 1, 9, 9])])]})
    new = coco(
        tmp_path / "new", {"train": [("c", (70, 48), [("ant", box), ("dog", box)]), ("d", (65, 48), [("cat", box)])]}
    )
    shutil.copy(next(old.rglob("b.*")), next(new.rglob("d.*")))
    dataset = open_dataset([old, new])
    assert dataset.classes == ["cat", "dog", "ant"] and len(set(dataset.category_ids)) == 3
    by_stem = {name.split(".")[0]: classes for name, classes in labels_of(dataset.split("train")).items()}
    assert by_stem == {"a": ["cat"], "c": ["ant", "dog"], "d": ["cat"]}
    assert list(labels_of(dataset.split("val")).values()) == [["dog"]]
    assert ["adds the classes ant" in p.message or "last one's labels" in p.message for p in dataset.problems] == [1, 1]

    command = train_arguments("mft", old, tmp_path / "run")
    command.insert(command.index(str(old)) + 1, new)
    assert cli(*command) == 0 and cli("check", old, new) == 0
    assert pyradet.load(tmp_path / "run/model_final.pth", runtime="torch").classes == dataset.classes
    assert cli(*command, f"train.output_dir={new}/run") == 2


def test_adding_a_dataset_leaves_the_first_ones_held_out_images_as_they_were(tmp_path):
    old, new = (generate(tmp_path / f"{seed}", train=20, val=0, size=(96, 72), seed=seed) for seed in (0, 1))
    alone = [file for each in (old, new) for file in open_dataset(each).split("val").all_files()]
    assert open_dataset([old, new]).split("val").all_files() == alone


def test_overrides_may_follow_the_data_and_keep_their_order():
    args = parse(["train", "a=1", "--data", "x=y", "z", "a=2", "--resume", "a=3", "--data", "w"])
    assert (args.data, args.overrides) == (["x=y", "z", "w"], ["a=1", "a=2", "a=3"])
