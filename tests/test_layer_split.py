"""Attacks, training and probes at a hidden layer."""

import numpy as np
import pytest
import torch

import advlens
from advlens.attacks.gradients import compute_margin_gradient
from advlens.bias.hidden_erasers import fit_hidden_erasers
from advlens.evaluation import Evaluation
from advlens.losses import FreeLBLoss, FreeLBPlusPlusLoss, PGDLoss, TRADESLoss
from advlens.measurements.erasure import ErasureMeasurement
from advlens.measurements.projection import ProjectionMeasurement
from advlens.measurements.robustness import RobustnessMeasurement
from advlens.measurements.subspace import SubspaceMeasurement
from advlens.swaps.swapper import Swapper
from tests.test_hidden_states import FAMILIES, TEXTS, create_classifier, tokenize_alone
from tests.tiny_models import WORDS

LABELS = [0, 1, 2, 0, 1]
PAIRS = [("good", "dull"), ("fine", "awful")]


def create_texts(count, seed):
    generator = np.random.default_rng(seed)
    return [" ".join(generator.choice(WORDS, generator.integers(4, 12))) for _ in range(count)]


def create_evaluation(family="bert", has_training=True):
    model = create_classifier(family)
    model.hf.classifier.bias.data -= model.logits(create_texts(40, 0)).mean(0)  # balances the predicted classes
    held_out, training = (create_texts(40, seed) for seed in (0, 1))
    held_out, training = (model.create_examples(texts, model.logits(texts).argmax(1)) for texts in (held_out, training))
    return Evaluation(model, held_out, lambda: training if has_training else None, split="test")


def run_probe(probe, evaluation):
    view = probe.create_view(evaluation, [probe])
    probe.check(view)
    return probe.compute_result(view)


def count_calls(module):
    calls = []
    module.register_forward_hook(lambda *_: calls.append(1))
    return calls


@pytest.mark.parametrize("family", FAMILIES)
def test_the_upper_layers_continue_the_forward_pass(family):
    model = create_classifier(family)
    tokens = model.tokenize(TEXTS)
    for layer in (1, 2):
        upper = advlens.split_at_layer(model, layer, TEXTS)
        torch.testing.assert_close(upper.embed(tokens), model.compute_hidden_states(TEXTS, layer), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(upper.logits(TEXTS), model.logits(TEXTS), atol=1e-4, rtol=1e-4)
        assert upper.has_bypass == model.hf.config.is_encoder_decoder


@pytest.mark.parametrize(
    ("family", "layer", "module_name"),
    [
        ("bert", 1, "bert.encoder.layer.0"),
        ("bert", 2, "bert.encoder.layer.1"),
        ("gpt2", 1, "transformer.h.0"),
        ("gpt_neox", 1, "gpt_neox.layers.0"),
    ],
)
def test_an_attack_has_the_same_effect_through_a_plain_hook(family, layer, module_name):
    model = create_classifier(family)
    outcome = advlens.run_attack(model, TEXTS, attack=advlens.PGD(eps=0.3, steps=3), layer=layer)
    assert (outcome.margins < outcome.clean_margins).all()
    for text, delta, label, margin in zip(TEXTS, outcome.deltas, outcome.labels, outcome.margins, strict=True):

        def add_delta(_, __, output, delta=delta):
            return output + delta if torch.is_tensor(output) else (output[0] + delta, *output[1:])

        with model.hf.get_submodule(module_name).register_forward_hook(add_delta), torch.no_grad():
            logits = model.hf(**tokenize_alone(model, text)).logits[0]
        assert logits[label] - logits[torch.arange(3) != label].max() == pytest.approx(float(margin), abs=1e-3)
    with pytest.raises(advlens.InputError, match=f"deltas perturb layer {layer}"):
        model.logits(TEXTS, deltas=outcome.deltas)


@pytest.mark.parametrize(("family", "read_position"), [("bert", 0), ("gpt2", -1), ("gpt_neox", -1)])
def test_special_tokens_move_and_at_the_last_layer_only_the_read_one(family, read_position):
    model = create_classifier(family)
    attack = advlens.PGD(eps=0.3, steps=2, restarts=1)
    for delta in advlens.run_attack(model, TEXTS, LABELS, attack, layer=1).deltas:
        assert delta.abs().amax(1).all()
    for delta in advlens.run_attack(model, TEXTS, LABELS, attack, layer=2).deltas:
        assert delta.any(1).nonzero().flatten().tolist() == [range(len(delta))[read_position]]


def test_the_radius_is_relative_to_the_hidden_states_in_any_order_and_batches():
    model = create_classifier("gpt2")
    texts = create_texts(60, 0)
    scale = model.compute_hidden_states(texts, 1).std()
    norms = advlens.run_attack(model, texts, attack=advlens.PGD(eps=0.1, steps=1), layer=1).norms
    assert norms.max() == pytest.approx(0.1 * float(scale), rel=0.05)
    model.batch_tokens = 30
    torch.testing.assert_close(
        advlens.run_attack(model, texts[::-1], None, advlens.PGD(eps=0.1, steps=1), layer=1).norms, norms.flip(0)
    )


def test_minimum_radii_agree_with_robust_accuracy():
    model = create_classifier("bert")
    texts = create_texts(12, 0)
    labels = model.logits(texts).argmax(1)
    radii = advlens.compute_minimum_radii(model, texts, labels, layer=2)
    assert advlens.robust_accuracy(model, texts, labels, advlens.PGD(eps=0.8 * float(radii.min())), layer=2) == 1
    attack = advlens.AttackEnsemble(eps=1.2 * float(radii.max()))
    assert advlens.robust_accuracy(model, texts, labels, attack, layer=2) == 0


def test_the_layers_below_run_once():
    model = create_classifier("gpt_neox")
    advlens.split_at_layer(model, 1, TEXTS)  # verifies the split, once for each model
    lower_calls, upper_calls = (count_calls(block.mlp) for block in model.hf.gpt_neox.layers)
    advlens.run_attack(model, TEXTS, LABELS, advlens.PGD(steps=4), layer=1)
    assert (len(lower_calls), len(upper_calls)) == (1, 6)
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize("family", ["bert", "gpt_neox"])
@pytest.mark.parametrize(
    "loss", [PGDLoss(), FreeLBLoss(), FreeLBPlusPlusLoss(), TRADESLoss()], ids=lambda loss: type(loss).__name__
)
def test_a_tiny_radius_gives_the_clean_gradient_to_every_weight(family, loss):
    model = create_classifier(family)
    batch = model.create_examples(TEXTS, LABELS)
    weights = list(model.parameters())
    clean_loss = torch.nn.functional.cross_entropy(model(model.embed(batch.tokens), batch.tokens), batch.labels)
    expected = torch.autograd.grad(clean_loss, weights)
    for layer in (1, 2):
        upper = advlens.split_at_layer(model, layer, TEXTS)
        gradients = torch.autograd.grad(loss.compute_loss(upper, batch, advlens.PGD(eps=1e-7, steps=2), 1.0), weights)
        torch.testing.assert_close(gradients, expected, atol=2e-3, rtol=1e-3)
        assert loss.compute_loss(upper, batch, advlens.PGD(eps=0.3, steps=2), 1.0) > clean_loss + 0.01


@pytest.mark.parametrize("family", ["bert", "gpt_neox"])
def test_reduced_precision_follows_the_whole_model(family):
    model = create_classifier(family)
    upper = advlens.split_at_layer(model, 1, TEXTS)
    tokens = model.tokenize(TEXTS)
    expected = compute_margin_gradient(upper, tokens, torch.tensor(LABELS))
    model.compute_dtype = "bfloat16"
    gradient = compute_margin_gradient(upper, tokens, torch.tensor(LABELS))
    assert 0 < (gradient - expected).norm() < 0.2 * expected.norm()


@pytest.mark.slow
def test_a_family_that_cannot_be_split_is_refused_by_name():
    with pytest.raises(advlens.InputError, match="layer is 1, but the model family 'squeezebert' cannot be run"):
        RobustnessMeasurement(layer=1).check(create_evaluation("squeezebert"))


@pytest.mark.parametrize(
    "probe_class", [RobustnessMeasurement, SubspaceMeasurement, ProjectionMeasurement, ErasureMeasurement]
)
def test_a_probe_refuses_a_layer_out_of_range(probe_class):
    with pytest.raises(
        advlens.InputError, match=f"probes.{probe_class.id}.layer is 3, but the model has the layers 1 to 2"
    ):
        probe_class(layer=3).check(create_evaluation())


def test_a_hidden_subspace_keeps_its_layer_and_leaves_the_input_basis_to_other_probes(tmp_path):
    evaluation = create_evaluation()
    probe = SubspaceMeasurement(steps=2, layer=1)
    result = run_probe(probe, evaluation)
    assert "subspace/tokens_changed" not in result.scalars
    result.subspace.save(tmp_path / "subspace.safetensors")
    assert advlens.Subspace.load(tmp_path).layer == 1

    input_subspace = probe.create_view(evaluation, [probe]).subspace
    expected = run_probe(SubspaceMeasurement(steps=2), create_evaluation()).subspace
    assert input_subspace.layer == 0
    assert torch.equal(input_subspace.basis, expected.basis)
    with pytest.raises(advlens.InputError, match="layers 1 and 0"):
        result.subspace.compute_overlap(input_subspace)


def test_robustness_at_a_hidden_layer_is_a_separate_outcome():
    evaluation = create_evaluation()
    probes = [RobustnessMeasurement(steps=2, samples=8, layer=layer) for layer in (0, 2)]
    input_result, result = (run_probe(probe, evaluation) for probe in probes)
    assert "tokens_changed" not in result.tables["robustness"]
    assert not result.tables["radii"].radius.equals(input_result.tables["radii"].radius)
    assert [outcome.settings["layer"] for outcome in result.paired.values()] == [2]
    assert probes[0].create_heading().id != probes[1].create_heading().id


@pytest.mark.parametrize("has_training", [True, False])
def test_projection_at_the_last_layer_acts_on_the_class_token(has_training):
    evaluation = create_evaluation(has_training=has_training)
    evaluation.attack = advlens.PGD(steps=1)
    table = run_probe(ProjectionMeasurement(ks=[32], layer=2), evaluation).tables["projection"]
    assert (table.query("mode == 'remove' and k == 32").top_class_share == 1).all()
    assert (table.query("mode == 'keep' and k == 32").accuracy == 1).all()


@pytest.mark.parametrize("layer", [1, 2])
def test_hidden_leace_removes_the_mean_effect_of_a_swap_on_the_class_token(layer):
    evaluation = create_evaluation()
    model, examples = evaluation.model, evaluation.held_out
    swappers = [Swapper(PAIRS), Swapper(pair[::-1] for pair in PAIRS)]
    upper = advlens.split_at_layer(model, layer, examples.tokens)
    erase = fit_hidden_erasers(upper, examples, swappers, rank=1, text_count=40)["LEACE"]
    first, second = (model.compute_hidden_states(list(map(swap, examples.texts)), layer) for swap in swappers)
    starts = examples.tokens.packing.starts
    assert (erase(first) - erase(second))[starts].mean(0).norm() < 1e-3 * (first - second)[starts].mean(0).norm()


@pytest.mark.parametrize("has_training", [True, False])
def test_erasure_at_a_hidden_layer_scores_every_text(tmp_path, has_training):
    (tmp_path / "pairs.yaml").write_text("gender: [[good, dull], [fine, awful]]")
    evaluation = create_evaluation(has_training=has_training)
    probe = ErasureMeasurement(str(tmp_path / "pairs.yaml"), draws=1, attacked=3, attack=advlens.PGD(steps=1), layer=1)
    result = run_probe(probe, evaluation)
    table = result.tables["erasure"].query("measure == 'accuracy'").set_index("erased")
    assert table.n.to_dict() == dict.fromkeys(["nothing", "pair subspace", "LEACE", "random 1"], 40)
    assert table.value["nothing"] == 1 > table.value["LEACE"]
    assert "The random controls of gender remove 4 directions." in result.notes
