"""MFT, table 3: All-mismatch. The paper reports 73.01 mAP on VOC."""

from ..mft_R18_voc import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.heatmap_head.learned_fusion = False
model.box_head.mismatch = ["f2", "f3", "mrf"]
train.output_dir = "output/ablations/mft_table3_all_mismatch"
