"""The accurate tier, and the recommended recipe. It is ours, not the paper's: MFT on DETR's trunk, partly frozen."""

from detectron2.config import LazyCall as L

from pyradet.modeling import Encoded, Frozen, Narrowed, resnet

from .mft_R18 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.bottom_up = L(Narrowed)(
    trunk=L(Frozen)(
        trunk=L(Encoded)(trunk=L(resnet)(depth=50, norm="FrozenBN")), trainable="${dataset.plan.trainable}"
    ),
    channels=[64, 128, 256, 256],
)
model.backbone.channels = [128, 64, 64]
model.second_look.passes = 2

optimizer.params.trunk_factor = 0.04

dataset.plan.update(least_steps=900, budget_steps=1500, detail=1.5, zoom=1.2)
dataset.plan.update(late_stages=["res4", "res5"], early_stages=["res3"])
train.init_checkpoint = "mft_voc"
train.output_dir = "output/finetune/mft_accurate"
