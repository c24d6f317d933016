"""CSDAM-FCOS with DCNv2 in its other placement: inside res3 to res5, and last in each tower."""

from ..csdam_fcos_R101 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.deformable = "stages"
model.deformable_towers = True
train.output_dir = "output/ablations/csdam_fcos_dcn_in_stages"
