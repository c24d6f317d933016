"""CSDAM-FCOS R101 on COCO (the paper's section 3.1): 165,000 steps of 16 images, with a rate from 0.01 to 0.0001."""

from detectron2.config import LazyCall as L
from detectron2.data.transforms import RandomFlip

from pyradet.data.augment import Resize
from pyradet.engine.schedule import Steps

from .common.csdam_fcos import model
from .common.data import dataloader, dataset
from .common.optim import sgd as optimizer
from .common.train import train

image_size = dict(long_side=1333, short_side=800)

dataloader.train.total_batch_size = 16
dataloader.train.group_by_shape = True
dataloader.train.mapper.augmentations = [
    L(Resize)(long_side="${image_size.long_side}", short_side="${image_size.short_side}", smallest=0.8),
    L(RandomFlip)(),
]

lr_multiplier = L(Steps)(milestones=[2 / 3, 8 / 9], warmup=1000 / 165_000)

train.max_iter = 165_000
train.init_checkpoint = "hf://timm/resnet101.tv_in1k"
train.output_dir = "output/csdam_fcos_R101"
