"""`predict`'s inputs: images, folders, videos and cameras."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..data.folder import walk
from ..data.images import IMAGE_SUFFIXES, read_pages
from ..errors import UserError
from .video import Frame, read_camera, read_video

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".flv", ".3gp")
# Pillow cannot read phones' HEIC files. They are taken from a folder so that this is reported.
_TAKEN_FROM_FOLDERS = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".heic", ".heif")


@dataclass(frozen=True)
class Input:
    name: str  # as the user would write it
    kind: Literal["image", "video", "camera"]
    relative: Path  # from the folder that it was found in

    def frames(self) -> Iterator[Frame]:
        """An image is one frame, or one for each of its pages."""
        if self.kind == "camera":
            return read_camera(int(self.name))
        if self.kind == "video":
            return read_video(self.name)
        return (Frame(pixels, total=pages) for pixels, pages in read_pages(self.name))

    @property
    def drawing(self) -> Path:
        """The name that its drawing would have, within the output folder."""
        if self.kind != "image":
            return self.relative.with_suffix(".mp4")
        keeps_format = self.relative.suffix.lower() in (".jpg", ".jpeg", ".png")
        return self.relative if keeps_format else self.relative.with_suffix(".jpg")


def find_inputs(names: Sequence[str], out: Path) -> tuple[list[Input], list[UserError]]:
    inputs = {}  # by absolute path, so that a file that is given twice is done once
    errors = []
    for name in names:
        path = Path(name)
        if name.isdecimal() and not path.exists():
            inputs[name] = Input(name, "camera", Path(f"camera{name}"))
            continue
        if not path.exists():
            errors.append(UserError(f"{name}: no such file or folder"))
            continue
        files = _files_in(path, out) if path.is_dir() else [path]
        if not files:
            errors.append(UserError(f"{name}: the folder has no images or videos"))
        for file in files:
            relative = file.relative_to(path) if path.is_dir() else Path(file.name)
            is_video = file.suffix.lower() in VIDEO_SUFFIXES
            inputs.setdefault(os.path.abspath(file), Input(str(file), "video" if is_video else "image", relative))
    return list(inputs.values()), errors


def _files_in(folder: Path, out: Path) -> list[Path]:
    files = [Path(file) for file in walk(folder) if file.lower().endswith(_TAKEN_FROM_FOLDERS)]
    out = out.resolve()
    if folder.resolve() in out.parents:  # an earlier call's drawings are not inputs
        files = [file for file in files if not file.resolve().is_relative_to(out)]
    return files


def refuse_drawing_on_inputs(inputs: Sequence[Input], out: Path) -> None:
    sources = {os.path.realpath(item.name) for item in inputs}
    for item in inputs:
        if os.path.realpath(out / item.drawing) in sources:
            raise UserError(f"{out / item.drawing}: the drawing would have an input's name. Choose another --out.")
