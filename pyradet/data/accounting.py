"""Every image and label file in a dataset's folder is used, or is named in a problem."""

import os
from collections.abc import Mapping, Sequence

from ..errors import some
from .folder import Folder, path_parts, plain, stem_of
from .labels import Labels
from .pairing import Pairing

_SHORTEST_CLUE = 3  # characters of a stem, below which another name may hold it by chance


def account(folder: Folder, splits: Mapping[str, Labels], unread: Sequence[str], report: Labels) -> None:
    """Add to `report` what belongs to no split. `unread` are label files, of any format."""
    used = {file for labels in splits.values() for file in labels.files}
    unused = [image for image in folder.images if image not in used]

    spare = unused + [image for labels in splits.values() for image in labels.unlabelled]
    pairing = Pairing(folder, unread) if unread else None
    for name, labels in splits.items():
        report_missing(labels, spare)
        _report_unlabelled(folder, name, labels, pairing)
    if unused:
        names = some(map(folder.relative, unused), 3)
        report.warn(folder.root, f"{len(unused)} images are in no split, and are not used: {names}", unused)
    if unread:
        names = some(map(folder.relative, unread), 3)
        message = f"{len(unread)} label files are in no split or in a second format, and are not read: {names}"
        report.warn(folder.root, message, unread)


def report_missing(labels: Labels, spare: Sequence[str] = ()) -> None:
    """One error for each source of names. `spare` are the images that no label refers to."""
    for position, (source, names) in enumerate(labels.missing.items()):
        message = f"{len(names)} labelled images are missing: {some(names, 3)}"
        # Each search reads every spare name, so only the first few errors get one.
        guesses = _look_alikes(names[:3], spare) if position < 3 else []
        if guesses:
            message += f". {len(spare)} images have no labels, and may be the same renamed: {some(guesses)}"
        labels.error(source, message, names)
    labels.missing.clear()


def _look_alikes(names: Sequence[str], spare: Sequence[str]) -> list[str]:
    """For each name, the image whose stem holds it or is held by it, with the least left over."""
    stems = [(plain(stem_of(image)), image) for image in spare]
    guesses = []
    for name in names:
        wanted = stem_of("".join(path_parts(name)[-1:]))
        similar = []
        for stem, image in stems:
            shorter, longer = sorted((stem, wanted), key=len)
            if shorter in longer and (len(shorter) >= _SHORTEST_CLUE or longer.endswith(shorter)):
                similar.append((len(longer) - len(shorter), image))
        if similar:
            guesses.append(f"{min(similar)[1]} for {name}")
    return guesses


def _report_unlabelled(folder: Folder, split: str, labels: Labels, unread: Pairing | None) -> None:
    """Training on a labelled image as background would teach the model to miss its objects."""
    if not labels.unlabelled:
        return
    overlooked = [file for image in labels.unlabelled for file in unread.labels_for(image)] if unread else []
    if overlooked:
        message = (
            f"{len(overlooked)} {split} images have labels only in another format or folder, which is not read: "
            f"{some(map(folder.relative, overlooked), 3)}. Save all the labels in one format"
        )
        labels.error(folder.root, message, overlooked)
        return
    names = some(map(os.path.basename, labels.unlabelled), 3)
    message = f"{len(labels.unlabelled)} {split} images have no labels, and count as background: {names}"
    labels.warn(folder.root, message, labels.unlabelled)
