"""Loaders whose batches depend only on the seed and the step, so that a resumed run sees the same data."""

import os
import random
import signal
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ..errors import UserError
from .split import Split

MapFunction = Callable[[dict[str, Any]], dict[str, Any]]


class StepSampler:
    """This worker's share of each step's batch, from step `start` on, as (image index, augmentation seed) pairs."""

    def __init__(
        self, split: Split, *, batch_size: int, seed: int, start: int, group_by_shape: bool, balance: float = 0.0
    ) -> None:
        self.wide = (split.sizes[:, 0] > split.sizes[:, 1]) & group_by_shape
        self.batch_size, self.seed, self.start, self.balance = batch_size, seed, start, balance
        if balance:
            labels, images = split.objects["label"], split.objects["image"]
            rarity = np.bincount(images, 1 / np.bincount(labels)[labels], len(split))
            self.chances = rarity / rarity.sum()

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        steps = -(-len(self.wide) // self.batch_size)
        epoch, skip = divmod(self.start, steps)
        while True:
            rng = np.random.default_rng([self.seed, epoch])
            order = np.resize(rng.permutation(len(self.wide)), steps * self.batch_size)
            if drawn := round(self.balance * len(order)):
                order[:drawn] = rng.choice(len(self.chances), drawn, p=self.chances)
                rng.shuffle(order)
            order = order[np.argsort(self.wide[order], kind="stable")]
            pairs = np.stack([order, rng.integers(2**32, size=len(order))], 1).reshape(steps, self.batch_size, 2)
            for batch in rng.permutation(pairs)[skip:, comm.get_rank() :: comm.get_world_size()]:
                yield [(index, seed) for index, seed in batch.tolist()]
            epoch, skip = epoch + 1, 0


class _Mapped(Dataset[Any]):
    def __init__(self, split: Split, mapper: MapFunction) -> None:
        self.split, self.mapper = split, mapper

    def __getitem__(self, item: tuple[int, int]) -> dict[str, Any] | UserError:
        index, seed = item
        np.random.seed(seed)  # Detectron2's augmentations draw from the global generators
        random.seed(seed)
        try:
            return {**self.mapper(self.split[index]), "index": index}
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Ctrl-C and job schedulers signal every process. The trainer still needs its batches while it saves and stops.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


class Loader:
    """Yields lists of model inputs. Its worker processes live as long as the iteration does."""

    def __init__(self, split: Split, mapper: MapFunction, batches: Any, num_workers: int | None, device: str) -> None:
        on_gpu = torch.device(device).type == "cuda"
        if num_workers is None:
            allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
            cores = allowed // max(1, comm.get_local_size())
            num_workers = min(8, cores - 1) if on_gpu else min(2, cores // 8)
        num_workers = max(0, num_workers)
        self.loader = DataLoader(
            _Mapped(split, mapper),
            batch_sampler=batches,
            num_workers=num_workers,
            collate_fn=list,
            pin_memory=on_gpu,
            worker_init_fn=_start_worker,
            generator=torch.Generator(),
            multiprocessing_context="fork" if num_workers and sys.platform == "linux" else None,
        )

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Generator[list[dict[str, Any]], None, None]:
        batches: Any = iter(self.loader)
        try:
            for batch in batches:
                for item in batch:
                    if isinstance(item, UserError):
                        raise item
                yield batch
        finally:
            del batches  # stops the workers, even while a traceback keeps this frame alive


def build_train_loader(
    split: Split,
    *,
    mapper: MapFunction,
    total_batch_size: int,
    num_workers: int | None = None,
    group_by_shape: bool = False,
    balance: float = 0.0,
    seed: int = 0,
    start: int = 0,
    device: str = "cpu",
) -> Loader:
    """An endless loader.

    Args:
        group_by_shape: batch wide images apart from tall ones, which saves padding.
        balance: the share of images that are found by drawing a class, and then one of its objects.
    """
    if not 0 <= balance <= 1:
        raise UserError(f"dataloader.train.balance is {balance}; make it a share from 0 to 1.")
    sampler = StepSampler(
        split, batch_size=total_batch_size, seed=seed, start=start, group_by_shape=group_by_shape, balance=balance
    )
    return Loader(split, mapper, sampler, num_workers, device)


def build_test_loader(
    split: Split, *, mapper: MapFunction, num_workers: int | None = None, device: str = "cpu"
) -> Loader:
    """Each image once, across all workers. A worker's share may be empty."""
    batches = [[(index, 0)] for index in range(comm.get_rank(), len(split), comm.get_world_size())]
    return Loader(split, mapper, batches, num_workers, device)
