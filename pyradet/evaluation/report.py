"""`report.html`: one file with no scripts and no links to others."""

import base64
import json
import os
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from ..data.images import fit_size, read_image, resize
from ..data.split import Split
from ..files import write_bytes
from .analysis import Analysis
from .coco import Figures
from .matching import Curve
from .table import HEADLINES, is_training_loss, per_class, show

_MAX_MATRIX_CLASSES = 100
Series = dict[str, list[tuple[float, float]]]


def _history(file: Path) -> Series:
    """`metrics.json` by name. Steps that were repeated after a resume count once."""
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for line in file.read_text().splitlines() if file.exists() else ():
        try:
            row = json.loads(line)
        except ValueError:
            continue  # cut short by a kill
        for name, value in row.items():
            series[name][row["iteration"] + 1] = value
    return {name: sorted(points.items()) for name, points in series.items()}


def _chart(series: Series, x_max: float | None = None, y_max: float | None = None) -> dict[str, Any] | None:
    """Lines in the unit square, with the values at its far corner."""
    if not series:
        return None
    everything = np.concatenate(list(series.values()))
    # The first losses of a run would flatten the rest.
    corner = (x_max or everything[:, 0].max(), y_max or float(f"{1.2 * np.percentile(everything[:, 1], 97):.2g}") or 1)
    lines = {name: (np.array(points[:: 1 + len(points) // 1000]) / corner).tolist() for name, points in series.items()}
    return {"lines": lines, "x_max": corner[0], "y_max": corner[1]}


def _precision_recall(curve: Curve) -> list[tuple[float, float]]:
    recalls = np.linspace(0, 1, 101)
    envelope = np.append(np.maximum.accumulate(curve.precision[::-1])[::-1], 0)
    return list(zip(recalls, envelope[np.searchsorted(curve.hits / curve.objects, recalls)], strict=True))


def _picture(split: Split, analysis: Analysis, image: int) -> dict[str, Any]:
    pixels = read_image(split.file(image))
    size = fit_size(pixels.shape[1], pixels.shape[0], 560)
    scale = size[0] / pixels.shape[1]
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(resize(pixels, size), cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[
        1
    ]
    shown = analysis.shown
    objects = split.objects
    marks = [
        (
            "hit" if analysis.matches.objects[row] >= 0 else "false",
            shown.boxes[row],
            shown.labels[row],
            shown.scores[row],
        )
        for row in np.flatnonzero((shown.images == image) & ~analysis.matches.ignored)
    ]
    marks += [("miss", objects["box"][r], objects["label"][r], None) for r in split.rows(image) if analysis.missed[r]]
    return {
        "name": os.path.basename(split.file(image)),
        "size": size,
        "jpeg": base64.b64encode(jpeg).decode(),
        "marks": [
            {"kind": kind, "box": (box * scale).round(1).tolist(), "name": split.classes[label], "score": score}
            for kind, box, label, score in marks
        ],
    }


def write_report(folder: Path, title: str, split: Split, results: dict[str, Figures], analysis: Analysis) -> None:
    history = _history(folder / "metrics.json")
    curves = {name: curve for name, curve in zip(split.classes, analysis.curves, strict=True) if curve.objects}
    errors = analysis.confusion.sum(0) + analysis.confusion.sum(1) - 2 * analysis.confusion.diagonal()
    kept = [*sorted(np.argsort(-errors[:-1], kind="stable")[:_MAX_MATRIX_CLASSES].tolist()), len(split.classes)]
    template = files("pyradet.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.from_string(template).render(
        title=title,
        images=len(split),
        results=results,
        headlines=HEADLINES,
        show=show,
        per_class=per_class(results),
        counts={name: curve.objects for name, curve in curves.items()},
        operating=analysis.operating,
        losses=_chart({n: p for n, p in history.items() if is_training_loss(n) or n == "val/total_loss"}),
        scores=_chart({n: p for n, p in history.items() if n.partition("/")[2] in ("AP", "AP50", "mAP")}, y_max=100),
        curves=_chart({name: _precision_recall(curve) for name, curve in curves.items()}, 1, 1),
        matrix_classes=[split.classes[label] for label in kept[:-1]],
        matrix=analysis.confusion[np.ix_(kept, kept)].tolist(),
        pictures=[_picture(split, analysis, image) for image in analysis.worst],
    )
    write_bytes(folder / "report.html", page.encode(errors="replace"))
