"""What trained the zoo's `mft_voc`: the accurate tier, from DETR's trunk. Pass --data VOCdevkit/VOC2007."""

from .mft_accurate import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

dataset.plan.update(late_stages=[], early_stages=[])  # so that the trunk stays its makers'
dataset.max_detections = 100

image_size.long_side = 448
dataloader.train.mapper.augmentations[0].update(scale=[0.75, 1.4], fraction=0.72)
dataloader.train.mapper.augmentations[2].strength = 0.2
optimizer.lr.lr = 3e-3

train.max_iter = 7000
train.eval_period = 0
train.ema_decay = None
train.init_checkpoint = "hf://facebook/detr-resnet-50"
train.output_dir = "output/finetune/mft_voc"
