"""Other projects' weights give, in our models, what they gave in their own. The weights here are random."""

import pickle
import re

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling.backbone.resnet import BasicStem, ResNet
from helpers import build, randomise
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.ops import box_iou, deform_conv2d

import pyradet
from pyradet import model_zoo
from pyradet.checkpoint.adapters.common import COCO_CLASSES
from pyradet.checkpoint.initial import initialise
from pyradet.errors import UserError
from pyradet.modeling.detector import trunk_of

CENTERNET_MEAN = torch.tensor([0.40789654, 0.44719302, 0.47026115]).view(3, 1, 1)
CENTERNET_STD = torch.tensor([0.28863828, 0.27408164, 0.27809835]).view(3, 1, 1)


def torchvisions_fcos():
    torch.manual_seed(0)
    model = torchvision.models.detection.fcos_resnet50_fpn(
        weights=None, weights_backbone=None, min_size=160, max_size=224
    )
    with torch.no_grad():
        for key, tensor in model.state_dict().items():
            if key.endswith("bn3.weight"):
                tensor.fill_(0.3)
        model.head.classification_head.cls_logits.weight.normal_(std=0.03)
        categories = torchvision.models.detection.FCOS_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
        unused = [row for row, name in enumerate(categories) if name in ("N/A", "__background__")]
        model.head.classification_head.cls_logits.bias[unused] = -30
        model.head.regression_head.bbox_reg.bias.fill_(2.5)
    return model.eval(), categories


@pytest.mark.parametrize("names", ["as published", "as saved today"])
def test_the_zoos_fcos_gives_torchvisions_detections(names, tmp_path, monkeypatch):
    reference, categories = torchvisions_fcos()
    state = reference.state_dict()
    if names == "as published":
        state = {re.sub(r"(_blocks\.\d)\.0\.", r"\1.", key): tensor for key, tensor in state.items()}
    torch.save(state, tmp_path / "fcos.pth")
    monkeypatch.setenv("PYRADET_CACHE", str(tmp_path))
    monkeypatch.setattr("pyradet.checkpoint.zoo.assembly.resolve", lambda *_, **__: tmp_path / "fcos.pth")

    pixels = torch.randint(256, (3, 160, 224), dtype=torch.uint8)  # neither side divides by 128
    with torch.no_grad():
        expected = reference([pixels / 255])[0]
        found = model_zoo.get("csdam_fcos_R50.py", trained=True, device="cpu")([{"image": pixels}])[0]["instances"]
    assert len(found) == len(expected["scores"]) == 100
    torch.testing.assert_close(found.scores, expected["scores"], atol=1e-4, rtol=0)
    overlaps = box_iou(expected["boxes"], found.pred_boxes.tensor)
    for row, label in enumerate(expected["labels"]):
        same_class = found.pred_classes == COCO_CLASSES.index(categories[label])
        assert overlaps[row][same_class].max() > 0.999
    assert pyradet.load("csdam_fcos_coco", runtime="torch").classes == COCO_CLASSES


def test_the_stretched_grid_is_torchvisions_on_every_level():
    reference, _ = torchvisions_fcos()
    images = torch.zeros(1, 3, 160, 224)
    model = build("csdam_fcos_R50.py", "model.stretched_grid=True")
    with torch.no_grad():
        maps = list(reference.backbone(images).values())
        anchors = reference.anchor_generator(reference.transform(list(images))[0], maps)[0]
    centres = []
    for level, (across, down) in zip(maps, model._spacings(images, maps), strict=True):
        centres += [[x * across, y * down] for y in range(level.shape[2]) for x in range(level.shape[3])]
    assert ((anchors[:, :2] + anchors[:, 2:]) / 2).tolist() == centres


class Dcn(nn.Conv2d):
    def __init__(self, before, after):
        super().__init__(before, after, 3, padding=1)
        self.conv_offset_mask = nn.Conv2d(before, 27, 3, padding=1)

    def forward(self, x):
        offsets, mask = self.conv_offset_mask(x).split([18, 9], 1)
        return deform_conv2d(x, offsets, self.weight, self.bias, padding=1, mask=mask.sigmoid())


def centernet(classes):
    """`resdcn_18`'s layers, under its names."""
    model = torchvision.models.resnet18()
    del model.fc
    layers = []
    for before, after in ((512, 256), (256, 128), (128, 64)):
        layers += [Dcn(before, after), nn.BatchNorm2d(after), nn.ReLU()]
        layers += [nn.ConvTranspose2d(after, after, 4, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
    model.deconv_layers = nn.Sequential(*layers)
    for head, width in (("hm", classes), ("wh", 2), ("reg", 2)):
        model.add_module(head, nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, width, 1)))
    return randomise(model).eval()


def test_mft_starts_as_centernet(tmp_path):
    torch.manual_seed(0)
    reference = centernet(80)
    torch.save({"epoch": 140, "state_dict": reference.state_dict()}, tmp_path / "ctdet.pth")
    with pytest.raises(UserError, match="expect BGR") as refusal:
        initialise(build("mft_R18.py"), str(tmp_path / "ctdet.pth"), COCO_CLASSES)
    cure = re.findall(r"model\.\w+=(?:'[^']*'|\w+)", str(refusal.value).partition(". Set ")[2])
    model = build("mft_R18.py", *(override.replace("'", "") for override in cure)).eval()
    new = initialise(model, str(tmp_path / "ctdet.pth"), COCO_CLASSES)
    assert "heatmap_head.weights" in new and "backbone.ecf.0.weight" in new

    pixels = torch.randint(256, (1, 3, 96, 128))
    with torch.no_grad():
        x = (pixels / 255 - CENTERNET_MEAN) / CENTERNET_STD
        for layer in ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4", "deconv_layers"):
            x = getattr(reference, layer)(x)
        heat = reference.hm(x)[0].sigmoid()
        scores, index = (heat * (heat == F.max_pool2d(heat, 3, 1, 1))).flatten().topk(20)
        classes, rows, columns = torch.unravel_index(index, heat.shape)
        centres = torch.stack([columns, rows], 1) + reference.reg(x)[0, :, rows, columns].T
        sizes = reference.wh(x)[0, :, rows, columns].T
        expected = 4 * torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        found = model.detect((pixels - model.pixel_mean) / model.pixel_std, (96, 128))
    torch.testing.assert_close([part[0, :20] for part in found], [expected, scores, classes], atol=1e-3, rtol=1e-3)


def test_a_centernet_of_unknown_input_is_refused(tmp_path):
    torch.save({"state_dict": centernet(3).state_dict()}, tmp_path / "own.pth")
    with pytest.raises(UserError, match="own.pth.*3 classes"):
        initialise(build("mft_R18.py"), str(tmp_path / "own.pth"), ["a"])


def assert_same_features(model, reference):
    images = torch.randn(1, 3, 64, 64)
    with torch.no_grad():
        expected = reference(images)["res5"]
        torch.testing.assert_close(
            trunk_of(model.eval())[1](images)["res5"], expected, atol=1e-4 * expected.max(), rtol=0
        )


def test_detrs_trunk(tmp_path):
    stock = randomise(torchvision.models.resnet50()).eval()
    state = {f"model.backbone.conv_encoder.model.{key}": tensor for key, tensor in stock.state_dict().items()}
    safetensors.torch.save_file(state, tmp_path / "a.safetensors")
    with pytest.raises(UserError, match="do not fit this model, at .*encoder"):
        initialise(build("finetune/mft_accurate.py"), str(tmp_path / "a.safetensors"), ["a"])
    model = build("mft_R50.py")
    initialise(model, str(tmp_path / "a.safetensors"), ["a"])
    assert_same_features(model, create_feature_extractor(stock, {"layer4": "res5"}))


def caffe2_name(name):
    name = re.sub(r"(res\d)\.(\d)\.conv(\d)", lambda m: f"{m[1]}_{m[2]}_branch2{'abc'[int(m[3]) - 1]}", name)
    name = re.sub(r"(res\d)\.0\.shortcut", r"\1_0_branch1", name)
    name = name.replace("stem.conv1.norm", "res_conv1.norm").replace("stem.", "")
    return name.replace(".norm.weight", "_bn_s").replace(".norm.bias", "_bn_b").replace(".weight", "_w")


@pytest.mark.parametrize("maker", ["MSRA", "torchvision"])
def test_detectron2s_imagenet_files_load_as_its_own_checkpointer_loads_them(maker, tmp_path):
    def stock():
        stages = ResNet.make_default_stages(50, norm="FrozenBN", stride_in_1x1=maker == "MSRA")
        return ResNet(BasicStem(norm="FrozenBN"), stages, out_features=["res5"])

    arrays = {key: tensor.numpy() for key, tensor in randomise(stock()).state_dict().items()}
    classifier = torch.zeros(1000, 2048).numpy()
    if maker == "MSRA":
        content = {caffe2_name(key): array for key, array in arrays.items() if "running" not in key}
        content["fc1000_w"] = classifier
    else:
        content = {"model": arrays | {"stem.fc.weight": classifier}, "__author__": maker, "matching_heuristics": True}
    file = tmp_path / "R-50.pkl"
    file.write_bytes(pickle.dumps(content))
    reference = stock()
    DetectionCheckpointer(reference).load(str(file))

    fitting, other = ("improved_fpn_R50.py", "csdam_fcos_R50.py")[:: 1 if maker == "MSRA" else -1]
    model = build(fitting)
    initialise(model, str(file), ["a"])
    assert_same_features(model, reference)
    with pytest.raises(UserError, match="these weights expect"):
        initialise(build(other), str(file), ["a"])


def test_weights_of_no_known_kind_are_refused(tmp_path):
    torch.save({"encoder.weight": torch.zeros(3)}, tmp_path / "other.pth")
    with pytest.raises(UserError, match="other.pth: these weights are of no known kind"):
        initialise(build("mft_R18.py"), str(tmp_path / "other.pth"), ["a"])
