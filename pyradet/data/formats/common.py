"""What several readers share."""

import codecs
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from ...errors import UserError, some
from ..folder import Folder, split_named, stem_of
from ..labels import MAX_DATASET_FILE_BYTES, Labels, check_size
from ..locate import Match
from ..pairing import Pairing
from ..problems import Problem


@dataclass(frozen=True)
class Source:
    """Labels as a reader found them.

    Attributes:
        problems: those of the folder, rather than of one split.
        is_standard: a benchmark, whose splits are scored whole so that its figures compare with published ones.
        submission: the name of a split whose labels only the benchmark's server has, if that is the one that was read.
    """

    root: Path
    splits: dict[str, Labels]
    problems: list[Problem] = field(default_factory=list)
    is_standard: bool = False
    submission: str | None = None


def read_json_bytes(file: Path, limit: int = MAX_DATASET_FILE_BYTES) -> memoryview:
    check_size(file, limit)
    content = file.read_bytes()
    return memoryview(content)[len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0 :]


def read_xml(file: Path, limit: int) -> Element:
    check_size(file, limit)
    try:
        return ElementTree.parse(file).getroot()
    except DefusedXmlException:
        raise UserError("XML entities are never expanded; remove the <!ENTITY> declarations") from None
    except (ParseError, LookupError) as error:
        raise UserError(f"not well-formed XML: {error}") from None


def number(text: str | None, what: str) -> float:
    try:
        return float(text or "")
    except ValueError:
        raise UserError(f"{what} is {(text or '').strip()!r}, not a number") from None


def one_file_each(folder: Folder, files: Sequence[str]) -> dict[str, Path]:
    """Each split's file, for a format that has one to a split. One that names no split is `train` if no other is."""
    groups = defaultdict(list)
    for file in files:
        groups[split_named(stem_of(file)) or folder.split_of(file)].append(file)
    unnamed = groups.pop(None, [])
    if unnamed and "train" not in groups:
        groups["train"] = unnamed
    for split, group in groups.items():
        if len(group) > 1:
            raise UserError(
                f"{folder.root}: several files could be the {split} labels: {some(group)}. "
                "Keep one for each of train, val and test, or give the path of one file."
            )
    return {str(split): Path(group[0]) for split, group in groups.items()}


def add_paired_image(file: str, written: str, match: Match, size: tuple[int, int], labels: Labels) -> int | None:
    """Add the image of a label file that names it as `written`, and return its index, unless it cannot be found."""
    image = labels.resolved(os.path.dirname(file), written or os.path.basename(file), match)
    return None if image is None else labels.add_image(image, *size)


def add_backgrounds(folder: Folder, splits: Mapping[str, Labels], pairing: Pairing) -> None:
    """labelImg and LabelMe write no file for an image without objects."""
    labelled = {file for labels in splits.values() for file in labels.files}
    homes = {os.path.dirname(file): labels for labels in splits.values() for file in labels.files}
    for image in folder.images:
        labels = homes.get(os.path.dirname(image))
        # An image whose stem has a label file that went to another is not known to be empty.
        if labels is not None and image not in labelled and not pairing.labels_for(image):
            labels.add_unlabelled(image)
