import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import cli, read_json
from PIL import Image, ImageOps
from pycocotools import mask as oracle
from writers import coco, edit_json, yolo

from pyradet.data.dataset import open_dataset
from pyradet.data.images import ImageError, read_header, read_image, read_pages, resize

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
    dataset = open_dataset(root, val_share=0, exif="stored" if frame == "stored" and orientation < 5 else "auto")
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


BLOCKS = np.kron(np.array([[0, 60, 120], [180, 255, 30]], np.uint8), np.ones((16, 16), np.uint8))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("gain", "offset"), [(4, 0), (16, 0), (64, 0), (2, 29_000), (257, 0)])
def test_sensor_data_in_16_bits_fills_the_range(gain, offset, channels, suffix, tmp_path):
    expected = np.dstack([BLOCKS, BLOCKS[::-1], BLOCKS[:, ::-1]] if channels == 3 else [BLOCKS] * 3)
    values = expected[..., ::-1][..., :channels].astype(np.uint16) * gain + offset
    values[5, 5] = 65535  # a hot pixel
    file = tmp_path / f"a{'.pgm' if (suffix, channels) == ('.ppm', 1) else suffix}"
    cv2.imwrite(str(file), values)
    assert (np.abs(read_image(file).astype(int) - expected) > 1).any(2).sum() == 1


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("levels", [(0, 0), (255, 255), (0, 255)])
def test_objects_stand_out_from_a_transparent_background(levels, mode, tmp_path):
    image = Image.new("RGBA", (40, 20))
    for left, level in zip((2, 22), levels, strict=True):
        image.paste((level, level, level, 255), (left, 5, left + 10, 15))
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / "a.png")
    pixels = read_image(tmp_path / "a.png")[..., 0].astype(int)
    assert (pixels[10, 5], pixels[10, 25]) == levels and all(abs(pixels[0, 0] - level) > 100 for level in levels)


@pytest.mark.parametrize("suffix", [".tif", ".gif"])
def test_every_page_is_predicted_and_none_is_labelled_by_guess(suffix, overfitted, tmp_path):
    pages = [Image.fromarray(np.roll(BLOCKS, 5 * page, 1)) for page in range(3)]
    file = tmp_path / f"stack{suffix}"
    pages[0].save(file, save_all=True, append_images=pages[1:])
    for (pixels, _), page in zip(read_pages(file), pages, strict=True):
        np.testing.assert_array_equal(pixels[..., 0], page)
    assert cli("predict", overfitted("mft") / "model_final.pth", file, "--out", tmp_path / "out", "--threshold", 0) == 0
    assert {item["frame"] for item in read_json(tmp_path / "out/predictions.json")} == {0, 1, 2}
    assert len(list(tmp_path.glob("out/stack-frame*.jpg"))) == 3
    with pytest.raises(ImageError, match="3 pages"):
        read_header(file)


def test_the_shared_deep_images_look_alike(shared):
    eight, *others = (read_image(file) for file in sorted((shared / "inputs/twelve-bit/input/images").iterdir()))
    assert all(np.ptp(other) >= np.ptp(eight) - 1 for other in others)
    assert all(np.corrcoef(other.mean(2).ravel(), eight.mean(2).ravel())[0, 1] > 0.98 for other in others)


def test_yolo_labels_on_the_stored_image_are_turned(tmp_path):
    yolo(tmp_path, {"train": [("a", (40, 24), [("thing", [4, 2, 14, 8])])]})
    stored = Image.open(tmp_path / "images/train/a.png")
    stored.getexif()[0x0112] = 6
    stored.save(tmp_path / "images/train/a.png", exif=stored.getexif())
    (item,) = open_dataset(tmp_path, exif="stored").split("train")[0]["annotations"]
    assert item["bbox"] == pytest.approx([16, 4, 22, 14])
