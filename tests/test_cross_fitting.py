import itertools

import pytest
import torch

import advlens
from advlens.data.groups import normalize_groups
from advlens.measurements.base import Measurement
from advlens.measurements.projection import ProjectionMeasurement
from advlens.subspace.perturbations import collect_perturbations
from advlens.subspace.projection import make_projection
from tests.tiny_models import WORDS, create_tiny_model, create_tiny_tokenizer

TEXTS = [" ".join(words) for words in itertools.islice(itertools.permutations(WORDS[:9], 3), 0, None, 14)]
COPIES = [text.upper() for text in TEXTS[:6]] + [f" {text}  " for text in TEXTS[3:9]]
ATTACK = advlens.PGD(steps=2)


@pytest.fixture(scope="module")
def tiny_model():
    return advlens.Classifier(create_tiny_model("bert"), create_tiny_tokenizer())


def create_examples(model, texts):
    return model.create_examples(texts, [index % 3 for index in range(len(texts))])


def normalize_texts(examples):
    return {text.strip().lower() for text in examples.texts}


def run_measurement(measurement, evaluation):
    return measurement.compute_result(measurement.create_view(evaluation, [measurement]))


def test_folds_partition_the_texts_and_share_one_attack(tiny_model, monkeypatch):
    evaluation = advlens.Evaluation(tiny_model, create_examples(tiny_model, TEXTS + COPIES), attack=ATTACK)
    attacked_counts = []
    perturb = advlens.PGD.perturb

    def count_texts(attack, model, tokens, labels):
        attacked_counts.append(len(tokens))
        return perturb(attack, model, tokens, labels)

    monkeypatch.setattr(advlens.PGD, "perturb", count_texts)
    folds = evaluation.split_folds()
    subspaces = [fold.evaluation.subspace for fold in folds]
    assert sum(attacked_counts) == len(TEXTS + COPIES)
    assert sorted(torch.cat([fold.indices for fold in folds]).tolist()) == list(range(len(TEXTS + COPIES)))
    for fold, subspace in zip(folds, subspaces, strict=True):
        scored = evaluation.examples()[fold.indices]
        fitted = fold.evaluation.training_examples()
        assert not normalize_texts(scored) & normalize_texts(fitted)
        assert len(scored) + len(fitted) == len(TEXTS + COPIES)
        assert not normalize_texts(scored) & normalize_texts(fold.evaluation.perturbations.kept)
        expected = collect_perturbations(tiny_model, fitted, ATTACK).subspace
        torch.testing.assert_close(subspace.singular_values, expected.singular_values, rtol=1e-3, atol=1e-4)
        assert subspace.compute_overlap(expected) > 0.999


def test_projection_scores_each_fold_with_the_basis_of_the_others(tiny_model):
    texts = TEXTS + COPIES
    examples = tiny_model.create_examples(texts, tiny_model.logits(texts).argmax(1))
    evaluation = advlens.Evaluation(tiny_model, examples, attack=ATTACK)
    table = run_measurement(ProjectionMeasurement(ks=[1, 2, 4, 8]), evaluation).tables["projection"]
    assert set(table.n) == {len(texts)}
    for setting in table[table.basis == "adversarial"].itertuples():
        correct_count = 0
        for fold in evaluation.split_folds():
            scored = evaluation.examples()[fold.indices]
            projection = make_projection(fold.evaluation.subspace.basis[: setting.k], setting.mode)
            correct_count += int((tiny_model.logits(scored.texts, projection).argmax(1) == scored.labels).sum())
        assert setting.accuracy == pytest.approx(correct_count / len(texts))


class RecordingProjection(ProjectionMeasurement):
    """A user's probe that knows nothing of folds. Its parent's support for them must not carry over."""

    def measure(self, evaluation):
        self.scored = evaluation.examples()
        self.attacked = evaluation.perturbations.kept
        self.fitted = evaluation.training_examples()
        return advlens.Result()


class CountingMeasurement(Measurement):
    def measure(self, evaluation):
        return advlens.Result(scalars={"text_count": len(evaluation.examples())})


@pytest.mark.parametrize("training_texts", [None, TEXTS, COPIES])
def test_a_probe_without_folds_fits_on_one_half_and_scores_the_other(tiny_model, training_texts):
    training = training_texts and create_examples(tiny_model, training_texts)
    evaluation = advlens.Evaluation(tiny_model, create_examples(tiny_model, TEXTS + COPIES), lambda: training, ATTACK)
    run_measurement(ProjectionMeasurement(ks=[1]), evaluation)  # caches a fit on all texts
    probe = RecordingProjection()
    result = run_measurement(probe, evaluation)
    assert len(normalize_texts(probe.scored)) == len(normalize_texts(probe.fitted)) == len(TEXTS) // 2
    assert not normalize_texts(probe.scored) & (normalize_texts(probe.fitted) | normalize_texts(probe.attacked))
    assert f"{len(probe.scored)} of the 48 texts" in result.notes[0]
    assert run_measurement(CountingMeasurement(), evaluation).scalars == {"text_count": 48}
    with pytest.raises(advlens.NotApplicable, match="no training split"):
        probe.measure(evaluation)


def test_copies_of_held_out_texts_are_not_fitted_in_any_split(tiny_model):
    training = create_examples(tiny_model, TEXTS[:20])
    validation = advlens.Evaluation(tiny_model, create_examples(tiny_model, TEXTS[30:]), lambda: training, ATTACK)
    assert len(validation.perturbations.success) == 20
    assert validation.switch_split(create_examples(tiny_model, TEXTS[25:30]), "test").subspace is validation.subspace
    test = validation.switch_split(create_examples(tiny_model, COPIES), "test")
    assert normalize_texts(test.perturbations.kept) == set(TEXTS[9:20])


def test_one_distinct_text_cannot_be_cross_fitted(tiny_model):
    evaluation = advlens.Evaluation(tiny_model, create_examples(tiny_model, ["a film", "A  film"]), attack=ATTACK)
    for measurement in (ProjectionMeasurement(), RecordingProjection()):
        with pytest.raises(advlens.NotApplicable, match="too few distinct texts"):
            run_measurement(measurement, evaluation)


def test_groups_are_normalised(tiny_model):
    assert normalize_groups(["F", " f", "F", "NA", "", None, "n/a"], "groups") == ["F", "F", "F", "NA", *[None] * 3]
    assert normalize_groups([1.0, 2, "2", float("nan"), "NA"], "groups") == ["1", "2", "2", None, None]
    with pytest.raises(advlens.InputError, match="groups has only missing values"):
        advlens.audit_model(tiny_model, ["a film", "a plot"], groups=[None, ""])
    with pytest.raises(advlens.InputError, match="at most one group"):
        normalize_groups([["a", "b"]], "groups")


def test_a_wide_model_on_few_texts_gets_a_coarse_grid_unless_ks_are_given():
    model = advlens.Classifier(create_tiny_model("bert", hidden_size=320, num_hidden_layers=1), create_tiny_tokenizer())
    evaluation = advlens.Evaluation(model, create_examples(model, TEXTS[:4]), attack=ATTACK)
    for ks, expected_ks in [(None, {2, 8, 32, 128}), ([3], {3, 32})]:
        table = run_measurement(ProjectionMeasurement(ks=ks), evaluation).tables["projection"]
        assert set(table[table["mode"] == "remove"].k) == expected_ks
