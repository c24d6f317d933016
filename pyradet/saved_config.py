"""A run's `config.yaml` holds plain values. Loading it ties the copies of a value to their source again."""

from typing import Any

# Each key that the shipped configs fill by reference, and what it refers to.
_SOURCES = {
    "num_classes": "dataset.num_classes",
    "max_detections": "dataset.max_detections",
    "with_masks": "dataset.has_masks",
    "use_masks": "dataset.has_masks",
    "long_side": "image_size.long_side",
    "pad_to": "image_size.long_side",
    "short_side": "image_size.short_side",
    "image_format": "model.input_format",
    "batch": "dataloader.train.total_batch_size",
}
_READERS = ("model", "dataloader", "optimizer")
# Keys that a release added, which an earlier one's file lacks.
_ADDED = {"dataset": {"val_share": 0.2}, "train": {"init_format": None}}


def _select(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = config.get(part, ...) if isinstance(config, dict) else ...
    return config


def relink(config: Any) -> dict[str, Any]:
    """Another dataset's classes, or an override of the size, then reach every part of the config."""
    if not isinstance(config, dict):
        raise ValueError("it is not a mapping of a config's sections")

    def visit(node: Any) -> None:
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(value, dict | list):
                visit(value)
            elif key in _SOURCES and value is not False and value == _select(config, _SOURCES[key]):
                node[key] = f"${{{_SOURCES[key]}}}"

    for section in _READERS:
        visit(config.get(section, {}))
    for section, values in _ADDED.items():
        if isinstance(config.get(section), dict):
            config[section] = values | config[section]
    return config
