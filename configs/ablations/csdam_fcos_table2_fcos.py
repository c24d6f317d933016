"""CSDAM-FCOS, table 2: FCOS. The paper reports 42.3 AP at 57 ms."""

from ..csdam_fcos_R101 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.csdam = False
model.backbone.deformable = None
model.head.deformable = False
train.output_dir = "output/ablations/csdam_fcos_table2_fcos"
