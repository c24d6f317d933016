"""MFT-R18 for a small dataset of your own: pass --data PATH."""

from detectron2.config import LazyCall as L

from mft import LogBoxes
from pyradet.modeling import SecondLook

from ..common.finetune import dataloader, dataset, image_size, lr_multiplier, optimizer, train
from ..common.mft import model

model.backbone.bottom_up.freeze_at = 1
model.backbone.deformable = False
model.boxes = L(LogBoxes)(weight=5.0)
model.nms_threshold = 0.6
model.second_look = L(SecondLook)(
    in_features=["f1", "f2", "f3"],
    channels=["${model.backbone.channels[2]}", "${model.backbone.channels[1]}", "${model.backbone.channels[0]}"],
    stride=4,
    num_classes="${dataset.num_classes}",
    passes=1,
)

dataloader.train.balance = 0.5

dataset.plan.update(least_steps=1400, budget_steps=2200)
train.init_checkpoint = "hf://timm/resnet18.tv_in1k"
train.output_dir = "output/finetune/mft_R18"
