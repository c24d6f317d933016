"""What a reader collects, before it is checked against the images."""

import math
import re
import struct
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from ..errors import UserError, some
from . import rle
from .locate import Match
from .problems import Problem
from .split import OBJECT, Packed

MAX_DATASET_FILE_BYTES = 16 * 2**30
MAX_IMAGE_FILE_BYTES = 64 * 2**20
_RECORD = struct.Struct("=ii5d??")  # one OBJECT


def check_size(file: Path, limit: int) -> None:
    if file.stat().st_size > limit:
        raise UserError(f"the file is over the limit of {limit // 2**20:,} MiB; split it")


def read_text(file: Path, limit: int = MAX_IMAGE_FILE_BYTES) -> str:
    """A list, label, CSV or YAML file."""
    check_size(file, limit)
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError("the file is not UTF-8 text; save it as UTF-8") from None


def read_lines(file: Path) -> list[str]:
    """The entries of a list, one to a line."""
    return [line.strip() for line in read_text(file).splitlines() if line.strip()]


def file_start(file: str | Path, size: int = 4096) -> bytes:
    """Enough of a file to tell its format."""
    with open(file, "rb") as stream:
        return stream.read(size)


def class_name(text: object) -> str:
    """Names that look the same are the same class. Control characters would act on a terminal, and become spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", unicodedata.normalize("NFC", str(text))).strip()


class Labels:
    """One split.

    Attributes:
        sizes: each image's width and height, as the labels declare them; 0 where they do not.
        in_fractions: whether coordinates are shares of the image's size, rather than pixels.
        has_ids: whether the files give the images ids of their own.
        unlabelled: the images that are background only because no label was found for them.
        missing: for each label file or folder, the images that it names and that do not exist.
    """

    def __init__(self) -> None:
        self.files: list[str] = []
        self.ids: list[int | str] = []
        self.sizes: list[tuple[int, int]] = []
        self.names: dict[str, int] = {}
        self.category_ids: dict[int, str] = {}
        self.in_fractions = False
        self.has_ids = False
        self.label_files: set[str] = set()  # those that were read
        self.unlabelled: list[str] = []
        self.missing: dict[str, list[str]] = defaultdict(list)
        self._problems: list[Problem] = []
        self._notes: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._records = bytearray()
        self._masks = bytearray()
        self._mask_ends = array("q", [0])

    def error(self, file: object, message: object, files: Sequence[str] = ()) -> None:
        self._problems.append(Problem(str(file), str(message), "error", tuple(files)))

    def warn(self, file: object, message: str, files: Sequence[str] = ()) -> None:
        self._problems.append(Problem(str(file), message, "warning", tuple(files)))

    def note(self, source: object, what: str, example: str) -> None:
        """Count one case of something that is reported in one line: `3 {what}: {examples}`."""
        self._notes[str(source), what].append(example)

    @property
    def problems(self) -> list[Problem]:
        problems = list(self._problems)
        for (source, what), examples in self._notes.items():
            message = f"{len(examples)} {what}: {some(dict.fromkeys(examples), 3)}"
            problems.append(Problem(source, message, "warning"))
        return problems

    def resolved(self, source: object, name: str, match: Match) -> str | None:
        """The image that `name` was matched to. A fallback, an ambiguity or an absence is recorded against `source`."""
        if not match.candidates:
            self.missing[str(source)].append(name)
            return None
        if len(match.candidates) > 1:
            self.error(source, f"'{name}' could mean any of {some(match.candidates, 3)}; keep one, or give its path")
            return None
        if not match.literal:
            what = "names do not exist as written, and each fits one image"
            self.note(source, what, f"{name} is {match.candidates[0]}")
        return match.candidates[0]

    def add_class(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def add_image(self, file: object, width: int = 0, height: int = 0, image_id: int | str | None = None) -> int:
        self.files.append(str(file))
        self.sizes.append((width, height))
        self.ids.append(len(self.files) if image_id is None else image_id)
        return len(self.files) - 1

    def add_unlabelled(self, file: str) -> None:
        self.add_image(file)
        self.unlabelled.append(file)

    def add_object(
        self,
        image: int,
        name: str,
        box: Sequence[float],
        *,
        area: float = math.nan,
        crowd: bool = False,
        difficult: bool = False,
        mask: rle.Mask | None = None,
    ) -> None:
        """`box` is x1, y1, x2, y2. Without `area`, the mask's or else the box's is used."""
        if not name:
            raise UserError("it has no class name")
        if not math.isfinite(sum(box)):
            raise UserError(f"the box {list(box)} is not finite")
        if mask is not None:
            self._masks += msgspec.json.encode(mask)
            area = rle.area(mask) if math.isnan(area) else area
        self._records += _RECORD.pack(image, self.add_class(name), *box, area, crowd, difficult)
        self._mask_ends.append(len(self._masks))

    def objects(self) -> tuple[np.ndarray, Packed]:
        """The objects, sorted by image, and their masks."""
        objects = np.frombuffer(self._records, OBJECT)
        ends = np.asarray(self._mask_ends)
        masks = Packed(np.frombuffer(self._masks, np.uint8), np.stack([ends[:-1], ends[1:]], 1))
        order = np.argsort(objects["image"], kind="stable")
        return objects[order], masks.take(order)
