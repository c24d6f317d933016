"""MFT-R50 on COCO."""

from .mft_R18 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.bottom_up.depth = 50
train.init_checkpoint = "hf://timm/resnet50.tv_in1k"
train.output_dir = "output/mft_R50"
