"""CSDAM-FCOS, table 2: +CSDAM. The paper reports 43.0 AP at 61 ms."""

from ..csdam_fcos_R101 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.deformable = None
model.head.deformable = False
train.output_dir = "output/ablations/csdam_fcos_table2_csdam"
