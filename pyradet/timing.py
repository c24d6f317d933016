"""Timing several contenders side by side. Each has a process of its own, so that its peak memory is its own."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

# Sets a contender up, and returns the work to time. That takes the round's number, and may return a count to show.
Contender = Callable[[], Callable[[int], Any]]
_SETTLE = 0.03  # seconds for the last contender's threads to stop spinning
_work: Callable[[int], Any]


@dataclass(frozen=True)
class Timing:
    name: str
    median_ms: float
    quartiles_ms: tuple[float, float]
    setup_s: float  # to load, and for the first call
    peak_mb: float  # resident memory
    count: float | None  # the mean of what the work returned, such as its number of detections


def _set_up(contender: Contender) -> None:
    global _work
    _work = contender()
    _work(0)


def _time(round_: int) -> tuple[float, Any]:
    start = time.perf_counter()
    count = _work(round_)
    return 1000 * (time.perf_counter() - start), count


def peak_mb() -> float:
    """Of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def race(contenders: Mapping[str, Contender], *, rounds: int, warm_up: int = 2) -> list[Timing]:
    """The contenders take turns in every round, so that the machine's drift falls on all alike. They must pickle."""
    context = multiprocessing.get_context("forkserver")  # a spawned process would inherit this one's peak memory
    context.set_forkserver_preload([])
    setup: dict[str, float] = {}
    samples: dict[str, list[tuple[float, Any]]] = {name: [] for name in contenders}
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in contenders}
        for name, pool in pools.items():
            start = time.perf_counter()
            pool.submit(_set_up, contenders[name]).result()
            setup[name] = time.perf_counter() - start
        for round_ in range(1, 1 + warm_up + rounds):
            for name, pool in pools.items():
                time.sleep(_SETTLE)
                samples[name].append(pool.submit(_time, round_).result())
        peaks = {name: pool.submit(peak_mb).result() for name, pool in pools.items()}
    timings = []
    for name in contenders:
        times, counts = zip(*samples[name][warm_up:], strict=True)
        low, median, high = np.percentile(times, (25, 50, 75)).tolist()
        count = None if counts[0] is None else float(np.mean(counts))
        timings.append(Timing(name, median, (low, high), setup[name], peaks[name], count))
    return timings


def table(timings: Sequence[Timing], counted: str = "Detections") -> str:
    """Markdown. Speed is relative to the first row."""
    rows = [f"| | Median, ms | Quartiles | Speed | Start-up, s | Peak MB | {counted} |", "|---" * 7 + "|"]
    for item in timings:
        cells = (
            item.name,
            f"{item.median_ms:.1f}",
            "{:.1f} to {:.1f}".format(*item.quartiles_ms),
            f"{timings[0].median_ms / item.median_ms:.2f}×",
            f"{item.setup_s:.1f}",
            f"{item.peak_mb:.0f}",
            "" if item.count is None else f"{item.count:.0f}",
        )
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)
