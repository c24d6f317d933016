"""What a reader collects for one split, before it is checked against the images."""

import math
import re
import struct
import unicodedata
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import UserError
from .problems import Problem
from .split import OBJECT, Packed

MAX_DATASET_FILE_BYTES = 16 * 2**30
MAX_IMAGE_FILE_BYTES = 64 * 2**20
_RECORD = struct.Struct("=ii5d??")  # one OBJECT


def check_size(file: Path, limit: int) -> None:
    if file.stat().st_size > limit:
        raise UserError(f"the file is over the limit of {limit // 2**20:,} MiB; split it")


def read_text(file: Path) -> str:
    """A list, label or YAML file."""
    check_size(file, MAX_IMAGE_FILE_BYTES)
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError("the file is not UTF-8 text; save it as UTF-8") from None


def class_name(text: object) -> str:
    """Names that look the same are the same class. Control characters would act on a terminal, and become spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", unicodedata.normalize("NFC", str(text))).strip()


class Labels:
    def __init__(self) -> None:
        self.files: list[str] = []
        self.ids: list[int | str] = []
        self.sizes: list[tuple[int, int]] = []  # as the labels declare them; 0 where they do not
        self.names: dict[str, int] = {}
        self.category_ids: dict[int, str] = {}
        self.problems: list[Problem] = []
        self._records = bytearray()
        self._masks = bytearray()
        self._mask_ends = array("q", [0])

    def error(self, file: object, message: object) -> None:
        self.problems.append(Problem(str(file), str(message)))

    def warn(self, file: object, message: str) -> None:
        self.problems.append(Problem(str(file), message, "warning"))

    def add_class(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def add_image(self, file: object, width: int = 0, height: int = 0, image_id: int | str | None = None) -> int:
        self.files.append(str(file))
        self.sizes.append((width, height))
        self.ids.append(len(self.files) if image_id is None else image_id)
        return len(self.files) - 1

    def add_object(
        self,
        image: int,
        name: str,
        box: Sequence[float],
        *,
        area: float = math.nan,
        crowd: bool = False,
        difficult: bool = False,
        segmentation: bytes = b"",
    ) -> None:
        """`box` is x1, y1, x2, y2. Without `area`, the box's is used."""
        if not math.isfinite(sum(box)):
            raise UserError(f"the box {list(box)} is not finite")
        self._records += _RECORD.pack(image, self.add_class(name), *box, area, crowd, difficult)
        self._masks += segmentation
        self._mask_ends.append(len(self._masks))

    def objects(self) -> tuple[np.ndarray, Packed]:
        """The objects, sorted by image, and their masks."""
        objects, ends = np.frombuffer(self._records, OBJECT), np.asarray(self._mask_ends)
        order = np.argsort(objects["image"], kind="stable")
        masks = Packed(np.frombuffer(self._masks, np.uint8), np.stack([ends[:-1], ends[1:]], 1))
        return objects[order], masks.take(order)
