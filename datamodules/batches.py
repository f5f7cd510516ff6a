"""Data loaders whose batches hold texts of similar length."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from advlens.data.embedding_dataset import StoredDataset
from advlens.data.examples import Examples

_BATCHES_PER_POOL = 50  # sorted together: enough to even out lengths, few enough to keep an epoch shuffled


class EpochBatchSampler(DistributedSampler):
    """Yields one rank's batches of example indices. Lightning keeps a `DistributedSampler` and sets its epoch.

    Args:
        create_batches: Returns the batches of the given epoch. Their number must be the same in every epoch.
    """

    def __init__(self, create_batches: Callable[[int], Sequence[Tensor]]) -> None:
        self.epoch = 0
        self._create_batches = create_batches
        self._batch_count = len(create_batches(0))
        self._first_batch_by_epoch: dict[int, int] = {}

    def skip_batches(self, epoch: int, batch_count: int) -> None:
        """Leave out the first `batch_count` batches of `epoch`, which an interrupted run has trained on."""
        self._first_batch_by_epoch[epoch] = batch_count

    def __iter__(self) -> Iterator[Any]:
        # A generator, because Lightning creates the iterator before it restores a checkpoint and sets the epoch.
        first_batch = self._first_batch_by_epoch.pop(self.epoch, 0)
        yield from self._create_batches(self.epoch)[first_batch:]

    def __len__(self) -> int:
        return self._batch_count


def _create_loader(examples: Any, create_batches: Callable[[int], Sequence[Tensor]]) -> DataLoader:
    # A loader draws a seed whenever it starts. With a separate generator, that leaves the global one unchanged.
    return DataLoader(examples, batch_size=None, sampler=EpochBatchSampler(create_batches), generator=torch.Generator())


def create_training_loader(
    examples: Examples | StoredDataset, batch_size: int, seed: int, rank: int, world_size: int
) -> DataLoader:
    """Return a loader of shuffled batches, each divided among the ranks.

    Args:
        examples: The training split.
        batch_size: Texts in a batch, over all ranks.
        seed: Determines the order, together with the epoch.
        rank: This process's index, below `world_size`.
        world_size: The number of processes.
    """
    lengths = examples.tokens.packing.lengths

    def create_batches(epoch: int) -> list[Tensor]:
        generator = torch.Generator().manual_seed(seed * 100_003 + epoch)
        batches: list[Tensor] = []
        for pool in torch.randperm(len(examples), generator=generator).split(batch_size * _BATCHES_PER_POOL):
            batches.extend(pool[lengths[pool].argsort(stable=True)].split(batch_size))
        rank_batches = []
        for index in torch.randperm(len(batches), generator=generator).tolist():
            # Every rank must take every step, so a batch that is too small to divide is left out.
            if len(batches[index]) >= world_size:
                rank_batches.append(batches[index][rank::world_size])
        return rank_batches

    return _create_loader(examples, create_batches)


def create_scoring_loader(examples: Examples, batches: Sequence[Tensor], rank: int, world_size: int) -> DataLoader:
    """Return a loader of this rank's `batches` of example indices. A rank that would get none repeats the last."""
    return _create_loader(examples, lambda _: batches[rank::world_size] or batches[-1:])
