"""What the report says of a run, its errors and its labels."""

import re
import shutil

import numpy as np
import pytest
from helpers import bare_split, train
from writers import SIMPLE, coco

from pyradet.data.dataset import open_dataset
from pyradet.evaluation import pictures
from pyradet.evaluation.analysis import analyse
from pyradet.evaluation.coco import CocoAP
from pyradet.evaluation.detections import Detections
from pyradet.evaluation.lost_ap import KINDS, lost_ap
from pyradet.evaluation.report import Background, write_report

A, B, C, FAR = [0, 0, 20, 20], [40, 0, 60, 20], [0, 40, 20, 60], [70, 70, 90, 90]


def detections_of(rows):
    images, labels, boxes, scores = map(np.array, zip(*rows, strict=True))
    return Detections(images, labels, boxes.astype(float), scores)


def split_of(labels, boxes, images=0):
    boxes = np.array(boxes)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return bare_split([(100, 100)] * (np.max(images) + 1), label=labels, box=boxes, area=areas, image=images)


@pytest.mark.parametrize(
    ("kind", "rows", "points"),
    [
        ("wrong class", [(0, 1, B, 0.5)], 50),
        ("loose box", [(0, 0, [40, 0, 60, 14.4], 0.5)], 25),  # an IoU of 0.72 fails five of the ten thresholds
        ("duplicate", [(0, 0, A, 0.6), (0, 0, B, 0.5)], 100 / 6),
        ("background", [(0, 0, FAR, 0.6), (0, 0, B, 0.5)], 100 / 6),
        ("miss", [], 50),
    ],
)
def test_one_kind_of_error_takes_all_the_blame(kind, rows, points):
    lost = lost_ap(split_of([0, 0], [A, B]), detections_of([(0, 0, A, 0.9), *rows]))
    assert lost == pytest.approx(dict.fromkeys(KINDS, 0) | {kind: points})


@pytest.mark.parametrize("seed", range(3))
def test_the_kinds_add_up_to_what_coco_ap_lacks(seed):
    rng = np.random.default_rng(seed)
    images, labels = np.repeat(np.arange(100), 3), rng.integers(3, size=300)
    boxes = np.tile([A, B, C], (100, 1))
    rows = rng.integers(300, size=500)
    guesses = np.where(rng.random(500) < 0.8, labels[rows], rng.integers(3, size=500))
    moved = np.where(rng.random((500, 1)) < 0.9, boxes[rows], FAR) + rng.normal(0, 1.5, (500, 4))
    split, found = split_of(labels, boxes, images), Detections(images[rows], guesses, moved, rng.random(500))
    lost = lost_ap(split, found)
    assert min(lost.values()) > 0 and sum(lost.values()) == pytest.approx(
        100 - CocoAP()(split, found)["bbox"]["AP"], abs=1
    )


def test_confident_detections_that_the_labels_contradict():
    hits = [(0, 0, A, 0.7), (1, 0, A, 0.6), (2, 0, A, 0.3), (3, 0, A, 0.2)]
    wrong = [(0, 0, FAR, 0.9), (1, 1, A, 0.8), (2, 0, FAR, 0.25), (0, 0, A, 0.65)]
    analysis = analyse(split_of([0] * 4, [A] * 4, np.arange(4)), detections_of(hits + wrong))
    assert analysis.shown.scores[analysis.suspects].tolist() == [0.9, 0.8]
    assert analysis.labelled_as[analysis.suspects].tolist() == [-1, 0]


def test_of_frames_that_look_alike_one_is_shown(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    first, second, third = sorted((data / "val").iterdir())
    shutil.copy(first, second)
    split = open_dataset(data).split("val")
    shown = pictures.worst_images(split, analyse(split, Detections.join([])))
    assert len(shown) == 2 and any(third.name in picture.caption for picture in shown)


def test_it_says_what_was_trained(model, tmp_path):
    data = coco(tmp_path / "data", {"train": [(f"{n}", (60 + n, 48), [("cat", [5, 5, 30, 99])]) for n in range(5)]})
    assert train("mft", data, tmp_path / "run", f"train.init_checkpoint={model}") == 0
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    facts = [
        "finetune/mft_R18.py",
        str(model),
        str(data),
        "long side 96 px",
        "4 steps of 4 images",
        "held out of train",
    ]
    assert [fact for fact in [*facts, "were clipped", "The largest is"] if fact not in page] == []
    assert page.partition("Augmented training images")[2].count("<image") == 10


def test_it_is_self_contained_and_keeps_names_as_text(tmp_path):
    name = '<script>alert("红细胞")</script> $x$'
    objects = [(name, [8, 8, 24, 40]), ("dog", [30, 8, 50, 40])]
    data = coco(tmp_path / "data", {"train": SIMPLE["train"], "val": [("c", (64, 48), objects)]})
    split = open_dataset(data).split("val")
    found = detections_of([(0, split.classes.index(name), [0, 0, 5, 5], 0.9), (0, 1, [30, 8, 50, 40], 0.8)])
    write_report(
        tmp_path, name, split, CocoAP()(split, found), analyse(split, found), Background({"Data": name}, [name])
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;alert(&#34;红细胞&#34;)" in page and "1 missed" in page
    assert {link[:11] for link in re.findall(r'(?:href|src)="([^"]*)', page)} == {"data:image/"}
