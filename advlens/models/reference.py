"""Transformers' logits on sample texts, against which a new `Classifier` checks its forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from advlens.models.families import restore_sparse_attention
from advlens.models.tokenizer import Tokenizer
from advlens.text.segments import Text

# Relative to the largest logit, or to 1. An accelerator may multiply float32 matrices in TF32.
_CPU_TOLERANCE = 3e-4
_ACCELERATOR_TOLERANCE = 2e-2
_HALF_PRECISION_TOLERANCE = 0.2
_SAMPLE_TOKEN_COUNT = 20
_MIN_PAIR_LENGTH = 8  # tokens; below this, a pair's special tokens can exceed max_length


def create_sample_texts(tokenizer: Tokenizer) -> list[Text]:
    """Return a short text and a longer pair. They come from the vocabulary, so that they suit any language."""
    vocab_size = min(tokenizer.backend.get_vocab_size(with_added_tokens=False), tokenizer.embedding_count)
    ids = torch.linspace(vocab_size // 2, vocab_size - 1, _SAMPLE_TOKEN_COUNT).long().tolist()
    short_text, first_segment, second_segment = tokenizer.backend.decode_batch([ids[:6], ids[6:15], ids[15:]])
    if tokenizer.max_length < _MIN_PAIR_LENGTH:
        return [short_text, first_segment]
    return [short_text, (first_segment, second_segment)]


def compute_reference_logits(hf: Any, tokenizer: Tokenizer, texts: Sequence[Text]) -> Tensor:
    """Return the logits of `hf` on each text alone, as transformers tokenises it, shape (text_count, class_count)."""
    device = next(hf.parameters()).device
    logits = []
    with _restore_backend_settings(tokenizer.pretrained.backend_tokenizer):
        for text in texts:
            inputs = tokenizer.pretrained(
                [text],
                truncation=True,
                max_length=tokenizer.max_length,
                return_token_type_ids=tokenizer.use_type_ids,
                return_tensors="pt",
            )
            logits.append(hf(**inputs.to(device))[0])
            restore_sparse_attention(hf)
    return torch.cat(logits)


def match_reference(logits: Tensor, reference_logits: Tensor) -> bool:
    """Return whether `logits` equal `reference_logits` up to the rounding errors of their dtype and device."""
    tolerance = _ACCELERATOR_TOLERANCE
    if reference_logits.dtype.itemsize < 4:
        tolerance = _HALF_PRECISION_TOLERANCE
    elif reference_logits.device.type == "cpu":
        tolerance = _CPU_TOLERANCE
    difference = (logits.float() - reference_logits.float()).abs().max()
    return bool(difference <= tolerance * reference_logits.float().abs().max().clamp(min=1))


@contextmanager
def _restore_backend_settings(backend: Any) -> Iterator[None]:
    """Undo the changes that calling a Hugging Face tokenizer makes to its backend's truncation and padding."""
    truncation = backend.truncation
    padding = backend.padding
    try:
        yield
    finally:
        backend.no_truncation()
        if truncation:
            backend.enable_truncation(**truncation)
        if padding:
            backend.enable_padding(**padding)
