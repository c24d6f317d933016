"""A whole dataset: one class list for all splits, a validation split that is fair, and every problem listed."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..errors import UserError, some
from . import audit, copies, holdout
from .folder import SPLITS
from .formats import Source, coco, find_source
from .joining import join, joined_classes
from .labels import Labels
from .problems import Problem, describe
from .record import DataRecord
from .split import Split

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def as_paths(paths: Paths) -> list[str]:
    return [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]


@dataclass(frozen=True)
class Dataset:
    """A dataset that has been read and checked.

    Attributes:
        category_ids: what `predictions.json` calls each class.
        splits: as they were read.
        leaked: for a split, which of its images are copies of an earlier split's.
        is_held_out: whether `val` was taken from the training images.
        submission: as for `Source`.
        parts: the roots of the datasets that were joined, if several were. `root` holds them all.
    """

    root: Path
    classes: list[str]
    category_ids: list[int]
    splits: dict[str, Split]
    problems: list[Problem]
    leaked: dict[str, np.ndarray] = field(default_factory=dict)
    is_held_out: bool = False
    submission: str | None = None
    parts: tuple[Path, ...] = ()

    @property
    def name(self) -> str:
        return " + ".join(root.name for root in self.parts or [self.root])

    def holds(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(root.resolve()) for root in self.parts or [self.root])

    def split(self, name: str) -> Split:
        """A split to train or score on: without its leaked images."""
        if name not in self.splits or not len(self.splits[name]):
            notes = [problem for problem in self.problems if "validation split" in problem.message and name == "val"]
            raise UserError(f"{self.root} has no images in a {name} split. {describe(notes)}".strip())
        if name not in self.leaked:
            return self.splits[name]
        if self.leaked[name].all():
            raise UserError(f"{self.root}: every {name} image is also in an earlier split, so none can be scored.")
        return self.splits[name].select(~self.leaked[name])

    def relative(self, file: str) -> str:
        return os.path.relpath(file, self.root)

    def raise_errors(self) -> None:
        if errors := [problem for problem in self.problems if problem.severity == "error"]:
            advice = "Mend or remove these; `pyradet check --json` lists every file."
            raise UserError(f"{self.root} has {len(errors)} errors. {advice}\n{describe(errors)}")


def _classes(splits: Mapping[str, Labels]) -> tuple[list[str], list[int]]:
    """Declared classes in their files' order, the training split's first; then undeclared ones, sorted."""
    ordered = [splits[name] for name in SPLITS if name in splits]
    ids = joined_classes([{name: id_ for id_, name in labels.category_ids.items()} for labels in ordered])
    for name in sorted({name for labels in ordered for name in labels.names} - set(ids)):
        ids[name] = max(ids.values(), default=0) + 1
    return list(ids), list(ids.values())


def open_dataset(
    source: Source | Paths,
    *,
    splits: Collection[str] = SPLITS,
    exif: str = "auto",
    verify: bool = True,
    val_share: float = holdout.DEFAULT_SHARE,
    record: DataRecord | None = None,
    as_read: bool = False,
) -> Dataset:
    """Read a dataset, or several as one, and check the named splits against their images. Nothing is written.

    Args:
        exif: whether labels are on the `upright` or the `stored` image where its size cannot tell, or `auto`.
        verify: decode every image, rather than only its header.
        val_share: the share of the training images to hold out where there is no validation split. 0 holds none out.
        record: an earlier run's, whose held-out images are taken if they are here.
        as_read: keep a validation split that has only copies of training images, rather than hold others out.
    """
    if exif not in ("auto", "upright", "stored"):
        raise UserError(f"dataset.exif is {exif!r}; choose auto, upright or stored.")
    sources = _sources(source)
    available = [name for name in SPLITS if any(name in each.splits for each in sources)]
    wanted = {*splits, "train"} if "val" in splits and "val" not in available else set(splits)
    if not wanted.intersection(available):
        roots = " with ".join(str(each.root) for each in sources)
        raise UserError(f"{roots} has no {' or '.join(splits)} split. Its splits: {', '.join(available)}.")

    # A split is compared with those before it, so they are read too.
    needed = SPLITS[: 1 + max(map(SPLITS.index, splits))]
    thumbnails = copies.Thumbnails()
    parts = [_checked(each, needed, wanted, thumbnails, exif=exif, verify=verify) for each in sources]
    read, origins = (parts[0], None) if len(parts) == 1 else _joined(parts)
    if len(sources) == 1 and sources[0].is_standard:
        return read
    checked = dict(read.splits)
    problems = list(read.problems)

    warnings = []
    leaked = _find_leaks(checked, thumbnails, problems)
    if "val" in splits and "val" in leaked and leaked["val"].all() and val_share and not as_read:
        warnings.append("the validation split has only copies of training images, so it is not used")
        del checked["val"], leaked["val"]
    is_held_out = "val" in splits and "val" not in checked and len(checked.get("train", ())) > 0 and val_share > 0
    if is_held_out:
        whole = checked["train"]
        held, how = _hold_out(whole, origins, thumbnails, val_share, record)
        checked["train"] = whole.select(~held)
        if held.any():
            checked["val"] = whole.select(held)
        if record is not None or origins is not None:  # copies may have been added since, or be in another part
            leaked |= _find_leaks({name: checked[name] for name in SPLITS[:2] if name in checked}, thumbnails, problems)
        warnings.append(f"there is no validation split, so {held.sum()} of {len(whole)} images are held out{how}")
    problems += [Problem(str(read.root), warning, "warning") for warning in warnings]
    ordered = {name: checked[name] for name in SPLITS if name in checked}
    return replace(read, splits=ordered, problems=problems, leaked=leaked, is_held_out=is_held_out)


def _sources(source: Source | Paths) -> list[Source]:
    if isinstance(source, Source):
        return [source]
    if not (paths := as_paths(source)):
        raise UserError("The list of datasets is empty.")
    return [find_source(path) for path in paths]


def _checked(
    source: Source,
    needed: Collection[str],
    wanted: Collection[str],
    thumbnails: copies.Thumbnails,
    *,
    exif: str,
    verify: bool,
) -> Dataset:
    """The `needed` splits, checked against their images. Only the `wanted` ones are decoded and reported on."""
    chosen = {name: source.splits[name] for name in needed if name in source.splits}
    classes, category_ids = _classes(source.splits)
    headers = {}
    for name, labels in chosen.items():
        headers[name] = audit.read_headers(labels.files, verify=verify and name in wanted)
        thumbnails.keep(labels.files, headers[name])
    declared = (pair for name in chosen for pair in zip(chosen[name].sizes, headers[name], strict=True))
    frame = audit.labelled_frame(declared) if exif == "auto" else exif
    checked = {}
    for name, labels in chosen.items():
        labels.category_ids = labels.category_ids or dict(zip(category_ids, classes, strict=True))
        packed = audit.pack(labels, classes)
        checked[name] = audit.audit(labels, packed, headers[name], frame, f"{source.root} ({name})")
    problems = [problem for name in chosen if name in wanted for problem in chosen[name].problems] + source.problems
    return Dataset(source.root, classes, category_ids, checked, problems, submission=source.submission)


def _joined(parts: Sequence[Dataset]) -> tuple[Dataset, np.ndarray | None]:
    """One dataset, and which part each of its training images is from."""
    root = Path(os.path.commonpath([part.root for part in parts]))
    ids = joined_classes([dict(zip(part.classes, part.category_ids, strict=True)) for part in parts])
    problems = [problem for part in parts for problem in part.problems]
    for part in parts[1:]:  # a misspelt name would silently become a class
        if new := [name for name in part.classes if name not in parts[0].classes]:
            problems.append(Problem(str(part.root), f"it adds the classes {some(new)}", "warning"))
    splits = {}
    origins = {}
    for name in SPLITS:
        if own := [part.splits[name] for part in parts if name in part.splits]:
            splits[name], origins[name] = join(own, ids)
            if replaced := sum(map(len, own)) - len(splits[name]):
                message = f"{replaced} {name} images are in several of the datasets, and take the last one's labels"
                problems.append(Problem(str(root), message, "warning"))
    roots = tuple(part.root for part in parts)
    return Dataset(root, list(ids), list(ids.values()), splits, problems, parts=roots), origins.get("train")


def _hold_out(
    split: Split, origins: np.ndarray | None, thumbnails: copies.Thumbnails, share: float, record: DataRecord | None
) -> tuple[np.ndarray, str]:
    """Which images to hold out, and the end of the sentence that reports it."""
    if record is not None and (held := record.held_out_of(split)).any() and not held.all():
        return held, ", as in the model's own run"
    # Each dataset gives up the images that it would alone, so adding one never moves a trained image into validation.
    origins = np.zeros(len(split), int) if origins is None else origins
    held = np.zeros(len(split), bool)
    for origin in np.unique(origins):
        part = split.select(origins == origin)
        held[origins == origin] = holdout.choose(part, thumbnails.of(part.all_files()), share)
    if not held.any():
        return held, ": each is a copy of another, or a class's only example. Add images, or a val folder"
    return held, ", with copies and runs of frames kept together"


def _find_leaks(
    splits: Mapping[str, Split], thumbnails: copies.Thumbnails, problems: list[Problem]
) -> dict[str, np.ndarray]:
    """Each split's images that an earlier split also has. They are added to `problems`."""
    leaked: dict[str, np.ndarray] = {}
    names = list(splits)
    for position, name in enumerate(names):
        for earlier in names[:position]:
            originals = copies.originals(splits[name], splits[earlier], thumbnails)
            rows = np.flatnonzero(originals >= 0).tolist()
            if not rows:
                continue
            leaked[name] = leaked.get(name, False) | (originals >= 0)
            files = tuple(splits[name].file(row) for row in rows)
            pairs = [f"{splits[name].file(row)} is {splits[earlier].file(originals[row])}" for row in rows]
            message = f"{len(rows)} {name} images are also in {earlier}, and are not scored: {some(pairs, 3)}"
            problems.append(Problem(files[0], message, "warning", files))
    return leaked


def open_annotations(file: Path) -> Split:
    """One COCO JSON file exactly as written, without its images: ground truth as pycocotools reads it."""
    labels = coco.read_file(file)
    classes, category_ids = _classes({"val": labels})
    split = audit.pack(labels, classes)
    audit.refuse_fractions(split, labels, str(file))
    Dataset(file, classes, category_ids, {}, labels.problems).raise_errors()
    return split
