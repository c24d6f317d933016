"""MFT, table 2: CenterNet. The paper reports 70.64 mAP on VOC."""

from ..mft_R18_voc import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone.ecf = False
model.heatmap_head.msh_scales = 1
model.heatmap_head.mrfh = False
model.heatmap_head.learned_fusion = False
train.output_dir = "output/ablations/mft_table2_centernet"
