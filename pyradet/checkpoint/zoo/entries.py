"""One record for each trained model that can be opened by name."""

from dataclasses import dataclass, field
from typing import Any

from detectron2.data.datasets.pascal_voc import CLASS_NAMES as VOC_CLASSES

from ..adapters.common import COCO_CLASSES, COCO_IDS
from ..card import Card
from ..preprocessing import DETECTRON2, TORCHVISION, Preprocessing


@dataclass(frozen=True)
class Entry:
    """A model in the zoo.

    Attributes:
        configs: the first is its architecture. `trained=True` gives this entry for any of them.
        card: its classes, the size that images are scaled to, and its threshold.
        source: what is downloaded from its makers.
        own_file: the layers that we trained on top of `source`, as a checkpoint in this folder.
        figures: in percent, as `measured` says.
        overrides: where the model differs from its config.
    """

    configs: tuple[str, ...]
    card: Card
    preprocessing: Preprocessing
    source: str
    licence: str
    figures: dict[str, float]
    measured: str
    own_file: str | None = None
    overrides: dict[str, Any] = field(default_factory=dict)


def _coco(threshold: float) -> Card:
    return Card(classes=COCO_CLASSES, category_ids=COCO_IDS, long_side=1333, short_side=800, threshold=threshold)


ENTRIES = {
    "mft_voc": Entry(
        configs=("finetune/mft_accurate.py",),
        card=Card(classes=list(VOC_CLASSES), category_ids=list(range(1, 21)), long_side=448, threshold=0.276),
        preprocessing=TORCHVISION,
        source="hf://facebook/detr-resnet-50",
        own_file="mft_voc.pth",
        licence="Apache-2.0, as is DETR's trunk. It learnt from VOC 2007, whose images are under Flickr's terms.",
        figures={"mAP": 75.6, "AP": 48.2},
        measured="by us, on 1,001 images held out of VOC 2007 trainval",
    ),
    "csdam_fcos_coco": Entry(
        configs=("csdam_fcos_R50.py",),
        card=_coco(threshold=0.5),
        preprocessing=TORCHVISION,
        source="https://download.pytorch.org/models/fcos_resnet50_fpn_coco-99b0c9b7.pth",
        licence="BSD-3-Clause, as torchvision is. Its makers note that COCO's own terms may also apply.",
        figures={"AP": 39.2},
        measured="by torchvision, for its FCOS, on COCO val2017",
        # torchvision keeps scores above 0.2, which need a class probability above its square.
        overrides={"model.stretched_grid": True, "model.class_threshold": 0.04},
    ),
    "improved_fpn_coco": Entry(
        configs=("finetune/improved_fpn_R50.py", "improved_fpn_R50.py"),
        card=_coco(threshold=0.5),
        preprocessing=DETECTRON2,
        source="detectron2://COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x",
        licence="CC BY-SA 3.0, as all of Detectron2's zoo is.",
        figures={"AP": 41.0, "mask AP": 37.2},
        measured="by Detectron2's makers, for their Mask R-CNN R50, on COCO val2017",
        overrides={"dataset.max_detections": 100},
    ),
}
