"""MFT, table 1: CenterNet. The paper reports 28.1 AP on COCO."""

from ..mft_R18 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.ecf = False
model.heatmap_head.msh_scales = 1
model.heatmap_head.mrfh = False
model.heatmap_head.learned_fusion = False
train.output_dir = "output/ablations/mft_table1_centernet"
