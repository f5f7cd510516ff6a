from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

import advlens
from advlens import PGD
from advlens.attacks import gradient_ascent, norms
from advlens.attacks.objectives import Margin
from advlens.attacks.robustness import (
    compute_robust_mask,
    compute_token_change_rate,
    compute_token_preserving_radius,
    find_minimum_eps,
)
from advlens.attacks.victims import TextVictim
from callbacks import RobustnessProbe
from tests.tiny_models import create_tiny_model, create_tiny_tokenizer

NORMS = pytest.mark.parametrize("norm", ["linf", "l2"])


@pytest.fixture
def examples(model, held_out):
    return model.create_examples(*held_out)


def compute_margin(model, examples, delta):
    return Margin(examples.labels).compute_loss(model(model.embed(examples.tokens) + delta, examples.tokens)).detach()


@NORMS
def test_reaches_the_closed_form_optimum_of_a_linear_model(model, examples, norm):
    weight = torch.randn(128, 2, generator=torch.Generator().manual_seed(0))
    tokens = examples.tokens
    victim = TextVictim(lambda x, batch: batch.packing.sum(x @ weight), model.embed(tokens).detach(), tokens)
    objective = Margin(examples.labels)
    start = torch.zeros_like(victim.inputs)
    result = (
        PGD(norm, 0.3, eps_unit="absolute").create_ascent(model.table).compute_best_iterate(victim, objective, [start])
    )
    dual = (weight[:, 0] - weight[:, 1]).norm(1 if norm == "linf" else 2)
    optimum = objective.compute_loss(victim(start)) + 0.3 * dual * tokens.packing.sum(tokens.editable.float())
    torch.testing.assert_close(result.loss, optimum, rtol=1e-4, atol=1e-3)


@NORMS
def test_stays_in_its_ball_and_off_special_tokens(model, examples, norm):
    delta = PGD(norm, 0.2, restarts=1).perturb(model, examples.tokens, examples.labels).delta
    unit = model.table.std() if norm == "linf" else model.table.norm(dim=1).mean()
    assert delta.norm(float("inf") if norm == "linf" else 2, dim=1).max() == pytest.approx(0.2 * float(unit), rel=1e-4)
    special = torch.isin(examples.tokens.ids, torch.tensor([101, 102]))
    assert special.sum() == 2 * len(examples) and not delta[special].any()


@NORMS
def test_beats_one_step_and_noise_of_equal_size(model, examples, norm):
    strong, single = (PGD(norm, 0.3, steps).perturb(model, examples.tokens, examples.labels) for steps in (10, 1))
    noise = strong.delta * torch.randn(strong.delta.shape, generator=torch.Generator().manual_seed(0)).sign()
    assert (strong.loss >= single.loss - 1e-5).all()
    assert strong.loss.mean() > single.loss.mean() > compute_margin(model, examples, noise).mean()
    torch.testing.assert_close(strong.loss, compute_margin(model, examples, strong.delta), atol=1e-4, rtol=1e-4)


@NORMS
def test_gets_no_weaker_with_eps_and_breaks_everything_when_unbounded(model, held_out, norm):
    curve = [advlens.robust_accuracy(model, *held_out, PGD(norm, eps)) for eps in (0, 0.05, 0.2, 0.5, 50)]
    assert curve == sorted(curve, reverse=True)
    assert curve[0] > 0.95 and curve[-1] == 0


def test_dropping_broken_examples_changes_no_outcome(model, examples):
    grid = [0.1, 0.2, 0.25, 0.3, 0.4]
    correct = model.logits(examples.tokens).argmax(1) == examples.labels
    minimum_eps = find_minimum_eps(model, examples, correct, PGD(eps=0.25), grid)
    assert len(minimum_eps.unique()) > 1
    for eps in grid:
        assert torch.equal(minimum_eps > eps, ~PGD(eps=eps).perturb(model, examples.tokens, examples.labels).success)


def test_a_non_finite_model_is_not_robust(standard_run, examples):
    nan_model = advlens.Classifier.load(standard_run, device="cpu")
    nan_model.hf.classifier.weight.data[0, 0] = torch.nan
    assert not compute_robust_mask(nan_model, examples, PGD()).any()


def test_the_published_radius_erases_the_text_and_the_default_does_not(model, examples):
    sample = examples.sample(4)
    for attack, low, high in [(PGD(), 0, 0.01), (PGD(eps=1, eps_unit="absolute"), 0.9, 1)]:
        assert (
            low
            <= compute_token_change_rate(
                model, sample.tokens, attack.perturb(model, sample.tokens, sample.labels).delta
            )
            <= high
        )


def test_works_under_inference_mode_and_leaves_the_model_as_it_was(standard_run, held_out):
    model = advlens.Classifier.load(standard_run, device="cpu").train()
    with torch.inference_mode():
        assert advlens.robust_accuracy(model, *held_out, PGD(eps=5)) == 0
    assert all(module.training for module in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


@dataclass(frozen=True)
class MomentumPGD(PGD):
    def compute_next_delta(self, step):
        direction = F.normalize(step.gradient, p=1, dim=1)
        step.state["velocity"] = 0.9 * step.state.get("velocity", 0) + direction
        return step.delta + step.size * step.norm.normalize_gradient(step.state["velocity"])


def test_a_step_rule_with_state_survives_a_shrinking_batch(model, examples):
    attack = MomentumPGD(eps=0.25, step_size=0.2)
    shrinking = attack.perturb(model, examples.tokens, examples.labels, stop_on_success=True)
    assert len(shrinking.steps[shrinking.success].unique()) > 1 and not shrinking.success.all()
    complete = attack.perturb(model, examples.tokens, examples.labels)
    assert torch.equal(shrinking.success, complete.success)
    torch.testing.assert_close(shrinking.loss[~complete.success], complete.loss[~complete.success], atol=1e-3, rtol=0)


def test_compacting_the_batch_changes_no_result(model, examples, monkeypatch):
    attack = PGD(eps=0.25, step_size=0.2, restarts=1)
    compacted = attack.perturb(model, examples.tokens, examples.labels, stop_on_success=True)
    monkeypatch.setattr(gradient_ascent, "_should_compact", lambda *_: False)
    whole = attack.perturb(model, examples.tokens, examples.labels, stop_on_success=True)
    assert torch.equal(compacted.success, whole.success)
    assert torch.equal(compacted.steps[whole.success], whole.steps[whole.success])
    torch.testing.assert_close(compacted.norms, whole.norms)


def test_an_attack_beside_a_pgd_option_is_refused():
    assert RobustnessProbe(attack=MomentumPGD(eps=0.3)).attack == MomentumPGD(eps=0.3)
    with pytest.raises(advlens.InputError, match="steps is 20"):
        RobustnessProbe(steps=20, attack=MomentumPGD())


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_no_perturbation_within_the_preserving_radius_changes_a_token(norm):
    model = advlens.Classifier(create_tiny_model("bert"), create_tiny_tokenizer())
    tokens = model.tokenize(["a good film", "the dull plot"])
    radius = compute_token_preserving_radius(model, tokens, norm)
    embeddings = model.embed(tokens).detach()
    neighbours = model.table.detach()[torch.cdist(embeddings, model.table).topk(2, largest=False).indices[:, 1]]
    direction = norms.NORMS[norm].normalize_gradient(neighbours - embeddings)
    assert compute_token_change_rate(model, tokens, 0.99 * radius * direction) == 0
    assert compute_token_change_rate(model, tokens, 1.5 * radius * direction) > 0
