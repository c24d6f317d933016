"""Checking a split's labels against its images, and repairing what has one right answer."""

import os
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import numpy as np
from tqdm import tqdm

from ..errors import some
from .images import Header, ImageError, read_header
from .labels import Labels
from .orientation import turn_labels
from .split import Packed, Split

_CHUNK = 256


def pack(labels: Labels, classes: list[str]) -> Split:
    """The labels as they are written, with class indices from `classes`."""
    objects, masks = labels.objects()
    index = {name: position for position, name in enumerate(classes)}
    objects["label"] = np.array([index[name] for name in labels.names], np.int32)[objects["label"]]
    box = objects["box"]
    objects["area"] = np.where(np.isnan(objects["area"]), (box[:, 2:] - box[:, :2]).prod(1), objects["area"])
    return Split(
        classes=classes,
        category_ids=labels.category_ids,
        files=Packed.of([os.fsencode(file) for file in labels.files]),
        ids=Packed.of([msgspec.json.encode(id_) for id_ in labels.ids]),
        sizes=np.array(labels.sizes, np.int64).reshape(-1, 2),
        objects=objects,
        segmentations=masks,
    )


def read_headers(labels: Labels, *, verify: bool) -> list[Header | None]:
    """Every image's header, or None where it is unreadable, which is recorded as an error."""

    def read(start: int) -> list[Header | None]:
        headers: list[Header | None] = []
        for file in labels.files[start : start + _CHUNK]:
            try:
                headers.append(read_header(file, verify=verify))
            except ImageError as error:
                labels.error(file, error.cause)
                headers.append(None)
        return headers

    headers = []
    progress = tqdm(desc="Checking images", total=len(labels.files), delay=3, leave=False, disable=None)
    with progress, ThreadPoolExecutor(os.cpu_count()) as pool:
        for chunk in pool.map(read, range(0, len(labels.files), _CHUNK)):
            headers += chunk
            progress.update(len(chunk))
    return headers


def labelled_frame(pairs: Iterable[tuple[Labels, list[Header | None]]]) -> str | None:
    """Whether the labelling tool showed images `upright` or as `stored`, going by those that lie on their side."""
    frames = set()
    for labels, headers in pairs:
        frames |= {_frame_by_size(size, header) for size, header in zip(labels.sizes, headers, strict=True) if header}
    frames.discard(None)
    return frames.pop() if len(frames) == 1 else None


def _frame_by_size(size: tuple[int, int], header: Header) -> str | None:
    if header.orientation < 5 or header.width == header.height:
        return None
    return {(header.width, header.height): "upright", (header.height, header.width): "stored"}.get(size)


def audit(labels: Labels, split: Split, headers: list[Header | None], frame: str | None, source: str) -> Split:
    """`frame` settles which way up the labels are where an image's declared size cannot."""
    for file, count in Counter(labels.files).items():
        if count > 1:
            labels.error(file, f"the image is labelled {count} times in one split; merge its entries")
    sizes, turns, guessed = split.sizes.copy(), {}, []
    for index, (file, size, header) in enumerate(zip(labels.files, labels.sizes, headers, strict=True)):
        if header is None:
            continue
        sizes[index] = actual = (header.width, header.height)
        by_size = _frame_by_size(size, header)
        if all(size) and size != actual and by_size is None:
            labels.error(
                file, f"sizes disagree: the labels say {size[0]}x{size[1]}, the image is {actual[0]}x{actual[1]}"
            )
        elif header.orientation != 1 and (by_size or frame) == "stored":
            turns[index] = header.orientation
        elif header.orientation != 1 and (by_size or frame) is None:
            guessed.append(os.path.basename(file))
    if guessed:
        labels.warn(
            source,
            f"{len(guessed)} images are turned by EXIF, and their labels are taken to be on the upright image: "
            f"{some(guessed)}. If the labelling tool ignored EXIF, set dataset.exif=stored (check: --exif stored)",
        )
    return _clip(turn_labels(replace(split, sizes=sizes), turns), labels, source)


def _clip(split: Split, labels: Labels, source: str) -> Split:
    objects = split.objects
    limits = np.tile(np.where(split.sizes > 0, split.sizes, np.inf), 2)[objects["image"]]
    clipped = objects["box"].clip(0, limits)
    keep = np.all(clipped[:, 2:] > clipped[:, :2], axis=1)
    # Tools differ by a pixel on where an image ends.
    moved = keep & (np.abs(clipped - objects["box"]) > 1.001).any(1)
    for rows, what in ((moved, "boxes past the image's edge were clipped"), (~keep, "empty boxes were dropped")):
        if rows.any():
            names = (os.path.basename(labels.files[image]) for image in np.unique(objects["image"][rows]))
            labels.warn(source, f"{rows.sum()} {what}: in {some(names)}")
    objects["box"] = clipped
    return replace(split, objects=objects[keep], segmentations=split.segmentations.take(keep))
