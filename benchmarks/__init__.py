"""pyradet beside its peers. Run each from the checkout's root: `python -m benchmarks.NAME --help`."""

import os

import pyradet  # noqa: F401  (switches the runtimes' telemetry off)

os.environ["YOLO_OFFLINE"] = "1"
