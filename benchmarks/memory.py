"""Peak memory of the subspace probe as the number of texts grows."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch
from jsonargparse import auto_cli

import advlens
from benchmarks.timing import TINY, load_labelled_texts, measure_seconds, print_table

_MAX_LENGTH = 512


def measure_subspace_memory(model_name: str, text_count: int, step_count: int) -> dict[str, Any]:
    """Fit a subspace, and return this process's peak memory beside the size of all perturbations together."""
    model = advlens.Classifier.load(model_name, _MAX_LENGTH, classes=2)
    texts, labels = load_labelled_texts("demo", text_count)
    seconds, _ = measure_seconds(lambda: advlens.fit_subspace(model, texts, labels, advlens.PGD(steps=step_count)))
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    perturbation_bytes = len(model.tokenize(texts).ids) * model.table.shape[1] * torch.float32.itemsize
    return {
        "texts": text_count,
        "seconds": seconds,
        "peak MiB": round(peak_kib / 2**10),
        "all perturbations, MiB": round(perturbation_bytes / 2**20),
    }


def main(model: str = TINY, sizes: tuple[int, ...] = (500, 5000), steps: int = 2) -> None:
    """Measure each size in a separate process.

    Args:
        model: A Hub id or a model directory.
        sizes: Numbers of texts.
        steps: PGD steps.
    """
    records = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for text_count in sizes:
            records.append(pool.submit(measure_subspace_memory, model, text_count, steps).result())
    print_table(records)


if __name__ == "__main__":
    auto_cli(main)
