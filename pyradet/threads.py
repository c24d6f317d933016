"""Work on other threads, with a bounded number of items in flight."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def mapped(work: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """`map`, in order, on this many threads."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def newest(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """Of items that another thread makes as they come, the latest each time one is asked for. The rest are dropped."""
    waiting: deque[T] = deque(maxlen=1)
    changed = threading.Condition()
    is_unwanted = threading.Event()
    outcome: list[Exception | None] = []

    def make() -> None:
        error = None
        try:
            with closing(items):
                for item in items:
                    if is_unwanted.is_set():
                        break
                    with changed:
                        waiting.append(item)
                        changed.notify()
        except Exception as raised:
            error = raised
        with changed:
            outcome.append(error)
            changed.notify()

    thread = threading.Thread(target=make, daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or outcome)
                if not waiting:
                    break
                item = waiting.pop()
            yield item
        if outcome[0] is not None:
            raise outcome[0]
    finally:
        is_unwanted.set()
        thread.join()
