"""What each format can say besides a plain box, and converting between formats."""

import base64
import io
import json

import numpy as np
import pytest
from helpers import cli, contents, messages, read_back, read_json
from PIL import Image
from pycocotools import mask as oracle
from pycocotools.coco import COCO
from writers import SIMPLE, coco, cvat, edit_json, labelme, voc, write_image, write_text, yolo

from pyradet.data.dataset import open_dataset

FLAT = {"train": [("a", (64, 48), [("cat", [16, 20, 48, 28])])]}


def objects_of(root):
    dataset = open_dataset(root, val_share=0)
    dataset.raise_errors()
    return dataset.split("train")[0]["annotations"]


def replace_in(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def bitmap(annotation):
    mask = annotation["segmentation"]
    return oracle.decode(mask if isinstance(mask, dict) else oracle.merge(oracle.frPyObjects(mask, 48, 64)))


@pytest.mark.parametrize(("angle", "box"), [(90, [28, 8, 36, 40]), (30, [16.14, 12.54, 47.86, 35.46])])
def test_cvats_rotated_boxes_in_each_of_its_exports(angle, box, tmp_path):
    def rotate(content):
        content["annotations"][0].update(attributes={"rotation": angle}, iscrowd=0.0)

    edit_json(coco(tmp_path / "coco", FLAT) / "annotations/instances_train.json", rotate)
    replace_in(cvat(tmp_path / "cvat", FLAT) / "annotations.xml", "<box", f'<box rotation="{angle}"')
    attribute = f"<attributes><attribute><name>rotation</name><value>{angle}</value></attribute></attributes>"
    replace_in(voc(tmp_path / "voc", FLAT) / "Annotations/a.xml", "</object>", f"{attribute}</object>")
    for root in tmp_path.iterdir():
        assert objects_of(root)[0]["bbox"] == pytest.approx(box, abs=0.01)


def test_nested_voc_objects(tmp_path):
    file = voc(tmp_path) / "Annotations/a.xml"
    replace_in(file, "</object>\n<object>", "<object>")
    replace_in(file, "</annotation>", "</object></annotation>")
    assert read_back(tmp_path) == SIMPLE


@pytest.mark.parametrize("write", [coco, voc, cvat, labelme])
def test_fractions_are_not_read_as_pixels(write, tmp_path):
    write(tmp_path, {"train": [("a", (64, 48), [("cat", [0.25, 0.25, 0.75, 0.5])])]})
    if write is voc:
        replace_in(tmp_path / "Annotations/a.xml", "1.25", "0.25")
    assert "are fractions of the image's size" in " ".join(messages(tmp_path))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 .5 .5 .2 .4 .5 .4 2 .45 .6 1", "kpt_shape: [2, 3]"),
        ("0 .5 .5 .2 .4 .5 .4 1 0 0 0", "kpt_shape: [2, 3]"),
        ("0 .5 .5 .2 .4 .5 .4 .45 .6", "kpt_shape: [2, 2]"),
        ("0 .5 .5 .2 .4 .91 1", "a confidence or a track id"),
        ("0 .5 .5 .2 .4 .91 17", "a confidence or a track id"),
        ("0 .5 .5 .2 .4 .91", "a confidence or a track id"),
    ],
)
def test_yolo_rows_that_are_not_polygons(row, cause, tmp_path):
    write_text(yolo(tmp_path, FLAT) / "labels/train/a.txt", row)
    assert cause in " ".join(messages(tmp_path))
    if "kpt_shape" in cause:
        write_text(tmp_path / "data.yaml", f"train: images/train\nnames: [cat]\n{cause}\n")
        (item,) = objects_of(tmp_path)
        assert item["bbox"] == pytest.approx([25.6, 14.4, 38.4, 33.6]) and "segmentation" not in item


@pytest.mark.parametrize("seed", range(20))
def test_oriented_boxes_are_not_taken_for_keypoints(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(4):
        corners = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) * rng.uniform(0.02, 0.15) * 1j ** rng.uniform(0, 4)
        corners += complex(*rng.uniform(0.25, 0.75, 2))
        rows.append("0 " + " ".join(map(str, corners.view(float))))
    write_text(yolo(tmp_path, FLAT) / "labels/train/a.txt", "\n".join(rows))
    assert [len(item["segmentation"][0]) for item in objects_of(tmp_path)] == [8] * 4


def test_labelme_shapes(tmp_path):
    patch = np.tri(4, 6, dtype=np.uint8)
    png = io.BytesIO()
    Image.fromarray(patch).save(png, "PNG")
    shapes = [
        {"label": "cat", "points": [[0, 0], [8, 0], [8, 8], [0, 8]], "group_id": 1},
        {"label": "cat", "points": [[20, 0], [28, 0], [28, 4], [20, 4]], "group_id": 1, "shape_type": "polygon"},
        {"label": "ball", "points": [[30, 30], [33, 34]], "shape_type": "circle"},
        {"label": "dog", "points": [[3, 9], [8, 12]], "shape_type": "mask"},
        {"label": "nose", "points": [[5, 5]], "shape_type": "point"},
    ]
    shapes[3]["mask"] = base64.b64encode(png.getvalue()).decode()
    edit_json(labelme(tmp_path, FLAT) / "train/a.json", lambda content: content.update(shapes=shapes))
    parts, circle, mask = objects_of(tmp_path)
    assert (parts["bbox"], bitmap(parts).sum(), circle["bbox"]) == ([0, 0, 28, 8], 96, [25, 25, 35, 35])
    np.testing.assert_array_equal(bitmap(mask)[9:13, 3:9], patch)
    assert "1 points and lines are not objects" in " ".join(messages(tmp_path, "warning"))


def test_cvat_shapes(tmp_path):
    shapes = (
        '<polygon label="cat" points="0,0;8,0;8,8"/>'
        '<ellipse label="cat" cx="30" cy="20" rx="10" ry="4" rotation="90"/>'
        '<mask label="cat" rle="1, 3, 2" left="5" top="7" width="3" height="2"/>'
    )
    replace_in(cvat(tmp_path, FLAT) / "annotations.xml", "<box", f"{shapes}<box")
    polygon, ellipse, mask, _ = objects_of(tmp_path)
    assert (polygon["segmentation"], ellipse["bbox"]) == ([[0, 0, 8, 0, 8, 8]], [26, 10, 34, 30])
    assert bitmap(mask)[7:9, 5:8].tolist() == [[0, 1, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    "table",
    [
        "a.png,16,20,48.5,28,cat\n",
        '"image","xmin","ymin","xmax","ymax","label"\n"a.png",16,20,48.5,28,"cat"\n',
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ncat,16,20,32.5,8,a.png,64,48",
        "Boxes\n\nFile name;Class;X center;Y center;W;H\n\na.png;cat;32,25;24;32,5;8\n",
    ],
)
def test_csv_dialects(table, tmp_path):
    write_image(tmp_path / "images/a.png", (64, 48))
    write_text(tmp_path / "boxes.csv", table)
    expected = {"train": [("a", (64, 48), [("cat", [16, 20, 48.5, 28])])]}
    assert read_back(tmp_path, val_share=0) == read_back(tmp_path / "boxes.csv", val_share=0) == expected


def test_headerless_sizes_are_not_read_as_corners(tmp_path):
    write_image(tmp_path / "a.png", (64, 48))
    write_text(tmp_path / "boxes.csv", "a.png,30,20,8,8,cat\n" * 4)
    assert "end before they start" in " ".join(messages(tmp_path))


def test_converted_masks_keep_their_pixels(tmp_path):
    mask = np.zeros((48, 64), np.uint8)
    mask[4:20, 4:20] = mask[30:40, 40:50] = mask[2:6, 50:60] = 1
    mask[8:12, 8:12] = 0  # three parts, and a hole
    encoded = oracle.encode(np.asfortranarray(mask))

    def add_mask(content):
        content["annotations"][0]["segmentation"] = encoded | {"counts": encoded["counts"].decode()}

    edit_json(coco(tmp_path / "data", FLAT) / "annotations/instances_train.json", add_mask)
    for to in ("coco", "yolo"):
        assert cli("convert", tmp_path / "data", "--to", to, "--out", tmp_path / to) == 0
        assert (bitmap(objects_of(tmp_path / to)[0]) != mask).sum() <= (0 if to == "coco" else 8)


def test_pycocotools_reads_a_converted_dataset(tmp_path):
    assert cli("convert", voc(tmp_path / "data"), "--to", "coco", "--out", tmp_path / "out") == 0
    truth = COCO(tmp_path / "out/annotations/instances_val.json")
    (item,) = truth.anns.values()
    assert (item["bbox"], truth.cats[item["category_id"]]["name"]) == ([8, 8, 16, 32], "dog")
    assert (tmp_path / "out" / truth.imgs[item["image_id"]]["file_name"]).is_file()


def test_convert_replaces_nothing(tmp_path):
    write_text(tmp_path / "out/data.yaml", "mine")
    yolo(tmp_path / "data")
    before = contents(tmp_path)
    for out in ("out", "data", "data/new"):
        assert cli("convert", tmp_path / "data", "--to", "yolo", "--out", tmp_path / out) == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "case",
    [
        *("cvat-rotated-coco", "cvat-xml", "darknet-lists", "label-studio-escaped", "labelimg-two-class-lists"),
        *("labelme-json", "roboflow-csv", "roboflow-no-test", "yolo-renamed-folders"),
    ],
)
def test_labelling_tools_exports(case, shared, capsys):
    root = shared / "inputs" / case / "input"
    expected = read_json(root.parent / "expected.json")
    assert cli("check", root, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["classes"] == expected["classes"]
    for key in ("images", "objects"):
        assert sum(split[key] for split in report["splits"].values()) == expected[key]
        assert all(report["splits"][name][key] == split[key] for name, split in expected.get("splits", {}).items())
    dataset = open_dataset(root)
    records = {dataset.relative(item["file_name"]): item for split in dataset.splits.values() for item in split}
    for box in expected["first_boxes"]:
        first = records[box["image"]]["annotations"][0]
        assert dataset.classes[first["category_id"]] == box["class"]
        assert first["bbox"] == pytest.approx(box["box"], abs=0.01)


def test_vocs_own_numbered_lists_are_not_taken_for_labels(tmp_path):
    image = ((64, 48), [("cat", (4, 4, 30, 30))])
    root = voc(tmp_path, {"train": [("000005", *image)], "val": [("000007", (60, 48), image[1])]})
    (root / "ImageSets/Main/cat_train.txt").write_text("000005  1\n")
    assert not [message for message in messages(root, "warning") if "label files" in message]
