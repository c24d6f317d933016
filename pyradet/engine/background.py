"""What the report says of a run and its data."""

import numpy as np
from detectron2.config import instantiate
from omegaconf import DictConfig

from ..data import catalog
from ..data.dataset import Dataset, as_paths
from ..data.loader import Loader
from ..data.problems import describe
from ..evaluation.pictures import Mark, Picture, picture
from ..evaluation.report import Background
from ..nodes import resolve
from .loop import Trainer

_SAMPLES = 10


def of_evaluation(cfg: DictConfig, config_name: str) -> Background:
    dataset = catalog.entry_of(cfg.dataset.test).dataset
    size = cfg.image_size
    facts = {
        "Config": config_name,
        "Weights": str(cfg.train.init_checkpoint),
        "Size": f"long side {size.long_side} px" + (f", short side {size.short_side} px" if size.short_side else ""),
        "Data": ", ".join(as_paths(cfg.dataset.path or dataset.root)),
        "Split": _how_split(dataset),
    }
    return Background(facts, describe(dataset.problems).splitlines())


def of_training(cfg: DictConfig, config_name: str, trainer: Trainer) -> Background:
    facts, warnings, _ = of_evaluation(cfg, config_name)
    del facts["Weights"]
    steps = trainer.iter
    batch_size = cfg.dataloader.train.total_batch_size
    epochs = steps * batch_size / len(catalog.entry_of(cfg.dataset.train).split)
    facts["Starting weights"] = cfg.train.init_checkpoint or "random"
    facts["Training"] = (
        f"{steps} steps of {batch_size} images ({epochs:.1f} epochs), "
        f"in {trainer.elapsed / 60:.1f} minutes on the {'GPU' if trainer.on_gpu else 'CPU'}"
    )
    return Background(facts, warnings, _augmented(cfg))


def _how_split(dataset: Dataset) -> str:
    sizes = "; ".join(f"{name} {len(split)} images" for name, split in dataset.splits.items())
    return f"{sizes}. " + ("The val images were held out of train." if dataset.is_held_out else "As the data has it.")


def _augmented(cfg: DictConfig) -> list[Picture]:
    """Training images as the model is given them."""
    split = catalog.entry_of(cfg.dataset.train).split
    mapper = instantiate(resolve(cfg.dataloader)["train"]["mapper"])
    images = np.resize(np.random.default_rng(0).permutation(len(split)), _SAMPLES).tolist()
    samples = []
    for (item,) in Loader(split, mapper, [[(image, seed)] for seed, image in enumerate(images)], 0, "cpu"):
        pixels = item["image"].permute(1, 2, 0).byte().numpy()
        objects = zip(item["instances"].gt_boxes.tensor.numpy(), item["instances"].gt_classes.tolist(), strict=True)
        marks = [Mark("label", box, split.classes[label]) for box, label in objects]
        samples.append(picture(pixels[..., ::-1] if cfg.model.input_format == "BGR" else pixels, marks, "", 260))
    return samples
