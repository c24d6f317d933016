"""CSDAM-FCOS R18 with a normalised pyramid and a shallower head, which learns sooner: pass --data PATH."""

from .csdam_fcos_R18 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.norm = "BN"
model.head.update(depth=2, std=0.04)

dataloader.train.balance = 0.5

train.output_dir = "output/finetune/csdam_fcos_R18_quick"
