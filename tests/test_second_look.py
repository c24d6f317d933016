"""The second look: where it samples, what it starts as, and what it learns."""

import torch
from helpers import random_boxes
from torchvision.ops import box_iou, roi_align

from pyradet.modeling import Objects, SecondLook


def module(**options):
    torch.manual_seed(0)
    return SecondLook(in_features=["fine"], channels=[3], stride=4, num_classes=2, width=8, hidden=64, **options)


def test_it_samples_as_roi_align_does_on_the_enlarged_box():
    feature = torch.randn(2, 8, 40, 50)
    boxes = 50 + random_boxes(10, 60, 100).view(2, 5, 4)
    margins = (boxes[..., 2:] - boxes[..., :2]) / 4
    enlarged = boxes + torch.cat([-margins, margins], 2)
    expected = roi_align(feature, list(enlarged), 8, spatial_scale=1 / 4, sampling_ratio=1, aligned=True)
    torch.testing.assert_close(module()._sample(feature, boxes), expected, atol=1e-4, rtol=0)


def test_it_starts_by_keeping_the_boxes_and_their_order():
    boxes = random_boxes(6, 64, 64)[None]
    scores = torch.tensor([[0.9, 0.7, 0.5, 0.2, 0.1, 0.0]])
    moved, rescored = module().eval()({"fine": torch.randn(1, 3, 16, 16)}, boxes, scores, torch.randint(2, (1, 6)))
    assert torch.equal(moved, boxes) and (rescored.diff() < 0).all() and rescored[0, -1] == 0


def scene(count):
    """One rectangle in each image, drawn in its class's channel."""
    corners = torch.randint(3, 8, (count, 2))
    cells = torch.cat([corners, corners + torch.randint(6, 12, (count, 2))], 1)
    classes = torch.randint(2, (count,))
    feature = torch.zeros(count, 3, 24, 24)
    for image, (left, top, right, bottom) in enumerate(cells):
        feature[image, classes[image], top:bottom, left:right] = 1
    return {"fine": feature}, Objects(4.0 * cells, classes, torch.arange(count))


def test_it_learns_to_tighten_boxes_and_to_doubt_wrong_ones():
    look = module()
    optimizer = torch.optim.Adam(look.parameters(), 3e-3)
    for _ in range(150):
        features, objects = scene(4)
        sum(look.losses(features, random_boxes(32, 96, 96).view(4, 8, 4), objects).values()).backward()
        optimizer.step()
        optimizer.zero_grad()

    features, objects = scene(20)
    loose = objects.boxes + torch.tensor([-4.0, 3, 4, 5])
    boxes = torch.stack([loose, loose, loose + 45], 1)
    classes = torch.stack([objects.classes, 1 - objects.classes, objects.classes], 1)
    moved, scores = look.eval()(features, boxes, torch.ones(20, 3), classes)
    assert box_iou(moved[:, 0], objects.boxes).diag().mean() > box_iou(loose, objects.boxes).diag().mean() + 0.15
    assert (scores[:, 0] > 2 * scores[:, 1:].amax(1)).all()


def test_images_without_objects_teach_only_the_background():
    nothing = Objects(torch.zeros(0, 4), torch.zeros(0, dtype=torch.int64), torch.zeros(0, dtype=torch.int64))
    losses = module().losses({"fine": torch.randn(2, 3, 16, 16)}, random_boxes(8, 64, 64).view(2, 4, 4), nothing)
    assert losses["loss_look_box"] == 0 and 0 < losses["loss_look_class"] < 2
