"""Where frames come from: images, folders, videos, cameras and streams."""

import os
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from ..data.folder import walk
from ..data.images import IMAGE_SUFFIXES, read_pages
from ..errors import UserError
from .video import Decoded, read_camera, read_video, without_secrets

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".flv", ".3gp")
# Pillow cannot read phones' HEIC files. They are taken from a folder so that this is reported.
_TAKEN_FROM_FOLDERS = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".heic", ".heif")
_SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "tcp", "udp", "srt")


@dataclass(frozen=True)
class Input:
    address: str  # a path as the user would write it, a camera's index or a URL
    kind: Literal["image", "video", "camera", "stream"]
    relative: Path  # from the folder that it was found in

    @property
    def name(self) -> str:
        """For messages and results."""
        return without_secrets(self.address) if self.kind == "stream" else self.address

    def frames(self) -> Generator[Decoded, None, None]:
        """An image is one frame, or one for each of its pages."""
        if self.kind == "camera":
            return read_camera(int(self.address))
        if self.kind == "image":
            pages = enumerate(read_pages(self.address))
            return (Decoded(pixels, number, total=total) for number, (pixels, total) in pages)
        return read_video(self.address, is_url=self.kind == "stream")

    @property
    def drawing(self) -> Path:
        """The name that its drawing would have, within the output folder."""
        if self.kind != "image":
            return self.relative.with_suffix(".mp4")
        keeps_format = self.relative.suffix.lower() in (".jpg", ".jpeg", ".png")
        return self.relative if keeps_format else self.relative.with_suffix(".jpg")


def find_inputs(names: Sequence[str], out: Path | None = None) -> tuple[list[Input], list[UserError]]:
    """`out` is a folder whose files are not inputs."""
    inputs = {}  # by absolute path, so that a file that is given twice is done once
    errors = []
    for name in names:
        path = Path(name)
        if name.partition("://")[0].lower() in _SCHEMES and "://" in name:
            stem = re.sub(r"\W+", "_", Path(urlsplit(name).path).stem)[:100]
            inputs[name] = Input(name, "stream", Path(stem or "stream"))
            continue
        if name.isdecimal() and not path.exists():
            inputs[name] = Input(name, "camera", Path(f"camera{name}"))
            continue
        if not path.exists():
            errors.append(UserError(f"{name}: no such file or folder"))
            continue
        is_folder = path.is_dir()
        files = _files_in(path, out) if is_folder else [path]
        if not files:
            errors.append(UserError(f"{name}: the folder has no images or videos"))
        for file in files:
            relative = file.relative_to(path) if is_folder else Path(file.name)
            is_video = file.suffix.lower() in VIDEO_SUFFIXES
            inputs.setdefault(os.path.abspath(file), Input(str(file), "video" if is_video else "image", relative))
    return list(inputs.values()), errors


def _files_in(folder: Path, out: Path | None) -> list[Path]:
    files = [Path(file) for file in walk(folder) if file.lower().endswith(_TAKEN_FROM_FOLDERS)]
    if out is not None and folder.resolve() in out.resolve().parents:  # an earlier call's drawings are not inputs
        out = out.resolve()
        files = [file for file in files if not file.resolve().is_relative_to(out)]
    return sorted(files, key=_frame_order)


def _frame_order(file: Path) -> tuple[tuple[str, ...], str]:
    """Folder by folder, with `frame9` before `frame10`."""
    return file.parent.parts, re.sub(r"\d+", lambda number: number[0].zfill(20), file.name)


def refuse_drawing_on_inputs(inputs: Sequence[Input], out: Path) -> None:
    sources = {os.path.realpath(item.name) for item in inputs}
    for item in inputs:
        if os.path.realpath(out / item.drawing) in sources:
            raise UserError(f"{out / item.drawing}: the drawing would have an input's name. Choose another --out.")
