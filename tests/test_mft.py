import math

import pytest
import torch
import torch.nn.functional as F
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from helpers import build, random_boxes, randomise, sample
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import generalized_box_iou_loss

from mft import LogBoxes, add_mft_config
from mft.targets import draw_heatmap, gaussian_radius, heatmap_loss
from pyradet.config import load_config, zoo_names
from pyradet.inference.torch_runtime import TorchRuntime
from pyradet.layers import DeformConv2d, giou_loss

NARROW = ["model.backbone.bottom_up.width=8", "model.backbone.channels=[16,16,8]", "model.hidden=8"]


def radius_by_three_roots(width, height, overlap=0.7):
    cases = [
        (1, height + width, width * height * (1 - overlap) / (1 + overlap)),
        (4, 2 * (height + width), (1 - overlap) * width * height),
        (4 * overlap, -2 * overlap * (height + width), (overlap - 1) * width * height),
    ]
    return int(min((b + math.sqrt(b * b - 4 * a * c)) / 2 for a, b, c in cases))


def test_radius_is_centernets():
    sizes = torch.cartesian_prod(torch.arange(1.0, 129), torch.arange(1.0, 129))
    assert gaussian_radius(sizes - 0.4).tolist() == [radius_by_three_roots(*size) for size in sizes.tolist()]


@given(st.integers(0, 12), st.integers(0, 99))
def test_heatmap_and_loss_follow_equation_1(count, seed):
    torch.manual_seed(seed)
    images, classes, cells = torch.randint(2, (count,)), torch.randint(2, (count,)), torch.randint(5, (count, 2))
    sizes, logits = torch.rand(count, 2) * 20, 3 * torch.randn(2, 2, 6, 7)
    target = torch.zeros_like(logits)
    for image, label, (cx, cy), size in zip(images, classes, cells.tolist(), sizes.ceil().tolist(), strict=True):
        radius = radius_by_three_roots(*size)
        for y in range(max(0, cy - radius), min(6, cy + radius + 1)):
            for x in range(max(0, cx - radius), min(7, cx + radius + 1)):
                value = math.exp(-((x - cx) ** 2 + (y - cy) ** 2) / (2 * ((2 * radius + 1) / 6) ** 2))
                target[image, label, y, x] = max(value, target[image, label, y, x])
    torch.testing.assert_close(draw_heatmap(logits.shape, images * 2 + classes, cells, sizes), target)
    p = logits.requires_grad_().double().sigmoid()
    terms = torch.where(target == 1, (1 - p) ** 2 * p.log(), (1 - target) ** 4 * p**2 * (1 - p).log())
    expected, actual = (
        -terms.sum().float() / max(1, (target == 1).sum()),
        heatmap_loss(logits, images, classes, cells, sizes),
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, logits) for loss in (actual, expected)), rtol=1e-4, atol=1e-5
    )


def dense_outputs(model, images):
    """Equations 4 to 6 as written, with size and offset at every cell."""
    head, features = model.heatmap_head, model.backbone((images - model.pixel_mean) / model.pixel_std)
    features["mrf"] = torch.cat([conv(features["f3"]).relu() for conv in head.mrf.convs], 1)
    maps = [head.logits[name](head.hidden[name](features[name]).relu()) for name in ("f1", "f2", "f3", "mrf")]
    fused = sum(
        w * F.interpolate(p, maps[0].shape[2:], mode="bilinear") for w, p in zip(head.weights, maps, strict=True)
    )
    return fused.sigmoid(), model.box_head.size["f1"](features["f1"]), model.box_head.offset["f1"](features["f1"])


@pytest.mark.parametrize("deformable", [False, True])
@torch.no_grad()
def test_folded_sparse_inference_equals_the_dense_equations(deformable):
    model = randomise(
        build("mft_R18.py", *NARROW, "dataset.num_classes=5", f"model.backbone.deformable={deformable}")
    ).eval()
    model.box_head.size["f1"].out.bias += 3
    images = torch.randint(256, (1, 3, 96, 128), dtype=torch.uint8)
    heat, size, offset = (output[0] for output in dense_outputs(model, images))
    scores, index = (heat * (heat == F.max_pool2d(heat, 3, 1, 1))).flatten().topk(20)
    labels, y, x = torch.unravel_index(index, heat.shape)
    centre, half = torch.stack([x, y]) + offset[:, y, x], size[:, y, x] / 2
    boxes = (4 * torch.cat([centre - half, centre + half]).T).clamp(torch.tensor(0), torch.tensor([128, 96] * 2))
    outputs = TorchRuntime(model, None, "cpu").infer(images.permute(0, 2, 3, 1).numpy())
    found = [torch.from_numpy(output[0, :20]) for output in outputs]
    torch.testing.assert_close(found, [boxes, scores, labels], atol=1e-3, rtol=0)


def test_size_and_offset_losses_follow_equations_2_and_3():
    model, item = randomise(build("mft_R18.py", *NARROW, "dataset.num_classes=3")), sample(64, 96, 7)
    losses, (_, size, offset) = model([item]), dense_outputs(model, item["image"][None])
    boxes = item["instances"].gt_boxes
    centres = boxes.get_centers() / 4
    x, y = centres.long().T
    sizes = (boxes.tensor[:, 2:] - boxes.tensor[:, :2]) / 4
    torch.testing.assert_close(losses["loss_size"], 0.1 * F.l1_loss(size[0, :, y, x].T, sizes))
    torch.testing.assert_close(losses["loss_offset"], F.l1_loss(offset[0, :, y, x].T, centres.frac()))


@pytest.mark.parametrize(("config", "millions"), [("mft_R18.py", 15.5), ("ablations/mft_table1_centernet.py", 14.4)])
def test_parameter_counts(config, millions):
    assert sum(p.numel() for p in build(config, "dataset.num_classes=80").parameters()) / 1e6 == pytest.approx(
        millions, abs=0.06
    )


@pytest.mark.parametrize("config", [name for name in zoo_names() if name.startswith("ablations/mft")])
def test_every_ablation_row_trains_all_its_parameters(config):
    model = build(config, *NARROW)
    sum(model([sample(64, 64, 2), sample(64, 64, 1)]).values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    learned = "heatmap_head.weights" in dict(model.named_parameters())
    assert learned == config.endswith(("lws.py", "learned.py"))


@given(seed=st.integers(0, 999))
def test_giou_is_torchvisions(seed):
    generator = torch.Generator().manual_seed(seed)
    first, second = (random_boxes(40, 50, 50, generator).requires_grad_() for _ in range(2))
    losses = [loss(first, second) for loss in (giou_loss, generalized_box_iou_loss)]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), first) for loss in losses))


@given(seed=st.integers(0, 999))
def test_log_boxes_follow_their_equations(seed):
    torch.manual_seed(seed)
    centres, sizes, raw = torch.rand(3, 2) * 30, 1 + torch.rand(3, 2) * 40, torch.randn(3, 25, 4)
    coder = LogBoxes(weight=5.0)
    cells = coder.supervised(centres, sizes)
    grid = [(i, j) for i in range(-2, 3) for j in range(-2, 3)]
    total = 0
    for n, ((cx, cy), (w, h)) in enumerate(zip(centres.tolist(), sizes.tolist(), strict=True)):
        truth = torch.tensor([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2])
        for s, (i, j) in enumerate(grid):
            x, y = math.floor(cx + 0.07 * i * w), math.floor(cy + 0.07 * j * h)
            assert cells[n, s].tolist() == [x, y]
            width, height = (8 * math.exp(value) for value in raw[n, s, :2].tolist())
            x, y = x + 0.5 + raw[n, s, 2] * width / 4, y + 0.5 + raw[n, s, 3] * height / 4
            box = torch.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
            torch.testing.assert_close(coder.decode(raw, cells)[n, s], box, atol=1e-3, rtol=1e-4)
            total += math.exp(-(i * i + j * j) / 4) * generalized_box_iou_loss(box[None], truth[None]).item()
    expected = 5 * total / sum(math.exp(-(i * i + j * j) / 4) for i, j in grid) / 3
    assert coder.losses(raw, cells, centres, sizes)["loss_box"].item() == pytest.approx(expected, rel=1e-4)


def test_recipes_are_the_papers():
    coco, voc = load_config("mft_R18.py"), load_config("mft_R18_voc.py")
    assert coco.train.max_iter * coco.dataloader.train.total_batch_size / 118_287 == pytest.approx(140, abs=0.01)
    assert (coco.optimizer.lr.lr, voc.optimizer.lr.lr) == (2.5e-4, 1.25e-4)
    assert sum(isinstance(module, DeformConv2d) for module in build("mft_R18.py", *NARROW).modules()) == 3
    assert [round(70 * share) for share in voc.lr_multiplier.milestones] == [45, 60]


def test_build_model_gives_the_lazyconfig_model():
    cfg = get_cfg()
    add_mft_config(cfg)
    cfg.MODEL.DEVICE = "cpu"
    model, lazy, inputs = build_model(cfg).eval(), build("mft_R18.py").eval(), [sample(64, 64, 0)]
    model.load_state_dict(lazy.state_dict())
    with torch.no_grad():
        torch.testing.assert_close(model.infer(inputs[0]["image"][None]), lazy.infer(inputs[0]["image"][None]))
