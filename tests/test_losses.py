import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import advlens
from advlens import PGD
from advlens.attacks.objectives import CrossEntropy
from advlens.losses import FreeLBLoss, FreeLBPlusPlusLoss, PGDLoss, TRADESLoss
from advlens.losses.base import create_victim
from advlens_cli.parser import ExperimentCLI
from lightning_modules import PGDClassifier
from tests.samples import create_random_classifier


@pytest.fixture(scope="module")
def model():
    return create_random_classifier("bert", num_hidden_layers=1, hidden_size=32, initializer_range=0.3)


@pytest.fixture
def batch(model):
    return model.create_examples(["a dull film", "good", "the plot was fine", "one odd long tale"], [0, 1, 2, 0])


def assert_same_loss_and_gradients(model, loss, expected):
    assert loss.item() == pytest.approx(expected.item(), rel=1e-3)
    weights = list(model.parameters())
    gradient_pairs = zip(torch.autograd.grad(loss, weights), torch.autograd.grad(expected, weights), strict=True)
    for actual, reference in gradient_pairs:
        assert (actual - reference).abs().max() <= 1e-6 + 2e-3 * reference.abs().max()


def compute_logits(model, batch, delta):
    return model(model.embed(batch.tokens) + delta * batch.tokens.editable[:, None], batch.tokens)


@pytest.mark.parametrize("loss_scale", [1.0, 1024.0])
def test_freelb_gives_the_gradient_of_the_mean_loss_over_its_iterates(model, batch, loss_scale):
    attack = PGD("l2", 0.3, steps=2)
    loss = FreeLBLoss(clean_weight=0.4).compute_loss(model, batch, attack, loss_scale)
    ascent = attack.create_ascent(model.table)
    victim = create_victim(model, batch)
    expected = 0
    for step_count, loss_weight in enumerate([0.4, 0.3, 0.3]):
        shorter = replace(ascent, step_sizes=ascent.step_sizes[:step_count])
        start = torch.zeros_like(victim.inputs)
        delta = shorter.compute_last_iterate(victim.detach(), CrossEntropy(batch.labels), start)
        expected = expected + loss_weight * F.cross_entropy(victim(delta), batch.labels)
    assert_same_loss_and_gradients(model, loss, expected)


@pytest.mark.parametrize(("loss_class", "radius"), [(FreeLBLoss, 0.02), (FreeLBPlusPlusLoss, torch.inf)])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_freelb_projects_its_iterates_and_freelb_plus_plus_does_not(model, batch, loss_class, radius, norm):
    attack = PGD(norm, 0.02, steps=4, eps_unit="absolute", step_size=0.75)
    loss = loss_class(clean_weight=0.2).compute_loss(model, batch, attack, 1.0)
    delta = torch.zeros_like(model.embed(batch.tokens))
    expected = 0
    for _ in range(5):
        iterate_loss = F.cross_entropy(compute_logits(model, batch, delta.requires_grad_()), batch.labels)
        expected = expected + iterate_loss / 5
        (gradient,) = torch.autograd.grad(iterate_loss, delta, retain_graph=True)
        if norm == "linf":
            delta = (delta.detach() + 0.015 * gradient.sign()).clamp(-radius, radius)
        else:
            delta = (delta.detach() + 0.015 * F.normalize(gradient)).renorm(2, 0, radius)
    assert_same_loss_and_gradients(model, loss, expected)


@pytest.mark.parametrize("beta", [1.0, 6.0])
def test_trades_adds_the_maximised_divergence_to_the_clean_loss(model, batch, beta):
    def compute_divergence(delta):
        clean = compute_logits(model, batch, 0).softmax(1)
        return (clean * (clean / compute_logits(model, batch, delta).softmax(1)).log()).sum(1).mean()

    torch.manual_seed(0)
    attack = PGD("linf", 0.05, steps=2, eps_unit="absolute", step_size=0.6)
    loss = TRADESLoss(beta, start_fraction=0.1).compute_loss(model, batch, attack, 1.0)
    torch.manual_seed(0)
    delta = 0.005 * torch.randn(model.embed(batch.tokens).shape).sign()
    for _ in range(2):
        (gradient,) = torch.autograd.grad(compute_divergence(delta.requires_grad_()), delta)
        delta = (delta.detach() + 0.03 * gradient.sign()).clamp(-0.05, 0.05)
    assert compute_divergence(delta) > 0.05
    clean_loss = F.cross_entropy(compute_logits(model, batch, 0), batch.labels)
    assert_same_loss_and_gradients(model, loss, clean_loss + beta * compute_divergence(delta))


@pytest.mark.parametrize(
    ("name", "loss_class"),
    [("pgd", PGDLoss), ("freelb", FreeLBLoss), ("freelb_plus_plus", FreeLBPlusPlusLoss), ("trades", TRADESLoss)],
)
def test_each_loss_config_builds_its_loss(name, loss_class):
    module = ExperimentCLI("fit", [f"--config=configs/losses/{name}.yaml"]).model
    assert type(module.adversarial_loss) is loss_class
    assert module.learning_rate == 5e-4


@pytest.mark.parametrize("options", [{"beta": 0}, {"beta": float("nan")}, {"start_fraction": 0}])
def test_trades_refuses_options_that_leave_no_attack(options):
    with pytest.raises(advlens.InputError, match=next(iter(options))):
        TRADESLoss(**options)


def test_freelb_uses_one_dropout_mask_for_a_batch_and_another_for_the_next(model, batch):
    training_model = copy.deepcopy(model).train()
    logits = []
    training_model.register_forward_hook(lambda _, __, output: logits.append(output.detach()))
    for _ in range(2):
        FreeLBLoss().compute_loss(training_model, batch, PGD(eps=0, steps=2), 1.0)
    assert len(logits) == 6
    assert torch.equal(logits[0], logits[1]) and torch.equal(logits[0], logits[2])
    assert not torch.equal(logits[0], logits[3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0}, "StandardClassifier"),
        ({"attack": PGD(eps=0)}, "StandardClassifier"),
        ({"attack": PGD(), "eps": 0.1}, "attack.eps"),
        ({"loss": FreeLBLoss(), "freelb": True}, "model.freelb"),
        ({"loss": FreeLBLoss(), "clean_weight": 0.1}, "model.clean_weight"),
        ({"attack": PGD(restarts=1), "freelb": True}, "restarts"),
        ({"attack": PGD(restarts=2), "loss": TRADESLoss()}, "TRADESLoss .* restarts is 2"),
    ],
)
def test_contradictory_training_options_are_refused(options, message):
    with pytest.raises(advlens.InputError, match=message):
        PGDClassifier(**options)
