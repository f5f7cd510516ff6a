import copy
import math

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import advlens
from advlens.models.input_embeddings import get_embedding_scale, set_embedding_matrix
from advlens.models.labels import convert_labels
from advlens.models.masked import MaskedModel
from advlens.models.scorers import FluencyScorer, SentenceEncoder, load_entailment_scorer
from tests.tiny_models import WORDS, create_tiny_model, create_tiny_tokenizer, save_tiny_model

TEXTS = ["a good film", "the plot was dull , but then it was a fine tale", "odd"]


def capture_state(hf, tokenizer):
    return {
        "config": copy.deepcopy(hf.config.to_dict()),
        "requires_grad": [weight.requires_grad for weight in hf.parameters()],
        "training": [module.training for module in hf.modules()],
        "special_tokens": dict(tokenizer.special_tokens_map),
        "settings": (tokenizer.model_max_length, tokenizer.padding_side, copy.deepcopy(tokenizer.init_kwargs)),
        "backend": tokenizer.backend_tokenizer.to_str(),
        "random_state": torch.get_rng_state().tolist(),
    }


def encode_text(text):
    return create_tiny_tokenizer()([text], return_tensors="pt")


@pytest.mark.parametrize(
    ("family", "auto_class", "use_model"),
    [
        ("gpt2", "AutoModelForSequenceClassification", lambda *parts: advlens.Classifier(*parts, 16).logits(TEXTS)),
        ("bert", "AutoModelForSequenceClassification", lambda *parts: advlens.Classifier(*parts, 16).logits(TEXTS)),
        ("bert", "AutoModelForMaskedLM", lambda *parts: MaskedModel(*parts).fill([("a ", "good", " film")], 0.5, 2)),
        ("bert", "AutoModel", lambda *parts: SentenceEncoder(*parts).encode(TEXTS)),
        ("gpt2", "AutoModelForCausalLM", lambda *parts: FluencyScorer(*parts)(TEXTS)),
    ],
)
def test_wrappers_leave_the_model_the_tokenizer_and_the_random_state_unchanged(family, auto_class, use_model):
    hf = create_tiny_model(family, auto_class, pad_token_id=None).train()
    hf.get_input_embeddings().requires_grad_(False)
    tokenizer = create_tiny_tokenizer(pad_token=None, padding_side="left")
    tokenizer.backend_tokenizer.enable_truncation(7)
    tokenizer.backend_tokenizer.enable_padding(length=9)
    expected = capture_state(hf, tokenizer)
    use_model(hf, tokenizer)
    assert capture_state(hf, tokenizer) == expected


def test_saving_records_the_truncation_without_changing_the_tokenizer(tmp_path):
    tokenizer = create_tiny_tokenizer(model_max_length=40)
    tokenizer.truncation_side = "left"
    model = advlens.Classifier(create_tiny_model("bert"), tokenizer, 6)
    model.save(tmp_path)
    assert tokenizer.model_max_length == 40
    loaded = advlens.Classifier.load(tmp_path, device="cpu")
    assert loaded.tokenizer.backend.decode(loaded.tokenize(TEXTS[1:2]).ids.tolist()) == "was a fine tale"


def test_a_custom_model_that_reads_padding_is_run_without_padding():
    class MeanPoolingClassifier(transformers.BertForSequenceClassification):
        def forward(self, **inputs):
            return (self.classifier(self.bert(**inputs).last_hidden_state.mean(1)),)

    hf = MeanPoolingClassifier(create_tiny_model("bert").config).eval()
    expected = torch.cat([hf(**encode_text(text))[0] for text in TEXTS])
    torch.testing.assert_close(advlens.Classifier(hf, create_tiny_tokenizer()).logits(TEXTS), expected)


def test_a_model_whose_logits_cannot_be_reproduced_is_refused():
    class NoisyClassifier(transformers.BertForSequenceClassification):
        def forward(self, **inputs):
            logits = super().forward(**inputs).logits
            return (logits + torch.randn_like(logits),)

    with pytest.raises(advlens.InputError, match=r"NoisyClassifier \(family 'bert'\) is not supported"):
        advlens.Classifier(NoisyClassifier(create_tiny_model("bert").config), create_tiny_tokenizer())


def test_a_model_without_a_sequence_head_is_refused():
    with pytest.raises(advlens.InputError, match="cannot classify a plain text"):
        advlens.Classifier(create_tiny_model("bert", "AutoModelForTokenClassification"), create_tiny_tokenizer())


@pytest.mark.parametrize("family", ["bert", "gemma", "bart"])
def test_a_bfloat16_model_is_accepted_and_gives_float32_logits(family):
    hf = create_tiny_model(family)
    expected = torch.cat([hf(input_ids=encode_text(text).input_ids).logits for text in TEXTS])
    actual = advlens.Classifier(hf.bfloat16(), create_tiny_tokenizer()).logits(TEXTS)
    torch.testing.assert_close(actual, expected, atol=0.2, rtol=0)


def test_scaled_embeddings_are_in_the_space_that_the_model_sees():
    hf = create_tiny_model("gemma")
    model = advlens.Classifier(hf, create_tiny_tokenizer())
    weight = hf.get_input_embeddings().weight
    tokens = model.tokenize(TEXTS)
    assert get_embedding_scale(hf) == pytest.approx(math.sqrt(32))
    torch.testing.assert_close(model.table, weight * math.sqrt(32))
    assert model.table is model.table
    assert torch.equal(model.find_nearest_tokens(model.embed(tokens)), tokens.ids.long())
    torch.testing.assert_close(model.word_vectors(["odd"])["odd"], model.embed(model.tokenize(["odd"]))[1])

    model(model.embed(tokens), tokens).sum().backward()
    torch.optim.AdamW(hf.parameters(), lr=0.1, fused=True).step()
    torch.testing.assert_close(model.table, weight * math.sqrt(32))
    matrix = torch.randn_like(weight)
    set_embedding_matrix(hf, matrix)
    torch.testing.assert_close(model.table, matrix)


def test_an_encoder_decoder_reads_the_given_embeddings_in_both_stacks():
    model = advlens.Classifier(create_tiny_model("bart"), create_tiny_tokenizer())
    source = model.tokenize(["a good film", "odd"])
    target = model.tokenize(["the dull plot", "fine"])
    torch.testing.assert_close(model(model.embed(target), source), model(model.embed(target), target))


@pytest.mark.parametrize(
    ("family", "options", "layer_name"),
    [("bert", {}, "classifier"), ("fnet", {}, "classifier"), ("llama", {"pad_token_id": 2}, "score")],
)
def test_the_representation_is_the_input_of_the_output_layer(family, options, layer_name):
    model = advlens.Classifier(create_tiny_model(family, **options), create_tiny_tokenizer())
    tokens = model.tokenize(TEXTS)
    representation = model.compute_representation(model.embed(tokens), tokens)
    logits = getattr(model.hf, layer_name)(representation)
    torch.testing.assert_close(logits, model.logits(TEXTS), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("labels", "label_names", "expected"),
    [
        (["hum", "LOC", "Hum", 1], ["HUM", "LOC"], [0, 1, 0, 1]),
        (["us", "US"], ["US", "us"], [1, 0]),
        (pd.Series(["positive"], dtype="category"), ["NEGATIVE", "POSITIVE"], [1]),
        (np.array([1.0, 0.0]), ["a", "b"], [1, 0]),
        ([True, np.int64(0), torch.tensor(1)], ["a", "b"], [1, 0, 1]),
        (["1", "3"], ["1", "2", "3"], [0, 2]),
        (torch.tensor([1, 2]), ["1", "2", "3"], [1, 2]),
    ],
)
def test_labels_are_indices_or_names_in_any_case(labels, label_names, expected):
    assert convert_labels(labels, label_names).tolist() == expected


@pytest.mark.parametrize(
    ("label", "label_names", "message"),
    [
        ("Us", ["US", "us"], "matches the classes"),
        (1, ["1", "2", "3"], "both an index and the name"),
        (True, ["true", "false"], "both an index and the name"),
        ([0, 1], ["a", "b"], "one class index or name"),
        (-1, ["a", "b"], "not one of the model's"),
        (0.5, ["a", "b"], "not one of the model's"),
        (math.nan, ["a", "b"], "not one of the model's"),
        (pd.NA, ["a", "b"], "not one of the model's"),
    ],
)
def test_ambiguous_and_unknown_labels_are_refused(label, label_names, message):
    with pytest.raises(advlens.InputError, match=message):
        convert_labels([label], label_names)


@pytest.mark.parametrize("family", ["bert", "convbert"])
def test_substitutes_are_the_masked_models_most_probable_words(family):
    hf = create_tiny_model(family, "AutoModelForMaskedLM")
    tokenizer = create_tiny_tokenizer()
    words = [word for word in WORDS if len(word) > 1]
    logits = hf(**encode_text("a <mask> film")).logits[0, 2, tokenizer.convert_tokens_to_ids(words)]
    overlong_gap = ("a " * 500, "fine", " tale")  # 200 characters of context exceed this model's positions
    substitutes = MaskedModel(hf, tokenizer).fill([("a ", "good", " <mask>film"), overlong_gap], hint=0, count=3)
    assert substitutes[0] == [words[index] for index in logits.topk(3).indices]
    assert len(substitutes[1]) == 3


@pytest.mark.parametrize("family", ["bert", "mpnet", "fnet"])
def test_sentence_embeddings_are_normalised_means(family):
    hf = create_tiny_model(family, "AutoModel")
    means = torch.cat([hf(input_ids=encode_text(text).input_ids)[0].mean(1) for text in TEXTS])
    actual = SentenceEncoder(hf, create_tiny_tokenizer()).encode(TEXTS)
    torch.testing.assert_close(actual, torch.nn.functional.normalize(means), atol=1e-5, rtol=1e-5)


def test_fluency_is_the_log_probability_after_the_first_token():
    hf = create_tiny_model("gpt2", "AutoModelForCausalLM")
    expected = []
    for text in TEXTS:
        ids = encode_text(text).input_ids
        expected.append(-hf(ids, labels=ids).loss * (ids.shape[1] - 1))
    torch.testing.assert_close(FluencyScorer(hf, create_tiny_tokenizer())(TEXTS), torch.stack(expected))


def test_entailment_is_the_probability_of_the_class_of_that_name(tmp_path):
    hf = create_tiny_model("bert", id2label={0: "NEUTRAL", 1: "ENTAILMENT", 2: "CONTRADICTION"})
    pair = ("a good film", "it was fine")
    expected = hf(**encode_text(pair)).logits.softmax(1)[:, 1]
    torch.testing.assert_close(load_entailment_scorer(str(save_tiny_model(tmp_path, hf)))([pair]), expected)
