"""MFT, table 6: learned weights. The paper reports 74.09 mAP on VOC."""

from ..mft_R18_voc import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

train.output_dir = "output/ablations/mft_table6_learned"
