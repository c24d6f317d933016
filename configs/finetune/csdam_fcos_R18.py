"""CSDAM-FCOS R18, at half the paper's width, for a small dataset of your own: pass --data PATH."""

from ..common.csdam_fcos import model
from ..common.finetune import dataloader, dataset, image_size, lr_multiplier, optimizer, train

model.backbone.bottom_up.update(depth=18, norm="BN", freeze_at=1)
model.backbone.update(out_channels=128, deformable="outputs")
model.head.update(deformable=False, box_bias=2.0)

dataset.plan.least_steps = 1000
train.init_checkpoint = "hf://timm/resnet18.tv_in1k"
train.output_dir = "output/finetune/csdam_fcos_R18"
