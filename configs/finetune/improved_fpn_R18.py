"""A narrow Improved-FPN Mask R-CNN from ImageNet weights, for a small dataset on a CPU: pass --data PATH."""

from pyradet.modeling import IMAGENET_MEAN, IMAGENET_STD

from ..common.finetune import dataloader, dataset, image_size, lr_multiplier, train
from ..common.improved_fpn import model
from ..common.optim import adamw as optimizer

model.update(pixel_mean=IMAGENET_MEAN, pixel_std=IMAGENET_STD, input_format="RGB")
model.backbone.bottom_up.update(depth=18, norm="BN", freeze_at=1, stride_in_1x1=False)
model.backbone.out_channels = 64

# Half the stock anchors' sizes, for images of less than half the size.
model.proposal_generator.anchor_generator.sizes = [[16 << level] for level in range(5)]
model.proposal_generator.update(pre_nms_topk=[500, 1000], post_nms_topk=[300, 500])
model.roi_heads.update(batch_size_per_image=128, positive_fraction=0.5, masks_per_image=24)
model.roi_heads.box_head.fc_dims = [256, 256]

dataloader.train.mapper.use_masks = "${dataset.has_masks}"

optimizer.params.trunk_factor = 0.5

dataset.plan.least_steps = 1200
train.cudnn_benchmark = False  # the mask head's input changes size with the proposals, and would be tuned again
train.init_checkpoint = "hf://timm/resnet18.tv_in1k"
train.output_dir = "output/finetune/improved_fpn_R18"
