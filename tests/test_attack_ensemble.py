"""APGD, targeted attacks, the ensemble, minimum radii and the attack checks, on models with known robustness."""

import math
import random
from dataclasses import replace

import pytest
import torch

import advlens
from advlens import APGD, PGD, AttackEnsemble
from advlens.attacks import gradient_ascent
from advlens.attacks.apgd import compute_checkpoint_intervals
from advlens.attacks.checks import CHECK_FAILURE_DESCRIPTIONS
from advlens.attacks.norms import NORMS
from advlens.attacks.objectives import Margin
from advlens.attacks.random_search import RandomSearch
from advlens.attacks.robustness import compute_robust_mask
from advlens.attacks.victims import TextVictim
from advlens.features.points import PointVictim
from advlens.io.progress_store import ProgressStore, record_progress
from callbacks import RobustnessProbe
from tests.test_devices import ForbidSynchronization, limit_memory
from tests.tiny_models import WORDS, create_tiny_model, create_tiny_tokenizer

BOTH_NORMS = pytest.mark.parametrize("norm", ["linf", "l2"])
TEXTS = [" ".join(random.Random(seed).choices(WORDS, k=2 + seed % 7)) for seed in range(40)]


def create_bert(class_count=3):
    return advlens.Classifier(create_tiny_model("bert", num_labels=class_count), create_tiny_tokenizer())


def create_linear_model(class_count, activation=lambda embeddings: embeddings):
    """Return a classifier whose logits are linear in the summed `activation` of the embeddings, and its weight."""
    model = create_bert(class_count)
    generator = torch.Generator().manual_seed(0)
    # Classes with unequal norms, so that the nearest boundary is often not that of the second likeliest class.
    weight = torch.randn(32, class_count, generator=generator) * torch.linspace(0.2, 2, class_count)
    model.compute_logits = lambda embeddings, tokens: tokens.packing.sum(activation(embeddings) @ weight)
    return model, weight


def create_examples(model, texts=TEXTS):
    return model.create_examples(texts, model.logits(texts).argmax(1))


def compute_exact_radii(model, weight, examples, norm):
    """The distance to the nearest of the hyperplanes between the label and another class, as a relative ε."""
    logits = model.logits(examples.tokens)
    margins = logits.gather(1, examples.labels[:, None]) - logits
    dual_norms = torch.cdist(weight.T, weight.T, p=1 if norm == "linf" else 2)[examples.labels]
    token_counts = examples.tokens.packing.sum(examples.tokens.editable.float())
    distances = (margins / dual_norms).scatter(1, examples.labels[:, None], math.inf)
    return (distances.amin(1) / token_counts / NORMS[norm].compute_scale(model.table)).double()


def select_eps(radii, index):
    """Return a radius midway between the sorted `radii` at `index` and the next."""
    return float(radii.sort().values[index : index + 2].mean())


def record_batch_sizes(model):
    sizes = []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[1])))
    return sizes


def run_probe(model, examples, split="test", **options):
    return RobustnessProbe(**options).measure(advlens.Evaluation(model, examples, split=split))


def get_failed_checks(result):
    table = result.tables["attack_checks"]
    return set(table.check[~table.passed])


def test_apgd_has_the_published_checkpoints():
    assert list(compute_checkpoint_intervals(100)) == [22, 41, 57, 70, 80, 87, 93, 99]


@BOTH_NORMS
def test_apgd_converges_to_an_interior_optimum_that_a_fixed_step_misses(norm):
    optimum = torch.rand(6, 4, generator=torch.Generator().manual_seed(0)) * 0.4

    def compute_outputs(points):
        return torch.stack([(points - optimum).square().sum(1) + 1, torch.zeros(6)], 1)

    def compute_error(attack):
        victim = PointVictim(compute_outputs, torch.zeros(6, 4))
        return (attack.run(victim, Margin(torch.zeros(6, dtype=torch.int64)), optimum).delta - optimum).abs().max()

    assert compute_error(APGD(norm, 1, 100, "absolute")) < 0.03
    assert compute_error(PGD(norm, 1, 100, "absolute", step_size=2)) > 0.1


@pytest.mark.parametrize("attack", [APGD(steps=12, targets=2), AttackEnsemble(steps=3)])
def test_compaction_changes_no_outcome_and_a_success_is_a_misclassification(attack, monkeypatch):
    model = create_bert()
    examples = create_examples(model)
    attack = attack.replace_eps(select_eps(advlens.compute_minimum_radii(model, TEXTS, examples.labels, steps=3), 20))
    result = attack.perturb(model, examples.tokens, examples.labels, stop_on_success=True)
    logits = model(model.embed(examples.tokens) + result.delta, examples.tokens).detach()
    assert 0 < result.success.sum() < len(examples)
    assert result.success.equal(logits.argmax(1) != examples.labels) and result.predictions.equal(logits.argmax(1))
    torch.testing.assert_close(result.loss, Margin(examples.labels).compute_loss(logits), atol=1e-4, rtol=0)
    assert result.norms.max() <= attack.compute_radius(model.table) * 1.0001
    monkeypatch.setattr(gradient_ascent, "_should_compact", lambda *_: False)
    assert attack.perturb(model, examples.tokens, examples.labels, stop_on_success=True).success.equal(result.success)


@BOTH_NORMS
def test_the_ensemble_is_exact_on_a_linear_model_where_untargeted_pgd_is_not(norm):
    model, weight = create_linear_model(8)
    examples = create_examples(model)
    radii = compute_exact_radii(model, weight, examples, norm)
    missed_count = 0
    for index in (15, 25, 35):
        eps = select_eps(radii, index)
        assert compute_robust_mask(model, examples, AttackEnsemble(norm, eps, steps=2)).equal(radii > eps)
        missed_count += (compute_robust_mask(model, examples, PGD(norm, eps)) & (radii <= eps)).sum()
    assert missed_count > 0


def test_a_targeted_perturbation_succeeds_only_at_its_target():
    model, _ = create_linear_model(4)
    examples = create_examples(model)
    targets = (examples.labels + 1) % 4
    result = AttackEnsemble(eps=0.4).perturb(model, examples.tokens, targets, stop_on_success=True, targeted=True)
    assert result.success.any() and result.success.equal(result.predictions == targets)


def test_later_members_attack_only_unbroken_texts_and_two_classes_get_no_targets():
    model, weight = create_linear_model(2)
    examples = create_examples(model)
    eps = select_eps(compute_exact_radii(model, weight, examples, "linf"), 29)
    sizes = record_batch_sizes(model)
    members = [PGD(steps=1), PGD(steps=50, targets=9), APGD(steps=3)]
    assert compute_robust_mask(model, examples, AttackEnsemble(eps=eps, members=members)).sum() == 10
    assert sizes == [40, 40, 10, 10, 10, 10, 10]  # PGD's two iterates, the clean logits, and APGD's four iterates


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": []}, "members is empty"),
        ({"members": [PGD(eps=0.3)]}, "a member's eps is 0.3"),
        ({"members": [PGD()], "steps": 20}, "steps is 20"),
        ({"targets": -1}, "targets must be >= 0"),
    ],
)
def test_contradictory_ensemble_options_are_refused(options, message):
    with pytest.raises(advlens.InputError, match=message):
        AttackEnsemble(**options)


def test_no_step_waits_for_the_device():
    model = create_bert()
    examples = create_examples(model, TEXTS[:3])
    model.to("meta")
    with ForbidSynchronization() as mode, model.frozen():
        batch = examples.to(model.device)
        victim = TextVictim(model, model.embed(batch.tokens), batch.tokens)
        for attack in (AttackEnsemble(steps=1, targets=1), RandomSearch(steps=1)):
            attack.run(victim, Margin(batch.labels), model.table)
    assert mode.operation_count > 1000


@BOTH_NORMS
@pytest.mark.parametrize("class_count", [2, 8])
def test_minimum_radii_equal_the_closed_form_of_a_linear_model(norm, class_count):
    model, weight = create_linear_model(class_count)
    examples = create_examples(model)
    radii = advlens.compute_minimum_radii(model, TEXTS, examples.labels, norm)
    torch.testing.assert_close(radii, compute_exact_radii(model, weight, examples, norm), rtol=1e-3, atol=1e-5)


def test_a_misclassified_text_has_radius_zero_and_an_unbreakable_one_infinity():
    model, _ = create_linear_model(2)
    labels = model.logits(["good film", ""]).argmax(1)
    labels[0] = 1 - labels[0]
    assert advlens.compute_minimum_radii(model, ["good film", ""], labels).tolist() == [0, math.inf]


def test_reduced_precision_and_a_memory_limit_barely_change_the_radii():
    model = create_bert()
    labels = create_examples(model, TEXTS[:12]).labels
    expected = advlens.compute_minimum_radii(model, TEXTS[:12], labels, steps=8, targets=0)
    limit_memory(model, 50)
    model.compute_dtype = "bfloat16"
    actual = advlens.compute_minimum_radii(model, TEXTS[:12], labels, steps=8, targets=0)
    torch.testing.assert_close(actual, expected, rtol=0.03, atol=0)


@pytest.mark.parametrize(
    ("eps_unit", "eps", "column"), [("relative", 0.35, "radius"), ("absolute", 0.085, "absolute_radius")]
)
def test_the_probe_is_consistent_with_its_radii_and_passes_its_checks(eps_unit, eps, column):
    model = create_bert(2)
    examples = create_examples(model)
    examples = replace(examples, labels=torch.cat([1 - examples.labels[:3], examples.labels[3:]]))
    result = run_probe(model, examples, eps=eps, eps_unit=eps_unit, other_eps=(eps / 2, 2 * eps))
    table = result.tables["radii"]
    radii = table[column]
    assert set(table.row[radii == 0]) == {0, 1, 2}
    assert table.absolute_radius.tolist() == pytest.approx((table.radius * float(model.table.std())).tolist(), rel=1e-3)
    assert 0 < result.scalars["robust_accuracy"] == (radii > eps).mean() < 37 / 40
    assert result.scalars["median_radius"] == sorted(table.radius)[19]
    assert result.tables["breaking_eps"].robust.equals(result.tables["breaking_eps"].broken_at > eps)
    for curve in (result.tables["robustness"], result.tables["radius_curve"]):
        assert curve.accuracy.tolist() == pytest.approx([(radii > radius).mean() for radius in curve.eps])
    assert list(result.tables["attack_checks"].check) == list(CHECK_FAILURE_DESCRIPTIONS)
    assert not get_failed_checks(result) and not result.warnings


def test_a_single_attack_is_reported_alone_and_checks_run_only_in_the_test():
    model, weight = create_linear_model(8)
    examples = create_examples(model)
    attack = PGD(eps=select_eps(compute_exact_radii(model, weight, examples, "linf"), 25))
    result = run_probe(model, examples, attack=attack)
    assert result.scalars["robust_accuracy"] == advlens.robust_accuracy(model, TEXTS, examples.labels, attack)
    assert "attack_checks" in result.tables and "radii" not in result.tables
    assert "attack_checks" not in run_probe(model, examples, "val", steps=1).tables


@pytest.mark.parametrize(
    ("activation", "expected_failures"),
    [
        pytest.param(lambda inputs: (inputs * 50).round() / 50, {"gradients", "noise"}, id="quantised"),
        pytest.param(lambda inputs: torch.tanh(inputs * 1e7), {"gradients", "noise"}, id="saturated"),
        pytest.param(lambda inputs: inputs + 0.05 * torch.randn_like(inputs), {"determinism"}, id="noisy"),
        pytest.param(lambda inputs: 2 * inputs.detach() - inputs, {"noise", "unbounded"}, id="reversed gradient"),
    ],
)
def test_a_model_that_masks_gradients_is_marked_unreliable(activation, expected_failures):
    model, _ = create_linear_model(2, activation)
    result = run_probe(model, create_examples(model), eps=0.5, steps=2, other_eps=())
    assert expected_failures <= get_failed_checks(result)
    assert len(result.warnings) == 1 and "is unreliable" in result.warnings[0]
    assert any("5 times the steps" in note for note in result.notes)


def test_a_failed_check_raises_the_effort_until_the_figure_is_exact(monkeypatch):
    model, weight = create_linear_model(2)
    examples = create_examples(model)
    radii = compute_exact_radii(model, weight, examples.sample(None), "linf")  # in the probe's order
    # Too few short steps reach only a quarter of the radius, and the radius search ranks the texts but breaks none.
    attack = AttackEnsemble(eps=select_eps(radii, 29), members=[PGD(steps=1, step_size=0.25)])
    monkeypatch.setattr("advlens.attacks.assessment.search_minimum_radii", lambda *_: radii + 100)
    assert run_probe(model, examples, "val", attack=attack).scalars["robust_accuracy"] > 0.4
    result = run_probe(model, examples, attack=attack)
    assert result.scalars["robust_accuracy"] == 0.25 and not result.warnings
    assert any("after failing these checks: convergence" in note for note in result.notes)


def test_a_resumed_probe_reuses_its_recorded_batches():
    model = create_bert()
    examples = create_examples(model, TEXTS[:12])
    store = ProgressStore()
    sizes = record_batch_sizes(model)
    results = []
    call_counts = []
    for _ in range(2):
        sizes.clear()
        with record_progress(store, "probe"):
            results.append(run_probe(model, examples, steps=2, other_eps=()))
        call_counts.append(len(sizes))
    assert call_counts[0] > 0 and call_counts[1] == 0
    for name, table in results[0].tables.items():
        assert table.equals(results[1].tables[name])
