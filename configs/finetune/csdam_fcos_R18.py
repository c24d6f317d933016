"""CSDAM-FCOS R18, lightened and with a second look at each box, for a small dataset of your own: pass --data PATH."""

from detectron2.config import LazyCall as L

from pyradet.modeling import SecondLook

from ..common.csdam_fcos import model
from ..common.finetune import dataloader, dataset, image_size, lr_multiplier, optimizer, train

model.backbone.bottom_up.update(depth=18, norm="BN", freeze_at=1)
model.backbone.update(out_channels=128, deformable="outputs", norm="BN")
model.head.update(deformable=False, box_bias=2.0, depth=2, std=0.04)
model.second_look = L(SecondLook)(
    in_features=["p3", "p4"],
    channels=["${model.backbone.out_channels}"] * 2,
    stride=8,
    num_classes="${dataset.num_classes}",
    passes=1,
)

dataloader.train.balance = 0.5

dataset.plan.least_steps = 1000
train.init_checkpoint = "hf://timm/resnet18.tv_in1k"
train.output_dir = "output/finetune/csdam_fcos_R18"
