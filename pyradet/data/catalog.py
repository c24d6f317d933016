"""Datasets in Detectron2's catalogs: registering ours, and reading those that a program has registered itself."""

import atexit
import hashlib
import os
import pickle
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.catalog import Metadata

from ..errors import UserError, suggest
from . import rle
from .convert import coco_content
from .dataset import Dataset, open_dataset
from .folder import SPLITS
from .formats import Source
from .labels import Labels
from .mapper import corners_of
from .split import Packed, Split


class Entry(NamedTuple):
    """What a name in the catalog stands for."""

    dataset: Dataset
    role: str  # train, val or test
    split: Split


_ENTRIES: dict[str, Entry] = {}


class _Metadata(Metadata):
    @cached_property
    def json_file(self) -> str:
        """The labels in COCO's format, for `COCOEvaluator`. Written when first asked for, so never stale."""
        entry = _ENTRIES[self.name]
        folder = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        content = coco_content(entry.split, entry.dataset.category_ids, entry.split.all_files())
        file = Path(folder, "instances.json")
        file.write_bytes(msgspec.json.encode(content))
        return str(file)


def add(name: str, entry: Entry) -> None:
    """Make an entry known by this name, here and in any of Detectron2's catalogs that lack it."""
    _ENTRIES[name] = entry
    if name in DatasetCatalog:
        return
    DatasetCatalog.register(name, lambda: list(_ENTRIES[name].split))
    MetadataCatalog[name] = _Metadata(name=name)
    MetadataCatalog[name].set(
        thing_classes=list(entry.dataset.classes),
        thing_dataset_id_to_contiguous_id={id_: index for index, id_ in enumerate(entry.dataset.category_ids)},
        evaluator_type="coco",
    )


def entry_of(name: str) -> Entry:
    return _ENTRIES[name]


def is_known(name: str | None) -> bool:
    return name in _ENTRIES and name in DatasetCatalog


def register(dataset: Dataset, role: str, own_name: str | None = None) -> str:
    """Register a split under a name that only this content has, and return the name.

    Args:
        own_name: the name that the program registered it under, which it keeps unless images have been left out.
    """
    split = dataset.split(role)
    if own_name is not None and MetadataCatalog.get(own_name).thing_classes == dataset.classes:
        records = DatasetCatalog.get(own_name)
        if len(records) == len(split):
            # The program's own mapper may read keys that a split has no column for.
            add(own_name, Entry(dataset, role, replace(split, records=Packed.of(list(map(pickle.dumps, records))))))
            return own_name
    content = hashlib.sha256(msgspec.json.encode([dataset.classes, dataset.category_ids]))
    for array in (split.files.buffer, split.files.spans, split.sizes, split.objects):
        content.update(array.tobytes())
    name = f"{dataset.root.name}_{role}_{content.hexdigest()[:8]}".replace("${", "_")
    add(name, Entry(dataset, role, split))
    return name


def load_split(names: str | Sequence[str] | None) -> Split:
    """A registered dataset, as a sequence of Detectron2's dataset dicts that loader workers can share."""
    names = [names] if isinstance(names, str) else list(names or ())
    if len(names) != 1:
        raise UserError(f"One dataset's name is needed here, not {names}. `pyradet.prepare` fills it in.")
    if not is_known(names[0]):
        dataset = open_dataset(registered_source({"train": names[0]}), splits=["train"], verify=False)
        dataset.raise_errors()
        return dataset.split("train")
    return _ENTRIES[names[0]].split


def registered_source(names: Mapping[str, str]) -> Source:
    """The labels of datasets that are already registered, from each split's name."""
    if unknown := names.keys() - set(SPLITS):
        raise UserError(f"The data's keys are train, val and test, not {', '.join(sorted(unknown))}.")
    splits = {role: _labels_of(name) for role, name in names.items()}
    folders = {os.path.dirname(file) for labels in splits.values() for file in labels.files}
    return Source(Path(os.path.commonpath(list(folders or [os.getcwd()]))), splits)


def _labels_of(name: str) -> Labels:
    if name not in DatasetCatalog:
        raise UserError(f"No dataset is registered as {name}.{suggest(name, DatasetCatalog.list())}")
    records = DatasetCatalog.get(name)  # first, since loading COCO's JSON is what fills in the metadata
    metadata = MetadataCatalog.get(name)
    classes = metadata.get("thing_classes")
    if not classes:
        raise UserError(f"The dataset {name} has no class names. Set thing_classes in its MetadataCatalog entry.")
    indices = metadata.get("thing_dataset_id_to_contiguous_id") or {index: index for index in range(len(classes))}
    labels = Labels()
    labels.has_ids = True
    labels.category_ids = {id_: classes[index] for id_, index in sorted(indices.items(), key=lambda item: item[1])}
    for record in records:
        file = os.path.abspath(record["file_name"])
        image = labels.add_image(file, record.get("width", 0), record.get("height", 0), _plain_id(record))
        for item in record.get("annotations", ()):
            if not 0 <= item["category_id"] < len(classes):
                labels.error(file, f"category_id {item['category_id']} is not among the {len(classes)} classes")
                continue
            flags = {"crowd": bool(item.get("iscrowd")), "difficult": bool(item.get("difficult"))}
            mask = rle.from_detectron2(item.get("segmentation"))
            labels.add_object(image, classes[item["category_id"]], corners_of(item), mask=mask, **flags)
    return labels


def _plain_id(record: dict[str, Any]) -> int | str | None:
    id_ = record.get("image_id")
    return id_ if isinstance(id_, str | None) else int(id_)
