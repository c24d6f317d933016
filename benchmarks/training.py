"""Time for a training step of each fine-tuning recipe, loader included, beside Detectron2's trainer and mapper.

Both sides train the same layers on crops of the same size. Mask R-CNN needs data with masks to train its mask head.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from detectron2.config import LazyConfig, instantiate
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.data import transforms as T
from detectron2.engine import SimpleTrainer
from detectron2.modeling import GeneralizedRCNN
from detectron2.utils.events import EventStorage

import pyradet
from pyradet.allocator import keep_freed_memory
from pyradet.checkpoint.initial import initialise
from pyradet.config import CONFIGS
from pyradet.engine.loop import Trainer
from pyradet.engine.preparation import options_of
from pyradet.engine.worker import build_optimizer
from pyradet.timing import Contender, race, table

from .common import arguments
from .peers import use_torchvisions_dcn
from .plain_mft import PlainMFT

_STEPS = 4  # in each timed call, so that a loader's lead cannot hide its cost
# The papers' layers on both sides: what the stock side has no option for is switched off on ours.
_EQUAL = {
    "mft": ["model.second_look=None"],
    "csdam_fcos": ["model.second_look=None", "model.backbone.norm=''", "model.head.depth=4"],
    "improved_fpn": ["model.roi_heads.masks_per_image=None"],
}


def _prepare(name: str, data: str, device: str, *overrides: str) -> tuple[Any, Any, Any, Any]:
    plain = ["image_size.long_side=320", "train.max_iter=1000", f"train.device={device}"]
    cfg = pyradet.prepare(f"finetune/{name}_R18.py", data=data, overrides=[*plain, *_EQUAL[name], *overrides])
    cfg.optimizer = LazyConfig.load(str(CONFIGS / "common/optim.py")).adamw  # as on the stock side
    split = instantiate(cfg.dataloader.train.dataset)
    torch.manual_seed(0)
    model = instantiate(cfg.model)
    initialise(model, cfg.train.init_checkpoint, split.classes)
    return cfg, options_of(cfg), split, model


def _steps(trainer: Any, device: str) -> Callable[[int], None]:
    def work(round_: int) -> None:
        with EventStorage() as trainer.storage:
            for trainer.iter in range(_STEPS * round_, _STEPS * (round_ + 1)):
                trainer.run_step()
        if device == "cuda":
            torch.cuda.synchronize()

    return work


def ours(name: str, data: str, device: str, *overrides: str) -> Callable[[int], None]:
    keep_freed_memory()
    cfg, options, _, model = _prepare(name, data, device, *overrides)
    model.to(device, memory_format=torch.channels_last)
    if options.compile:
        model.compile_dense_layers()
    batches = iter(instantiate(cfg.dataloader.train))
    trainer = Trainer(model, batches, build_optimizer(cfg, model), instantiate(cfg.lr_multiplier), options, [])
    trainer.max_iter = options.max_iter
    return _steps(trainer, device)


def stock(name: str, data: str, device: str) -> Callable[[int], None]:
    cfg, _, split, model = _prepare(name, data, device)
    if name == "mft":
        model = PlainMFT(model)
    elif name == "csdam_fcos":
        use_torchvisions_dcn()
    else:
        parts = {key: getattr(model, key) for key in ("backbone", "proposal_generator", "roi_heads")}
        model = GeneralizedRCNN(**parts, pixel_mean=cfg.model.pixel_mean, pixel_std=cfg.model.pixel_std)
    side = cfg.image_size.long_side
    crop = cfg.dataloader.train.mapper.augmentations[0]
    window = round(side * crop.fraction / 32) * 32
    jitter = [kind(0.8, 1.2) for kind in (T.RandomBrightness, T.RandomContrast, T.RandomSaturation)]
    mapper = DatasetMapper(
        is_train=True,
        augmentations=[
            T.ResizeScale(0.8, 1.25, side, side),
            T.FixedSizeCrop((window, window)),
            T.RandomFlip(),
            *jitter,
        ],
        image_format="RGB",
        use_instance_mask=name == "improved_fpn" and split.has_masks,
        instance_mask_format="bitmask",
    )
    batch = cfg.dataloader.train.total_batch_size
    workers = 8 if device == "cuda" else 0
    loader = build_detection_train_loader(list(split), mapper=mapper, total_batch_size=batch, num_workers=workers)
    optimizer = torch.optim.AdamW([p for p in model.to(device).parameters() if p.requires_grad], 1e-4)
    return _steps(SimpleTrainer(model, loader, optimizer), device)


def main() -> None:
    args = arguments(__doc__, list(_EQUAL))
    for name in args.only:
        common = (name, args.data, args.device)
        contenders: dict[str, Contender] = {
            f"{name}: stock, {_STEPS} steps": partial(stock, *common),
            "Ours, float32": partial(ours, *common, "train.amp.enabled=False"),
            "Ours, by default": partial(ours, *common),
        }
        if args.device == "cuda":
            contenders["Ours, compiled"] = partial(ours, *common, "train.compile=True")
        print(table(race(contenders, rounds=args.rounds or 4, warm_up=1), ""), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
