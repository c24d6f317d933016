"""A split's images and objects, in a few flat arrays.

Forked loader workers share these arrays. A list of dicts would be copied into each, page by page, as its
reference counts change.

    I: images    N: objects, sorted by image
"""

import math
import os
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

_XYXY_ABS = 0  # Detectron2's BoxMode.XYXY_ABS, an IntEnum; importing it would load PyTorch for `check`.


@dataclass(frozen=True)
class Packed:
    """Byte strings in one buffer."""

    buffer: np.ndarray
    spans: np.ndarray

    @classmethod
    def of(cls, items: Sequence[bytes]) -> "Packed":
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        ends = lengths.cumsum()
        return cls(np.frombuffer(b"".join(items), np.uint8), np.stack([ends - lengths, ends], 1))

    def __getitem__(self, index: int) -> bytes:
        start, end = self.spans[index]
        return self.buffer[start:end].tobytes()

    def take(self, indices: np.ndarray) -> "Packed":
        return Packed(self.buffer, self.spans[indices])


OBJECT = np.dtype(
    [("image", "i4"), ("label", "i4"), ("box", "f8", 4), ("area", "f8"), ("crowd", "?"), ("difficult", "?")]
)


@dataclass(frozen=True)
class Split:
    """A sequence of Detectron2 dataset dicts. All coordinates are pixels of the upright image."""

    classes: list[str]
    category_ids: dict[int, str]  # the ids that this split's own file gives the classes
    files: Packed  # I paths
    ids: Packed  # I image ids, as JSON
    sizes: np.ndarray  # (I, 2): width, height
    objects: np.ndarray  # N records of OBJECT; boxes are x1, y1, x2, y2
    segmentations: Packed  # N COCO polygon lists or RLEs as JSON, empty where an object has no mask
    has_ids: bool = False  # whether the image and class ids are the files' own, rather than counted by the reader
    records: Packed | None = None  # I pickled dataset dicts, where a program registered its own

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self.records is not None:
            return pickle.loads(self.records[index])
        annotations = []
        for row in self.rows(index):
            item = self.objects[row]
            annotation = {
                "bbox": item["box"].tolist(),
                "bbox_mode": _XYXY_ABS,
                "category_id": int(item["label"]),
                "iscrowd": int(item["crowd"]),
                "difficult": int(item["difficult"]),
            }
            if segmentation := self.segmentation(row):
                annotation["segmentation"] = segmentation
            annotations.append(annotation)
        width, height = self.sizes[index].tolist()
        return {
            "file_name": self.file(index),
            "image_id": self.image_id(index),
            "width": width,
            "height": height,
            "annotations": annotations,
        }

    def file(self, index: int) -> str:
        return os.fsdecode(self.files[index])

    def all_files(self) -> list[str]:
        return [self.file(index) for index in range(len(self))]

    def image_id(self, index: int) -> int | str:
        return msgspec.json.decode(self.ids[index])

    def rows(self, index: int) -> range:
        """Where one image's objects are in `objects`."""
        return range(self.starts[index], self.starts[index + 1])

    def segmentation(self, row: int) -> Any:
        encoded = self.segmentations[row]
        return msgspec.json.decode(encoded) if encoded else None

    @cached_property
    def starts(self) -> np.ndarray:
        return np.searchsorted(self.objects["image"], np.arange(len(self) + 1))

    @property
    def has_masks(self) -> bool:
        return bool(np.diff(self.segmentations.spans).any())

    @property
    def most_objects(self) -> int:
        return int(np.diff(self.starts).max(initial=0))

    def select(self, keep: np.ndarray) -> "Split":
        """The images where the boolean array `keep` is true."""
        rows = keep[self.objects["image"]]
        objects = self.objects[rows]
        objects["image"] = (keep.cumsum() - 1)[objects["image"]]
        return replace(
            self,
            files=self.files.take(keep),
            ids=self.ids.take(keep),
            sizes=self.sizes[keep],
            records=self.records and self.records.take(keep),
            objects=objects,
            segmentations=self.segmentations.take(rows),
        )


def detection_cap(most_objects: int) -> int:
    """COCO's 100 detections an image, or room for half as many again as a more crowded image holds."""
    return 100 if most_objects <= 100 else math.ceil(1.5 * most_objects / 100) * 100
