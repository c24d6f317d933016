"""MFT-R18 on VOC 07+12 (the paper's section 3.3): 70 epochs, with the rate divided by ten at 45 and 60."""

from detectron2.config import LazyCall as L

from pyradet.data.standard import voc_0712

from .mft_R18 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

dataset.source = L(voc_0712)()
dataset.num_classes = 20

# The paper gives no size, batch or metric for VOC. These are CenterNet's.
image_size.long_side = 384
dataloader.train.total_batch_size = 32
dataloader.evaluator.voc.eleven_point = True

optimizer.lr.lr = 1.25e-4
optimizer.lr.reference_batch = 32
lr_multiplier.milestones = [45 / 70, 60 / 70]

train.max_iter = 70 * 16_551 // 32
train.output_dir = "output/mft_R18_voc"
