import pytest
import torch
from torch import nn

import advlens
from advlens.backends import cpu_kernels
from advlens.backends.base import Backend
from advlens.backends.cpu_kernels import sample_dropout_noise
from advlens.models import packed_encoder, padding
from tests.samples import MIXED_LENGTH_TEXTS, compute_reference_logits, create_random_classifier

FAMILIES = {
    "bert": {},
    "roberta": {},
    "xlm-roberta": {},
    "distilbert": {},
    "electra": {"embedding_size": 48},
    "modernbert": {"local_attention": 32, "classifier_pooling": "mean"},
    "gpt2": {"n_inner": 96},
}


def assert_matches_transformers(model, texts):
    expected, padded_embeddings, mask = compute_reference_logits(model, texts)
    tokens = model.tokenize(texts)
    embeddings = model.embed(tokens)
    logits = model(embeddings, tokens)
    torch.testing.assert_close(logits, expected, atol=2e-5, rtol=1e-4)
    weights = list(model.parameters())
    gradients = torch.autograd.grad(logits.square().sum(), [embeddings, *weights])
    input_gradient, *weight_gradients = torch.autograd.grad(expected.square().sum(), [padded_embeddings, *weights])
    for actual, reference in zip(gradients, [input_gradient[mask], *weight_gradients], strict=True):
        assert (actual - reference).abs().max() <= 1e-5 + 1e-4 * reference.abs().max()


def create_packed_classifier(family, **options):
    model = create_random_classifier(family, **FAMILIES[family] | options)
    if family == "modernbert" and not hasattr(model.hf.base_model, "rotary_emb"):
        pytest.skip("ModernBERT is packed under transformers 5 only")
    assert model.encoder.is_usable()
    return model


@pytest.mark.parametrize("has_pairs", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_cpu_backend_matches_transformers_in_logits_and_gradients(family, has_pairs):
    texts = [(text, "and [PAD] so on") for text in MIXED_LENGTH_TEXTS] if has_pairs else MIXED_LENGTH_TEXTS
    assert_matches_transformers(create_packed_classifier(family), texts)


@pytest.mark.parametrize("family", ["bert", "modernbert", "gpt2"])
def test_the_padded_backend_matches_transformers(family, monkeypatch):
    monkeypatch.setattr(packed_encoder, "select_backend", lambda *_: Backend())
    options = {"classifier_pooling": "cls"} if family == "modernbert" else {}
    assert_matches_transformers(create_packed_classifier(family, **options), MIXED_LENGTH_TEXTS)


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("family", ["bert", "modernbert", pytest.param("gpt2", marks=pytest.mark.slow)])
def test_the_onednn_route_matches_transformers(family, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "is_onednn_faster", lambda: True)
    assert_matches_transformers(create_packed_classifier(family), MIXED_LENGTH_TEXTS)


@pytest.mark.slow
@pytest.mark.parametrize("option", [{"scale_attn_weights": False}, {"scale_attn_by_inverse_layer_idx": True}])
def test_a_gpt2_with_another_attention_scale_runs_through_its_own_forward(option):
    assert create_random_classifier("gpt2", **option).encoder is None


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_splitting_a_batch_by_length_keeps_logits_gradients_and_hidden_states(family, monkeypatch):
    model = create_random_classifier(family, tuned=False)
    tokens = model.tokenize(MIXED_LENGTH_TEXTS)
    embeddings = model.embed(tokens).detach().requires_grad_()
    calls = []
    assert model.layer_count == 3  # counting the layers calls the model once
    model.hf.register_forward_hook(lambda *_: calls.append(1))

    def compute_outputs(max_padding_rows):
        monkeypatch.setattr(padding, "_MAX_PADDING_COST", max_padding_rows * 128**2)
        calls.clear()
        with model.frozen():
            logits = model(embeddings, tokens)
            gradients = torch.autograd.grad(logits.square().sum(), embeddings)
            representation = model.compute_representation(embeddings, tokens)
            return logits, gradients, representation, model.encode_layers(embeddings, tokens)

    expected = compute_outputs(max_padding_rows=10**6)
    assert len(calls) == 3
    torch.testing.assert_close(compute_outputs(max_padding_rows=20), expected, atol=1e-4, rtol=1e-3)
    assert 3 < len(calls) < 3 * len(tokens)


def test_a_float64_model_gives_the_same_logits():
    model = create_random_classifier("bert")
    expected = model.logits(MIXED_LENGTH_TEXTS)
    torch.testing.assert_close(model.double().logits(MIXED_LENGTH_TEXTS), expected, atol=2e-5, rtol=1e-4)


def test_the_training_gradient_with_dropout_matches_finite_differences():
    model = create_random_classifier("bert").train()
    tokens = model.tokenize(MIXED_LENGTH_TEXTS[3:6])

    def compute_output(embeddings):
        torch.manual_seed(1)
        return model(embeddings, tokens).sum()

    embeddings = model.embed(tokens).detach().requires_grad_()
    (gradient,) = torch.autograd.grad(compute_output(embeddings), embeddings)
    step = 1e-3 * gradient / gradient.norm()
    slope = (compute_output(embeddings + step) - compute_output(embeddings - step)).item() / 2e-3
    assert slope == pytest.approx(gradient.norm().item(), rel=0.02)


def test_dropout_noise_drops_the_stated_fraction_and_keeps_the_mean():
    noise = sample_dropout_noise(torch.empty(1000, 500), 0.1)
    assert (noise == 0).float().mean() == pytest.approx(0.1, abs=0.003)
    assert noise.mean() == pytest.approx(1, abs=0.003)


def zero_attention_output(layer):
    layer.attention.output.dense.register_forward_hook(lambda _, __, output: torch.zeros_like(output))


def halve_layer_input(layer):
    layer.intermediate.register_forward_pre_hook(lambda _, inputs: inputs[0] / 2)


def patch_forward(layer):
    layer.output.forward = lambda _, residual: residual


def replace_norm(layer):
    layer.output.LayerNorm = nn.Tanh()


@pytest.mark.parametrize("is_before_wrapping", [False, True])
@pytest.mark.parametrize("ablate", [zero_attention_output, halve_layer_input, patch_forward, replace_norm])
def test_an_ablation_of_the_hugging_face_model_takes_effect(ablate, is_before_wrapping):
    model = create_random_classifier("bert")
    texts = MIXED_LENGTH_TEXTS[:4]
    before = model.logits(texts)
    ablate(model.hf.bert.encoder.layer[1])
    if is_before_wrapping:
        model = advlens.Classifier(model.hf, model.tokenizer.pretrained, 400)
    after = model.logits(texts)
    assert (after - before).abs().max() > 1e-2
    torch.testing.assert_close(after, compute_reference_logits(model, texts)[0], atol=2e-5, rtol=1e-4)


def test_the_packed_encoder_returns_once_a_hook_is_removed():
    model = create_random_classifier("bert")
    with model.hf.bert.encoder.layer[0].register_forward_hook(lambda *_: None):
        assert not model.encoder.is_usable()
    model.hf(input_ids=torch.tensor([[101, 102]]), output_hidden_states=True)
    assert model.encoder.is_usable()


def test_weights_that_change_between_calls_are_read_again():
    model = create_random_classifier("bert")
    with model.frozen():
        model.logits(["a fine film"])
        model.hf.bert.encoder.layer[0].attention.self.value.weight.data.zero_()
        after = model.logits(["a fine film"])
    torch.testing.assert_close(after, compute_reference_logits(model, ["a fine film"])[0], atol=2e-5, rtol=1e-4)
