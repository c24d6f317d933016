import codecs
import itertools
import json
import shutil
import unicodedata
from functools import partial

import numpy as np
import pytest
from helpers import cli, messages, read_back, train
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from writers import SIMPLE, coco, csv_boxes, cvat, darknet, edit_json, labelme, voc, write_image, write_text, yolo

from pyradet.data.dataset import open_dataset
from pyradet.data.labels import MAX_DATASET_FILE_BYTES
from pyradet.errors import UserError

FORMATS = [coco, voc, yolo, darknet, labelme, cvat, csv_boxes]
LAYOUTS = {
    "coco": coco,
    "coco 2017": partial(coco, labels="annotations/instances_{}2017.json", images="{}2017"),
    "roboflow coco": partial(coco, labels="{}/_annotations.coco.json"),
    "cvat coco": partial(coco, images="images/{}"),
    "coco, one image folder": partial(coco, labels="{}.json", images="images"),
    "voc": voc,
    "vocdevkit": lambda root: voc(root / "VOCdevkit" / "VOC2007").parents[1],
    "roboflow voc": partial(voc, labels="{}", images="{}", lists=False),
    "voc in split folders": partial(voc, labels="{}/xml", images="{}/images", lists=False),
    "yolo": yolo,
    "darknet": darknet,
    "labelme": labelme,
    "cvat": cvat,
    "csv": csv_boxes,
    "roboflow yolo": partial(yolo, labels="{}/labels", images="{}/images"),
    "yolo, labels beside images": partial(yolo, labels="{}", images="{}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, tmp_path):
    assert read_back(LAYOUTS[layout](tmp_path / "train data")) == SIMPLE


@st.composite
def datasets(draw):
    names = st.sampled_from(["cat", "no", "007", "红细胞", "a <b> & c", "traffic light"])

    def image(stem):
        width, height = draw(st.tuples(st.integers(8, 60), st.integers(8, 60)))
        objects = []
        for _ in range(draw(st.integers(stem == "0 é.v1", 4))):
            x, y = draw(st.integers(0, 4 * width - 8)), draw(st.integers(0, 4 * height - 8))
            corners = [x, y, draw(st.integers(x + 5, 4 * width)), draw(st.integers(y + 5, 4 * height))]
            objects.append((draw(names), [value / 4 for value in corners]))
        return stem, (width, height), objects

    stems = {"train": ["0 é.v1", "1", "图片"], "val": ["3", "4"], "test": ["5"]}
    return {split: [image(stem) for stem in group] for split, group in stems.items()}


@given(dataset=datasets())
def test_every_format_reads_back_the_same_objects_and_converts(dataset, tmp_path_factory):
    for write, to in zip(FORMATS, itertools.cycle(["yolo", "coco"])):
        root = write(tmp_path_factory.mktemp("data"), dataset)
        assert read_back(root) == dataset
        out = tmp_path_factory.mktemp("converted")
        assert cli("convert", root, "--to", to, "--out", out) == 0
        assert read_back(out) == dataset


@pytest.mark.parametrize("write", FORMATS)
def test_files_as_windows_and_macs_save_them(write, tmp_path):
    dataset = {"train": [("é", *SIMPLE["train"][0][1:])], "val": SIMPLE["val"]}
    for file in [file for file in write(tmp_path, dataset).rglob("*") if file.is_file()]:
        if file.suffix == ".png":
            file.rename(file.with_name(unicodedata.normalize("NFD", file.stem) + ".PNG"))
        else:
            file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7")
    assert read_back(tmp_path) == dataset


def test_paths_from_another_machine(tmp_path):
    def relocate(content):
        for image in content["images"]:
            image["file_name"] = "C:\\Users\\me\\data\\" + image["file_name"]
            del image["width"], image["height"]
        for annotation in content["annotations"]:
            del annotation["id"]
            annotation["segmentation"] = [[]]

    edit_json(coco(tmp_path / "coco") / "annotations" / "instances_train.json", relocate)
    write_text(
        yolo(tmp_path / "yolo") / "data.yaml",
        "path: D:\\sets\ntrain: images\\train\nval: /content/x/images/val\nnames:\n  0: cat\n  1: dog\n",
    )
    assert (
        read_back(tmp_path / "coco") == read_back(tmp_path / "yolo") == read_back(tmp_path / "yolo/data.yaml") == SIMPLE
    )


@pytest.mark.parametrize(
    "layout", ["coco", "roboflow coco", "roboflow voc", "voc in split folders", "yolo", "cvat", "csv", "labelme"]
)
def test_splits_may_share_file_names(layout, tmp_path):
    dataset = {"train": [("1", (30, 20), [("cat", [1, 1, 9, 9])])], "val": [("1", (20, 30), [("cat", [2, 2, 9, 9])])]}
    dataset["val"].append(("2", (20, 30), [("cat", [2, 2, 9, 9])]))
    assert read_back(LAYOUTS[layout](tmp_path, dataset)) == dataset
    next(file for file in tmp_path.rglob("1.png") if "val" in file.relative_to(tmp_path).as_posix().lower()).unlink()
    assert "missing" in " ".join(messages(tmp_path))


def test_labelimg_folders(tmp_path):
    images = {"train": SIMPLE["train"]}
    (voc(tmp_path / "voc", images, labels=".", images=".", lists=False) / "empty.xml").unlink()
    (yolo(tmp_path / "yolo", images, labels=".", images=".") / "data.yaml").unlink()
    write_text(tmp_path / "yolo" / "classes.txt", "cat\ndog\n")
    assert read_back(tmp_path / "voc", val_share=0) == read_back(tmp_path / "yolo", val_share=0) == images
    assert "1 train images have no labels" in " ".join(messages(tmp_path / "voc", "warning"))


def test_yolo_polygons_and_image_lists(tmp_path):
    write_text(yolo(tmp_path) / "labels/train/b.txt", "1 0 0 0.5 0 0.5 0.25\n")
    write_text(tmp_path / "train.txt", "data/images/train/b.png\n")
    write_text(tmp_path / "data.yaml", "train: train.txt\nval: images/val\nnames: [cat, dog]\n")
    ((annotation,),) = (record["annotations"] for record in open_dataset(tmp_path).split("train"))
    assert (annotation["bbox"], annotation["segmentation"]) == ([0, 0, 20, 14], [[0, 0, 20, 0, 20, 14]])


@pytest.mark.parametrize("write", FORMATS)
def test_boxes_are_clipped_or_dropped_with_counts(write, tmp_path):
    objects = [("cat", [-8, 4, 40, 20]), ("cat", [8, 8, 8, 20]), ("cat", [40, 4, 48, 12])]
    root = write(tmp_path, {"train": [("a", (32, 32), objects)], "val": SIMPLE["val"]})
    assert read_back(root)["train"] == [("a", (32, 32), [("cat", [0, 4, 32, 20])])]
    notes = " ".join(messages(root, "warning"))
    assert "1 boxes past the image's edge were clipped" in notes and "2 empty boxes were dropped" in notes


def test_all_errors_are_reported_together_before_training(tmp_path, capsys):
    def damage(content):
        content["images"].append(content["images"][0])
        content["annotations"] += [
            {"id": 7, "image_id": 99, "category_id": 0, "bbox": [1, 1, 2, 2]},
            {"id": 8, "image_id": 0, "category_id": 99, "bbox": [1, 1, 2, 2]},
            {"id": 8, "image_id": 0, "category_id": 0, "bbox": [1, 1, 2, 2]},
            {"id": 9, "image_id": 0, "category_id": 0, "segmentation": {"size": [48, 64], "counts": [5, 5]}},
        ]

    root = coco(tmp_path / "data")
    edit_json(root / "annotations/instances_train.json", damage)
    (root / "train/a.png").unlink()
    (root / "train/b.png").write_bytes((root / "train/b.png").read_bytes()[:70])
    write_image(root / "val/c.png", (10, 10))
    assert train("mft", root, tmp_path / "run") == 2
    printed = capsys.readouterr().err
    for words in ("duplicate image id 0", "no image has id 99", "no category has id 99", "duplicate annotation id 8"):
        assert words in printed
    for words in ("do not add up", "missing: a.png", "b.png: the image is corrupt", "c.png: sizes disagree"):
        assert words in printed
    assert not list((tmp_path / "run").glob("*.pth"))


@pytest.mark.parametrize(
    ("write", "file", "content", "expected"),
    [
        (coco, "annotations/instances_val.json", "", "instances_val.json: not readable as COCO JSON"),
        (coco, "annotations/instances_val.json", '{"images": [', "instances_val.json: not readable as COCO JSON"),
        (voc, "Annotations/a.xml", "<annotation>", "a.xml: not well-formed"),
        (
            voc,
            "Annotations/a.xml",
            '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>',
            "a.xml: XML entities are never",
        ),
        (
            voc,
            "Annotations/a.xml",
            "<annotation><object><name>cat</name></object></annotation>",
            "a.xml: object 1: <bndbox/xmin>",
        ),
        (voc, "ImageSets/Main/val.txt", "c\nghost\n", "val.txt: 'ghost' is listed"),
        (voc, "ImageSets/Main/val.txt", "c\nc\n", "val.txt: duplicate image id 'c'"),
        (yolo, "labels/train/a.txt", "0 10 10 20 20", "a.txt: line 1: coordinates must be fractions"),
        (yolo, "labels/train/a.txt", "\n5 .5 .5 .1 .1", "a.txt: line 2: class 5"),
        (yolo, "labels/train/a.txt", "0 .5 .5 .1", "a.txt: line 1: expected a class and 4"),
        (yolo, "labels/train/a.txt", "0 nan .5 .1 .1", "a.txt: line 1"),
        (yolo, "labels/train/ghost.txt", "0 .5 .5 .1 .1", "train: 1 labelled images are missing: ghost.txt"),
        (
            yolo,
            "data.yaml",
            "train: images/train\nval: nowhere\nnames: [a, b]",
            "data.yaml: val: nowhere does not exist",
        ),
    ],
)
def test_bad_files_are_named_with_the_cause(write, file, content, expected, tmp_path):
    write_text(write(tmp_path) / file, content)
    assert any(message.startswith(expected) for message in messages(tmp_path)), messages(tmp_path)


def test_unclear_folders_are_refused(tmp_path):
    with pytest.raises(UserError, match="found no labels"):
        open_dataset(tmp_path)
    shutil.copy(coco(tmp_path) / "annotations/instances_val.json", tmp_path / "annotations/instances_val_v2.json")
    with pytest.raises(UserError, match="several files could be the val labels"):
        open_dataset(tmp_path)


def test_oversized_annotation_files_are_refused_unread(tmp_path):
    for file, size in (
        (coco(tmp_path / "a") / "annotations/instances_val.json", MAX_DATASET_FILE_BYTES),
        (voc(tmp_path / "b") / "Annotations/a.xml", 2**26),
    ):
        with file.open("ab") as stream:
            stream.truncate(size + 1)  # sparse
        assert "over the limit" in " ".join(messages(file.parents[1]))


def test_a_dataset_is_never_written_to(tmp_path):
    root = coco(tmp_path / "data")
    before = {file: file.stat().st_mtime_ns for file in root.rglob("*")}
    assert train("mft", root, root / "run") == 2 and cli("check", root, "--sheet", root / "sheet.jpg") == 2
    assert train("mft", root, tmp_path / "run") == 0
    assert {file: file.stat().st_mtime_ns for file in root.rglob("*")} == before


def test_check(tmp_path, capsys):
    root = coco(tmp_path / "data")
    shutil.copy(root / "train/a.png", root / "val/c.png")
    assert cli("check", root, "--json", "--sheet", tmp_path / "sheet.png") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["classes"] == ["cat", "dog"]
    assert (
        report["splits"]["train"].items()
        >= {"images": 3, "objects": 3, "backgrounds": 1, "classes": {"cat": 1, "dog": 2}}.items()
    )
    assert report["splits"]["train"]["sizes"] == {"small": 2, "medium": 1, "large": 0}
    assert ["also in train" in problem["message"] for problem in report["problems"]] == [True]
    pixels = np.asarray(Image.open(tmp_path / "sheet.png")).astype(int)
    assert (pixels.max(2) - pixels.min(2) > 100).any()  # the images are grey, and the boxes are not
    (root / "val/c.png").unlink()
    assert cli("check", root) == 2 and "images are missing: c.png" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("folder", "classes", "images", "objects"),
    [
        ("bccd", 3, [205, 87, 72], 4886),
        ("aquarium", 7, [448, 127, 63], 4815),
        ("nuclei", 1, [160, 40], 6070),
        ("facade", 10, [10, 4], 425),
    ],
)
def test_real_datasets(shared, folder, classes, images, objects):
    dataset = open_dataset(shared / folder)
    dataset.raise_errors()
    assert len(dataset.classes) == classes and [len(split) for split in dataset.splits.values()] == images
    assert sum(len(split.objects) for split in dataset.splits.values()) == objects
