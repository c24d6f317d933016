"""Results as a few lines of text."""

from .coco import Figures

HEADLINES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "mAP", "mAP_all_points", "mAP_11_points")


def show(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def headline(results: dict[str, Figures]) -> str:
    lines = (
        f"{kind:<5}" + "  ".join(f"{key} {show(row[key])}" for key in HEADLINES if key in row)
        for kind, row in results.items()
    )
    return "\n".join(lines)


def per_class(results: dict[str, Figures]) -> dict[str, list[float | None]]:
    """Each class's AP, under each kind of result in turn."""
    keys = [key for key in next(iter(results.values()), {}) if key.startswith("AP-")]
    return {key.removeprefix("AP-"): [row.get(key) for row in results.values()] for key in keys}


def table(results: dict[str, Figures]) -> str:
    lines = [headline(results), "".join(f"{kind:>8}" for kind in results) + "  AP by class"]
    lines += ["".join(f"{show(value):>8}" for value in row) + f"  {name}" for name, row in per_class(results).items()]
    return "\n".join(lines)


def is_training_loss(name: str) -> bool:
    """Of a logged scalar's name."""
    return "loss" in name and not name.startswith("val/")
