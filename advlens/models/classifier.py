"""The wrapper for sequence classifiers."""

from __future__ import annotations

__lazy_modules__ = ["advlens.models.han"]

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from advlens.backends.precision import FLOAT16_GRADIENT_SCALE, ComputeDtype, scale_gradient
from advlens.data.examples import Examples, Labels
from advlens.data.tokens import Tokens
from advlens.errors import InputError, get_first_line, require, require_minimum
from advlens.models.architectures.base import Architecture
from advlens.models.families import require_supported_family, restore_sparse_attention
from advlens.models.han import HAN_PREFIX, create_han
from advlens.models.hf_forward import run_hf_forward, run_hf_forward_unpadded
from advlens.models.input_embeddings import get_decoder_embedding_module, get_embedding_matrix, get_embedding_module
from advlens.models.labels import convert_labels
from advlens.models.loading import ModelName, Pretrained, get_default_device, load_pretrained, silence_transformers
from advlens.models.logit_model import LogitModel
from advlens.models.packed_encoder import create_packed_encoder
from advlens.models.reference import compute_reference_logits, create_sample_texts, match_reference
from advlens.models.weights import require_finite_weights
from advlens.text.segments import Text

_SINGLE_LABEL = "single_label_classification"


class Classifier(LogitModel):
    """A Hugging Face sequence classifier and its tokenizer. Wrapping them changes neither.

    Args:
        hf: A single-label classifier with two or more classes.
        tokenizer: Its fast tokenizer.
        max_length: Tokens per text, special tokens included. The default is the most that the model takes.
        tuned: Use the packed encoder where the architecture has one.
        architecture: Maps the model onto the packed encoder, instead of its family's built-in mapping.

    Attributes:
        trained: False while the classification head is random.

    Raises:
        InputError: If the model is not supported, has a non-finite weight, or gives other logits here than in
            transformers on two sample texts.
    """

    def __init__(
        self,
        hf: Any,
        tokenizer: Any,
        max_length: int | None = None,
        tuned: bool = True,
        architecture: Architecture | None = None,
    ) -> None:
        require(tuned or architecture is None, "architecture selects a packed encoder, which tuned=False turns off")
        _require_supported_model(hf)
        super().__init__(hf, tokenizer, max_length)
        self.trained = True
        self.encoder = create_packed_encoder(hf, architecture) if tuned else None
        self._verify_logits()

    @classmethod
    def load(
        cls,
        name: ModelName,
        max_length: int | None = None,
        *,
        classes: int | None = None,
        device: str | torch.device | None = None,
        tuned: bool = True,
        compute_dtype: ComputeDtype = "auto",
        architecture: Architecture | None = None,
    ) -> Classifier:
        """Load a classifier from the Hub, a `save_pretrained` directory, a PEFT adapter or a run directory.

        Args:
            name: The Hub id or directory. `han:NAME` is a new Hierarchical Attention Network over the word
                embeddings of the model `NAME`.
            max_length: Tokens per text. The default is a run's stored limit, or else the most that the model takes.
            classes: For fine-tuning, the number of classes. The head is new unless the model has a single-label
                head of this size. Without `classes`, the head must be trained.
            device: The default is CUDA where there is one.
            tuned: Use the packed encoder where the architecture has one.
            compute_dtype: The dtype of products in attacks and probes. `auto` is 16-bit where the hardware has it.
            architecture: Maps the model onto the packed encoder, instead of its family's built-in mapping.
        """
        loaded = _load_checkpoint(name, classes)
        trained = not loaded.untrained
        if classes is None:
            require(
                trained,
                f"{name} has no trained classification head, so its predictions are random: use a run of `fit`",
            )
        else:
            trained &= _has_single_label_head(loaded.model)
            _prepare_fine_tuning(loaded.model, loaded.tokenizer)
        model = cls(loaded.model, loaded.tokenizer, max_length, tuned, architecture).to(device or get_default_device())
        model.compute_dtype = compute_dtype
        model.trained = trained
        return model

    def save(self, directory: str | Path) -> None:
        """Write the model and tokenizer to `directory` for plain transformers, with their truncation settings."""
        tokenizer = copy.deepcopy(self.tokenizer.pretrained)
        tokenizer.model_max_length = self.tokenizer.max_length
        tokenizer.truncation_side = tokenizer.init_kwargs["truncation_side"] = self.tokenizer.truncation_side
        with silence_transformers():
            self.hf.save_pretrained(directory)
            tokenizer.save_pretrained(directory)

    @property
    def label_names(self) -> list[str]:
        """The class names, by index."""
        return [str(name) for _, name in sorted(self.hf.config.id2label.items())]

    def rename_labels(self, names: Sequence[str]) -> None:
        """Set the class `names`, by index, in the model's config."""
        self.hf.config.id2label = dict(enumerate(names))
        self.hf.config.label2id = {name: index for index, name in enumerate(names)}

    def create_examples(self, texts: Sequence[Text], labels: Labels) -> Examples:
        """Tokenise `texts`, whose `labels` are class indices or the model's label names, in any case."""
        tokens = self.tokenize(texts)
        class_indices = convert_labels(labels, self.label_names)
        require(len(class_indices) == len(tokens), f"there are {len(tokens)} texts but {len(class_indices)} labels")
        return Examples(list(texts), class_indices, tokens, torch.arange(len(tokens)))

    def compute_logits(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        """Return logits, shape (text_count, class_count), from the `embeddings` of `tokens`, (token_count, dim)."""
        if self.encoder is not None and self.encoder.is_usable():
            return self.encoder.classify(embeddings, tokens)
        if self.allows_padding:
            parts = self._split_by_length(embeddings, tokens)
            outputs = [run_hf_forward(self.hf, *part, self.tokenizer.use_type_ids) for part in parts]
        else:
            outputs = run_hf_forward_unpadded(self.hf, embeddings, tokens, self.tokenizer.use_type_ids)
        return torch.cat([output[0] for output in outputs])

    def compute_representation(self, embeddings: Tensor, tokens: Tokens) -> Tensor:
        """Return the input of the linear layer that gives the logits, shape (text_count, width)."""
        layer_calls: list[tuple[Tensor, Tensor]] = []

        def record_call(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            layer_calls.append((inputs[0], output))

        with _find_logit_layer(self.hf).register_forward_hook(record_call):
            logits = self(embeddings, tokens)
        representations = []
        call_logits = logits.split([len(output) for _, output in layer_calls])
        for (features, output), expected in zip(layer_calls, call_logits, strict=True):
            if features.ndim == 3:  # a decoder's head scores every position, and then selects one
                positions = (output - expected[:, None]).abs().sum(2).argmin(1)
                features = features[torch.arange(len(features), device=features.device), positions]
            representations.append(features)
        representation = torch.cat(representations).float()
        if self._is_frozen and self.get_compute_dtype() == torch.float16:
            return scale_gradient(representation, FLOAT16_GRADIENT_SCALE)  # `forward` scales the input's gradient down
        return representation

    def _verify_logits(self) -> None:
        """Compare a batch of mixed lengths with transformers' logits on each text alone."""
        model_name = _describe_model(self.hf)
        texts = create_sample_texts(self.tokenizer)
        tokens = self.tokenize(texts).to(self.device)
        with self.isolate_check():
            try:
                expected = compute_reference_logits(self.hf, self.tokenizer, texts)
            except Exception as error:
                raise InputError(f"{model_name} cannot classify a plain text: {get_first_line(error)}") from error
            expected_shape = (len(texts), self.hf.config.num_labels)
            require(
                expected.shape == expected_shape,
                f"{model_name} gives logits of shape {tuple(expected.shape)} for {len(texts)} texts, but its config's "
                f"num_labels implies {expected_shape}",
            )
            require(expected.isfinite().all(), f"{model_name} gives logits that are not finite (NaN or infinite)")
            self._require_logits(tokens, expected)
            restore_sparse_attention(self.hf)

    def _require_logits(self, tokens: Tokens, expected: Tensor) -> None:
        """Raise `InputError` unless `tokens` give the `expected` logits. Stop padding if that is what changes them."""
        model_name = _describe_model(self.hf)
        embeddings = self.embed(tokens).to(self.weight_dtype)
        if self.encoder is not None and self.encoder.is_usable():
            require(
                match_reference(self.compute_logits(embeddings, tokens), expected),
                f"the packed encoder gives other logits than {model_name} does: set tuned=False (--model.tuned=false)",
            )
            return
        if self.allows_padding:  # `compute_logits` could split the batch, and so hide the effect of padding
            padded_logits = run_hf_forward(self.hf, embeddings, tokens, self.tokenizer.use_type_ids)[0]
            if match_reference(padded_logits, expected):
                return
        self.allows_padding = False
        require(
            match_reference(self.compute_logits(embeddings, tokens), expected),
            f"{model_name} is not supported: its logits from word embeddings differ from its logits from token ids",
        )


def _describe_model(hf: Any) -> str:
    return f"{hf.name_or_path or type(hf).__name__} (family {hf.config.model_type!r})"


def _has_single_label_head(hf: Any) -> bool:
    return hf.config.num_labels > 1 and getattr(hf.config, "problem_type", None) in (None, _SINGLE_LABEL)


def _require_supported_model(hf: Any) -> None:
    require_supported_family(hf.config)
    model_name = _describe_model(hf)
    require(
        hf.config.num_labels > 1,
        f"{model_name} has one output, as for regression, but a classifier needs two or more: train a head with `fit`",
    )
    require(
        _has_single_label_head(hf),
        f"{model_name} has problem_type {getattr(hf.config, 'problem_type', None)!r}, whose logits are not scores of "
        "exclusive classes: train a single-label head with `fit`",
    )
    require_finite_weights(hf, model_name)
    if hf.config.is_encoder_decoder:
        require(
            torch.equal(get_embedding_module(hf).weight, get_decoder_embedding_module(hf).weight),
            f"{model_name} is not supported: its encoder and decoder read the text through different word embeddings",
        )


def _load_checkpoint(name: ModelName, class_count: int | None) -> Pretrained:
    options = {}
    if class_count is not None:
        require_minimum("classes", class_count, 2)
        options["num_labels"] = class_count
    if not str(name).startswith(HAN_PREFIX):  # this imports the module, which registers saved networks' class
        return load_pretrained("AutoModelForSequenceClassification", name, torch.float32, **options)
    base = load_pretrained("AutoModel", str(name).removeprefix(HAN_PREFIX))
    network = create_han(get_embedding_matrix(base.model), base.tokenizer, class_count or 2)
    return Pretrained(network, base.tokenizer, ["classifier.bias", "classifier.weight"])


def _prepare_fine_tuning(hf: Any, tokenizer: Any) -> None:
    """Make the head single-label, and let plain transformers pad batches for the saved model."""
    if not _has_single_label_head(hf):
        _find_logit_layer(hf).reset_parameters()
    hf.config.problem_type = _SINGLE_LABEL
    text_config = hf.config.get_text_config()
    pad_id = getattr(text_config, "pad_token_id", None)
    if pad_id is None:
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        text_config.pad_token_id = tokenizer.pad_token_id
    elif tokenizer.pad_token is None and 0 <= pad_id < len(tokenizer):
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(pad_id)


def _find_logit_layer(hf: Any) -> nn.Linear:
    """Return the last linear layer with one output per class."""
    for module in reversed(list(hf.modules())):
        if isinstance(module, nn.Linear) and module.out_features == hf.config.num_labels:
            return module
    raise InputError(f"{_describe_model(hf)} has no linear layer with one output per class")
