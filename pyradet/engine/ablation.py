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
from ..errors import UserError
from ..files import write_bytes, write_json
from .run import Job, run

_FIGURES = {
    "Box AP": ("bbox", "AP"),
    "Box AP50": ("bbox", "AP50"),
    "Mask AP": ("segm", "AP"),
    "VOC mAP": ("voc", "mAP"),
}


def _job(row: str, overrides: Sequence[str], data: str | None, out: Path, seed: int) -> Job:
    """Its folder is named by its whole config, so a changed row starts afresh and an unchanged one is reused."""
    try:
        config, *own = [row] if os.path.isfile(row) else shlex.split(row)
    except ValueError as error:
        raise UserError(f"{row!r} is not a config and its overrides: {error}") from None
    job = Job(config, [*overrides, *own, f"train.seed={seed}"], data and os.path.abspath(data), resume=True)
    digest = hashlib.sha256(json.dumps(to_plain(job.config()[0]), sort_keys=True).encode()).hexdigest()[:8]
    return replace(job, overrides=[*job.overrides, f"train.output_dir={out / f'{Path(config).stem}-{digest}'}"])


def _results(job: Job, split: str, workers: int) -> dict[str, Any]:
    output = Path(job.config()[1].output_dir)
    if not (output / "results_val.json").exists():
        run(job, workers=workers)
    if not (output / f"results_{split}.json").exists():
        trained = f"train.init_checkpoint={output / 'model_final.pth'}"
        run(replace(job, overrides=[*job.overrides, trained], split=split, eval_only=True), workers=workers)
    return {"folder": output.name, **json.loads((output / f"results_{split}.json").read_bytes())}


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
    jobs = [(row, _job(row, overrides, data, out, seed)) for seed in range(seeds) for row in results]
    for row, job in jobs:
        results[row].append(_results(job, split, workers))
        write_json(out / "table.json", results, indent=2)
        write_bytes(out / "table.md", f"{_table(results)}\n".encode())
    return _table(results)
