"""The training and test loaders, and their worker processes."""

import os
import pickle
import random
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.utils import comm
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..errors import UserError
from ..threads import cores
from .sampler import StepSampler
from .split import Split

Record = dict[str, Any]
MapFunction = Callable[[Record], Record]


class _Mapped(Dataset[Any]):
    def __init__(self, records: Split | Sequence[Record], mapper: MapFunction) -> None:
        self.records = records
        self.mapper = mapper

    def __getitem__(self, item: tuple[int, int]) -> Record | UserError:
        index, seed = item
        np.random.seed(seed)  # Detectron2's augmentations draw from the global generators
        random.seed(seed)
        try:
            return self.mapper(self.records[index])
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback


def _pack(batch: list[Any]) -> tuple[Tensor, bytes]:
    """A batch as one tensor of pixels and a pickle of the rest.

    Each tensor that leaves a worker holds file descriptors until it is freed. With several for each image, the batches
    that eight workers prefetch would pass the usual limit of 1,024.
    """
    images = [item.pop("image").permute(1, 2, 0) for item in batch if isinstance(item, dict)]  # each (H, W, 3)
    pixels = torch.cat([image.flatten() for image in images] or [torch.zeros(1)])
    return pixels, pickle.dumps((batch, [image.shape for image in images]))


def _unpack(pixels: Tensor, rest: bytes) -> list[Any]:
    batch, shapes = pickle.loads(rest)
    start = 0
    for item, shape in zip((item for item in batch if isinstance(item, dict)), shapes, strict=True):
        item["image"] = pixels[start : start + shape.numel()].view(shape).permute(2, 0, 1)
        start += shape.numel()
    return batch


def _start_worker(_: int) -> None:
    """Ctrl-C and job schedulers signal every process, and the trainer still needs batches while it saves and stops."""
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_obey_only_the_parent, daemon=True).start()


def _obey_only_the_parent() -> None:
    """An exiting interpreter sends its workers SIGTERM, and waits for them."""
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
        pass
    os._exit(0)


def _default_workers(on_gpu: bool) -> int:
    own_cores = cores() // max(1, comm.get_local_size())
    return max(0, min(8, own_cores - 1)) if on_gpu else min(2, own_cores // 8)


class Loader:
    """Yields lists of model inputs. Its worker processes live as long as the iteration does.

    Args:
        batches: lists of (image index, augmentation seed) pairs.
    """

    def __init__(
        self, records: Split | Sequence[Record], mapper: MapFunction, batches: Any, num_workers: int | None, device: str
    ) -> None:
        on_gpu = device.startswith("cuda")
        num_workers = _default_workers(on_gpu) if num_workers is None else max(0, num_workers)
        self.batches = batches
        self._is_packed = num_workers > 0
        self._loader = DataLoader(
            _Mapped(records, mapper),
            batch_sampler=batches,
            num_workers=num_workers,
            collate_fn=_pack if self._is_packed else list,
            pin_memory=on_gpu,
            worker_init_fn=_start_worker,
            generator=torch.Generator(),
            multiprocessing_context="fork" if num_workers and sys.platform == "linux" else None,
        )

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Generator[list[Record], None, None]:
        batches: Any = iter(self._loader)
        try:
            for batch in batches:
                batch = _unpack(*batch) if self._is_packed else batch
                for item in batch:
                    if isinstance(item, UserError):
                        raise item
                yield batch
        finally:
            del batches  # stops the workers, even while a traceback keeps this frame alive


def build_train_loader(
    dataset: Split,
    *,
    mapper: MapFunction,
    total_batch_size: int,
    num_workers: int | None = None,
    group_by_shape: bool = False,
    balance: float = 0.0,
    seed: int = 0,
    device: str = "cpu",
) -> Loader:
    """An endless loader, whose batches depend only on the seed and the step.

    Args:
        num_workers: loader processes. By default, chosen from the cores and the device.
        group_by_shape: batch wide images apart from tall ones, which saves padding.
        balance: the share of images that are found by drawing a class, and then one of its objects.
    """
    if not 0 <= balance <= 1:
        raise UserError(f"dataloader.train.balance is {balance}; make it a share from 0 to 1.")
    sampler = StepSampler(
        dataset, batch_size=total_batch_size, seed=seed, group_by_shape=group_by_shape, balance=balance
    )
    return Loader(dataset, mapper, sampler, num_workers, device)


def build_test_loader(
    dataset: Split | Sequence[Record], *, mapper: MapFunction, num_workers: int | None = None, device: str = "cpu"
) -> Loader:
    """Each image once, across all workers. A worker's share may be empty."""
    batches = [[(index, 0)] for index in range(comm.get_rank(), len(dataset), comm.get_world_size())]
    return Loader(dataset, mapper, batches, num_workers, device)
