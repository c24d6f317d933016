"""Checking a split's labels against its images, and repairing what has one right answer."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import numpy as np

from ..errors import some
from ..progress import progress_bar
from .boxes import area
from .images import Header, ImageError, read_header
from .labels import Labels
from .orientation import turn_labels
from .split import Packed, Split

_CHUNK = 256
FRACTION_REACH = 1.5  # the farthest corner of a box in fractions, even one given as centre and size


def pack(labels: Labels, classes: list[str]) -> Split:
    """The labels as they are written, with class indices from `classes`."""
    objects, masks = labels.objects()
    index = {name: position for position, name in enumerate(classes)}
    objects["label"] = np.array([index[name] for name in labels.names], np.int32)[objects["label"]]
    objects["area"] = np.where(np.isnan(objects["area"]), area(objects["box"]), objects["area"])
    return Split(
        classes=classes,
        category_ids=labels.category_ids,
        files=Packed.of([os.fsencode(file) for file in labels.files]),
        ids=Packed.of([msgspec.json.encode(id_) for id_ in labels.ids]),
        sizes=np.array(labels.sizes, np.int64).reshape(-1, 2),
        objects=objects,
        segmentations=masks,
        has_ids=labels.has_ids,
    )


def read_headers(files: Sequence[str], *, verify: bool) -> list[Header | ImageError]:
    """Every image's header, or why it is unreadable."""

    def read(start: int) -> list[Header | ImageError]:
        headers: list[Header | ImageError] = []
        for file in files[start : start + _CHUNK]:
            try:
                headers.append(read_header(file, verify=verify))
            except ImageError as error:
                headers.append(ImageError(file, error.cause))  # without the traceback, which holds the pixels
        return headers

    headers = []
    progress = progress_bar(desc="Checking images", total=len(files), delay=3)
    with progress, ThreadPoolExecutor(os.cpu_count()) as pool:
        for chunk in pool.map(read, range(0, len(files), _CHUNK)):
            headers += chunk
            progress.update(len(chunk))
    return headers


def labelled_frame(pairs: Iterable[tuple[tuple[int, int], Header | ImageError]]) -> str | None:
    """Whether the labelling tool showed images `upright` or as `stored`, going by the sizes that it declared."""
    frames = {_frame_by_size(size, header) for size, header in pairs if isinstance(header, Header)}
    frames.discard(None)
    return frames.pop() if len(frames) == 1 else None


def _frame_by_size(size: tuple[int, int], header: Header) -> str | None:
    if header.orientation < 5 or header.width == header.height:
        return None
    return {(header.width, header.height): "upright", (header.height, header.width): "stored"}.get(size)


def audit(
    labels: Labels, split: Split, headers: Sequence[Header | ImageError], frame: str | None, source: str
) -> Split:
    """`frame` settles which way up the labels are where an image's declared size cannot."""
    for file, count in Counter(labels.files).items():
        if count > 1:
            labels.error(file, f"the image is labelled {count} times in one split; merge its entries")
    sizes = split.sizes.copy()
    turns = {}  # the EXIF orientation of each image whose labels are on its stored pixels
    guessed = []
    for index, (file, size, header) in enumerate(zip(labels.files, labels.sizes, headers, strict=True)):
        if isinstance(header, ImageError):
            labels.error(file, header.cause)
            continue
        actual = (header.width, header.height)
        sizes[index] = actual
        by_size = _frame_by_size(size, header)
        if all(size) and size != actual and by_size is None:
            message = f"sizes disagree: the labels say {size[0]}x{size[1]}, the image is {actual[0]}x{actual[1]}"
            labels.error(file, message)
        elif header.orientation != 1 and (by_size or frame) == "stored":
            turns[index] = header.orientation
        elif header.orientation != 1 and (by_size or frame) is None:
            guessed.append(index)

    split = replace(split, sizes=sizes)
    if labels.in_fractions:
        split = _in_pixels(split, [index for index, orientation in turns.items() if orientation >= 5])
    else:
        refuse_fractions(split, labels, source)
        _check_guess(split, guessed, headers, labels, source)
    if guessed:
        names = some(os.path.basename(labels.files[index]) for index in guessed)
        labels.warn(
            source,
            f"{len(guessed)} images are turned by EXIF, and their labels are taken to be on the upright image: "
            f"{names}. If the labelling tool ignored EXIF, set dataset.exif=stored (check: --exif stored)",
        )
    return _clip(turn_labels(split, turns), labels, source)


def _in_pixels(split: Split, on_their_side: list[int]) -> Split:
    """Scale labels in fractions by the size of the image that they were drawn on."""
    sizes = split.sizes.clip(1)  # an unreadable image has none
    sizes[on_their_side] = sizes[on_their_side, ::-1]
    objects = split.objects.copy()
    scales = sizes[objects["image"]]  # (N, 2)
    objects["box"] *= np.tile(scales, 2)
    objects["area"] *= scales.prod(1)
    if not split.has_masks:
        return replace(split, objects=objects)
    masks = []
    for row, scale in enumerate(scales):
        polygons = [(np.reshape(points, (-1, 2)) * scale).ravel().tolist() for points in split.segmentation(row) or []]
        masks.append(msgspec.json.encode(polygons) if polygons else b"")
    return replace(split, objects=objects, segmentations=Packed.of(masks))


def refuse_fractions(split: Split, labels: Labels, source: str) -> None:
    """Boxes in fractions, read as pixels, are specks in a corner. Their x, y may be a corner or the centre."""
    objects = split.objects
    boxes = objects["box"]
    sides = boxes[:, 2:] - boxes[:, :2].clip(0)
    is_speck = (boxes[:, 2:] <= FRACTION_REACH).all(1) & (sides <= 1).all(1) & (boxes % 1 != 0).any(1)
    specks = np.bincount(objects["image"], is_speck, len(split))
    images = np.flatnonzero((specks > 0) & (specks == np.diff(split.starts))).tolist()
    if images:
        files = [labels.files[image] for image in images]
        message = f"the boxes of {len(files)} images are fractions of the image's size, and this format takes pixels"
        labels.error(source, f"{message}: {some(map(os.path.basename, files), 3)}. Write them in pixels", files)


def _check_guess(
    split: Split, guessed: list[int], headers: Sequence[Header | ImageError], labels: Labels, source: str
) -> None:
    """A box that fits only the stored image shows that the labels are not on the upright one."""
    for index in guessed:
        rows = split.rows(index)
        corners = split.objects["box"][rows.start : rows.stop, 2:] - 1  # tools differ by a pixel
        size = split.sizes[index]
        is_on_its_side = getattr(headers[index], "orientation", 1) >= 5
        if is_on_its_side and (corners > size).any() and (corners <= size[::-1]).all():
            message = f"the labels of {labels.files[index]} fit it only before EXIF turns it upright"
            labels.error(source, f"{message}. Set dataset.exif=stored (check: --exif stored), or else upright")
            return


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
    # A stray click is rare. Many boxes that end before they start are sizes that were read as corners.
    inverted = (objects["box"][:, 2:] < objects["box"][:, :2]).any(1).sum()
    if inverted > max(2, 0.1 * len(objects)):
        labels.error(
            source, f"{inverted} of {len(objects)} boxes end before they start; check the order of their numbers"
        )
    objects["box"] = clipped
    return replace(split, objects=objects[keep], segmentations=split.segmentations.take(keep))
