"""MFT-R18 on COCO (the paper's section 3.2): 140 epochs, with the rate divided by ten at 90 and 120."""

from detectron2.config import LazyCall as L
from detectron2.data.transforms import RandomFlip, RandomLighting

from pyradet.data.augment import ColourJitter, SquareCrop
from pyradet.engine.schedule import Steps

from .common.data import dataloader, dataset
from .common.mft import model
from .common.optim import adam as optimizer
from .common.train import train

image_size = dict(long_side=512, short_side=None)

dataloader.train.total_batch_size = 50
dataloader.train.mapper.augmentations = [
    L(SquareCrop)(long_side="${image_size.long_side}", scale=[0.6, 1.3], border=128),
    L(RandomFlip)(),
    L(ColourJitter)(strength=0.4),
    L(RandomLighting)(scale=0.1 * 255),
]

lr_multiplier = L(Steps)(milestones=[90 / 140, 120 / 140], warmup=0.0)

train.max_iter = 140 * 118_287 // 50
train.init_checkpoint = "hf://timm/resnet18.tv_in1k"
train.output_dir = "output/mft_R18"
train.cudnn_benchmark = True
