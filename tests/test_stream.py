"""Frames in order, live sources that never fall behind, and ids that follow their objects."""

import http.server
import io
import itertools
import threading
import time
from contextlib import contextmanager

import av
import cv2
import numpy as np
import pytest
from helpers import assert_same_detections, cli, moving_clip, read_json

import pyradet
from pyradet import threads
from pyradet.data.found import Found
from pyradet.data.images import read_image
from pyradet.drawing import draw_found
from pyradet.errors import UserError
from pyradet.inference.tracking import Tracker
from pyradet.inference.video import read_video


def found(*rows):
    """Each row is a 40-pixel square's x, its score and its class."""
    x, scores, classes = np.reshape(rows, (-1, 3)).T
    return Found((100, 900), np.column_stack([x, x * 0, x + 40, x * 0 + 40]), scores, classes.astype(int))


def test_a_video_gives_each_frame_as_a_call_would(model, picture, tmp_path):
    clip = moving_clip(tmp_path / "clip.mp4", picture)
    detect = pyradet.load(model, threshold=0.1)
    frames = list(detect.stream(clip))
    assert [frame.index for frame in frames] == list(range(12))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 25)
    for frame in frames:
        assert_same_detections(frame.instances, detect(frame.image))
    assert len(list(detect.stream(clip, max_frames=3))) == 3


def test_a_folder_is_in_the_order_of_its_numbers_and_an_error_comes_in_its_turn(model, picture, tmp_path):
    for number in (10, 9, 1, 12):
        (tmp_path / f"frame{number}.jpg").write_bytes(picture.read_bytes())
    (tmp_path / "frame11.jpg").write_text("not an image")
    frames = []
    with pytest.raises(UserError, match="frame11"):
        frames.extend(pyradet.load(model).stream(tmp_path))
    assert [(frame.index, frame.name, frame.time) for frame in frames] == [
        (index, str(tmp_path / f"frame{number}.jpg"), None) for index, number in enumerate((1, 9, 10))
    ]


def test_leaving_a_stream_early_leaves_no_thread(model, picture, tmp_path):
    detect = pyradet.load(model)
    before = set(threading.enumerate())
    for _ in detect.stream(moving_clip(tmp_path / "clip.mp4", picture)):
        break
    assert {thread for thread in threading.enumerate() if not thread.daemon} <= before


def test_work_runs_ahead_by_a_bounded_number_of_items():
    made = []

    def work(number):
        made.append(threading.current_thread())
        return number

    for expected, number in enumerate(threads.mapped(work, range(99), 3)):
        assert number == expected and len(made) <= number + 4
    assert len(made) == 99 and threading.current_thread() not in made


def test_a_camera_drops_the_frames_that_come_while_one_is_used(model, picture, monkeypatch):
    allowed, taken = threading.Semaphore(1), threading.Semaphore(0)
    numbers = itertools.count()

    class Camera:
        def __init__(self, index):
            pass

        def read(self):
            taken.release()
            allowed.acquire()
            return (True, cv2.imread(str(picture))) if next(numbers) <= 15 else (False, None)

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    seen = []
    for frame in pyradet.load(model).stream(0):
        for _ in range(0 if seen else 2):
            taken.acquire()
        seen.append(frame.index)
        allowed.release(5)
        for _ in range(5 if frame.index < 15 else 0):  # the camera has been asked for the frame after those five
            taken.acquire()
    assert seen == [0, 5, 10, 15]


@contextmanager
def serving(content, *, live):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header(*(("Transfer-Encoding", "chunked") if live else ("Content-Length", len(content))))
            self.end_headers()
            self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content) if live else content)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://user:secret@127.0.0.1:{server.server_port}/gate.mp4?token=secret"
        server.shutdown()


def test_a_url_of_a_whole_video_loses_no_frame_and_no_password(model, picture, tmp_path, capsys):
    with serving(moving_clip(tmp_path / "clip.mp4", picture).read_bytes(), live=False) as url:
        assert cli("predict", model, url, "--out", tmp_path / "out", "--threshold", 0) == 0
    assert len(list(read_video(str(tmp_path / "out/gate.mp4")))) == 12
    with serving(b"not a video", live=False) as url:
        assert cli("predict", model, url, "--out", tmp_path / "out") == 2
    printed = "".join(capsys.readouterr())
    assert "gate.mp4" in printed and "secret" not in printed + (tmp_path / "out/predictions.json").read_text()


def test_a_live_url_ends_at_its_newest_frame(model, picture):
    content = io.BytesIO()
    with av.open(content, "w", "mpegts") as container:
        video = container.add_stream("mpeg2video", rate=25, width=96, height=72)
        for _ in range(50):
            container.mux(video.encode(av.VideoFrame.from_ndarray(read_image(picture))))
        container.mux(video.encode())
    seen = []
    with serving(content.getvalue(), live=True) as url:
        for frame in pyradet.load(model).stream(url):
            seen.append(frame.index)
            time.sleep(0.2)  # a slow consumer
    assert seen == sorted(seen) and seen[-1] == 49 and len(seen) < 50


def test_ids_survive_crossing_a_weak_score_and_a_gap():
    track = Tracker(0.5)
    for step in range(40):
        rows = [(10 * step, 0.2 if 5 <= step < 9 else 0.9, 0), (400 - 10 * step, 0.8, 1)]
        rows = rows[:1] if 28 <= step < 33 else rows
        assert track(found(*rows)).track_ids.tolist() == [1, 2][: len(rows)]
    assert track(found((400, 0.9, 0), (700, 0.3, 0))).track_ids.tolist() == [1, 0]
    track.restart()
    assert track(found((400, 0.9, 0))).track_ids.tolist() == [3]


@pytest.mark.parametrize("threshold", [0.05, 0.5])
def test_in_any_clutter_each_strong_detection_gets_an_id_of_its_own(threshold):
    rng, track = np.random.default_rng(0), Tracker(threshold)
    for _ in range(200):
        tracked = track(found(*zip(rng.uniform(0, 200, 12), rng.random(12), rng.integers(2, size=12), strict=True)))
        ids = tracked.track_ids[tracked.scores >= threshold].tolist()
        assert 0 not in ids and len(set(ids)) == len(ids)


def test_tracking_from_the_command_line(model, picture, tmp_path, capsys):
    clips = [moving_clip(tmp_path / f"{name}.mp4", picture) for name in "ab"]
    assert cli("predict", model, *clips, "--out", tmp_path / "plain") == 0
    assert cli("predict", model, *clips, "--out", tmp_path / "out", "--track") == 0
    results = read_json(tmp_path / "out/predictions.json")
    objects = {(item.pop("track_id"), item["file_name"], item["category_name"]) for item in results}
    assert results == read_json(tmp_path / "plain/predictions.json")
    assert len(objects) == len({id_ for id_, *_ in objects}) > 0  # an id has one clip and one class
    printed = capsys.readouterr().out
    assert f"{len(objects)} distinct objects" in printed and "frames per second" in printed
    names = [name for *_, name in objects]
    assert all(f"{names.count(name)} {name}" in printed for name in names)


def test_ids_are_drawn_even_in_a_crowd():
    crowd = found(*((45 * place, 0.9, 0) for place in range(18)))
    blank = np.zeros((100, 900, 3), np.uint8)
    plain, tracked = (draw_found(blank, each, ["a long name"]) for each in (crowd, Tracker(0.5)(crowd)))
    assert all((plain != tracked)[:, 45 * place : 45 * place + 40].any() for place in range(18))
