"""The layer probe's false alarms when its attack is noise, and its time beside that of the attack."""

import numpy as np
import torch
from jsonargparse import auto_cli

import advlens
from advlens.data.examples import Examples
from advlens.layers.movement import measure_movement
from advlens.layers.results import build_layer_result
from advlens.measurements.layers import LayerMeasurement
from advlens.statistics import ALPHA
from benchmarks.timing import format_rate, load_labelled_texts, measure_seconds, print_table


def run_null_trials(model: advlens.Classifier, examples: Examples, text_count: int, trial_count: int) -> list:
    """Return the findings of each trial, in which the "attack" is random signs on a fresh sample of texts."""
    generator = torch.Generator().manual_seed(0)
    radius = advlens.PGD().compute_radius(model.table).cpu()
    trials = []
    for seed in range(trial_count):
        sample = examples[torch.randperm(len(examples), generator=generator)[:text_count]]
        signs = torch.randn(len(sample.tokens.ids), model.table.shape[1], generator=generator).sign()
        deltas = (radius * signs * sample.tokens.editable[:, None]).split(sample.tokens.packing.lengths.tolist())
        movement = measure_movement(model, sample, deltas, seed)
        trials.append(build_layer_result(movement, sample.rows.numpy(), "noise").findings)
    return trials


def count_false_alarms(
    model: str, texts: int = 32, max_length: int = 32, trials: int = 1000, source: str = "demo"
) -> None:
    """Print how often each test, and the corrected pair, rejects a true null hypothesis."""
    classifier = advlens.Classifier.load(model, max_length)
    examples = classifier.create_examples(*load_labelled_texts(source, 2000))
    findings = run_null_trials(classifier, examples, texts, trials)
    records = []
    for column in zip(*findings, strict=True):
        p_values = np.array([finding.evidence.p_value for finding in column])
        records.append({"test": column[0].id, "false alarms": format_rate(p_values < ALPHA)})
    is_supported = []
    for trial in findings:
        is_supported.append(any(finding.verdict == "supported" for finding in trial))
    print_table([*records, {"test": "either, after Holm's correction", "false alarms": format_rate(is_supported)}])


def measure_time(model: str, texts: int = 64, max_length: int = 256, source: str = "demo") -> None:
    """Print the seconds of the attack that the probe shares, and of the probe itself."""
    torch.manual_seed(0)
    classifier = advlens.Classifier.load(model, max_length, classes=2)
    evaluation = advlens.Evaluation(classifier, classifier.create_examples(*load_labelled_texts(source, texts)))
    attack_seconds, _ = measure_seconds(lambda: evaluation.attack_held_out(texts))
    probe_seconds, _ = measure_seconds(lambda: LayerMeasurement(samples=texts).measure(evaluation))
    print_table([{"tokens": len(evaluation.held_out.tokens.ids), "attack": attack_seconds, "probe": probe_seconds}])


if __name__ == "__main__":
    auto_cli({"null": count_false_alarms, "time": measure_time})
