"""MFT, table 2: +MRFH. The paper reports 73.86 mAP on VOC."""

from ..mft_R18_voc import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.heatmap_head.learned_fusion = False
train.output_dir = "output/ablations/mft_table2_mrfh"
