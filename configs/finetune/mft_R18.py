"""MFT-R18 for a small dataset of your own: pass --data PATH."""

from detectron2.config import LazyCall as L

from mft import LogBoxes

from ..common.finetune import dataloader, dataset, image_size, lr_multiplier, optimizer, train
from ..common.mft import model

model.backbone.bottom_up.freeze_at = 1
model.boxes = L(LogBoxes)(weight=5.0)
model.nms_threshold = 0.6

train.max_iter = 1400
train.init_checkpoint = "hf://timm/resnet18.tv_in1k"
train.output_dir = "output/finetune/mft_R18"
