"""MFT, table 3: MSH-mismatch. The paper reports 73.18 mAP on VOC."""

from ..mft_R18_voc import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.learned_fusion = False
model.mismatch = ["f2", "f3"]
train.output_dir = "output/ablations/mft_table3_msh_mismatch"
