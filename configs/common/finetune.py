"""What the recipes for a small dataset share: a short cosine schedule with Muon, on crops of small images."""

from detectron2.config import LazyCall as L
from detectron2.data.transforms import RandomFlip

from pyradet.data.augment import ColourJitter, SquareCrop
from pyradet.engine.options import Plan, defaults
from pyradet.engine.schedule import Cosine

from .data import dataloader, dataset
from .optim import muon as optimizer
from .train import train

dataset.source = None  # these recipes need --data
dataset.max_detections = 300
# `prepare` fits this to the data and the device.
dataset.plan = defaults(Plan, budget_steps="${.least_steps}", steps="${.least_steps}")
image_size = dict(long_side="${dataset.plan.long_side}", short_side=None)

dataloader.train.total_batch_size = 4
dataloader.train.mapper.min_visible = 0.25
dataloader.train.mapper.augmentations = [
    L(SquareCrop)(
        long_side="${image_size.long_side}",
        scale="${dataset.plan.scale}",
        fraction="${dataset.plan.crop_fraction}",
        overhang=0.03,
    ),
    L(RandomFlip)(prob=0.5),
    L(ColourJitter)(strength="${dataset.plan.colour}"),
]

optimizer.params.trunk_factor = 0.1
lr_multiplier = L(Cosine)(warmup=0.05)

train.max_iter = "${dataset.plan.steps}"
train.eval_period = "${dataset.plan.eval_period}"
train.ema_decay = "${dataset.plan.ema_decay}"
train.checkpointer.period = 100
train.clip_norm = 10.0
train.cudnn_benchmark = True
