"""Weights and numbers that would load, or train, and be wrong."""

import shutil

import pytest
import torch
from detectron2.data.datasets import load_coco_json
from detectron2.utils.events import EventStorage
from helpers import DETECTORS, ROOT, TINY, build, cli, randomise, sample, tiny, train, weights
from writers import coco

from pyradet.checkpoint.format import Checkpoint
from pyradet.checkpoint.initial import initialise
from pyradet.data.dataset import open_dataset
from pyradet.data.mapper import Mapper
from pyradet.engine.schedule import fill_momentum
from pyradet.errors import UserError

CLASSES = ["circle", "square", "triangle"]
PAPER = ROOT / "tests/released/mft_paper.pth"
PAPERS_SHAPE = ["model.backbone.bottom_up.width=4", "model.backbone.channels=[16,16,16]", "model.hidden=8"]
PAPERS_SHAPE += [
    "model.backbone.deformable=True",
    "model.mismatch=['f2']",
    "model.msh_scales=2",
    "model.second_look=None",
]


def test_box_outputs_that_mean_something_else_start_afresh():
    model = tiny("mft", *PAPERS_SHAPE)
    new = initialise(model, str(PAPER), CLASSES)
    assert {name.split(".")[-2] for name in new} == {"out"} and len(new) == 8
    boxes = model.eval()([sample(72, 96, 0)])[0]["instances"].pred_boxes
    assert boxes.area().max() < 40**2


def test_a_run_is_not_resumed_as_another_model(shapes, tmp_path, capsys):
    assert train("mft", shapes, tmp_path, "model.second_look=None") == 0
    options = [*TINY, *DETECTORS["mft"], "model.backbone.deformable=False", f"train.output_dir={tmp_path}"]
    assert cli("train", "--config-file", "mft_R18.py", "--data", shapes, *options, "--resume") == 2
    assert "LogBoxes" in capsys.readouterr().err


def test_a_bare_state_dict_must_say_that_it_is_rgb(overfitted, tmp_path):
    torch.save({"model": weights(overfitted("improved_fpn") / "model_final.pth")}, tmp_path / "bare.pth")
    for stated in (None, "BGR"):
        with pytest.raises(UserError, match="expect BGR"):
            initialise(tiny("improved_fpn"), str(tmp_path / "bare.pth"), CLASSES, stated)
    assert initialise(tiny("improved_fpn"), str(tmp_path / "bare.pth"), CLASSES, "RGB") == []


def test_a_checkpoint_needs_its_own_normalisation(overfitted):
    with pytest.raises(UserError, match="expect model.pixel_std"):
        initialise(tiny("mft", "model.pixel_std=[1,1,1]"), str(overfitted("mft") / "model_final.pth"), CLASSES)


@pytest.mark.parametrize(
    ("name", "plain", "deformable"),
    [
        ("mft", [], ["model.backbone.deformable=True"]),
        (
            "csdam_fcos",
            ["model.backbone.deformable=None"],
            ["model.backbone.deformable=stages", "model.deformable_towers=True"],
        ),
    ],
)
def test_plain_kernels_give_the_same_output_in_deformable_layers(name, plain, deformable, tmp_path):
    before, after = randomise(tiny(name, *plain)).eval(), tiny(name, *deformable).eval()
    torch.save(before.state_dict(), tmp_path / "plain.pth")
    initialise(after, str(tmp_path / "plain.pth"), CLASSES, "RGB")
    images = torch.rand(1, 3, 64, 64) * 255
    with torch.no_grad():
        torch.testing.assert_close(after.backbone(images), before.backbone(images), atol=1e-2, rtol=1e-3)
    torch.save(after.state_dict(), tmp_path / "deformable.pth")
    with pytest.raises(UserError, match="do not fit this model, at .*sampling"):
        initialise(before, str(tmp_path / "deformable.pth"), CLASSES, "RGB")


def test_a_runs_config_follows_another_dataset_and_size(name, overfitted, tmp_path):
    config = shutil.copy(overfitted(name) / "config.yaml", tmp_path)
    options = ["train.max_iter=1", "image_size.long_side=64", f"train.output_dir={tmp_path / 'run'}"]
    assert cli("train", "--config-file", config, "--data", coco(tmp_path / "data"), *options) == 0
    final = Checkpoint.read(tmp_path / "run/model_final.pth")
    assert final.card.classes == ["cat", "dog"]
    assert all(
        len(final.model[key]) in (2, 3, 8) for key in final.model if key.startswith(final.build("").class_layers)
    )
    assert "long_side: 96" not in (tmp_path / "run/config.yaml").read_text()


def test_fused_sgd_survives_a_skipped_first_step_and_parameters_that_join_later():
    ends = []
    for fused in (False, True):
        early, late = torch.nn.Parameter(torch.ones(999)), torch.nn.Parameter(torch.ones(999))
        optimizer = torch.optim.SGD([early, late], lr=0.1, momentum=0.9, fused=fused)
        fill_momentum(optimizer)
        scaler = torch.amp.GradScaler("cpu")
        for loss in (lambda a, _: a * torch.inf, lambda a, _: a**2, lambda a, b: a * b, lambda a, b: a * b):
            scaler.scale(loss(early, late).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        ends.append([early, late])
    torch.testing.assert_close(*ends)


def test_roi_align_gets_exact_boxes_in_bfloat16(monkeypatch):
    from detectron2.layers import ROIAlign

    seen, forward = [], ROIAlign.forward
    monkeypatch.setattr(ROIAlign, "forward", lambda self, x, rois: seen.append(x.dtype) or forward(self, x, rois))
    model = build("finetune/improved_fpn_R18.py", *TINY, *DETECTORS["improved_fpn"], "dataset.has_masks=False")
    with EventStorage(), torch.autocast("cpu", torch.bfloat16):
        model.train()([sample(160, 160, 3)])
        model.eval()([sample(160, 160, 0)])
    assert set(seen) == {torch.float32}  # it casts the boxes to this


def test_the_mapper_reads_detectron2s_own_records(shapes):
    theirs = load_coco_json(str(shapes / "annotations/instances_train.json"), str(shapes / "train"))
    mapper = Mapper(augmentations=[], is_train=True, use_masks=True)
    for record, ours in zip(theirs, open_dataset(shapes).split("train"), strict=True):
        found, expected = mapper(record)["instances"], mapper(ours)["instances"]
        torch.testing.assert_close(found.gt_boxes.tensor, expected.gt_boxes.tensor)
        assert found.gt_masks.present().all()
