"""Reading and writing video, with each frame's own time."""

import itertools
import os
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import cv2
import numpy as np

from ..data.pixels import array_to_rgb
from ..errors import UserError
from ..files import WriteError, atomic_write
from ..threads import newest

_TICK = Fraction(1, 90_000)  # seconds; MPEG's clock, which every usual frame rate divides
_USUAL_INTERVAL = 1 / 30
_LEAST_SHORTFALL = 0.25  # seconds by which a whole file's packets may end before its header says
_SILENCE = 15.0  # seconds after which a URL that sends nothing has failed
# VP9 is free of royalties, libvpx is under a BSD licence, and browsers play it in MP4.
_CODEC = "libvpx-vp9"
_CODEC_OPTIONS = {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "crf": "28", "b": "0", "lag-in-frames": "0"}


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 RGB, (H, W, 3)
    number: int  # in its source, from 0
    time: float | None = None  # seconds from a video's first frame
    total: int = 0  # how many frames the file declares, if it does


def without_secrets(url: str) -> str:
    """A camera's URL often has a password or a token in it."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def read_video(address: str, *, is_url: bool = False) -> Generator[Decoded, None, None]:
    """The frames that a player would show. A damaged or truncated file raises, after those that could be read.

    A URL whose video has no stated length is live, and gives only its newest frame each time.
    """
    import av  # slow to import, and images do without it

    name = without_secrets(address) if is_url else address
    options: dict[str, Any] = {"timeout": _SILENCE, "options": {"rtsp_flags": "prefer_tcp"}} if is_url else {}
    try:
        with av.open(address if is_url else os.path.abspath(address), **options) as container:
            is_live = is_url and not container.duration
            yield from newest(_decode(container)) if is_live else _decode(container)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except av.FFmpegError as error:  # its own text has the whole address
        raise UserError(f"{name}: the video is missing or unreadable ({error.strerror})") from None


def _decode(container: Any) -> Generator[Decoded, None, None]:
    import av

    stream = container.streams.best("video")
    if stream is None:
        raise UserError("the file has no video")
    stream.codec_context.thread_type = "AUTO"
    first = None
    previous = -_USUAL_INTERVAL
    longest_gap = 0.0
    end = 0.0  # of the packets of any stream
    count = 0
    damaged = 0
    for packet in container.demux():
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        try:
            frames = packet.decode()
        except av.InvalidDataError:  # the frames after it may be whole
            frames = []
            damaged += 1
        for frame in frames:
            first = frame.time if first is None else first
            seconds = None if frame.time is None else frame.time - first
            if seconds is None or seconds <= previous:  # a raw stream has no times, and a joined one starts again
                seconds = previous + (1 / stream.guessed_rate if stream.guessed_rate else _USUAL_INTERVAL)
            seconds = seconds if count else 0.0
            longest_gap = max(longest_gap, seconds - previous)
            previous = seconds
            yield Decoded(_pixels(frame), count, float(seconds), stream.frames)
            count += 1

    declared = _declared_end(container, stream)
    if not count:
        raise UserError("the video has no frames that can be decoded")
    if declared - end > max(_LEAST_SHORTFALL, 2 * longest_gap):
        raise UserError(f"the video is cut short, at {end:.1f} of {declared:.1f} seconds")
    if damaged:
        raise UserError(f"the video is damaged or cut short: {damaged} of its frames could not be decoded")


def _declared_end(container: Any, stream: Any) -> float:
    """Where the header says that the longest stream ends, in seconds. A count of frames would include trimmed ones."""
    if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file's size
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / 1e6


def _pixels(frame: Any) -> np.ndarray:
    is_deep_grey = frame.format.name.startswith("gray") and frame.format.components[0].bits > 8
    pixels = array_to_rgb(frame.to_ndarray(format="gray16le")) if is_deep_grey else frame.to_ndarray(format="rgb24")
    # Phones store the frames on their side, with the turn that shows them upright.
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


def read_camera(index: int) -> Generator[Decoded, None, None]:
    """Its newest frame each time."""
    capture = cv2.VideoCapture(index)
    try:
        yield from newest(_captured(capture, index))
    finally:
        capture.release()


def _captured(capture: Any, index: int) -> Generator[Decoded, None, None]:
    first = None
    for number in itertools.count():
        pixels = capture.read()[1]
        if pixels is None:
            break
        now = time.monotonic()
        first = now if first is None else first
        yield Decoded(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), number, now - first)
    if first is None:
        raise UserError(f"{index}: there is no file of this name, and the camera is missing or unreadable")


class Film:
    """Takes frames in order, all of the first one's size."""

    def __init__(self, container: Any) -> None:
        self.container = container
        self.stream: Any = None
        self._tick = -1
        self._interval = round(_USUAL_INTERVAL / _TICK)

    def add(self, pixels: np.ndarray, seconds: float) -> None:
        import av

        if self.stream is None:
            self.stream = self.container.add_stream(_CODEC, options=_CODEC_OPTIONS)
            codec = self.stream.codec_context
            codec.height, codec.width = pixels.shape[:2]
            codec.pix_fmt = "yuv420p"
            self.stream.time_base = codec.time_base = _TICK
            codec.thread_count = 0  # as many as there are cores
            codec.colorspace = 6  # BT.601, by which the frames are converted from RGB
        if pixels.shape[0] % 2 or pixels.shape[1] % 2:
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        else:  # OpenCV converts ten times as fast as FFmpeg, but only even sizes
            frame = av.VideoFrame.from_ndarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420), format="yuv420p")
        frame.time_base = _TICK
        frame.pts = max(self._tick + 1, round(seconds / _TICK))
        if self._tick >= 0:
            self._interval = frame.pts - self._tick
        self._tick = frame.pts
        self._encode(frame)

    def _encode(self, frame: Any) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = self._interval  # only the last frame's is not replaced by the next one's time
            self.container.mux(packet)

    def flush(self) -> None:
        if self.stream is not None:
            self._encode(None)


@contextmanager
def filming(path: Path) -> Iterator[Film]:
    """An MP4 file, which appears once it is complete."""
    import av

    try:
        with atomic_write(path) as file, av.open(file.name, "w", "mp4", options={"movflags": "faststart"}) as container:
            film = Film(container)
            yield film
            film.flush()
    except av.FFmpegError as error:
        raise WriteError(path, error.strerror) from error
