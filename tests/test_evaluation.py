import json
import re

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import cli, read_json
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from writers import coco, voc

from pyradet.data import audit
from pyradet.data.dataset import open_dataset
from pyradet.data.labels import Labels
from pyradet.errors import UserError
from pyradet.evaluation import matching
from pyradet.evaluation.analysis import analyse
from pyradet.evaluation.class_map import ClassMap
from pyradet.evaluation.coco import CocoAP
from pyradet.evaluation.detections import Detections
from pyradet.evaluation.evaluator import Evaluator
from pyradet.evaluation.voc import VocMAP

COCO_KEYS = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]


def split_of(objects, classes=("a", "b"), images=1):
    """`objects` are (image, label, box) or (image, label, box, flags)."""
    labels = Labels()
    for image in range(images):
        labels.add_image(f"{image}.jpg", 2000, 2000)
    for image, label, box, *flags in objects:
        labels.add_object(image, classes[label], box, **dict.fromkeys(flags, True))
    return audit.pack(labels, list(classes))


def detections_of(rows):
    images, labels, boxes, scores = (np.array([row[column] for row in rows]) for column in range(4))
    return Detections(images.astype(int), labels.astype(int), boxes.reshape(-1, 4).astype(float), scores.astype(float))


def grid(count):
    return [[20 * (i % 50), 20 * (i // 50), 20 * (i % 50) + 10, 20 * (i // 50) + 10] for i in range(count)]


def evaluate(capsys, *arguments):
    capsys.readouterr()
    assert cli("evaluate", *arguments, "--json") == 0
    return json.loads(capsys.readouterr().out)


def pycocotools_figures(truth, results, kind):
    ground = COCO(truth)
    ground.dataset.setdefault("info", {})
    evaluation = COCOeval(ground, ground.loadRes(str(results)), kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return [None if value < 0 else 100 * value for value in evaluation.stats]


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_cocos_reference_figures(shared, kind, capsys):
    folder = shared / "eval_coco"
    files = folder / "instances_val2014_100.json", folder / f"instances_val2014_fake{kind}100_results.json"
    row = evaluate(capsys, *files)[kind]
    figures = [row[key] for key in COCO_KEYS]
    section = (folder / "val2014_fake_eval_res.txt").read_text().split(f"type={kind}")[1]
    assert figures == pytest.approx(
        [100 * float(value) for value in re.findall(r"\] = ([\d.]+)", section)[:12]], abs=0.0501
    )
    assert figures == pytest.approx(pycocotools_figures(*files, kind), abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_random_scenes_match_pycocotools(seed, tmp_path, capsys):
    rng, ids = np.random.default_rng(seed), [7, 3, 12, 5]
    objects = [
        {
            "image_id": int(rng.choice(ids[:3])),
            "category_id": int(rng.choice([2, 9])),
            "bbox": rng.uniform(5, 130, 4).tolist(),
        }
        for _ in range(40)
    ]
    results = [
        o | {"bbox": (o["bbox"] + rng.uniform(-4, 4, 4)).tolist(), "score": rng.integers(9) / 8}
        for o in objects[8:] * 2
    ]
    results.append(results[0] | {"image_id": ids[3]})
    truth = {
        "images": [{"id": id_, "file_name": f"{id_}.jpg", "width": 300, "height": 300} for id_ in ids],
        "categories": [{"id": id_, "name": f"class {id_}"} for id_ in (2, 4, 9)],
        "annotations": [
            o | {"id": i, "area": 0.7 * o["bbox"][2] * o["bbox"][3], "iscrowd": int(i % 9 == 0)}
            for i, o in enumerate(objects, 1)
        ],
    }
    files = tmp_path / "truth.json", tmp_path / "results.json"
    files[0].write_text(json.dumps(truth)), files[1].write_text(json.dumps(results))
    row = evaluate(capsys, *files)["bbox"]
    assert [row[key] for key in COCO_KEYS] == pytest.approx(pycocotools_figures(*files, "bbox"), abs=1e-9)
    assert row["AP-class 4"] is None and row["AP"] == pytest.approx((row["AP-class 2"] + row["AP-class 9"]) / 2)


@pytest.mark.parametrize(
    ("folder", "truth", "found", "iou", "expected"),
    [
        ("cartucho", "ground-truth", "detection-results", 0.5, {"mAP": 31.0477}),
        ("padilla", "groundtruths", "detections", 0.3, {"mAP": 24.5687, "mAP_11_points": 26.8398}),
    ],
)
def test_vocs_reference_figures(shared, folder, truth, found, iou, expected, tmp_path, capsys):
    def rows(kind):
        for file in sorted((shared / "eval_voc" / folder / kind).glob("*.txt")):
            for name, *values in filter(None, map(str.split, file.read_text().splitlines())):
                *score, x, y, a, b = map(float, values)
                box = [x, y, a, b] if folder == "padilla" else [x, y, a - x, b - y]
                yield {"image_id": file.stem, "name": name, "bbox": box, "score": sum(score)}

    objects, results = list(rows(truth)), list(rows(found))
    names = sorted({row["name"] for row in objects + results})
    for row in objects + results:
        row["category_id"] = names.index(row["name"])
    images = [{"id": id_} for id_ in sorted({row["image_id"] for row in objects + results})]
    content = {
        "images": images,
        "annotations": objects,
        "categories": [{"id": i, "name": n} for i, n in enumerate(names)],
    }
    (tmp_path / "t.json").write_text(json.dumps(content)), (tmp_path / "r.json").write_text(json.dumps(results))
    row = evaluate(capsys, tmp_path / "t.json", tmp_path / "r.json", "--voc-iou", iou, "--inclusive-pixels")["voc"]
    assert {key: row[key] for key in expected} == pytest.approx(expected, abs=5e-5)


def devkit(objects, rows):
    """The devkit's loop for one class: each detection's outcome by falling score, and the count of objects."""

    def iou(a, b):
        common = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
        return common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common)

    taken, outcomes = set(), []
    for image, _, box, _ in sorted(rows, key=lambda row: -row[3]):
        overlaps = [iou(box, item[2]) * (item[0] == image) for item in objects]
        best = int(np.argmax(overlaps))
        if overlaps[best] < 0.5:
            outcomes.append(False)
        elif "difficult" not in objects[best]:
            outcomes.append(best not in taken)
            taken.add(best)
    return np.array(outcomes), sum("difficult" not in item for item in objects)


@given(seed=st.integers(0, 999))
def test_voc_follows_the_devkit(seed, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 50)
    rng = np.random.default_rng(seed)

    def box():
        return [*rng.integers(0, 6, 2).tolist(), *rng.integers(8, 14, 2).tolist()]

    objects = [(int(rng.integers(3)), 0, box(), *["difficult"] * (i % 4 == 1)) for i in range(12)]
    rows = [(int(rng.integers(3)), 0, box(), rng.random()) for _ in range(30)]
    outcomes, total = devkit(objects, rows)
    precision = outcomes.cumsum() / np.arange(1, len(outcomes) + 1)
    every = sum(precision[i:].max() for i in np.flatnonzero(outcomes)) / total
    eleven = np.mean([precision[10 * outcomes.cumsum() >= tenth * total].max(initial=0) for tenth in range(11)])
    row = VocMAP()(split_of(objects, images=3), detections_of(rows))["voc"]
    assert (row["mAP"], row["mAP_11_points"]) == pytest.approx((100 * every, 100 * eleven))
    assert row["AP-b"] is None  # no ground truth: neither 0 nor NaN


def test_a_recall_of_exactly_three_tenths_counts():
    split, rows = split_of([(0, 0, box) for box in grid(10)]), [(0, 0, box, 0.9) for box in grid(3)]
    assert VocMAP(eleven_point=True)(split, detections_of(rows))["voc"]["mAP"] == pytest.approx(400 / 11)


def test_scores_are_not_rounded():
    rows = [(0, 0, grid(2)[1], 0.90001), (0, 0, grid(2)[0], 0.90002)]
    assert VocMAP()(split_of([(0, 0, grid(1)[0])]), detections_of(rows))["voc"]["mAP"] == 100


def test_no_detections_score_zero():
    split, none = split_of([(0, 0, grid(1)[0])]), detections_of([])
    assert CocoAP()(split, none)["bbox"]["AP"] == VocMAP()(split, none)["voc"]["mAP"] == 0


def test_a_crowded_image_is_not_capped_at_100():
    split, rows = split_of([(0, 0, box) for box in grid(250)]), detections_of([(0, 0, box, 0.9) for box in grid(250)])
    assert CocoAP()(split, rows)["bbox"]["AP"] == pytest.approx(100)
    assert CocoAP(max_detections=100)(split, rows)["bbox"]["AP"] == pytest.approx(40, abs=1)


def test_crowds_and_difficult_objects_count_neither_way():
    split = split_of(
        [(0, 0, [0, 0, 10, 10]), (0, 0, [100, 100, 200, 200], "crowd"), (0, 0, [50, 0, 60, 9], "difficult")]
    )
    rows = detections_of([(0, 0, [110, 110, 120, 120], 0.9), (0, 0, [50, 0, 60, 9], 0.8), (0, 0, [0, 0, 10, 10], 0.7)])
    assert CocoAP()(split, rows)["bbox"]["AP"] == pytest.approx(100) == VocMAP()(split, rows)["voc"]["mAP"]


def test_a_models_classes_are_matched_by_name(tmp_path):
    split = open_dataset(coco(tmp_path)).split("val")  # annotation id 0, and a file without `cat`
    evaluator = Evaluator(split, coco=CocoAP(), voc=VocMAP())
    boxes = Boxes(torch.tensor([[8.0, 8, 24, 40]] * 2))
    instances = Instances(
        (48, 64), pred_boxes=boxes, scores=torch.tensor([0.9, 0.8]), pred_classes=torch.tensor([1, 0])
    )
    evaluator.process([split[0]], [{"instances": ClassMap(["dog", "bird", "cat"], split.classes)(instances)}])
    assert evaluator.evaluate()["bbox"]["AP-dog"] == pytest.approx(100)
    with pytest.raises(UserError, match="none of the data's"):
        ClassMap(["bird"], split.classes)


def test_evaluate_finds_the_split_by_file_name_and_refuses_strangers(tmp_path, capsys):
    root, file = voc(tmp_path / "data"), tmp_path / "results.json"
    result = {"image_id": 5, "file_name": "elsewhere/c.png", "category_name": "dog", "bbox": [8, 8, 16, 32], "score": 1}
    file.write_text(json.dumps([result]))
    assert evaluate(capsys, root, file)["bbox"]["AP"] == pytest.approx(100)
    for change, cause in (
        ({"file_name": "x.png"}, "no such images: x.png"),
        ({"category_name": "emu"}, "no such classes: emu"),
        ({"bbox": [1]}, "needs a bbox"),
    ):
        file.write_text(json.dumps([result | change]))
        assert cli("evaluate", root, file) == 2 and cause in capsys.readouterr().err


def test_a_runs_detections_file_gives_its_results(overfitted, shapes, capsys):
    folder, truth = overfitted("improved_fpn"), shapes / "annotations/instances_val.json"
    expected = read_json(folder / "results.json")
    for ground_truth in (shapes, truth):
        results = evaluate(capsys, ground_truth, folder / "detections_val.json")
        assert all(results[kind] == pytest.approx(row) for kind, row in expected.items())
    for kind in ("bbox", "segm"):
        assert pycocotools_figures(truth, folder / "detections_val.json", kind)[0] == pytest.approx(
            expected[kind]["AP"]
        )


def test_threshold_and_confusion():
    boxes = grid(6)
    split = split_of([(0, 0, boxes[0]), (0, 0, boxes[1]), (0, 1, boxes[2]), (0, 1, boxes[3])])
    rows = [
        (0, 0, boxes[0], 0.9),
        (0, 0, boxes[2], 0.8),
        (0, 1, boxes[4], 0.7),
        (0, 0, boxes[1], 0.6),
        (0, 0, boxes[5], 0.2),
    ]
    analysis = analyse(split, detections_of(rows))
    assert (analysis.operating.threshold, analysis.operating.f1) == pytest.approx((0.4, 0.5))
    assert analysis.confusion.tolist() == [[2, 0, 0], [1, 0, 1], [0, 1, 0]] and analysis.worst == [0]
