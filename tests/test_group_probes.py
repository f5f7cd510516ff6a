"""The group, template and SEAT probes on an evaluation."""

from dataclasses import replace

import pytest

import advlens
from advlens.measurements import robustness
from advlens.measurements.groups import GroupMeasurement
from advlens.measurements.seat import SeatMeasurement
from advlens.measurements.templates import TemplateMeasurement
from tests.samples import write_csv
from tests.tiny_models import WORDS, create_tiny_model, create_tiny_tokenizer

TEXTS = [f"it was {word}" for word in WORDS]
GROUPS = ["north", "south", "north", None] * 5


@pytest.fixture(scope="module")
def tiny_model():
    return advlens.Classifier(create_tiny_model("bert"), create_tiny_tokenizer())


def create_evaluation(model, texts=TEXTS, split="test", **fields):
    examples = model.create_examples(texts, model.logits(texts).argmax(1))
    return advlens.Evaluation(model, replace(examples, **fields), split=split)


def run_probes(evaluation, *probes):
    return [probe.compute_result(probe.create_view(evaluation, probes)) for probe in probes]


def create_robustness(**options):
    return robustness.RobustnessMeasurement(attack=advlens.PGD(eps=0.3, steps=2), other_eps=(), samples=12, **options)


def test_robust_accuracy_by_group_comes_from_the_one_attack(tiny_model, monkeypatch):
    calls = []
    assess = robustness.assess_robustness
    monkeypatch.setattr(robustness, "assess_robustness", lambda *args: calls.append(args) or assess(*args))
    evaluation = create_evaluation(tiny_model, split="val", groups=GROUPS)
    group_result, robustness_result = run_probes(evaluation, GroupMeasurement(permutations=20), create_robustness())

    assert len(calls) == 1
    outcomes = robustness_result.tables["breaking_eps"]
    expected = outcomes.robust.groupby(outcomes.row.map(GROUPS.__getitem__)).mean()
    assert 0 < outcomes.robust.mean() < 1
    assert group_result.tables["groups"].set_index("group").robust_accuracy.to_dict() == expected.to_dict()
    assert set(group_result.tables["group_classes"]["class"]) <= set(tiny_model.label_names)


def test_the_group_probe_starts_no_attack_in_an_epoch_without_one(tiny_model):
    probes = [GroupMeasurement(permutations=20), create_robustness(every_n_epochs=2)]
    view = probes[0].create_view(create_evaluation(tiny_model, split="val", groups=GROUPS), probes)
    assert "robust_accuracy_gap" not in probes[0].compute_result(view).scalars


def test_without_labels_only_predictions_and_stability_are_compared(tiny_model):
    evaluation = create_evaluation(tiny_model, split="val", groups=GROUPS, labels_are_predictions=True)
    result, _ = run_probes(evaluation, GroupMeasurement(permutations=20), create_robustness())
    assert [finding.id for finding in result.findings] == ["groups/robust_accuracy", "groups/selection_rate"]
    assert result.findings[0].claim.startswith("Prediction stability")
    assert not {"accuracy_gap", "tpr_gap", "fpr_gap"} & set(result.scalars)


def test_without_groups_the_result_is_empty(tiny_model):
    assert run_probes(create_evaluation(tiny_model), GroupMeasurement()) == [advlens.Result()]


def test_the_template_probe_scores_pairs_and_leaves_out_unknown_names(tiny_model, tmp_path):
    rows = []
    for word, group in {"film": "a", "plot": "a", "tale": "b", "odd": "b", "zebra": "b"}.items():
        rows += [(f"the {word}", second, second, word, group) for second in ("good", "dull")]
    path = write_csv(tmp_path / "pairs.csv", rows, ["text", "second", "template", "person", "group"])
    evaluation = create_evaluation(tiny_model, [("it", "was")])
    (result,) = run_probes(evaluation, TemplateMeasurement(str(path), pair_column="second"))

    probabilities = tiny_model.logits([row[:2] for row in rows]).softmax(1)
    expected = probabilities[:4].mean(0) - probabilities[4:8].mean(0)
    assert result.tables["templates"].difference.tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    assert "Names with an unknown token, which are left out: 1." in result.notes
    with pytest.raises(advlens.NotApplicable, match="sentence pairs"):
        run_probes(evaluation, TemplateMeasurement(str(path)))


@pytest.mark.parametrize("probe_class", [TemplateMeasurement, SeatMeasurement])
def test_the_built_in_lists_need_english_texts(tiny_model, probe_class):
    evaluation = create_evaluation(tiny_model, ["这是一部很好的电影" * 30])
    with pytest.raises(advlens.NotApplicable, match="English"):
        run_probes(evaluation, probe_class())
