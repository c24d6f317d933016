"""CSDAM-FCOS, DCNv2's placement: inside res3 to res5, and last in each tower. This is the default."""

from ..csdam_fcos_R101 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

train.output_dir = "output/ablations/csdam_fcos_dcn_in_stages"
