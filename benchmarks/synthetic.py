"""Models with random weights and texts of random words, so that a benchmark needs no network."""

import itertools
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import advlens
from advlens.attacks.gradients import compute_margin_gradient

MAX_LENGTH = 512
MODEL_SIZES = {
    "tiny": ("bert", {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 512}),
    "distilbert": ("distilbert", {}),
    "base": ("bert", {}),
    "large": (
        "bert",
        {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096},
    ),
}
_SPECIAL_TOKENS = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
_VOCABULARY_SIZE = 30_522
_LOG_LENGTH_MEAN = 5.5  # with the next, a log-normal fit to the token counts of IMDB reviews
_LOG_LENGTH_DEVIATION = 0.6
_MEAN_MARGIN = 5.0  # logits, as in a fine-tuned sentiment model
_BREAKING_EPS = 0.03  # the relative L∞ radius that removes the mean margin, to first order


def create_words() -> list[str]:
    syllables = ["".join(letters) for letters in itertools.product("bdgklmprvz", "aeiou")]
    words = map("".join, itertools.product(syllables, repeat=3))
    return list(itertools.islice(words, _VOCABULARY_SIZE - len(_SPECIAL_TOKENS)))


def create_tokenizer() -> Any:
    """Return a tokenizer with BERT's pipeline, in which each of `create_words` is one token."""
    vocabulary = {token: index for index, token in enumerate([*_SPECIAL_TOKENS.values(), *create_words()])}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"]))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=MAX_LENGTH, **_SPECIAL_TOKENS
    )


def generate_texts(count: int) -> list[str]:
    """Return `count` texts of random words, whose lengths follow those of IMDB reviews."""
    rng = np.random.default_rng(0)
    words = np.array(create_words())
    lengths = rng.lognormal(_LOG_LENGTH_MEAN, _LOG_LENGTH_DEVIATION, count).clip(10, MAX_LENGTH).astype(int)
    return [" ".join(rng.choice(words, length)) for length in lengths]


def create_classifier(size: str, tokenizer: Any, texts: list[str], device: torch.device) -> advlens.Classifier:
    """Return a two-class model of one of `MODEL_SIZES`, with random weights and a calibrated head.

    A random head puts every text on the decision boundary, where one step breaks it. So the head is scaled and shifted
    until `texts` have class 0, and a fine-tuned model's margin and robustness.
    """
    family, options = MODEL_SIZES[size]
    torch.manual_seed(0)
    with device:
        config = transformers.AutoConfig.for_model(family, **options)
        hf = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    model = advlens.Classifier(hf, tokenizer, MAX_LENGTH)
    tokens = model.tokenize(texts)
    with model.use_compute_dtype("float32"):
        logits = model.logits(tokens)
        gradient = compute_margin_gradient(model, tokens).cpu()[tokens.editable]
    margin_loss = float(advlens.PGD(eps=_BREAKING_EPS).compute_radius(model.table) * gradient.abs().sum()) / len(texts)
    factor = _MEAN_MARGIN / margin_loss
    hf.classifier.weight.data *= factor
    hf.classifier.bias.data[0] = _MEAN_MARGIN - factor * float((logits[:, 0] - logits[:, 1]).mean())
    return model


def create_decoder(device: torch.device, dtype: torch.dtype) -> Any:
    """Return a frozen causal language model with random weights and the layers of SmolLM2-135M."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(vocab_size=_VOCABULARY_SIZE, num_hidden_layers=30, pad_token_id=0, **sizes)
    torch.manual_seed(0)
    with device:
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).requires_grad_(False).eval()
