"""`predict`'s inputs: images, folders, videos and cameras, each with a name for its output."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from ..data.folder import walk
from ..data.images import IMAGE_SUFFIXES, read_image
from ..errors import UserError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")


@dataclass
class Input:
    name: str  # as the user would write it
    kind: Literal["image", "video", "camera"]
    output: Path
    fps: float = 30.0
    length: int = 0  # the frames that a video declares, once it is open

    def frames(self) -> Iterator[np.ndarray]:
        """RGB frames; an image is one."""
        if self.kind == "image":
            yield read_image(self.name)
            return
        capture = cv2.VideoCapture(int(self.name) if self.kind == "camera" else os.path.abspath(self.name))
        try:
            fps, count = capture.get(cv2.CAP_PROP_FPS), 0
            self.fps, self.length = fps if 0 < fps <= 1000 else self.fps, int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
            while (frame := capture.read()[1]) is not None:
                count += 1
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            if not count:
                raise UserError(f"{self.name}: the {self.kind} is missing or unreadable")
            if count < 0.9 * self.length:  # some containers only estimate their length
                raise UserError(f"{self.name}: the video is cut short, at frame {count} of {self.length}")
        finally:
            capture.release()


def find_inputs(names: Sequence[str], out: Path) -> tuple[list[Input], list[UserError]]:
    """A folder's layout is kept under `out`. A name that is taken gets a number."""
    inputs, errors, seen = [], [], set()
    taken: dict[str, int] = {}

    def add(name: str, kind: Literal["image", "video", "camera"], relative: Path) -> None:
        keeps_format = kind == "image" and relative.suffix.lower() in (".jpg", ".jpeg", ".png")
        output = wanted = relative if keeps_format else relative.with_suffix(".jpg" if kind == "image" else ".mp4")
        while str(output).casefold() in taken:
            taken[str(wanted).casefold()] += 1
            output = wanted.with_stem(f"{wanted.stem}-{taken[str(wanted).casefold()]}")
        taken[str(output).casefold()] = 1
        inputs.append(Input(name, kind, out / output))

    for name in names:
        path = Path(name)
        if name.isdecimal() and not path.exists():
            add(name, "camera", Path(f"camera{name}"))
            continue
        files = [(path, Path(path.name))]
        if path.is_dir():
            found = [Path(file) for file in walk(path) if file.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES)]
            if path.resolve() in out.resolve().parents:  # an earlier call's drawings are not inputs
                found = [file for file in found if not file.resolve().is_relative_to(out.resolve())]
            files = [(file, file.relative_to(path)) for file in found]
            if not files:
                errors.append(UserError(f"{name}: the folder has no images or videos"))
        for file, relative in files:
            if os.path.abspath(file) not in seen:
                seen.add(os.path.abspath(file))
                add(str(file), "video" if file.suffix.lower() in VIDEO_SUFFIXES else "image", relative)
    return inputs, errors


def refuse_overwriting(inputs: Sequence[Input]) -> None:
    sources = {os.path.realpath(item.name) for item in inputs}
    for item in inputs:
        if os.path.realpath(item.output) in sources:
            raise UserError(f"{item.output}: the drawing would overwrite an input. Choose another folder for --out.")
