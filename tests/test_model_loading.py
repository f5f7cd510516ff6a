import json
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import advlens
from advlens.models.loading import load_pretrained
from tests.tiny_models import VOCAB_SIZE, create_tiny_model, create_tiny_tokenizer, save_tiny_model

TEXTS = ["a good film", "the plot was dull , but then it was a fine tale", "odd"]


def compute_plain_logits(hf, texts=TEXTS):
    tokenizer = create_tiny_tokenizer()
    with torch.no_grad():
        return torch.cat([hf(input_ids=torch.tensor([tokenizer(text).input_ids])).logits for text in texts])


def load_classifier(directory, **options):
    return advlens.Classifier.load(directory, device="cpu", compute_dtype="float32", **options)


def rewrite_weights(path, transform):
    save_file(transform(load_file(path)), path, metadata={"format": "pt"})


def create_adapted_model(directory, base_model, model, **options):
    """Save `base_model`, and return `model` with a random LoRA adapter that names it as its base."""
    peft = pytest.importorskip("peft")
    save_tiny_model(directory / "base", base_model)
    model.name_or_path = str(directory / "base")
    return peft.get_peft_model(model, peft.LoraConfig(r=2, init_lora_weights=False, **options)).eval()


def test_a_checkpoint_of_a_compiled_model_is_refused(tmp_path):
    save_tiny_model(tmp_path, create_tiny_model("bert"))
    path = tmp_path / "model.safetensors"
    rewrite_weights(path, lambda weights: {f"_orig_mod.{name}": weight for name, weight in weights.items()})
    with pytest.raises(advlens.InputError, match=r"lacks 37 weights .* start with '_orig_mod\.'"):
        load_classifier(tmp_path, classes=3)


@pytest.mark.parametrize("auto_class", ["AutoModel", "AutoModelForSequenceClassification", "AutoModelForMaskedLM"])
@pytest.mark.parametrize("defect", ["missing", "resized"])
def test_one_random_encoder_weight_is_refused(tmp_path, auto_class, defect):
    save_tiny_model(tmp_path, create_tiny_model("bert"))
    name = "bert.encoder.layer.1.output.dense.weight"
    weights = load_file(tmp_path / "model.safetensors")
    del weights[name]
    if defect == "resized":
        weights[name] = torch.zeros(2, 2)
    rewrite_weights(tmp_path / "model.safetensors", lambda _: weights)
    with pytest.raises(advlens.InputError, match=r"lacks 1 weights .*layer\.1\.output\.dense\.weight"):
        load_pretrained(auto_class, tmp_path)


def test_a_missing_pooler_and_head_are_accepted_only_for_fine_tuning(tmp_path):
    save_tiny_model(tmp_path, create_tiny_model("bert", "AutoModelForMaskedLM"))
    assert not load_classifier(tmp_path, classes=2).trained
    with pytest.raises(advlens.InputError, match="no trained classification head"):
        load_classifier(tmp_path)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_non_finite_weight_is_refused_even_if_the_sample_texts_do_not_use_it(tmp_path, value):
    hf = create_tiny_model("bert")
    hf.get_input_embeddings().weight.data[VOCAB_SIZE - 1, 3] = value
    with pytest.raises(advlens.InputError, match=r"word_embeddings\.weight .* not finite"):
        advlens.Classifier(hf, create_tiny_tokenizer())
    with pytest.raises(advlens.InputError, match=r"word_embeddings\.weight .* not finite"):
        load_pretrained("AutoModel", save_tiny_model(tmp_path, hf))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"problem_type": "multi_label_classification"}, "problem_type 'multi_label_classification'"),
        ({"problem_type": "regression"}, "problem_type 'regression'"),
        ({"problem_type": "regression", "num_labels": 1}, "one output"),
    ],
)
def test_other_problem_types_are_refused_for_evaluation_and_replaced_for_fine_tuning(tmp_path, options, message):
    hf = create_tiny_model("bert", **options)
    save_tiny_model(tmp_path / "source", hf)
    with pytest.raises(advlens.InputError, match=message):
        load_classifier(tmp_path / "source")
    model = load_classifier(tmp_path / "source", classes=3)
    assert not model.trained
    assert not torch.equal(model.hf.classifier.weight, hf.classifier.weight)
    model.save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved" / "config.json").read_text())["problem_type"] == "single_label_classification"


def test_a_fine_tuned_decoder_without_a_pad_token_batches_in_plain_transformers(tmp_path):
    hf = create_tiny_model("llama", pad_token_id=None)
    save_tiny_model(tmp_path / "source", hf, pad_token=None, truncation_side="left")
    model = load_classifier(tmp_path / "source", classes=3, max_length=8)
    model.save(tmp_path / "saved")
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")(
        TEXTS, padding=True, truncation=True, return_tensors="pt"
    )
    saved = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "saved")
    torch.testing.assert_close(saved(**inputs).logits, model.logits(TEXTS), atol=1e-4, rtol=1e-4)


def test_the_dtype_is_float32_unless_the_checkpoints_is_requested(tmp_path):
    save_tiny_model(tmp_path, create_tiny_model("bert").bfloat16())
    assert load_pretrained("AutoModel", tmp_path).model.dtype == torch.float32
    assert load_pretrained("AutoModel", tmp_path, dtype="auto").model.dtype == torch.bfloat16


def test_an_adapter_with_a_new_head_and_new_tokens_loads_as_a_plain_model(tmp_path):
    base_model = create_tiny_model("distilbert", "AutoModelForMaskedLM", num_labels=2)
    model = create_tiny_model("distilbert", num_labels=5)
    model.distilbert.load_state_dict(base_model.distilbert.state_dict())
    model.resize_token_embeddings(VOCAB_SIZE + 1, mean_resizing=False)
    adapted = create_adapted_model(tmp_path, base_model, model, task_type="SEQ_CLS", target_modules=["q_lin", "v_lin"])
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    expected = compute_plain_logits(adapted)

    loaded = load_classifier(tmp_path / "adapter")
    torch.testing.assert_close(loaded.logits(TEXTS), expected, atol=1e-4, rtol=1e-4)
    assert all(weight.requires_grad for weight in loaded.parameters())
    loaded.save(tmp_path / "merged")
    torch.testing.assert_close(load_classifier(tmp_path / "merged").logits(TEXTS), expected, atol=1e-4, rtol=1e-4)
    assert load_classifier(tmp_path / "adapter", classes=2).logits(TEXTS).shape == (3, 2)

    wrapped = advlens.Classifier(adapted, create_tiny_tokenizer())
    torch.testing.assert_close(wrapped.logits(TEXTS), expected, atol=1e-4, rtol=1e-4)


def test_a_language_model_adapter_has_no_trained_head_and_needs_all_its_weights(tmp_path, monkeypatch):
    base_model = create_tiny_model("llama", "AutoModelForCausalLM")
    adapted = create_adapted_model(tmp_path, base_model, base_model, task_type="CAUSAL_LM")
    adapted.save_pretrained(tmp_path / "adapter")
    loaded = load_pretrained("AutoModelForCausalLM", tmp_path / "adapter")
    actual = compute_plain_logits(loaded.model, TEXTS[:1])
    torch.testing.assert_close(actual, compute_plain_logits(adapted, TEXTS[:1]), atol=1e-4, rtol=1e-4)
    with pytest.raises(advlens.InputError, match="no trained classification head"):
        load_classifier(tmp_path / "adapter")

    rewrite_weights(tmp_path / "adapter" / "adapter_model.safetensors", lambda weights: dict([weights.popitem()]))
    with pytest.raises(advlens.InputError, match="missing adapter keys"):
        load_classifier(tmp_path / "adapter", classes=2)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(advlens.InputError, match=r"advlens\[peft\]"):
        load_classifier(tmp_path / "adapter")
