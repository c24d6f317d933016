"""A table of configs, each trained over several seeds."""

import hashlib
import json
import os
import shlex
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from ..data import catalog
from ..data.copies import digest
from ..data.dataset import Paths, as_paths
from ..data.images import read_image
from ..data.record import fingerprint
from ..errors import UserError
from ..files import Earlier, write_bytes, write_json
from ..inference.predictor import load
from ..nodes import literal
from ..saved_config import to_plain
from .commands import Run, evaluate_config, train
from .preparation import prepare, read_config

_PAPERS_FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl")
_COLUMNS = {
    **{f"Box {key}": ("bbox", key) for key in _PAPERS_FIGURES},
    **{f"Mask {key}": ("segm", key) for key in _PAPERS_FIGURES},
    "VOC mAP": ("voc", "mAP"),
    "Latency, ms": ("speed", "latency_ms"),
}
_TIMED_IMAGES = 20


def _parse(row: str) -> tuple[str, list[str]]:
    try:
        config, *overrides = [row] if os.path.isfile(row) else shlex.split(row)
    except ValueError as error:
        raise UserError(f"{row!r} is not a config and its overrides: {error}") from None
    return config, overrides


def _inputs(cfg: DictConfig) -> list[str]:
    """What a prepared config's results depend on, besides its keys: its data and any starting weights on disk."""
    inputs = [fingerprint(catalog.entry_of(name).split) for name in (cfg.dataset.train, cfg.dataset.test)]
    start = cfg.train.init_checkpoint
    return [*inputs, digest(start)] if start and os.path.isfile(start) else inputs


def _latency(run: Run, cfg: DictConfig) -> float:
    """The median milliseconds from a decoded validation image to its detections, in PyTorch, as the papers time it."""
    predictor = load(run.final, runtime="torch", device=cfg.train.device)
    split = catalog.entry_of(cfg.dataset.test).split
    times = []
    for turn in range(1 + _TIMED_IMAGES):
        pixels = read_image(split.file(turn % len(split)))
        start = time.perf_counter()
        predictor(pixels)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def _results(cfg: DictConfig, split: str, workers: int) -> dict[str, Any]:
    run = Run(Path(cfg.train.output_dir))
    if not (run.folder / "report.html").exists():
        train(cfg, resume=True, workers=workers)
    # The test split is evaluated each time, since it may have changed while the run's own data has not.
    scored = run if split == "val" else Run(evaluate_config(cfg, split=split, workers=workers))
    return {"folder": run.folder.name, **scored.results, "speed": {"latency_ms": _latency(run, cfg)}}


def _summary(values: list[float]) -> str:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.1f}{spread}" if values else ""


def _table(results: dict[str, list[dict[str, Any]]]) -> str:
    """Markdown, with the columns of the kinds of result that any run has."""
    kinds = {kind for runs in results.values() for run in runs for kind in run}
    columns = {title: (kind, key) for title, (kind, key) in _COLUMNS.items() if kind in kinds}
    lines = [f"| Row | Seeds | {' | '.join(columns)} |", "|---" * (2 + len(columns)) + "|"]
    for row, runs in results.items():
        cells = []
        for kind, key in columns.values():
            values = (run.get(kind, {}).get(key) for run in runs)
            cells.append(_summary([value for value in values if value is not None]))
        label = row.replace("|", r"\|")
        lines.append(f"| `{label}` | {len(runs)} | {' | '.join(cells)} |")
    return "\n".join(lines)


def ablate(
    rows: Sequence[str],
    out: Path,
    *,
    seeds: int,
    split: str,
    data: Paths | None,
    overrides: Sequence[str],
    workers: int,
) -> str:
    """Every row runs once before any runs twice, and `table.md` and `table.json` are rewritten after each run.

    Returns the table: the mean and the sample standard deviation of each row's final models.
    """
    data = data and list(map(os.path.abspath, as_paths(data)))
    # All are read first, so that a mistake in the last row does not wait for the others to train.
    asked = {}
    for row in rows:
        config, own = _parse(row)
        asked[row] = read_config(config, data, [*overrides, *own]), [*overrides, *own]

    earlier = Earlier(out)
    results: dict[str, list[dict[str, Any]]] = {row: [] for row in rows}
    prepared = {}
    for seed in range(seeds):
        for row, (unprepared, settings) in asked.items():
            if row not in prepared:
                cfg = prepare(unprepared, overrides=settings, workers=max(1, workers))
                prepared[row] = cfg, _inputs(cfg)
            # A run's folder is named by all that decides it, so only an unchanged row is reused.
            cfg, inputs = prepared[row]
            identity = json.dumps([to_plain(unprepared), inputs, seed], sort_keys=True)
            name = f"{Path(_parse(row)[0]).stem}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
            cfg = read_config(cfg, None, {"train.seed": seed, "train.output_dir": literal(str(out / name))})
            is_first = not any(results.values())
            results[row].append(_results(cfg, split, workers))
            for file in ("table.json", "table.md") if is_first else ():
                earlier.set_aside(out / file)
            write_json(out / "table.json", results, indent=2)
            write_bytes(out / "table.md", f"{_table(results)}\n".encode())
    return _table(results)
