"""The baseline: Mask R-CNN R101 on a plain FPN, with the same start and schedule.

As in the improved row, the RPN's head trains in the first stage and the other pretrained layers only in the second.
The paper reports 35.7 mask AP and 38.2 box AP.
"""

from detectron2.modeling import FPN

from ..improved_fpn_R101 import dataloader, dataset, image_size, lr_multiplier, model, optimizer, train

model.backbone._target_ = FPN
del model.backbone.rpn_sigmoid
model.proposal_generator.in_features = [f"p{level}" for level in range(2, 7)]
train.new_layers = ["proposal_generator.rpn_head."]
train.output_dir = "output/ablations/improved_fpn_plain_fpn"
