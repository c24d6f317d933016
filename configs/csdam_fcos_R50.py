"""CSDAM-FCOS R50 on COCO. The paper reports R101 only."""

from .csdam_fcos_R101 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.bottom_up.depth = 50
train.init_checkpoint = "hf://timm/resnet50.tv_in1k"
train.output_dir = "output/csdam_fcos_R50"
