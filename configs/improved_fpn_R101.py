"""Improved-FPN Mask R-CNN R101 on COCO (the paper's section 3).

From a COCO-trained Mask R-CNN, the new layers and the RPN's head, which now reads a sigmoid, train alone at 0.001.
Then the whole network trains at 0.0001. The paper gives neither stage's length.
"""

from detectron2.config import LazyCall as L
from detectron2.data.transforms import RandomFlip

from pyradet.data.augment import Resize
from pyradet.engine.schedule import Steps

from .common.data import dataloader, dataset
from .common.improved_fpn import model
from .common.optim import sgd as optimizer
from .common.train import train

model.backbone.bottom_up.depth = 101
model.backbone.rpn_sigmoid = True
model.proposal_generator.in_features = [f"p{level}_sigmoid" for level in range(2, 7)]
model.pad_to = "${image_size.long_side}"

image_size = dict(long_side=1024, short_side=800)

dataloader.train.total_batch_size = 16
dataloader.train.mapper.use_masks = "${dataset.has_masks}"
dataloader.train.mapper.augmentations = [
    L(Resize)(long_side="${image_size.long_side}", short_side="${image_size.short_side}", smallest=0.8),
    L(RandomFlip)(),
]

optimizer.lr.lr = 0.001
lr_multiplier = L(Steps)(milestones=["${train.new_layers_alone}"], warmup=0.005)

train.max_iter = 90_000
train.new_layers_alone = 1 / 3
train.init_checkpoint = "detectron2://COCO-InstanceSegmentation/mask_rcnn_R_101_FPN_3x"
train.output_dir = "output/improved_fpn_R101"
