"""Every frame that a player would show is read, and keeps its time in the drawing."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from helpers import cli, read_json

from pyradet.errors import UserError
from pyradet.inference.video import filming, read_video

CONTAINERS = {".mp4": "mpeg4", ".mkv": "mpeg4", ".avi": "mjpeg", ".webm": "libvpx"}


def write_clip(path, milliseconds, audio_seconds=0, rotation=0):
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream(CONTAINERS[path.suffix], rate=25, width=96, height=72)
        video.codec_context.options = {"qmin": "10", "qmax": "10", "crf": "10"}  # frames of about one size
        video.codec_context.pix_fmt = "yuvj420p" if path.suffix == ".avi" else "yuv420p"
        video.codec_context.time_base = Fraction(1, 25 if path.suffix == ".avi" else 1000)
        if rotation:
            video.set_display_rotation(rotation)
        audio = container.add_stream("libopus", rate=48_000, layout="mono") if audio_seconds else None
        rng = np.random.default_rng(0)
        for stamp in milliseconds:
            pixels = rng.integers(100, size=(72, 96, 3), dtype=np.uint8)
            pixels[:20, :20] = 255
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = stamp, Fraction(1, 1000)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 48_000 * audio_seconds), np.int16), layout="mono")
            sound.sample_rate, sound.pts = 48_000, 0
            container.mux([*audio.encode(sound), *audio.encode()])
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
@pytest.mark.parametrize("audio_seconds", [0, 6])
def test_a_variable_rate_and_longer_audio(suffix, audio_seconds, overfitted, tmp_path):
    stamps = [0, 40, 80, 500, 533, 566, 1500, 1540]
    clip = write_clip(tmp_path / f"clip{suffix}", stamps, audio_seconds)
    assert cli("predict", overfitted("mft") / "model_final.pth", clip, "--out", tmp_path / "out", "--threshold", 0) == 0
    times = {item["frame"]: item["time"] for item in read_json(tmp_path / "out/predictions.json")}
    assert [round(1000 * times[frame]) for frame in range(len(times))] == stamps
    with av.open(tmp_path / "out/clip.mp4") as drawn:
        assert drawn.streams.video[0].codec_context.name == "vp9"
        assert [round(1000 * frame.time) for frame in drawn.decode()] == stamps


def test_a_trimmed_video_is_whole(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", range(-400, 400, 40))  # an edit list hides the frames before 0
    assert len(list(read_video(str(clip)))) == 10


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_a_truncated_video_is_reported_after_its_frames(suffix, tmp_path):
    clip = write_clip(tmp_path / f"clip{suffix}", range(0, 4000, 40))
    assert len(list(read_video(str(clip)))) == 100
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3])
    frames = []
    with pytest.raises(UserError, match="cut short"):
        frames.extend(read_video(str(clip)))
    assert 40 < len(frames) < 100


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_a_phones_video_is_turned_as_opencv_turns_it(rotation, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", [0, 40], rotation=rotation)
    expected = cv2.VideoCapture(str(clip)).read()[1][..., ::-1]
    assert np.abs(next(read_video(str(clip))).pixels.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("shape", [(45, 67, 3), (46, 66, 3)])
def test_a_drawing_keeps_its_colours_and_its_size(shape, tmp_path):
    with filming(tmp_path / "a.mp4") as film:
        film.add(np.full(shape, (200, 40, 90), np.uint8), 0)
    (frame,) = read_video(str(tmp_path / "a.mp4"))
    assert frame.pixels.shape == shape and np.abs(frame.pixels[20, 30] - np.array([200, 40, 90])).max() < 5


def test_the_shared_trimmed_clip(shared):
    assert len(list(read_video(str(shared / "inputs/video-trimmed/input/clip.mp4")))) == 22
