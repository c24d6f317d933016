"""What a file says wins, a fallback is unambiguous and reported, and every file is accounted for."""

import json
import shutil

import pytest
from helpers import cli, messages, read_back
from writers import SIMPLE, coco, darknet, edit_json, voc, write_image, write_text, yolo

from pyradet.data.dataset import open_dataset
from pyradet.errors import UserError

OTHER = {"train": [("x", (20, 20), [("cat", [1, 1, 9, 9]), ("dog", [2, 2, 8, 8])])], "val": [("y", (24, 20), [])]}
NAMES = "names: [cat, dog]\n"


def errors(root):
    return " ".join(messages(root))


def warnings(root):
    return " ".join(messages(root, "warning"))


@pytest.mark.parametrize("path", ["{root}/v2", "../v2", "/another/machine/v2"])
def test_a_yamls_path_is_followed(path, tmp_path):
    yolo(tmp_path / "v2", OTHER)
    text = f"path: {path.format(root=tmp_path)}\ntrain: images/train\nval: images/val\n{NAMES}"
    write_text(yolo(tmp_path / "v1") / "data.yaml", text)
    assert read_back(tmp_path / "v1") == read_back(tmp_path / "v1/data.yaml") == OTHER


def test_an_absolute_entry_that_exists_is_read(tmp_path):
    yolo(tmp_path / "b", OTHER)
    write_text(yolo(tmp_path / "a") / "data.yaml", f"train: images/train\nval: {tmp_path}/b/images/val\n{NAMES}")
    assert read_back(tmp_path / "a") == {"train": SIMPLE["train"], "val": OTHER["val"]}
    assert "are not used: images/val/c.png" in warnings(tmp_path / "a")


@pytest.mark.parametrize("entry", ["holdout/images", "/x/holdout/images", "holdout/images/val", "../holdout/images"])
def test_a_missing_entry_is_not_replaced(entry, tmp_path):
    write_text(yolo(tmp_path) / "data.yaml", f"train: images/train\nval: {entry}\n{NAMES}")
    assert f"val: {entry} does not exist" in errors(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "train: ../train/images\nval: ../val/images\ntest: ../test/images\n",
        "train: Pets-2/train/images\nval: Pets-2/val/images\ntest: ../test/images\n",
        "path: ../datasets/pets\ntrain: train/images\nvalidation: [val/images]\ntest:\n",
    ],
)
def test_exported_yamls_are_read_and_their_fallbacks_reported(text, tmp_path):
    write_text(yolo(tmp_path, labels="{}/labels", images="{}/images") / "data.yaml", text + NAMES)
    assert read_back(tmp_path) == SIMPLE and "does not exist" in warnings(tmp_path)


def test_a_yaml_outside_its_dataset_with_only_nc(tmp_path):
    (yolo(tmp_path / "pets") / "data.yaml").unlink()
    write_image(tmp_path / "configs/unrelated.png", (8, 8))
    write_text(tmp_path / "configs/pets.yaml", "train: ../pets/images/train\nval: ../pets/images/val\nnc: 2\n")
    dataset = open_dataset(tmp_path / "configs/pets.yaml")
    assert (dataset.root, dataset.classes, dataset.problems) == (tmp_path / "pets", ["class_0", "class_1"], [])


def test_lists_may_cross_folders(tmp_path):
    write_text(yolo(tmp_path / "a") / "train.txt", f"./images/val/c.png\n{tmp_path}/b/images/train/x.png\n")
    write_text(tmp_path / "a/val.txt", "images/train/a.png\n")
    write_text(tmp_path / "a/data.yaml", f"train: train.txt\nval: val.txt\n{NAMES}")
    yolo(tmp_path / "b", OTHER)
    assert read_back(tmp_path / "a") == {"train": SIMPLE["val"] + OTHER["train"], "val": SIMPLE["train"][:1]}


def named(root, names):
    """A COCO file that names these images."""
    images = [{"id": index, "file_name": name} for index, name in enumerate(names)]
    write_text(root / "annotations.json", json.dumps({"images": images}))
    return root


@pytest.mark.parametrize("names", [["cam1/1.png", "cam2/1.png"], ["cam2/1.png"], ["/old/cam2/1.png"], ["cam1/1.jpg"]])
def test_a_missing_image_never_takes_another(names, tmp_path):
    write_image(tmp_path / "cam1/1.png", (8, 8))
    assert f"1 labelled images are missing: {names[-1]}" in errors(named(tmp_path, names))


@pytest.mark.parametrize("name", ["pièce 1.png", "/old/cam1/pièce 1.png", "cam1/pi%C3%A8ce%201.png", "CAM1\\Pièce 1"])
def test_a_fallback_is_reported(name, tmp_path):
    write_image(tmp_path / "cam1/pièce 1.png", (8, 8))
    assert open_dataset(named(tmp_path, [name])).split("train").all_files() == [str(tmp_path / "cam1/pièce 1.png")]
    assert "1 names do not exist as written" in warnings(tmp_path)


def test_a_name_with_two_candidates_is_refused_and_a_literal_one_wins(tmp_path):
    for name in ("cam1/1.png", "cam2/1.png", "a%20b.png", "a b.png"):
        write_image(tmp_path / name, (8, 8))
    assert "could mean any of" in errors(named(tmp_path, ["1.png"]))
    assert open_dataset(named(tmp_path, ["a%20b.png"])).split("train").all_files() == [str(tmp_path / "a%20b.png")]


def test_an_xml_file_never_takes_another_folders_image(tmp_path):
    cameras = {"cam1": SIMPLE["train"][:2], "cam2": SIMPLE["train"][:2]}
    voc(tmp_path, cameras, labels="{}", images="{}", lists=False)
    (tmp_path / "cam1/a.xml").unlink()
    (tmp_path / "cam2/a.png").unlink()
    assert "cam2: 1 labelled images are missing: a.png" in errors(tmp_path)


def test_stale_file_names_in_xml(tmp_path):
    def rename(stem, old, new):
        file = tmp_path / f"Annotations/{stem}.xml"
        file.write_text(file.read_text().replace(f">{old}.png", f">{new}.png"))

    voc(tmp_path)
    rename("a", "a", "IMG_1")  # the files were renamed
    rename("empty", "empty", "b")  # one was copied from another
    assert read_back(tmp_path) == SIMPLE and "2 names do not exist as written" in warnings(tmp_path)
    rename("b", "b", "empty")
    assert "is itself named for another" in errors(tmp_path)


def test_two_pictures_never_share_a_label_file(tmp_path):
    write_image(yolo(tmp_path) / "images/train/a.bmp", (64, 48))
    assert "a.txt: it is the label file of different pictures" in errors(tmp_path)


def test_each_folder_has_its_own_class_order(tmp_path):
    for day, order in (("monday", "cat\ndog\n"), ("tuesday", "dog\ncat\n")):
        write_image(tmp_path / day / f"{day}.png", (10, 10))
        write_text(tmp_path / day / f"{day}.txt", "0 .5 .5 .2 .2\n")
        write_text(tmp_path / day / "classes.txt", order)
    assert [objects[0][0] for *_, objects in read_back(tmp_path, val_share=0)["train"]] == ["cat", "dog"]
    write_text(tmp_path / "data.yaml", f"train: [monday, tuesday]\n{NAMES}")
    with pytest.raises(UserError, match="tuesday/classes.txt makes 'dog' class 0"):
        open_dataset(tmp_path)


def test_darknet_lists_hold_without_obj_data(tmp_path):
    (darknet(tmp_path) / "obj.data").unlink()
    assert read_back(tmp_path) == SIMPLE


def test_labels_in_a_second_format_never_make_an_image_background(tmp_path):
    (voc(tmp_path, {"train": SIMPLE["train"]}, labels=".", images=".", lists=False) / "a.xml").unlink()
    write_text(tmp_path / "a.txt", "0 .5 .5 .2 .2\n")
    assert "1 train images have labels only in another format" in errors(tmp_path)


def test_what_is_left_over_is_named(tmp_path):
    write_image(coco(tmp_path) / "extra/z.png", (8, 8))
    shutil.copy(tmp_path / "annotations/instances_val.json", tmp_path / "annotations/instances_old.json")
    assert "not used: extra/z.png" in warnings(tmp_path)
    assert "not read: annotations/instances_old.json" in warnings(tmp_path)


def test_errors_are_grouped_and_name_the_likely_answer(tmp_path, capsys):
    images = [(f"photo{index}", (8, 8), [("cat", [1, 1, 5, 5])]) for index in range(40)]

    def damage(content):
        for image in content["images"]:
            image["file_name"] = "batch1-" + image["file_name"].replace(".png", ".jpg")
        for annotation in content["annotations"]:
            annotation["category_id"] = 9

    edit_json(coco(tmp_path, {"train": images}) / "annotations/instances_train.json", damage)
    assert cli("check", tmp_path) == 2
    printed = capsys.readouterr().out
    assert "40 labelled images are missing" in printed and "train/photo0.png for batch1-photo0.jpg" in printed
    assert "and 37 more with the same cause" in printed and len(printed.splitlines()) < 25


@pytest.mark.parametrize("write", [voc, yolo])
def test_every_video_may_number_its_frames_alike(write, tmp_path):
    videos = {f"video{n}": [("00000", (20, 20), [("cat", [0, 0, n + 2, 5])])] for n in range(12)}
    write(tmp_path, videos, labels="labels/{}", images="images/{}", **({"lists": False} if write is voc else {}))
    split = open_dataset(tmp_path, val_share=0).split("train")
    widths = {record["file_name"].split("/")[-2]: round(record["annotations"][0]["bbox"][2]) for record in split}
    assert widths == {f"video{n}": n + 2 for n in range(12)}
