"""A table of configs, each trained over several seeds."""

import hashlib
import json
import os
import shlex
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..config import to_plain
from ..data.copies import digest
from ..data.record import fingerprint
from ..errors import UserError
from ..files import Earlier, free_path, write_bytes, write_json
from .run import Job, open_data, run

_FIGURES = {
    "Box AP": ("bbox", "AP"),
    "Box AP50": ("bbox", "AP50"),
    "Mask AP": ("segm", "AP"),
    "VOC mAP": ("voc", "mAP"),
}


def _job(
    row: str, overrides: Sequence[str], data: str | None, out: Path, seed: int, split: str, known: dict[str, Any]
) -> Job:
    """Its folder is named by its config, its data and its starting weights, so only an unchanged row is reused.

    Args:
        known: the fingerprints of the datasets that have been read, by their settings.
    """
    try:
        config, *own = [row] if os.path.isfile(row) else shlex.split(row)
    except ValueError as error:
        raise UserError(f"{row!r} is not a config and its overrides: {error}") from None
    job = Job(config, [*overrides, *own, f"train.seed={seed}"], data and os.path.abspath(data), resume=True)
    cfg, options = job.config()
    plain = to_plain(cfg)
    key = json.dumps([plain["dataset"][name] for name in ("path", "source", "exif", "val_share")])
    if key not in known:
        dataset = open_data(cfg, tuple(dict.fromkeys(("train", "val", split))))
        known[key] = {name: fingerprint(dataset.split(name)) for name in ("train", "val", split)}
    start = options.init_checkpoint
    inputs = [plain, known[key]["train"], known[key]["val"], digest(start) if start and os.path.isfile(start) else None]
    name = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:8]
    return replace(job, overrides=[*job.overrides, f"train.output_dir={out / f'{Path(config).stem}-{name}'}"])


def _results(job: Job, split: str, workers: int) -> dict[str, Any]:
    output = Path(job.config()[1].output_dir)
    if not (output / "results_val.json").exists():
        run(job, workers=workers)
    scored = output
    if split != "val":  # evaluated each time, since the test split may have changed while the run's data has not
        scored = free_path(output / f"eval_{split}")
        trained = f"train.init_checkpoint={output / 'model_final.pth'}"
        run(replace(job, overrides=[*job.overrides, trained], split=split, eval_only=True), workers=workers)
    return {"folder": output.name, **json.loads((scored / f"results_{split}.json").read_bytes())}


def _summary(values: list[float]) -> str:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.1f}{spread}" if values else ""


def _table(results: dict[str, list[dict[str, Any]]]) -> str:
    lines = [f"| Row | Seeds | {' | '.join(_FIGURES)} |", "|---" * (2 + len(_FIGURES)) + "|"]
    for row, runs in results.items():
        columns = ([each.get(kind, {}).get(key) for each in runs] for kind, key in _FIGURES.values())
        cells = (_summary([value for value in column if value is not None]) for column in columns)
        label = row.replace("|", r"\|")
        lines.append(f"| `{label}` | {len(runs)} | {' | '.join(cells)} |")
    return "\n".join(lines)


def ablate(
    rows: Sequence[str], out: Path, *, seeds: int, split: str, data: str | None, overrides: Sequence[str], workers: int
) -> str:
    """Every row runs once before any runs twice, and `table.md` and `table.json` are rewritten after each run.

    Returns the table: the mean and the sample standard deviation of each row's final models.
    """
    results: dict[str, list[dict[str, Any]]] = {row: [] for row in rows}
    # Made first, so that a mistake in the last row does not wait for the others to train.
    known: dict[str, Any] = {}
    jobs = [(row, _job(row, overrides, data, out, seed, split, known)) for seed in range(seeds) for row in results]
    earlier = Earlier(out)
    for name in ("table.json", "table.md"):
        earlier.set_aside(out / name)
    for row, job in jobs:
        results[row].append(_results(job, split, workers))
        write_json(out / "table.json", results, indent=2)
        write_bytes(out / "table.md", f"{_table(results)}\n".encode())
    return _table(results)
