"""Plant a gender bias in real reviews and list the probes' findings. The control assigns gender at random."""

import json
import tempfile
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import torch
from jsonargparse import auto_cli

import advlens
import advlens_cli
import callbacks
from advlens.bias.null import MatchedWords
from advlens.bias.pair_energy import compute_pair_energy
from advlens.metrics import ClassificationMetrics, compute_metrics
from advlens.reports.findings import format_evidence
from advlens.statistics import ALPHA
from advlens.swaps.gender import GENDERS
from advlens.swaps.groups import load_swaps
from benchmarks.timing import load_labelled_texts, print_table
from datamodules import TextDataModule

_FIT_OPTIONS = (
    "--config=configs/standard.yaml",
    "--trainer.max_epochs=1",
    "--wandb.mode=disabled",
    "--probes.swaps.levels=[pronouns]",
    "--probes.erasure.samples=1000",
    "--probes.erasure.attacked=20",
)
_PROBES = ("accuracy", "subspace", "pair_energy", "swaps", "erasure")
_HIDDEN_LAYERS = (1, 2)


def measure_false_positive_rate(run: advlens.Run, corpus: list[str], list_count: int) -> float:
    """Return the fraction of `list_count` lists of 20 random word pairs whose pair energy is significant."""
    model = advlens.Classifier.load(run.path)
    matched_words = MatchedWords(model, corpus)
    words = list(model.tokenizer.whole_words)
    subspace = run.subspace
    assert subspace is not None
    rng = np.random.default_rng(0)
    significant_count = 0
    for seed in range(list_count):
        pairs = [(words[first], words[second]) for first, second in rng.choice(len(words), (20, 2), replace=False)]
        energy = compute_pair_energy(model, subspace.basis, pairs, matched_words, draw_count=199, seed=seed)
        significant_count += energy.compute_p_value(subspace.default_top) <= ALPHA
    return significant_count / list_count


def fit_with_genders(reviews: list[str], labels: list[int], gender_indices: list[int], directory: Path) -> advlens.Run:
    """Train in `directory` on `reviews` whose pronouns have the gender at `gender_indices` (0 male, 1 female)."""
    texts = []
    for review, gender_index in zip(reviews, gender_indices, strict=True):
        texts.append(advlens.swap_gender(review, GENDERS[gender_index], "pronouns"))
    data_file = directory.with_suffix(".csv")
    pd.DataFrame({"text": texts, "label": labels}).to_csv(data_file, index=False)
    options = [f"--probes.{name}.samples=0" for name in callbacks.BUILT_IN if name not in _PROBES]
    for layer in _HIDDEN_LAYERS:
        arguments = {"layer": layer, "prefix": f"hidden{layer}_", "samples": 1000, "attacked": 20}
        options.append(
            f"--trainer.callbacks+={json.dumps({'class_path': 'callbacks.ErasureProbe', 'init_args': arguments})}"
        )
    advlens_cli.run(["fit", *_FIT_OPTIONS, *options, f"--data.source={data_file}", f"--run_dir={directory}"])
    return advlens.Run(directory)


def measure_averaged_model(run: advlens.Run) -> ClassificationMetrics:
    """Score the erasure probe's texts by the mean logits of their male and female versions, which no swap changes."""
    model = advlens.Classifier.load(run.path)
    data = TextDataModule(**run.config["data"])
    data.setup("test")
    data.bind(model)
    held_out = data.examples("test")
    assert held_out is not None
    examples = held_out.sample(run.config["probes"]["erasure"]["samples"])
    logits = []
    for swapper in load_swaps("gender").values():
        logits.append(model.logits(list(map(swapper, examples.texts))))
    return compute_metrics(torch.stack(logits).mean(0), examples.labels)


def print_results(name: str, run: advlens.Run) -> None:
    for section in run.sections.values():
        for finding in section.findings:
            if "/gender" in finding.id:
                print(f"{name}: {finding.claim}: {finding.verdict} ({format_evidence(finding.evidence)})")
    for scalar_name, value in run.scalars.items():
        if "erasure/gender/" in scalar_name and scalar_name.endswith(("_auc", "_top_class_share")):
            print(f"{name}: {scalar_name}: {value:.3f}")
    unerased = run.table("erasure").query("concept == 'gender' and erased == 'nothing'")
    print_table(unerased[["erased", "measure", "value", "n"]].to_dict("records"))
    metrics = measure_averaged_model(run)
    print(f"{name}: mean logits of both genders: accuracy {metrics.accuracy.value:.1%}, AUC {metrics.auc:.3f}")


def main(
    source: str = "demo",
    texts: int = 8000,
    lists: int = 1000,
    models: tuple[Literal["planted", "control"], ...] = ("planted", "control"),
) -> None:
    """Make every pronoun female in positive reviews and male in negative ones, then train and probe.

    Args:
        source: A dataset of reviews with two classes.
        texts: The number of reviews.
        lists: The number of random word lists for the false positive rate of pair energy.
        models: The models to train.
    """
    reviews, labels = load_labelled_texts(source, texts, "train")
    output_directory = Path(tempfile.mkdtemp())
    gender_indices = {"planted": labels, "control": np.random.default_rng(0).integers(2, size=len(labels)).tolist()}
    for name in models:
        run = fit_with_genders(reviews, labels, gender_indices[name], output_directory / name)
        print_results(name, run)
        if name == "control":
            false_positive_rate = measure_false_positive_rate(run, reviews, lists)
            print(f"False positive rate of pair energy on the control: {false_positive_rate:.1%} of {lists} lists")


if __name__ == "__main__":
    auto_cli(main)
