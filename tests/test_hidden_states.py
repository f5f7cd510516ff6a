"""Hidden states equal those of transformers, on the packed encoder and through `forward`."""

import pytest
import torch

import advlens
from advlens.models.base import load_base_model
from tests.tiny_models import create_tiny_model, create_tiny_tokenizer, save_tiny_model

TEXTS = [
    "a good film !",
    "the plot was dull , but then it was a fine tale",
    ("it was awful", "odd ."),
    "",
    "a odd tale .",
]
QUICK_FAMILIES = ["bert", "modernbert", "gpt2", "gpt_neox"]
SLOW_FAMILIES = ["albert", "bart", "convbert", "deberta-v2", "electra", "longformer", "mpnet", "roberta", "t5", "xlnet"]
FAMILIES = QUICK_FAMILIES + [pytest.param(family, marks=pytest.mark.slow) for family in SLOW_FAMILIES]


def create_classifier(family, **options):
    model = advlens.Classifier(create_tiny_model(family, **options), create_tiny_tokenizer(), max_length=24)
    model.compute_dtype = "float32"
    return model


def tokenize_alone(model, text):
    return model.tokenizer.pretrained([text], return_token_type_ids=model.tokenizer.use_type_ids, return_tensors="pt")


@torch.no_grad()
def compute_reference_states(model, layer):
    states = []
    for text in TEXTS:
        output = model.hf(**tokenize_alone(model, text), output_hidden_states=True)
        hidden_states = output.encoder_hidden_states if model.hf.config.is_encoder_decoder else output.hidden_states
        states.append(hidden_states[layer][0])
    return torch.cat(states)


@pytest.mark.parametrize("family", FAMILIES)
def test_hidden_states_equal_those_of_transformers(family):
    model = create_classifier(family)
    model.batch_tokens = 24
    states = model.compute_all_hidden_states(TEXTS)
    assert len(states) == model.layer_count + 1 == 3
    torch.testing.assert_close(states[0], model.table[model.tokenize(TEXTS).ids])
    for layer in (1, 2):
        torch.testing.assert_close(states[layer], compute_reference_states(model, layer), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(model.compute_hidden_states(TEXTS, layer), states[layer])


@pytest.mark.parametrize("family", ["bert", "gpt_neox"])
def test_hidden_states_follow_given_embeddings(family):
    model = create_classifier(family)
    tokens = model.tokenize(TEXTS[:1])
    embeddings = model.embed(tokens) + torch.randn(6, 32, generator=torch.Generator().manual_seed(0))
    expected = model.hf(inputs_embeds=embeddings[None], output_hidden_states=True).hidden_states
    last, first = model.encode_layers(embeddings, tokens, [2, 1])
    torch.testing.assert_close([first, last], [expected[1][0], expected[2][0]], atol=1e-4, rtol=1e-4)
    assert last.requires_grad


def test_a_base_model_has_hidden_states(tmp_path):
    model = load_base_model(save_tiny_model(tmp_path, create_tiny_model("bert", "AutoModel")), device="cpu")
    assert model.encoder is not None
    expected = compute_reference_states(model, 2)
    torch.testing.assert_close(model.compute_hidden_states(TEXTS, 2), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layer", [3, -1, 1.0, True, None])
def test_a_layer_out_of_range_is_refused(layer):
    with pytest.raises(advlens.InputError, match=f"layer is {layer}, but the model has the layers 1 to 2"):
        create_classifier("bert").compute_hidden_states(TEXTS, layer)
