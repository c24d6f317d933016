"""Improved-FPN Mask R-CNN R50 from Detectron2's COCO weights, for a small dataset and a GPU: pass --data PATH."""

from ..common.finetune import dataloader, dataset, image_size, lr_multiplier, train
from ..common.improved_fpn import model
from ..common.optim import sgd as optimizer

image_size.update(long_side=1333, short_side=800)  # what those weights were trained at
dataloader.train.mapper.use_masks = "${dataset.has_masks}"
dataloader.train.mapper.augmentations[0].update(short_side="${image_size.short_side}", fraction=0.6)

dataset.plan.least_steps = 2000
train.cudnn_benchmark = False  # the mask head's input changes size with the proposals, and would be tuned again
train.init_checkpoint = "detectron2://COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x"
train.output_dir = "output/finetune/improved_fpn_R50"
