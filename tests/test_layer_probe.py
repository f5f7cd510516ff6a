"""The movement of hidden states, and CKA between runs."""

import random
import re
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import advlens
import advlens.evaluation
import advlens.layers.movement
from advlens.layers.cka import center_kernels, compute_kernels, match_layers
from advlens.layers.movement import measure_movement
from advlens.measurements.attribution import AttributionMeasurement
from advlens.measurements.layers import LayerMeasurement
from advlens.reports.cka import build_cka_block
from advlens.reports.comparison import group_by_seed
from advlens.reports.page import write_report
from advlens.runs.writer import RunWriter
from benchmarks.layer_probe import run_null_trials
from tests.samples import ROOT
from tests.tiny_models import WORDS, create_tiny_model, create_tiny_tokenizer


def generate_texts(count):
    rng = random.Random(0)
    return [" ".join(rng.choices(WORDS, k=rng.randint(3, 12))) for _ in range(count)]


def create_evaluation(texts, family="bert", **options):
    model = advlens.Classifier(create_tiny_model(family, **options), create_tiny_tokenizer())
    model.batch_tokens = 128
    examples = model.create_examples(texts, model.logits(texts).argmax(1))
    return advlens.Evaluation(model, examples, attack=advlens.PGD(steps=2), split="test")


def compute_reference_differences(model, text, delta):
    """Return each layer's clean states and their change under `delta`, from transformers."""
    ids = model.tokenize([text]).ids.long()[None]
    embeddings = model.hf.get_input_embeddings()(ids).detach()
    with torch.no_grad():
        clean = model.hf(inputs_embeds=embeddings, output_hidden_states=True).hidden_states[1:]
        perturbed = model.hf(inputs_embeds=embeddings + delta, output_hidden_states=True).hidden_states[1:]
    clean = torch.cat([embeddings, *clean])
    return clean, torch.cat([embeddings + delta, *perturbed]) - clean


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_movement_and_rank_equal_those_of_transformers_hidden_states(family):
    evaluation = create_evaluation(generate_texts(20), family)
    outcome = evaluation.attack_held_out()
    distances = []
    differences = []
    for text, delta in zip(outcome.examples.texts, outcome.deltas, strict=True):
        clean, difference = compute_reference_differences(evaluation.model, text, delta)
        distances.append((difference.norm(dim=2) / clean.norm(dim=2)).mean(1))
        differences.append(difference)
    singular_values = torch.linalg.svdvals(torch.cat(differences, dim=1))
    expected_ranks = torch.special.entr(singular_values / singular_values.sum(1, keepdim=True)).sum(1).exp()

    result = LayerMeasurement().measure(evaluation)
    table = result.tables["layers"]
    assert table["layer"].tolist() == [0, 1, 2]
    np.testing.assert_allclose(table["attack_movement"], torch.stack(distances).mean(0), rtol=1e-3)
    np.testing.assert_allclose(table["attack_effective_rank"], expected_ranks, rtol=1e-3)
    assert table["noise_movement"][0] == pytest.approx(table["attack_movement"][0], rel=1e-4)
    assert result.findings[0].verdict == "supported"
    assert any("biased low" in note for note in result.notes)
    actual = evaluation.compute_hidden_states(2, attacked=True) - evaluation.compute_hidden_states(2)
    torch.testing.assert_close(actual, torch.cat(differences, dim=1)[2], atol=1e-4, rtol=1e-3)


def test_batches_and_streaming_do_not_change_the_movement(monkeypatch):
    evaluation = create_evaluation(generate_texts(20))
    outcome = evaluation.attack_held_out()
    expected = measure_movement(evaluation.model, outcome.examples, outcome.deltas)
    monkeypatch.setattr(advlens.layers.movement, "_POOLED_TEXT_COUNT", 5)
    monkeypatch.setattr(advlens.layers.movement, "_MAX_GRAM_VALUES", 4 * 32**2)
    evaluation.model.batch_tokens = 40
    actual = measure_movement(evaluation.model, outcome.examples, evaluation.attack)
    np.testing.assert_allclose(actual.distances, expected.distances, rtol=1e-2)
    np.testing.assert_allclose(actual.pooled[2], expected.pooled[2][:5], atol=1e-4)
    assert np.isnan(actual.effective_ranks[0]).tolist() == [False, True, False]


def test_the_attack_is_shared_with_the_attribution_probe(monkeypatch):
    attack_examples = Mock(wraps=advlens.evaluation.attack_examples)
    monkeypatch.setattr(advlens.evaluation, "attack_examples", attack_examples)
    evaluation = create_evaluation(generate_texts(4))
    AttributionMeasurement().measure(evaluation)
    LayerMeasurement().measure(evaluation)
    assert attack_examples.call_count == 1


def test_copies_and_empty_texts_are_no_evidence():
    result = LayerMeasurement().measure(create_evaluation(["a fine film"] * 30 + [""]))
    assert [finding.verdict for finding in result.findings] == ["too little data"] * 2
    assert result.findings[0].evidence.sample_count == 1
    assert not result.arrays
    with pytest.raises(advlens.NotApplicable):
        LayerMeasurement().measure(create_evaluation([""]))


@pytest.mark.slow
def test_false_alarms_are_near_five_percent_when_the_attack_is_noise():
    evaluation = create_evaluation(generate_texts(200))
    evaluation.model.batch_tokens = None
    trials = run_null_trials(evaluation.model, evaluation.held_out, text_count=16, trial_count=200)
    for findings in zip(*trials, strict=True):
        assert 0.01 <= np.mean([finding.evidence.p_value < 0.05 for finding in findings]) <= 0.1


def test_the_hidden_state_example_in_the_docs_runs():
    namespace = {}
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "writing-a-probe.md").read_text(), re.S)[1], namespace)
    evaluation = create_evaluation(["a fine film"])
    _, differences = compute_reference_differences(
        evaluation.model, "a fine film", evaluation.attack_held_out().deltas[0]
    )
    distance = namespace["FirstTokenProbe"]().measure(evaluation).scalars["first_token_distance"]
    assert float(distance) == pytest.approx(float(differences[2, 0].norm()), rel=1e-3)


def compute_cka(first, second, indices):
    return (
        center_kernels(compute_kernels([first]), indices) * center_kernels(compute_kernels([second]), indices)
    ).sum()


def compute_unbiased_hsic(first, second):
    """The U-statistic in its expanded form, from the Gram matrices with a zero diagonal."""
    count = len(first)
    first_gram, second_gram = (vectors @ vectors.T * (1 - np.eye(count)) for vectors in (first, second))
    product = first_gram @ second_gram
    grand_term = first_gram.sum() * second_gram.sum() / ((count - 1) * (count - 2))
    return (np.trace(product) + grand_term - 2 * product.sum() / (count - 2)) / (count * (count - 3))


def test_cka_is_the_unbiased_estimate_on_any_subset_of_the_texts():
    rng = np.random.default_rng(0)
    first = rng.normal(size=(60, 300)) + 50
    rotated = 1e4 * first @ np.linalg.qr(rng.normal(size=(300, 300))).Q
    related = np.tanh(first[:, :100] - 50)
    indices = rng.permutation(60)[:40]
    assert compute_cka(first, rotated, indices) == pytest.approx(1, abs=1e-4)
    assert abs(compute_cka(first, rng.normal(size=(60, 500)), indices)) < 0.1
    pair = first[indices], related[indices]
    scale = np.sqrt(compute_unbiased_hsic(pair[0], pair[0]) * compute_unbiased_hsic(pair[1], pair[1]))
    assert compute_cka(first, related, indices) == pytest.approx(compute_unbiased_hsic(*pair) / scale, abs=1e-3)


def test_layers_are_matched_by_relative_depth():
    assert match_layers(2, 12).tolist() == [0, 6, 12]
    assert match_layers(6, 2).tolist() == [0, 1, 1, 1, 1, 2, 2]


def write_run(path, config, samples=24, fingerprint="same", **options):
    measurement = LayerMeasurement(samples=samples)
    evaluation = create_evaluation(generate_texts(24), **options)
    evaluation.held_out.labels.zero_()  # every model gets the same sample
    writer = RunWriter(path, config, command="test", data={"fingerprints": {"test": fingerprint}})
    writer.write_result(measurement.create_heading(), measurement.measure(evaluation), "test/")
    writer.finish()
    return advlens.Run(path)


def test_runs_are_compared_by_cka_beside_their_seeds(tmp_path):
    runs = []
    for seed, samples in enumerate([24, 24, 16]):
        runs.append(write_run(tmp_path / f"small-seed{seed}", f"size: small\nseed_everything: {seed}", samples))
    runs.append(write_run(tmp_path / "large", "size: large", hidden_size=48, num_hidden_layers=4))
    runs.append(write_run(tmp_path / "other", "size: other", fingerprint="other"))
    block = build_cka_block(group_by_seed(runs))
    across, within = block.charts[0].tables.values()
    assert within["cka"].tolist() == pytest.approx([1, 1, 1], abs=1e-4)
    assert across["matched_layer"].tolist() == [0, 2, 4]
    assert (across["cka"] < 0.99).all()
    assert "scored other texts" in block.notes[0]
    assert "differ more than seeds do" in block.notes[1]
    assert build_cka_block(group_by_seed(runs[:1])) is None
    assert "Similarity of hidden states" in write_report(runs[2:4], tmp_path).read_text()
