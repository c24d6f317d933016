"""Improved-FPN Mask R-CNN R50 on COCO. The paper reports R101 only."""

from .improved_fpn_R101 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.bottom_up.depth = 50
train.init_checkpoint = "detectron2://COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x"
train.output_dir = "output/improved_fpn_R50"
