"""`report.html`: one file with no scripts and no links to others."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from ..data.split import Split
from ..files import write_bytes
from . import charts, pictures
from .analysis import Analysis
from .coco import Figures
from .table import HEADLINES, is_training_loss, per_class, show

_MAX_MATRIX_CLASSES = 100
_CURES = {
    "wrong class": "Look in the confusion matrix for classes that are labelled inconsistently, and raise "
    "dataloader.train.balance to draw the rare ones more often.",
    "loose box": "Raise train.max_minutes, since boxes tighten last; where objects are small, also raise "
    "image_size.long_side.",
    "duplicate": "Lower model.nms_threshold (in Mask R-CNN, model.roi_heads.box_predictor.test_nms_thresh).",
    "background": "Check the labels that look wrong, below; then add images of what is mistaken for an object, and "
    "raise train.max_minutes.",
    "miss": "Raise image_size.long_side for small objects, or model.max_detections for crowded images.",
}


class Background(NamedTuple):
    """What was trained or evaluated, and on what."""

    facts: dict[str, str]
    warnings: Sequence[str] = ()
    samples: Sequence[pictures.Picture] = ()  # augmented training images


def write_report(
    folder: Path, title: str, split: Split, results: dict[str, Figures], analysis: Analysis, background: Background
) -> None:
    history = charts.history(folder / "metrics.json")
    losses = {name: points for name, points in history.items() if is_training_loss(name) or name == "val/total_loss"}
    scores = {name: points for name, points in history.items() if name.partition("/")[2] in ("AP", "AP50", "mAP")}
    curves = {name: curve for name, curve in zip(split.classes, analysis.curves, strict=True) if curve.objects}
    precisions = {name: charts.precision_recall(curve) for name, curve in curves.items()}
    drawn = (
        charts.line_chart("Training loss", losses, "step", in_percent=False),
        charts.line_chart("Validation AP", scores, "step", in_percent=True),
        charts.line_chart("Precision against recall", precisions, "recall", in_percent=True),
    )
    errors = analysis.confusion.sum(0) + analysis.confusion.sum(1) - 2 * analysis.confusion.diagonal()
    kept = [*sorted(np.argsort(-errors[:-1], kind="stable")[:_MAX_MATRIX_CLASSES].tolist()), len(split.classes)]

    template = files("pyradet.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.from_string(template).render(
        title=title,
        images=len(split),
        results=results,
        background=background,
        headlines=HEADLINES,
        show=show,
        per_class=per_class(results),
        counts={name: curve.objects for name, curve in curves.items()},
        operating=analysis.operating,
        charts=[chart for chart in drawn if chart],
        lost=sorted(analysis.lost.items(), key=lambda item: -item[1]),
        cures=_CURES,
        matrix_classes=[split.classes[label] for label in kept[:-1]],
        matrix=analysis.confusion[np.ix_(kept, kept)].tolist(),
        suspects=pictures.suspect_labels(split, analysis),
        suspect_count=len(analysis.suspects),
        worst=pictures.worst_images(split, analysis),
    )
    write_bytes(folder / "report.html", page.encode(errors="replace"))
