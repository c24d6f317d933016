"""Our light variant of MFT, not the paper's: all its modules, narrowed, on MobileNetV4. Pass --data PATH."""

from detectron2.config import LazyCall as L

from pyradet.modeling import TimmTrunk

from .mft_R18 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.bottom_up = L(TimmTrunk)(name="mobilenetv4_conv_small.e2400_r224_in1k")
model.backbone.update(channels=[96, 48, 32], kernel_size=1)
model.heatmap_head.hidden = 32
model.second_look.update(width=8, hidden=128)

optimizer.params.trunk_factor = 0.25

dataset.plan.update(least_steps=3800, budget_steps=3800)
train.init_checkpoint = "hf://timm/${model.backbone.bottom_up.name}"
train.output_dir = "output/finetune/mft_lite"
