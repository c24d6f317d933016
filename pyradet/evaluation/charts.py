"""The report's charts, as SVG from matplotlib. Their legends are in the page, where any name can be written."""

import base64
import io
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..drawing import colour
from .matching import Curve

Series = dict[str, list[tuple[float, float]]]
_MOST_POINTS = 1000
_MARKED_POINTS = 30  # or fewer


class Chart(NamedTuple):
    title: str
    svg: str  # in base 64
    legend: dict[str, str]  # each line's colour


def history(file: Path) -> Series:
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


def precision_recall(curve: Curve) -> list[tuple[float, float]]:
    """In percent."""
    recalls = np.linspace(0, 1, 101)
    envelope = np.append(np.maximum.accumulate(curve.precision[::-1])[::-1], 0)
    precisions = envelope[np.searchsorted(curve.hits / curve.objects, recalls)]
    return list(zip(100 * recalls, 100 * precisions, strict=True))


def line_chart(title: str, series: Series, x_label: str, *, in_percent: bool) -> Chart | None:
    """Values that are not `in_percent` are losses, whose first are so large that they need a logarithmic axis."""
    if not series:
        return None
    from matplotlib import ticker  # slow to import, and only a report needs it
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.4, 3.0))
    axes: Any = figure.add_axes((0.12, 0.15, 0.83, 0.82))
    legend = {name: "#" + bytes(colour(index)).hex() for index, name in enumerate(series)}
    for name, points in series.items():
        x, y = np.transpose(points[:: 1 + len(points) // _MOST_POINTS])
        axes.plot(x, y, color=legend[name], linewidth=1.4, marker="." if len(x) <= _MARKED_POINTS else None)
    if in_percent:
        axes.set_ylim(-2, 102)
    else:
        axes.set_yscale("symlog", linthresh=1)  # linear below 1, since a loss may be zero
        axes.yaxis.set_major_locator(ticker.FixedLocator([0, 0.5, 1, 2, 5, 10, 20, 50, 100, 1000]))
        axes.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
        axes.minorticks_off()
        axes.set_ylim(0, max(1, axes.get_ylim()[1]))
    axes.set_xlim(left=0)
    axes.set_xlabel(x_label)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.grid(color="#dde2e8")
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return Chart(title, base64.b64encode(content.getvalue()).decode(), legend)
