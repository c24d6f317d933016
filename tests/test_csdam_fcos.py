import math

import pytest
import torch
import torch.nn.functional as F
from detectron2 import model_zoo as stock_zoo
from detectron2.config import LazyCall, get_cfg, instantiate
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from helpers import build, random_boxes, randomise, sample
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import generalized_box_iou, sigmoid_focal_loss

from csdam_fcos import CSDAM, CSDAMFPN, add_csdam_fcos_config
from csdam_fcos.assignment import assign
from csdam_fcos.attention import SelfCalibration
from csdam_fcos.head import Level
from csdam_fcos.losses import fcos_losses
from pyradet.config import zoo_names
from pyradet.layers import DeformConv2d
from pyradet.modeling import Objects

STRIDES, LIMITS = (8, 16, 32, 64, 128), (16, 32, 64, 128)


def by_the_rule(objects, batch, shapes):
    """{location: (object, distances)}, one location and one object at a time."""
    chosen, location, bounds = {}, 0, (0, *LIMITS, math.inf)
    rows = list(zip(objects.boxes.tolist(), objects.images.tolist(), strict=True))
    for image in range(batch):
        for level, ((height, width), stride) in enumerate(zip(shapes, STRIDES, strict=True)):
            for cell in range(height * width):
                x, y, claims = (cell % width + 0.5) * stride, (cell // width + 0.5) * stride, []
                for index, ((x1, y1, x2, y2), owner) in enumerate(rows):
                    sides = (x - x1, y - y1, x2 - x, y2 - y)
                    central = max(abs(x - (x1 + x2) / 2), abs(y - (y1 + y2) / 2)) < 1.5 * stride
                    if (
                        owner == image
                        and central
                        and min(sides) > 0
                        and bounds[level] <= max(sides) <= bounds[level + 1]
                    ):
                        claims.append(((x2 - x1) * (y2 - y1), index, [side / stride for side in sides]))
                if claims:
                    chosen[location] = min(claims)[1:]
                location += 1
    return chosen


def scene(count, height, width, seed):
    torch.manual_seed(seed)
    boxes = (random_boxes(count, height, width) / 2).ceil() * 2  # even coordinates land on every boundary of the rule
    shapes = [(math.ceil(height / stride), math.ceil(width / stride)) for stride in STRIDES]
    return Objects(boxes, torch.randint(3, (count,)), torch.randint(2, (count,))), shapes


@given(st.sampled_from([0, 1, 5, 40]), st.integers(2, 200), st.integers(2, 200), st.integers(0, 99))
def test_assignment_follows_the_rule(count, height, width, seed):
    objects, shapes = scene(count, height, width, seed)
    result = assign(objects, 2, shapes, STRIDES, LIMITS)
    rows = list(zip(*(field[result.positive].tolist() for field in result[:3]), strict=True))
    expected = by_the_rule(objects, 2, shapes)
    assert len(rows) == len(expected) and {where: (index, sides) for where, index, sides in rows} == expected


def test_assignment_of_a_thousand_objects():
    objects, shapes = scene(1000, 97, 131, 0)
    result = assign(objects, 2, shapes, STRIDES, LIMITS)
    found = dict(zip(result.locations[result.positive].tolist(), result.objects[result.positive].tolist(), strict=True))
    assert found == {where: index for where, (index, _) in by_the_rule(objects, 2, shapes).items()}


def test_losses_are_fcoss():
    objects, shapes = scene(9, 100, 120, 1)
    levels = [Level(torch.randn(2, h * w, 3), 4 * torch.rand(2, h * w, 4), torch.randn(2, h * w)) for h, w in shapes]
    logits, distances, centreness = (torch.cat(parts, 1).flatten(0, 1) for parts in zip(*levels, strict=True))
    chosen = by_the_rule(objects, 2, shapes)
    where, target = list(chosen), torch.tensor([sides for _, sides in chosen.values()])
    labels = torch.zeros_like(logits)
    labels[where, objects.classes[[index for index, _ in chosen.values()]]] = 1
    left, top, right, bottom = target.T
    quality = (left.minimum(right) / left.maximum(right) * top.minimum(bottom) / top.maximum(bottom)).sqrt()
    sign = torch.tensor([-1, -1, 1, 1])
    giou = generalized_box_iou(distances[where] * sign, target * sign).diagonal()
    expected = {
        "loss_class": sigmoid_focal_loss(logits, labels, 0.25, 2, "sum") / len(where),
        "loss_box": ((1 - giou) * quality).sum() / quality.sum(),
        "loss_centreness": F.binary_cross_entropy_with_logits(centreness[where], quality),
    }
    torch.testing.assert_close(
        fcos_losses(levels, assign(objects, 2, shapes, STRIDES, LIMITS), objects.classes), expected
    )


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (13, 9)])
def test_csdam_starts_as_the_identity_and_then_attends(size):
    module, x = CSDAM(32), torch.randn(1, 32, *size)
    torch.testing.assert_close(module(x), x)
    weights = randomise(module)(x) / x
    assert ((weights > 0) & (weights < 2)).all() and weights.std() > 0


def test_spatial_attention_follows_equations_1_to_3():
    module, x = randomise(SelfCalibration(32)), torch.randn(2, 32, 8, 12)
    x1, x2 = x.chunk(2, 1)
    calibration = F.interpolate(module.f2(F.avg_pool2d(x1, 4)), scale_factor=4, mode="bilinear")
    expected = torch.cat([module.f4(module.f3(x1) * (x1 + calibration).sigmoid()), module.f1(x2)], 1)
    torch.testing.assert_close(module(x), expected)


@pytest.mark.parametrize("config", [name for name in zoo_names() if name.startswith("ablations/csdam")])
def test_every_ablation_row_trains(config):
    model = build(config, "model.backbone.bottom_up.width=4", "model.backbone.out_channels=32")
    sum(model([sample(64, 64, 2)]).values()).backward()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)
    row = config.removesuffix(".py").rpartition("_")[2]
    counts = [sum(isinstance(module, kind) for module in model.modules()) for kind in (CSDAM, DeformConv2d)]
    expected = {"fcos": [0, 0], "csdam": [1, 0], "dcn": [0, 30 + 2], "outputs": [1, 3]}
    assert counts == expected.get(row, [1, 30 + 2])


@pytest.mark.parametrize(
    ("config", "norm", "std"),
    [("csdam_fcos_R50.py", type(None), 0.01), ("finetune/csdam_fcos_R18.py", torch.nn.BatchNorm2d, 0.04)],
)
def test_the_fine_tuning_recipe_departs_from_fcoss_pyramid_and_start(config, norm, std):
    model = build(config, "model.backbone.bottom_up.width=4", "model.backbone.out_channels=64")
    assert {type(conv.norm) for conv in (*model.backbone.lateral_convs, *model.backbone.output_convs)} == {norm}
    spreads = [conv.weight.std().item() for conv in (model.head.class_tower[0], model.head.logits, model.head.box)]
    assert spreads == pytest.approx([std, 0.01, 0.01], rel=0.1)


def assert_trains_and_detects(model):
    assert isinstance(model.backbone, CSDAMFPN)
    with EventStorage():
        sum(model([sample(64, 96, 3)]).values()).backward()
    assert model.backbone.csdam.gain.grad.any()
    with torch.no_grad():
        assert model.eval()([sample(64, 96, 0)])[0]["instances"].image_size == (64, 96)


def test_neck_drops_into_stock_retinanet_through_yaml():
    cfg = stock_zoo.get_config("COCO-Detection/retinanet_R_50_FPN_1x.yaml")
    cfg.MODEL.BACKBONE.NAME, cfg.MODEL.DEVICE = "build_csdam_fpn_backbone", "cpu"
    assert_trains_and_detects(build_model(cfg))


def test_neck_drops_into_stock_retinanet_through_lazyconfig():
    model = stock_zoo.get_config("common/models/retinanet.py").model
    model.backbone = LazyCall(CSDAMFPN)(bottom_up=model.backbone.bottom_up)
    assert_trains_and_detects(instantiate(model))


def test_build_model_gives_the_lazyconfig_model():
    cfg = get_cfg()
    add_csdam_fcos_config(cfg)
    cfg.MODEL.DEVICE = "cpu"
    model = build_model(cfg)
    model.load_state_dict(build("csdam_fcos_R50.py").state_dict())
    assert_trains_and_detects(model)
