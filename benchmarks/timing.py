"""What the benchmarks share: the clock, the data and the printed table."""

import time
from collections.abc import Callable
from typing import Any

import pandas as pd
import torch

from advlens.statistics import estimate_proportion
from datamodules import TextDataModule

TINY = "google/bert_uncased_L-2_H-128_A-2"


def _wait_for_device() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def measure_seconds(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the shortest time of `repeats` calls of `function`, and its output."""
    durations = []
    for _ in range(repeats):
        _wait_for_device()
        start = time.perf_counter()
        output = function()
        _wait_for_device()
        durations.append(time.perf_counter() - start)
    return min(durations), output


def load_labelled_texts(source: str, size: int, split: str = "test") -> tuple[list[Any], list[int]]:
    """Return a stratified sample of `size` texts of a `--data.source`, and their class indices."""
    data = TextDataModule(source, max_test=size, max_train=size, split_seed=0)
    data.setup("test")
    table = data.tables[split]
    return list(table.text), [data.classes.names.index(label) for label in table.label]


def encode_padded(model: Any, texts: list[str], padding: bool | str = True) -> Any:
    """Return a padded batch for a peer, from the model's Hugging Face tokenizer."""
    options = {"truncation": True, "max_length": model.tokenizer.max_length, "return_special_tokens_mask": True}
    return model.tokenizer.pretrained(texts, padding=padding, return_tensors="pt", **options).to(model.device)


def encode_batches(model: Any, texts: list[str], batches: Any) -> list[tuple[torch.Tensor, Any]]:
    """Return each tensor of indices in `batches` with its padded texts."""
    encoded_batches = []
    for indices in batches:
        encoded_batches.append((indices, encode_padded(model, [texts[index] for index in indices.tolist()])))
    return encoded_batches


def iterate_sorted_batches(model: Any, texts: list[str], size: int) -> list[tuple[torch.Tensor, Any]]:
    """Return the indices and the padded texts of batches of `size` texts of similar length."""
    return encode_batches(model, texts, model.tokenize(texts).packing.lengths.argsort().split(size))


def format_rate(outcomes: Any) -> str:
    """Return the fraction of true `outcomes` as a percentage, with Wilson's interval."""
    rate = estimate_proportion(outcomes)
    return f"{rate.value:.1%} ({100 * rate.low:.1f} to {100 * rate.high:.1f})"


def print_table(records: list[dict[str, Any]]) -> None:
    print(pd.DataFrame(records).to_string(index=False, float_format="{:.4g}".format, na_rep=""), flush=True)
