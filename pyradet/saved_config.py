"""A run's `config.yaml`: the whole config as plain values, and reading one back, from any release."""

from typing import Any

from omegaconf import DictConfig

from .errors import UserError
from .modeling import registry
from .modeling.migration import from_format_1, short_keys
from .nodes import resolve

_UNSAVED = "_unsaved_"  # marks an object that was given already built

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
    "seed": "train.seed",
}
_READERS = ("model", "dataloader", "optimizer")
# The keys that `prepare` decides anew on each machine, wherever they are, and what they are saved as.
_DECIDED = {"device": "${train.device}", "base_lr": "${optimizer.lr}"}


def _import_path(target: Any) -> str:
    return target if isinstance(target, str) else f"{target.__module__}.{target.__qualname__}"


def to_plain(cfg: DictConfig) -> dict[str, Any]:
    """The whole config as data that `restore` reads back. The datasets' names in the catalog last only a process."""
    own_names = {cfg.dataset.train: "${dataset.train}", cfg.dataset.test: "${dataset.test}"}

    def plain(node: Any, key: Any = None) -> Any:
        if key == "_target_":
            return _import_path(node)
        if key in ("names", "dataset_name") and isinstance(node, str):
            return own_names.get(node, node)
        if isinstance(node, dict):
            return {name: plain(value, name) for name, value in node.items()}
        if isinstance(node, list | tuple):
            return [plain(item) for item in node]
        return node if isinstance(node, str | int | float | None) else {_UNSAVED: _import_path(type(node))}

    saved = plain(resolve(cfg))
    saved["dataset"].update(train=None, test=None)
    for node in (*saved["dataloader"].values(), saved["optimizer"].get("params")):
        if isinstance(node, dict):
            node.update({key: reference for key, reference in _DECIDED.items() if key in node})
    return saved


def restore(config: Any) -> dict[str, Any]:
    """Copies of a value are tied to their source again, so that other data or an override reaches all of them."""
    if not isinstance(config, dict) or not all(isinstance(config.get(name, {}), dict) for name in _READERS):
        raise ValueError("it is not a mapping of a config's sections")
    if "train" in config and "train" not in config.get("dataset", {"train": None}):
        _upgrade(config)

    def relink(node: Any) -> None:
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if key == _UNSAVED:
                raise UserError(f"its run was given a built {value}, which a file cannot hold. Write it as a LazyCall")
            if isinstance(value, dict | list):
                relink(value)
            elif key in _SOURCES and value is not False and value == _select(config, _SOURCES[key]):
                node[key] = f"${{{_SOURCES[key]}}}"

    for section in _READERS:
        relink(config.get(section, {}))
    return config


def _select(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = config.get(part, ...) if isinstance(config, dict) else ...
    return config


def _upgrade(config: dict[str, Any]) -> None:
    """In place, for a file from before the nodes named their datasets and the models were given their heads."""
    config["dataset"] = {"val_share": 0.2, "registered": None, "train": None, "test": None} | config["dataset"]
    config["train"] = {"init_format": None, "new_layers": []} | config["train"]

    def dataset(split: str) -> dict[str, str]:
        return {"_target_": "pyradet.data.catalog.load_split", "names": f"${{dataset.{split}}}"}

    loaders = config["dataloader"]
    loaders["train"].update(dataset=dataset("train"), seed="${train.seed}", device="${train.device}")
    loaders["test"].update(dataset=dataset("test"), device="${train.device}")
    loaders["evaluator"].update(dataset=dataset("test"))
    config["optimizer"]["params"].update(base_lr="${optimizer.lr}")

    if short_keys(_registered(config["model"]["_target_"])):
        description = registry.map_targets(config["model"], lambda path: registry.name_of(_registered(path) or path))
        config["model"] = registry.map_targets(from_format_1(description), lambda n: _import_path(registry.lookup(n)))


def _registered(path: str) -> Any:
    """The model part that an import path meant, whichever of its package's modules it is in today."""
    try:
        return registry.lookup(f"{path.partition('.')[0]}.{path.rpartition('.')[2]}")
    except UserError:
        return None
