"""Turning the batches that pass through a trainer into `Examples`. The data loaders are never iterated here."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, SequentialSampler

from advlens.data.examples import Examples
from advlens.data.groups import normalize_groups
from advlens.data.tokens import Tokens
from advlens.distributed import configure_execution, gather_objects
from advlens.models.tokenizer import Tokenizer
from advlens.text.segments import Text, make_text
from callbacks.batches import UNLABELLED, Batch, Record, TokenRow


class BatchReservoir:
    """A uniform sample of a stream of batches, with about `text_limit` texts. It has a random generator of its own."""

    def __init__(self, text_limit: float) -> None:
        self.batches: list[Batch] = []
        self._text_limit = text_limit
        self._text_count = 0
        self._seen_count = 0
        self._generator = random.Random(0)

    def add(self, batch: Batch) -> None:
        self._seen_count += 1
        if self._text_count < self._text_limit:
            self.batches.append(batch)
            self._text_count += len(batch)
        elif (index := self._generator.randrange(self._seen_count)) < len(self.batches):
            self.batches[index] = batch


def gather_records(records: list[Record], loader: Any = None) -> list[Record]:
    """Return the records of all ranks, without the repetitions that give the ranks equal shares.

    Args:
        records: This rank's, in the order in which `loader` gave them.
        loader: If its sampler's order is known, the result has the dataset's order. Otherwise the result is sorted by
            content, so that it depends on no seed and on no number of ranks.
    """
    with configure_execution(sharded=True, progress=False):
        shards = gather_objects((records, _get_dataset_indices(loader, len(records))), "the loader's examples")
    if all(indices is not None for _, indices in shards):
        records_by_index: dict[int, Record] = {}
        for shard_records, indices in shards:
            records_by_index.update(zip(indices or (), shard_records, strict=True))
        return [records_by_index[index] for index in sorted(records_by_index)]
    is_stream = loader is not None and not is_map_style(loader)
    if is_stream and len(shards) == 1:
        return records
    counts: Counter[Record] = Counter()
    for shard_records, _ in shards:
        counts |= Counter(shard_records)  # an iterable dataset that is not sharded gives every rank every text
    return sorted(counts.elements())


def is_map_style(loader: Any) -> bool:
    """Return whether `loader` is a `DataLoader` whose dataset can be indexed."""
    return isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)


def _get_dataset_indices(loader: Any, count: int) -> list[int] | None:
    """Return the indices of the first `count` examples, if iterating the sampler again has no side effect."""
    if not is_map_style(loader) or loader.batch_size is None:
        return None
    if type(loader.sampler) not in (SequentialSampler, DistributedSampler) or count > len(loader.sampler):
        return None
    return list(loader.sampler)[:count]


def create_examples(records: Sequence[Record], tokenizer: Tokenizer) -> Examples:
    """Return `records` as examples. Token ids stay as the loader gave them, and their texts are decoded."""
    inputs: list[Any] = [record.inputs for record in records]
    if isinstance(inputs[0], TokenRow):
        texts = _decode_rows(inputs, tokenizer)
        tokens = _pack_rows(inputs, tokenizer)
    else:
        texts = list(map(make_text, inputs))
        tokens = tokenizer(texts)
    labels = torch.tensor([record.label for record in records])
    groups = normalize_groups((record.group for record in records), "the batch's group")
    return Examples(
        texts,
        labels,
        tokens,
        torch.arange(len(records)),
        groups=groups if any(groups) else None,
        labels_are_predictions=bool((labels == UNLABELLED).all()),
    )


def split_tokens(tokens: Tokens) -> list[TokenRow]:
    """Return the tokens of each text."""
    lengths = tokens.packing.lengths.tolist()
    rows = []
    for ids, type_ids in zip(tokens.ids.split(lengths), tokens.type_ids.split(lengths), strict=True):
        rows.append(TokenRow(ids.numpy().tobytes(), type_ids.numpy().tobytes()))
    return rows


def _pack_rows(rows: Sequence[TokenRow], tokenizer: Tokenizer) -> Tokens:
    ids = np.frombuffer(b"".join(row.ids for row in rows), np.int32)
    type_ids = np.frombuffer(b"".join(row.type_ids for row in rows), np.int8)
    lengths = np.array([len(row.type_ids) for row in rows])
    return tokenizer.pack(ids, type_ids if tokenizer.use_type_ids else np.zeros_like(type_ids), lengths)


def _decode_rows(rows: Iterable[TokenRow], tokenizer: Tokenizer) -> list[Text]:
    """Return texts that tokenise to `rows`: without the special tokens around them, and split if they are pairs."""
    template = tokenizer.backend.encode("a", "a")
    segment_indices = template.sequence_ids
    first_start, second_start = segment_indices.index(0), segment_indices.index(1)
    prefix = template.ids[:first_start]
    separator = template.ids[first_start + segment_indices.count(0) : second_start]
    suffix = template.ids[second_start + segment_indices.count(1) :]

    texts = []
    for row in rows:
        ids = np.frombuffer(row.ids, np.int32).tolist()
        if ids[: len(prefix)] == prefix:
            ids = ids[len(prefix) :]
        if suffix and ids[-len(suffix) :] == suffix:
            ids = ids[: -len(suffix)]
        segments = [ids]
        if separator and separator[0] in ids and (any(row.type_ids) or not tokenizer.use_type_ids):
            start = ids.index(separator[0])
            if ids[start : start + len(separator)] == separator:
                segments = [ids[:start], ids[start + len(separator) :]]
        texts.append(make_text([tokenizer.backend.decode(segment, skip_special_tokens=False) for segment in segments]))
    return texts
