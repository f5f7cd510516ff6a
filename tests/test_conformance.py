"""Every sequence classifier family gives transformers' logits and input gradients, or is refused by name."""

import re
from contextlib import ExitStack

import pytest
import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES

import advlens
from advlens.models.families import PADDING_SENSITIVE_FAMILIES, UNSUPPORTED_FAMILIES
from tests.samples import ROOT
from tests.tiny_models import POSITION_COUNT, create_tiny_model, create_tiny_tokenizer

QUICK_FAMILIES = {"bart", "convbert", "gemma3", "longformer", "mbart", "mobilebert", "t5", "xlnet"}
FAMILIES = sorted(MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES)
REFUSED_FAMILIES = {*UNSUPPORTED_FAMILIES, "t5gemma"}
TEXTS = [
    "the plot was dull , but then it was a fine tale",
    "a good film !",
    "a dull tale .",
    ("it was awful", "the film was long and odd ."),
    "a long and moving tale " * 20,  # truncated at the model's limit
    "good </s> but odd",
]


def read_documented_families(heading):
    section = (ROOT / "docs" / "models.md").read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    listing = section.strip().split("\n\n")[0]
    return set(re.findall(r"`([\w-]+)`", listing))


def compute_reference(model, text, class_weights):
    """Transformers' logits on one text, and their gradient by the output of each lookup of its tokens."""
    hf = model.hf
    inputs = model.tokenizer.pretrained(
        [text],
        truncation=True,
        max_length=model.tokenizer.max_length,
        return_token_type_ids=model.tokenizer.use_type_ids,
        return_tensors="pt",
    )
    length = inputs.input_ids.shape[1]
    embedding_weight = hf.get_input_embeddings().weight
    lookups = []

    def record_lookup(_, __, output):
        lookups.append(output)
        return output.clone()  # some models modify it in place

    if hf.config.model_type == "big_bird":
        hf.bert.set_attention_type("block_sparse")  # as in a newly loaded model
    if hf.config.model_type == "bigbird_pegasus":
        hf.model.encoder.set_attention_type("block_sparse")
    with ExitStack() as stack:
        for module in hf.modules():
            if isinstance(module, torch.nn.Embedding) and module.weight is embedding_weight:
                stack.enter_context(module.register_forward_hook(record_lookup))
        logits = hf(**inputs).logits[0]
    gradients = torch.autograd.grad(logits @ class_weights, lookups)
    gradient = gradients[0].flatten(0, 1)[:length].clone()
    if hf.config.is_encoder_decoder:
        gradient[:-1] += gradients[1][0, 1:length]  # the decoder reads each token one position later
    return logits.detach(), lookups[0].detach().flatten(0, 1)[:length], gradient


def assert_close_at_scale(actual, expected):
    scale = float(expected.abs().max())
    assert scale > 0
    torch.testing.assert_close(actual, expected, atol=2e-4 * scale, rtol=0)


def assert_conformance(model):
    class_weights = torch.tensor([1.0, -2.0, 0.5])
    references = [compute_reference(model, text, class_weights) for text in TEXTS]
    expected_logits, expected_embeddings, expected_gradients = zip(*references, strict=True)

    tokens = model.tokenize(TEXTS)
    embeddings = model.embed(tokens).detach().requires_grad_()
    logits = model(embeddings, tokens)
    (gradient,) = torch.autograd.grad((logits @ class_weights).sum(), embeddings)
    assert_close_at_scale(embeddings, torch.cat(expected_embeddings))
    assert_close_at_scale(model.table[tokens.ids], torch.cat(expected_embeddings))
    assert_close_at_scale(logits, torch.stack(expected_logits))
    assert_close_at_scale(gradient[tokens.editable], torch.cat(expected_gradients)[tokens.editable])
    assert_close_at_scale(model.logits(TEXTS[1:3]), torch.stack(expected_logits[1:3]))  # a batch without padding
    assert len(model.compute_representation(embeddings, tokens)) == len(TEXTS)


def create_classifier(hf):
    model = advlens.Classifier(hf, create_tiny_tokenizer(model_max_length=2 * POSITION_COUNT))
    model.compute_dtype = "float32"
    return model


def mark_family(family):
    return pytest.param(family, marks=[] if family in QUICK_FAMILIES else [pytest.mark.slow])


@pytest.mark.parametrize("family", [mark_family(family) for family in FAMILIES])
def test_family_matches_transformers_or_is_refused_by_name(family):
    try:
        hf = create_tiny_model(family)
    except ImportError as error:
        pytest.skip(f"{family} needs another package: {error}")
    if family in REFUSED_FAMILIES:
        with pytest.raises(advlens.InputError, match=f"family '{family}'"):
            create_classifier(hf)
        return
    model = create_classifier(hf)
    assert model.allows_padding == (family not in PADDING_SENSITIVE_FAMILIES)
    assert_conformance(model)
    if family not in {"funnel", "squeezebert"}:  # docs/layers.md lists them as refused at a hidden layer
        texts = TEXTS[:4]
        assert_close_at_scale(advlens.split_at_layer(model, 1, texts).logits(texts), model.logits(texts))


def test_the_documented_families_are_the_tested_ones():
    assert read_documented_families("Supported") == set(FAMILIES) - REFUSED_FAMILIES
    assert read_documented_families("Refused") == REFUSED_FAMILIES
    assert read_documented_families("Run without padding") == PADDING_SENSITIVE_FAMILIES


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bart", {"scale_embedding": True}),
        ("gpt2", {"pad_token_id": None}),
        pytest.param("gpt2", {"pad_token_id": 2}, marks=pytest.mark.slow),
        ("llama", {"pad_token_id": None}),
        ("llama", {"pad_token_id": 2}),  # the head then skips the closing </s>
        ("llama", {"pad_token_id": -1}),
        ("t5gemma", {"is_encoder_decoder": False}),
        ("xlm", {"summary_type": "mean"}),
    ],
)
def test_config_variant_matches_transformers(family, options):
    assert_conformance(create_classifier(create_tiny_model(family, **options)))
