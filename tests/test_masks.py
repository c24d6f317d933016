import tracemalloc

import cv2
import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from detectron2.layers import paste_masks_in_image
from detectron2.structures import BitMasks
from helpers import random_boxes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as oracle

from pyradet.data import rle
from pyradet.data.augment import ColourJitter, Resize, SquareCrop
from pyradet.data.mapper import Mapper
from pyradet.data.masks import PatchMasks
from pyradet.modeling.outputs import BoxMasks


def paste(patch, left, top, height, width):
    whole = np.zeros((height, width), np.uint8)
    whole[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
    return whole


def encode(bitmap):
    encoded = oracle.encode(np.asfortranarray(bitmap))
    return encoded | {"counts": encoded["counts"].decode()}


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from([0, 0.02, 0.5, 1]), st.integers(0, 99))
def test_run_lengths_match_pycocotools(height, width, density, seed):
    rng = np.random.default_rng(seed)
    left, top = rng.integers(width) * (seed % 2), rng.integers(height) * (seed % 2)
    patch = rng.random((height - top, rng.integers(1, width - left + 1))) < density
    whole = paste(patch, left, top, height, width)
    assert rle.from_patch(patch, left, top, width, height) == encode(whole) == rle.clean(rle.Rle(**encode(whole)))
    np.testing.assert_array_equal(paste(*rle.to_patch(encode(whole), width, height), height, width), whole)


AUGMENTATIONS = [
    [Resize(long_side=260), T.RandomFlip(), ColourJitter(strength=0.1)],
    [Resize(long_side=64)],
    [
        SquareCrop(long_side=160, scale=[0.6, 1.4], fraction=0.8, overhang=0.2),
        T.RandomFlip(horizontal=False, vertical=True),
    ],
    [T.RandomCrop("relative", (0.6, 0.6)), SquareCrop(long_side=128, scale=[1.3, 1.4])],
    [T.RandomRotation([-40, 40], expand=False), T.ResizeShortestEdge(150)],
]


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """A red object as a polygon, a green one as RLE, a blue one with a box alone, and a crowd."""
    polygon = [[10, 12, 80, 20, 70, 60, 40, 45, 15, 100]]
    red = oracle.decode(oracle.frPyObjects(polygon, 120, 160))[..., 0]
    green = cv2.ellipse(np.zeros(red.shape, np.uint8), (115, 45), (35, 25), 30, 0, 360, 1, -1)
    blue = paste(np.ones((30, 60)), 80, 85, 120, 160)
    file = tmp_path_factory.mktemp("masks") / "a.png"
    Image.fromarray(np.dstack([red, green, blue]) * 255).save(file)
    objects = [
        {"bbox": rle.bounds(polygon), "segmentation": polygon, "category_id": 0, "iscrowd": 0},
        {"bbox": rle.bounds(encode(green)), "segmentation": encode(green), "category_id": 1, "iscrowd": 0},
        {"bbox": [80, 85, 140, 115], "category_id": 2, "iscrowd": 0},
        {"bbox": [0, 0, 160, 120], "segmentation": encode(red), "category_id": 3, "iscrowd": 1},
    ]
    return {"file_name": str(file), "width": 160, "height": 120, "annotations": objects}


@pytest.mark.parametrize("augmentations", AUGMENTATIONS)
@given(seed=st.integers(0, 99))
def test_boxes_and_masks_stay_on_their_objects(record, augmentations, seed):
    np.random.seed(seed)
    item = Mapper(augmentations=augmentations, is_train=True, use_masks=True)(record)
    image, instances = item["image"].numpy().astype(int), item["instances"]
    labels, kernel = instances.gt_classes.tolist(), np.ones((3, 3), np.uint8)
    assert 3 not in labels and instances.gt_masks.present().tolist() == [label != 2 for label in labels]
    for label in range(3):
        truth = (image[label] - np.delete(image, label, 0).max(0) > 110).astype(np.uint8)
        core, halo = cv2.erode(truth, kernel, borderValue=0), cv2.dilate(truth, kernel, iterations=2)
        if label not in labels:
            assert not cv2.erode(core, kernel).any()
            continue
        row = labels.index(label)
        x1, y1, x2, y2 = instances.gt_boxes.tensor[row].round().int().tolist()
        assert core[y1:y2, x1:x2].sum() == core.sum()
        if label < 2:
            mask = paste(*instances.gt_masks.patches[instances.gt_masks.index[row]], *truth.shape)
            assert (core > mask).sum() <= 2 and (mask > halo).sum() <= 6


def test_mask_targets_match_detectron2s():
    torch.manual_seed(0)
    patches = [((np.random.default_rng(i).random((20, 30)) < 0.6).astype(np.uint8), 5 + 9 * i, 7) for i in range(3)]
    index, boxes = torch.randint(3, (20,)), random_boxes(20, 40, 70)
    stock = BitMasks(np.stack([paste(*patch, 40, 70) for patch in patches]))[index].crop_and_resize(boxes, 14)
    assert (PatchMasks(patches)[index].crop_and_resize(boxes, 14) != stock).float().mean() < 1e-3


def test_pasting_matches_detectron2s():
    torch.manual_seed(0)
    grids, boxes = torch.rand(10, 28, 28), random_boxes(10, 150, 200)
    masks, stock = BoxMasks(grids, boxes, (150, 200)), paste_masks_in_image(grids, boxes, (150, 200))
    assert (masks.tensor != stock).sum() < 0.02 * stock.sum()
    np.testing.assert_array_equal(oracle.decode(masks.rles()).transpose(2, 0, 1), masks.tensor)
    assert torch.equal(masks[3], masks.tensor[3]) and len(masks[2:5]) == 3


def test_masks_are_encoded_without_an_image_sized_array():
    corners = torch.rand(300, 2) * 3500
    masks = BoxMasks(torch.ones(300, 28, 28), torch.cat([corners, corners + 300], 1), (4000, 6000))
    tracemalloc.start()
    encoded = masks.rles()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 6000 and oracle.area(encoded[0]) == pytest.approx(300**2, rel=0.02)
