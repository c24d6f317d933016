"""COCO, loaders and evaluators. A recipe sets its own training augmentations and batch size."""

from detectron2.config import LazyCall as L
from omegaconf import OmegaConf

from pyradet.data.augment import Resize
from pyradet.data.catalog import load_split
from pyradet.data.loader import build_test_loader, build_train_loader
from pyradet.data.mapper import Mapper
from pyradet.data.standard import coco_2017
from pyradet.engine.options import Data, defaults
from pyradet.evaluation.coco import CocoAP
from pyradet.evaluation.evaluator import Evaluator
from pyradet.evaluation.voc import VocMAP

dataset = defaults(Data, source=L(coco_2017)())

dataloader = OmegaConf.create(flags={"allow_objects": True})
dataloader.train = L(build_train_loader)(
    dataset=L(load_split)(names="${dataset.train}"),
    mapper=L(Mapper)(augmentations=[], is_train=True, image_format="${model.input_format}", use_masks=False),
    total_batch_size=16,
    num_workers=None,  # chosen from the cores and the device
    seed="${train.seed}",
    device="${train.device}",
)
dataloader.test = L(build_test_loader)(
    dataset=L(load_split)(names="${dataset.test}"),
    mapper=L(Mapper)(
        augmentations=[L(Resize)(long_side="${image_size.long_side}", short_side="${image_size.short_side}")],
        is_train=False,
        image_format="${model.input_format}",
    ),
    num_workers="${..train.num_workers}",
    device="${train.device}",
)
dataloader.evaluator = L(Evaluator)(
    dataset=L(load_split)(names="${dataloader.test.dataset.names}"),
    coco=L(CocoAP)(max_detections=None),
    voc=L(VocMAP)(iou=0.5, eleven_point=False),
)
