"""Datasets in embedding space, as memory-mapped safetensors shards."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from advlens.data.examples import Examples
from advlens.data.tokens import Packing, Tokens
from advlens.errors import InputError, get_first_line, require
from advlens.io.atomic import write_atomically

STORED_DTYPE = torch.float16
_MATRIX_FILE = "table.safetensors"
_TOKEN_METADATA_BYTES = 6  # an int32 id, an int8 type id and a boolean


def estimate_stored_bytes(tokens: Tokens, embedding_matrix: Tensor) -> int:
    """Estimate the size on disk of a dataset of `tokens`, with `embedding_matrix` (vocab_size, embedding_dim)."""
    bytes_per_token = embedding_matrix.shape[1] * STORED_DTYPE.itemsize + _TOKEN_METADATA_BYTES
    return len(tokens.ids) * bytes_per_token + embedding_matrix.nbytes


def write_dataset(
    output_directory: Path, shards: Iterable[Examples], embedding_matrix: Tensor, provenance: dict[str, Any]
) -> None:
    """Write a dataset in embedding space atomically.

    Args:
        output_directory: The directory to create or replace.
        shards: Examples with `embeddings`. Each one becomes a file.
        embedding_matrix: The matrix that defines the embedding space, shape (vocab_size, embedding_dim).
        provenance: JSON-serialisable metadata. Its `classes` are the label names.
    """
    metadata = {"provenance": json.dumps(provenance)}
    with write_atomically(output_directory) as temporary_directory:
        temporary_directory.mkdir()
        save_file({"table": embedding_matrix.cpu()}, temporary_directory / _MATRIX_FILE, metadata)
        for shard_index, shard in enumerate(shards):
            assert shard.embeddings is not None
            tensors = {
                "ids": shard.tokens.ids,
                "type_ids": shard.tokens.type_ids,
                "editable": shard.tokens.editable,
                "lengths": shard.tokens.packing.lengths,
                "labels": shard.labels,
                "embeddings": shard.embeddings.to(STORED_DTYPE),
            }
            save_file(tensors, temporary_directory / f"shard-{shard_index:05d}.safetensors", metadata)


class StoredDataset:
    """A dataset that `write_dataset` wrote, indexed like `Examples`. Only a batch's embeddings are read into memory.

    Args:
        directory: The dataset's directory.

    Attributes:
        table: The embedding matrix, shape (vocab_size, embedding_dim), as in `Classifier.table`.
        provenance: The metadata given to `write_dataset`.
        tokens: The tokens of all examples.
    """

    def __init__(self, directory: str | Path) -> None:
        path = Path(directory).expanduser()
        shard_files = sorted(path.glob("shard-*.safetensors"))
        require(shard_files, f"{directory} contains no dataset in embedding space (shard-*.safetensors)")
        try:
            shards = [safe_open(file, "pt") for file in shard_files]
            self.table: Tensor = safe_open(path / _MATRIX_FILE, "pt").get_tensor("table")
        except (OSError, SafetensorError) as error:
            raise InputError(f"cannot read the dataset in {directory}: {get_first_line(error)}") from error
        self.provenance: dict[str, Any] = json.loads(shards[0].metadata()["provenance"])

        def concatenate_shards(name: str) -> Tensor:
            return torch.cat([shard.get_tensor(name) for shard in shards])

        packing = Packing(concatenate_shards("lengths"))
        self.tokens = Tokens(
            concatenate_shards("ids"), concatenate_shards("type_ids"), concatenate_shards("editable"), packing
        )
        labels = concatenate_shards("labels")
        self._examples = Examples([""] * len(labels), labels, self.tokens, rows=torch.arange(len(labels)))
        self._spans = []  # for each example: its shard's embeddings, and its token range in them
        for shard in shards:
            shard_embeddings = shard.get_slice("embeddings")
            start = 0
            for length in shard.get_tensor("lengths").tolist():
                self._spans.append((shard_embeddings, start, start + length))
                start += length

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, indices: Tensor) -> Examples:
        embeddings = []
        for index in indices.tolist():
            shard_embeddings, start, end = self._spans[index]
            embeddings.append(shard_embeddings[start:end])
        return replace(self._examples[indices], embeddings=torch.cat(embeddings).float())
