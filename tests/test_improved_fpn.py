import json
import logging
import pickle
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2 import model_zoo as stock_zoo
from detectron2.config import instantiate
from detectron2.modeling import FPN, build_model
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from detectron2.utils.events import EventStorage
from helpers import assert_same_detections, build, cli, randomise, read_json, sample, train

import pyradet
from improved_fpn import ImprovedFPN
from pyradet.checkpoint.adapters.common import COCO_CLASSES
from pyradet.checkpoint.initial import initialise
from pyradet.data.synthetic import draw_scene
from pyradet.errors import UserError
from pyradet.modeling import resnet

FEATURES = ["res2", "res3", "res4", "res5"]


def neck(**options):
    return ImprovedFPN(resnet(depth=18, width=8), FEATURES, 8, top_block=LastLevelMaxPool(), **options).eval()


def test_neck_starts_as_the_plain_fpn():
    module, x = neck(), torch.randn(1, 3, 64, 96)
    torch.testing.assert_close(module(x), FPN.forward(module, x))


def test_neck_follows_the_papers_passes():
    module, x = randomise(neck(rpn_sigmoid=True)), torch.randn(1, 3, 64, 96)
    for merge in (*module.upward, *module.downward):
        torch.nn.init.ones_(merge.gate)
    p, n, m = FPN.forward(module, x), {}, {}
    n[2] = p["p2"]
    for level in (2, 3, 4):
        n[level + 1] = module.upward[level - 2].conv(module.downsample[level - 2](n[level]) + p[f"p{level + 1}"])
    m[5] = module.turn(n[5])
    for level in (5, 4, 3):
        m[level - 1] = module.downward[level - 3].conv(F.interpolate(m[level], scale_factor=2) + n[level - 1])
    m[6] = m[5][:, :, ::2, ::2]
    expected = {f"p{level}": m[level] for level in m} | {f"p{level}_sigmoid": m[level].sigmoid() for level in m}
    torch.testing.assert_close(module(x), expected)
    assert module.output_shape().keys() == expected.keys()


def test_papers_config_pads_and_gives_the_sigmoid_to_the_rpn_alone():
    narrow = ["model.backbone.bottom_up.width=4", "model.backbone.out_channels=4", "dataset.has_masks=False"]
    model, seen = build("improved_fpn_R101.py", *narrow), []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with EventStorage():
        model([sample(48, 64, 2)])
    assert seen[0].shape == (1, 3, 1024, 1024) and not seen[0][..., 48:, :].any()
    assert all(name.endswith("_sigmoid") for name in model.proposal_generator.in_features)
    assert model.roi_heads.box_in_features == ["p2", "p3", "p4", "p5"]
    assert type(build("ablations/improved_fpn_plain_fpn.py", *narrow).backbone) is FPN


@pytest.mark.parametrize(
    "config", ["COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml", "COCO-Detection/retinanet_R_50_FPN_1x.yaml"]
)
def test_neck_drops_into_yaml_models(config):
    cfg = stock_zoo.get_config(config)
    cfg.MODEL.DEVICE = "cpu"
    stock = build_model(cfg)
    cfg.MODEL.BACKBONE.NAME = "build_improved_fpn_backbone"
    model, x = build_model(cfg), torch.randn(1, 3, 64, 64)
    assert not model.load_state_dict(stock.state_dict(), strict=False).unexpected_keys
    torch.testing.assert_close(model.backbone(x), stock.backbone(x))


def test_neck_drops_into_a_lazyconfig_model():
    backbone = stock_zoo.get_config("common/models/mask_rcnn_fpn.py").model.backbone
    backbone._target_ = ImprovedFPN
    assert list(instantiate(backbone)(torch.randn(1, 3, 64, 64))) == ["p2", "p3", "p4", "p5", "p6"]


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """Detectron2's own Mask R-CNN R50, with weights that detect something, saved as its zoo saves them."""
    cfg = stock_zoo.get_config("COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x.yaml")
    cfg.MODEL.DEVICE = "cpu"
    torch.manual_seed(0)
    model = build_model(cfg).eval()
    with torch.no_grad():
        model.backbone.bottom_up.stem.conv1.weight /= 50
        for key, buffer in model.named_buffers():
            if key.endswith("conv3.norm.weight"):
                buffer.fill_(0.3)
        for layer in (model.roi_heads.box_predictor.cls_score, model.roi_heads.mask_head.predictor):
            layer.weight.normal_(std=0.1)
    file = tmp_path_factory.mktemp("zoo") / "model_final_abcdef.pkl"
    arrays = {key: tensor.numpy() for key, tensor in model.state_dict().items()}
    file.write_bytes(pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}, protocol=4))
    return model, file


def test_starts_at_the_stock_models_predictions(stock):

    reference, file = stock
    model = build("finetune/improved_fpn_R50.py", "dataset.max_detections=100").eval()
    new = initialise(model, str(file), COCO_CLASSES)
    assert {key.split(".")[1] for key in new} == {"downsample", "upward", "turn", "downward"}
    image = torch.from_numpy(draw_scene(np.random.default_rng(0), 150, 110)[0]).permute(2, 0, 1)
    inputs = [{"image": image, "height": 220, "width": 300}]
    with torch.no_grad():
        expected, found = reference(inputs)[0]["instances"], model(inputs)[0]["instances"]
    assert len(expected) > 20
    assert_same_detections(found, expected, atol=1e-4)
    assert (
        expected.pred_masks.any()
        and (found.pred_masks.tensor != expected.pred_masks).sum() < 0.002 * expected.pred_masks.sum()
    )


def test_the_zoos_entry_is_the_stock_model(stock, tmp_path, monkeypatch):
    reference, file = stock
    monkeypatch.setenv("PYRADET_CACHE", str(tmp_path))
    monkeypatch.setattr("pyradet.checkpoint.zoo.assembly.resolve", lambda *_, **__: file)
    inputs = [{"image": torch.from_numpy(draw_scene(np.random.default_rng(0), 150, 110)[0]).permute(2, 0, 1)}]
    with torch.no_grad():
        found = pyradet.model_zoo.get("improved_fpn_R50.py", trained=True, device="cpu")(inputs)[0]["instances"]
        assert_same_detections(found, reference(inputs)[0]["instances"], atol=1e-4)


def test_cocos_car_and_person_start_as_they_were(stock):
    reference, file = stock
    model = build("finetune/improved_fpn_R50.py", "dataset.num_classes=3")
    initialise(model, str(file), ["car", "forklift", "person"])
    own, coco = model.roi_heads, reference.roi_heads
    assert torch.equal(own.box_predictor.cls_score.weight[[0, 2, 3]], coco.box_predictor.cls_score.weight[[2, 0, 80]])
    assert torch.equal(own.box_predictor.bbox_pred.weight[:4], coco.box_predictor.bbox_pred.weight[8:12])
    assert torch.equal(own.mask_head.predictor.weight[2], coco.mask_head.predictor.weight[0])


@pytest.mark.parametrize("count", [3, 80])
def test_only_class_layers_start_afresh_for_other_classes(stock, count, caplog):
    reference, file = stock
    model = build("finetune/improved_fpn_R50.py", f"dataset.num_classes={count}")
    with caplog.at_level(logging.INFO):
        initialise(model, str(file), [f"part {index}" for index in range(count)])
    own = model.state_dict()
    changed = {
        key.rpartition(".")[0] for key, tensor in reference.state_dict().items() if not torch.equal(own[key], tensor)
    }
    assert changed == {
        f"roi_heads.{layer}" for layer in ("box_predictor.cls_score", "box_predictor.bbox_pred", "mask_head.predictor")
    }
    assert "carry over: none. New: part 0" in caplog.text


def test_zoo_weights_are_refused_by_an_rgb_model(stock):
    with pytest.raises(UserError, match="expect BGR"):
        initialise(build("finetune/improved_fpn_R18.py"), str(stock[1]), ["a"])


def test_trains_boxes_on_data_without_masks(shapes, tmp_path, capsys):

    data = shutil.copytree(shapes, tmp_path / "data")
    for file in (data / "annotations").iterdir():
        content = read_json(file)
        for annotation in content["annotations"]:
            del annotation["segmentation"]
        file.write_text(json.dumps(content))
    assert train("improved_fpn", data, tmp_path / "run") == 0
    assert "no masks, so only boxes are trained" in capsys.readouterr().out
    assert read_json(tmp_path / "run" / "results.json").keys() == {"bbox", "voc"}
    assert cli("predict", tmp_path / "run" / "model_final.pth", data / "val", "--out", tmp_path / "drawn") == 0


def test_trains_on_roboflow_polygons(shared, tmp_path):
    assert train("improved_fpn", shared / "facade", tmp_path) == 0
    assert len([key for key in read_json(tmp_path / "results.json")["segm"] if key.startswith("AP-")]) == 10
