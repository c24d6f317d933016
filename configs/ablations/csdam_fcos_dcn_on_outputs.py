"""CSDAM-FCOS, DCNv2's placement: one on each of C3 to C5, as the paper's text reads literally."""

from ..csdam_fcos_R101 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.deformable = "outputs"
model.head.deformable = False
train.output_dir = "output/ablations/csdam_fcos_dcn_on_outputs"
