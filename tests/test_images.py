import struct
import zlib

import numpy as np
import pytest
from helpers import read_json
from PIL import Image, ImageOps
from pycocotools import mask as oracle
from writers import coco, edit_json

from pyradet.data.dataset import open_dataset
from pyradet.data.images import ImageError, read_header, read_image, resize

GREY = np.arange(48 * 64, dtype=np.uint8).reshape(48, 64)
COLOUR = np.dstack([GREY // 64 * 80, GREY.T.reshape(48, 64) // 64 * 80, GREY * 0])


@pytest.mark.parametrize(
    ("image", "suffix", "expected"),
    [
        (Image.fromarray(GREY), ".png", np.dstack([GREY] * 3)),
        (Image.fromarray(GREY).convert("LA"), ".png", np.dstack([GREY] * 3)),
        (Image.fromarray(GREY.astype(np.uint16) * 257), ".png", np.dstack([GREY] * 3)),
        (Image.fromarray(GREY.astype(np.uint16) * 257), ".tif", np.dstack([GREY] * 3)),
        (Image.fromarray(COLOUR).convert("RGBA"), ".png", COLOUR),
        (Image.fromarray(COLOUR).quantize(), ".png", COLOUR),
        (Image.fromarray(COLOUR).convert("CMYK"), ".tif", COLOUR),
    ],
)
def test_modes_decode_to_the_same_rgb(image, suffix, expected, tmp_path):
    image.save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}"), expected)


def test_cmyk_jpeg(tmp_path):
    Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    np.testing.assert_allclose(read_image(tmp_path / "a.jpg")[0, 0], (200, 40, 90), atol=2)


def test_a_truncated_jpeg_is_found(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)).save(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:20000])
    with pytest.raises(ImageError, match=r"a\.jpg.*corrupt"):
        read_header(tmp_path / "a.jpg", verify=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [21_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side, tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ImageError, match="over the limit of 400 megapixels"):
        read_image(tmp_path / "a.png")


def test_shrinking_averages_fine_detail():
    stripes = np.zeros((900, 900, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(resize(stripes, (100, 100)) - 127.5).max() < 2


def turned_dataset(root, orientation, frame, suffix=".png"):
    """One bright object, labelled with a box and both kinds of mask on the stored or on the upright image."""
    stored = Image.new("L", (40, 24))
    stored.paste(255, (4, 2, 14, 8))
    stored.getexif()[0x0112] = orientation
    shown = np.asarray(stored if frame == "stored" else ImageOps.exif_transpose(stored)) > 0
    mask = oracle.encode(np.asfortranarray(shown))
    x, y, w, h = oracle.toBbox(mask).tolist()
    images = [("a", shown.shape[::-1], [("thing", [x, y, x + w, y + h])] * 2)]
    coco(root, {"train": images})
    (root / "train/a.png").unlink()
    stored.save(root / f"train/a{suffix}", exif=stored.getexif())

    def add_masks(content):
        content["images"][0]["file_name"] = f"a{suffix}"
        content["annotations"][0]["segmentation"] = mask | {"counts": mask["counts"].decode()}
        content["annotations"][1]["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]

    edit_json(root / "annotations/instances_train.json", add_masks)
    return root


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("frame", ["stored", "upright"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_stay_on_their_objects_under_exif(orientation, frame, suffix, tmp_path):
    root = turned_dataset(tmp_path, orientation, frame, suffix)
    # Only a quarter turn shows in the size that the labels declare.
    dataset = open_dataset(root, hold_out=False, exif="stored" if frame == "stored" and orientation < 5 else "auto")
    dataset.raise_errors()
    (record,) = dataset.split("train")
    bright = read_image(record["file_name"])[..., 0] > 127
    assert bright.shape == (record["height"], record["width"])
    ys, xs = bright.nonzero()
    as_rle, as_polygon = record["annotations"]
    assert as_rle["bbox"] == as_polygon["bbox"] == [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
    np.testing.assert_array_equal(oracle.decode(as_rle["segmentation"]), bright)
    np.testing.assert_array_equal(
        oracle.decode(oracle.frPyObjects(as_polygon["segmentation"], *bright.shape))[..., 0], bright
    )
    guessed = ["turned by EXIF" in problem.message for problem in dataset.problems]
    assert guessed == ([True] if frame == "upright" and 1 < orientation < 5 else [])


def test_half_turns_follow_the_datasets_quarter_turns(tmp_path):
    root, other = turned_dataset(tmp_path / "a", 3, "stored"), turned_dataset(tmp_path / "b", 6, "stored")
    (other / "train").rename(root / "val")
    (other / "annotations/instances_train.json").rename(root / "annotations/instances_val.json")
    assert read_json(root / "annotations/instances_train.json")["annotations"][0]["bbox"] == [4, 2, 10, 6]
    assert open_dataset(root).split("train")[0]["annotations"][0]["bbox"] == [26, 16, 36, 22]
