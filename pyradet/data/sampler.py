"""Batches that depend only on the seed and the step, so that a resumed run sees the same data."""

from collections.abc import Iterator

import numpy as np
from detectron2.utils import comm

from .split import Split


class StepSampler:
    """This worker's share of each step's batch, from step `start` on, as (image index, augmentation seed) pairs.

    Args:
        batch_size: over all workers.
        group_by_shape, balance: see `build_train_loader`.
    """

    def __init__(
        self, split: Split, *, batch_size: int, seed: int, start: int = 0, group_by_shape: bool, balance: float = 0.0
    ) -> None:
        self.is_wide = (split.sizes[:, 0] > split.sizes[:, 1]) & group_by_shape
        self.batch_size = batch_size
        self.seed = seed
        self.start = start
        self.balance = balance
        # The chance of reaching each image by drawing a class, and then one of its objects.
        labels = split.objects["label"]
        rarity = np.bincount(split.objects["image"], 1 / np.bincount(labels)[labels], len(split))
        self.chances = rarity / max(rarity.sum(), 1)

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        steps = -(-len(self.is_wide) // self.batch_size)  # in an epoch
        epoch, skip = divmod(self.start, steps)
        own_share = slice(comm.get_rank(), None, comm.get_world_size())
        while True:
            for batch in self._epoch(epoch, steps)[skip:, own_share]:
                yield [(index, seed) for index, seed in batch.tolist()]
            epoch += 1
            skip = 0

    def _epoch(self, epoch: int, steps: int) -> np.ndarray:
        """(steps, batch size, 2)."""
        rng = np.random.default_rng([self.seed, epoch])
        order = np.resize(rng.permutation(len(self.is_wide)), steps * self.batch_size)  # repeats fill the last batch
        if drawn := round(self.balance * len(order)):
            order[:drawn] = rng.choice(len(self.chances), drawn, p=self.chances)
            rng.shuffle(order)
        order = order[np.argsort(self.is_wide[order], kind="stable")]
        seeds = rng.integers(2**32, size=len(order))
        return rng.permutation(np.stack([order, seeds], 1).reshape(steps, self.batch_size, 2))
