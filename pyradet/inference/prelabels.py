"""`predict --labels`: the detections as a dataset, for a person to correct."""

import os
import shutil
import tempfile
from pathlib import Path

import msgspec

from ..checkpoint.card import Card
from ..data import audit
from ..data.convert import coco_content, outline, write_data_yaml, yolo_rows
from ..data.images import read_header
from ..data.labels import Labels
from ..drawing import encode_image
from ..errors import UserError
from ..files import Earlier, WriteError
from .outputs import image_name
from .stream import Frame

LABELS = "labels"
CHECK_FIRST = "check-first.md"
_NOTE = "These labels are a model's predictions."


class Prelabels:
    """The images are copied as they come. `OUT/labels` appears only when `finish` has made it whole.

    Attributes:
        least_sure: after `finish`, the images' names, from the most doubtful.
    """

    def __init__(self, out: Path, layout: str, card: Card) -> None:
        self.folder = out / LABELS
        if os.path.lexists(self.folder) and not (self.folder / CHECK_FIRST).is_file():
            raise UserError(f"{self.folder} exists, and `predict` did not write it. Choose another --out.")
        self.layout = layout
        self.card = card
        self.least_sure: list[str] = []
        self._staging = tempfile.TemporaryDirectory(prefix=".partial-", dir=out)
        self._root = Path(self._staging.name, LABELS)
        # CVAT finds COCO's images under their split's name. Label Studio wants YOLO's directly in `images`.
        self._images = self._root / ("images/train" if layout == "coco" else "images")
        self._images.mkdir(parents=True)
        self._labels = Labels()
        self._doubts: list[float] = []
        self._stems: set[str] = set()

    def add(self, frame: Frame) -> None:
        name = self._free_name(frame)
        try:
            if _can_be_copied(frame):
                shutil.copyfile(frame.name, self._images / name)
            else:
                (self._images / name).write_bytes(encode_image(Path(name), frame.image))
        except OSError as error:
            raise WriteError(self.folder, error.strerror) from error

        found = frame.found
        height, width = found.image_size
        image = self._labels.add_image(name, width, height)
        masks = found.rles()
        for row, box in enumerate(found.boxes.astype(float).round(2)):
            # Annotation tools can edit a polygon, and not all of them can read run lengths.
            polygons = [outline(masks[row], box.reshape(2, 2), width, height).ravel().tolist()] if masks else None
            self._labels.add_object(image, self.card.classes[found.classes[row]], box.tolist(), mask=polygons)
        self._doubts.append(frame.doubt)

    def _free_name(self, frame: Frame) -> str:
        """All images share one folder, and YOLO's labels go by their stems."""
        wanted = image_name(frame)
        stem = "-".join(wanted.with_suffix("").parts).encode(errors="replace")[-200:].decode(errors="ignore")
        while stem.casefold() in self._stems:
            stem = f"{stem}-{len(self._stems) + 1}"
        self._stems.add(stem.casefold())
        is_photograph = frame.time is not None or frame.source.relative.suffix.lower() in (".jpg", ".jpeg")
        return stem + (wanted.suffix.lower() if is_photograph else ".png")

    def finish(self, earlier: Earlier) -> None:
        if not self._doubts:
            return
        names = self._labels.files
        order = sorted(range(len(names)), key=lambda index: -self._doubts[index])
        self.least_sure = [names[index] for index in order]
        lines = [f"    {self._doubts[index]:6.2f}  {names[index]}\n" for index in order]
        heading = f"{_NOTE} Check these images first: each number counts the detections near the threshold.\n\n"
        try:
            (self._root / CHECK_FIRST).write_text(heading + "".join(lines), encoding="utf-8")
            if self.layout == "coco":
                self._write_coco()
            else:
                self._write_yolo()
            earlier.set_aside(self.folder)
            self._root.rename(self.folder)
        except OSError as error:
            raise WriteError(self.folder, error.strerror) from error

    def _write_coco(self) -> None:
        split = audit.pack(self._labels, self.card.classes)
        shift = max(0, 1 - min(self.card.category_ids))  # CVAT's importer takes an id of 0 for the background
        category_ids = [id_ + shift for id_ in self.card.category_ids]
        content = coco_content(split, category_ids, self._labels.files) | {"info": {"description": _NOTE}}
        (self._root / "annotations").mkdir()
        (self._root / "annotations/instances_train.json").write_bytes(msgspec.json.encode(content))

    def _write_yolo(self) -> None:
        split = audit.pack(self._labels, self.card.classes)
        with_masks = split.has_masks
        (self._root / "labels").mkdir()
        for index, name in enumerate(self._labels.files):
            rows = "".join(yolo_rows(split, index, with_masks))
            (self._root / "labels" / name).with_suffix(".txt").write_text(rows, encoding="utf-8")
        write_data_yaml(self._root, {"train": "images"}, self.card.classes, with_masks)
        (self._root / "classes.txt").write_text("".join(f"{name}\n" for name in self.card.classes), encoding="utf-8")

    def close(self) -> None:
        self._staging.cleanup()


def _can_be_copied(frame: Frame) -> bool:
    """Tools disagree on EXIF's turns and on rarer formats, so such an image is saved as the model saw it."""
    is_plain = frame.page is None and frame.source.relative.suffix.lower() in (".jpg", ".jpeg", ".png")
    return is_plain and read_header(frame.name).orientation == 1
