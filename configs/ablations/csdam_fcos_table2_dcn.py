"""CSDAM-FCOS, table 2: +DCNv2. The paper reports 45.0 AP at 73 ms."""

from ..csdam_fcos_R101 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.csdam = False
train.output_dir = "output/ablations/csdam_fcos_table2_dcn"
