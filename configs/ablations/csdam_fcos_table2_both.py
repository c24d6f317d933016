"""CSDAM-FCOS, table 2: both modules. The paper reports 45.2 AP at 78 ms."""

from ..csdam_fcos_R101 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

train.output_dir = "output/ablations/csdam_fcos_table2_both"
