"""Tokenisation into packed batches, truncated as the Hugging Face tokenizer truncates."""

import hashlib
import itertools
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tokenizers
import torch

from advlens.data.tokens import Packing, Tokens
from advlens.errors import InputError, require
from advlens.models.cropping import CharacterRange, TextCropper
from advlens.models.hf_forward import get_position_offset
from advlens.text.segments import Text, get_segments, make_text

_UNLIMITED_LENGTH = 10**6  # a tokenizer without a limit reports 1e30
_CHUNK_SIZE = 2048  # texts per call: an encoding takes about 100 bytes per token
_SURROGATE = re.compile("[\ud800-\udfff]")
_TYPE_ID_FAMILIES = frozenset({"funnel", "xlnet"})  # they read type ids, but have no `type_vocab_size`


@dataclass(frozen=True)
class TokenOffsets:
    """The origin of each token of one text, special tokens included.

    Attributes:
        segment_indices: 0, or 1 in a pair's second segment. None for a special token that the tokenizer added.
        ranges: Each token's `(start, end)` character offsets in its segment.
    """

    segment_indices: list[int | None]
    ranges: list[CharacterRange]


class Tokenizer:
    """A Hugging Face fast tokenizer that returns packed tokens. It does not modify `pretrained`.

    Args:
        pretrained: The Hugging Face tokenizer. Its `truncation_side` applies; its padding settings do not.
        max_length: Tokens per text, special tokens included.
        use_type_ids: Whether the model reads token type ids.
        embedding_count: Rows of the model's embedding matrix. The default is the tokenizer's vocabulary size.
    """

    def __init__(
        self, pretrained: Any, max_length: int, use_type_ids: bool, embedding_count: int | None = None
    ) -> None:
        require(
            getattr(pretrained, "is_fast", False),
            f"{pretrained.name_or_path or type(pretrained).__name__} has no fast tokenizer (tokenizer.json)",
        )
        self.pretrained = pretrained
        self.max_length = max_length
        self.use_type_ids = use_type_ids
        self.truncation_side: str = pretrained.truncation_side
        self.backend = self._copy_backend(pretrained.backend_tokenizer)
        self.backend.enable_truncation(max_length, direction=self.truncation_side)
        self._cropper = TextCropper(self._count_tokens, max_length, self.truncation_side)

        vocab_size = self.backend.get_vocab_size()
        self.embedding_count = embedding_count or vocab_size
        # The unknown token stands for a real word, so attacks may perturb it.
        special_ids = set(pretrained.all_special_ids) - {pretrained.unk_token_id}
        self._editable = torch.ones(max(vocab_size, self.embedding_count), dtype=torch.bool)
        self._editable[list(special_ids)] = False
        self._has_single_text_type_ids = any(self.backend.encode("").type_ids)  # XLNet and Funnel mark <cls>

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that determines the tokens."""
        settings = f"{self.backend.to_str()}{self.use_type_ids}"
        if self.backend.encode_special_tokens:
            settings += "split_special_tokens"
        return hashlib.sha256(settings.encode()).hexdigest()

    def __call__(self, texts: Sequence[Text]) -> Tokens:
        """Tokenise strings or pairs of strings. A lone surrogate is read as U+FFFD."""
        require(not isinstance(texts, str), "texts must be a list of texts, got one string")
        require(len(texts), "there are no texts")
        ids = array("i")
        type_ids = array("b")
        lengths = array("q")
        for chunk in itertools.batched(texts, _CHUNK_SIZE):
            inputs = [self._prepare_text(text) for text in chunk]
            has_pairs = any(isinstance(text, tuple) for text in inputs)
            encodings = self.backend.encode_batch_fast(inputs)
            lengths.extend(map(len, encodings))
            for encoding in encodings:
                ids.fromlist(encoding.ids)
            if self.use_type_ids and (has_pairs or self._has_single_text_type_ids):
                for encoding in encodings:
                    type_ids.fromlist(encoding.type_ids)
            else:
                type_ids.frombytes(bytes(len(ids) - len(type_ids)))
        return self.pack(np.asarray(ids), np.asarray(type_ids), np.asarray(lengths))

    def pack(self, ids: np.ndarray, type_ids: np.ndarray, lengths: np.ndarray) -> Tokens:
        """Build `Tokens` from concatenated `ids` and `type_ids`, shape (token_count,), and `lengths`, (text_count,)."""
        require(lengths.all(), f"text {int(lengths.argmin())} has no tokens")
        largest_id = int(ids.max())
        if largest_id >= self.embedding_count:
            raise InputError(
                f"the token {self.backend.id_to_token(largest_id)!r} has id {largest_id}, but the model has only "
                f"{self.embedding_count} embeddings: use the model's tokenizer, or call resize_token_embeddings"
            )
        token_ids = torch.tensor(ids, dtype=torch.int32)
        packing = Packing(torch.tensor(lengths, dtype=torch.int64))
        editable = self._editable.index_select(0, token_ids)
        return Tokens(token_ids, torch.tensor(type_ids, dtype=torch.int8), editable, packing)

    def get_token_offsets(self, texts: Sequence[Text]) -> list[TokenOffsets]:
        """Return the character offsets of the tokens that calling the tokenizer on `texts` gives."""
        token_offsets = []
        for chunk in itertools.batched(texts, _CHUNK_SIZE):
            encodings = self.backend.encode_batch([self._prepare_text(text) for text in chunk])
            for text, encoding in zip(chunk, encodings, strict=True):
                offsets = TokenOffsets(encoding.sequence_ids, encoding.offsets)
                if self.truncation_side == "left":
                    self._restore_cropped_offsets(text, offsets)
                token_offsets.append(offsets)
        return token_offsets

    def get_visible_ranges(self, texts: Sequence[Text]) -> list[list[CharacterRange]]:
        """Return, for each segment of each text, the `(start, end)` character range that the model sees.

        The range is `(0, len(segment))` in a text of fewer than `max_length` tokens. Otherwise truncation on the right
        lowers `end`, and truncation on the left raises `start`.
        """
        visible_ranges = []
        for chunk in itertools.batched(texts, _CHUNK_SIZE):
            for text, offsets in zip(chunk, self.get_token_offsets(chunk), strict=True):
                visible_ranges.append(self._compute_visible_ranges(text, offsets))
        return visible_ranges

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """Return each word's token ids as in mid-sentence, or no ids if one of them is the unknown token."""
        inputs = [f" {_replace_surrogates(word)}" for word in words]
        unknown_id = self.pretrained.unk_token_id
        word_ids: list[list[int]] = []
        for encoding in self.backend.encode_batch_fast(inputs, add_special_tokens=False):
            ids = encoding.ids
            if unknown_id in ids or max(ids, default=0) >= self.embedding_count:
                ids = []
            word_ids.append(ids)
        return word_ids

    @cached_property
    def whole_words(self) -> dict[str, int]:
        """The vocabulary's alphabetic words of one token, with their ids."""
        decoded_tokens = self.backend.decode_batch([[index] for index in range(self.backend.get_vocab_size())])
        words = list(dict.fromkeys(filter(str.isalpha, map(str.strip, decoded_tokens))))
        whole_words = {}
        for word, ids in zip(words, self.encode_words(words), strict=True):
            if len(ids) == 1:
                whole_words[word] = ids[0]
        return whole_words

    @staticmethod
    def _copy_backend(backend: Any) -> Any:
        """Return a copy without padding or truncation. Transformers resets both on the original in every call."""
        backend_copy = tokenizers.Tokenizer.from_str(backend.to_str())
        backend_copy.encode_special_tokens = backend.encode_special_tokens  # not serialised
        backend_copy.no_padding()
        backend_copy.no_truncation()
        return backend_copy

    @cached_property
    def _untruncated_backend(self) -> Any:
        return self._copy_backend(self.backend)

    def _count_tokens(self, segment: str) -> int:
        inputs = [_replace_surrogates(segment)]
        (encoding,) = self._untruncated_backend.encode_batch_fast(inputs, add_special_tokens=False)
        return len(encoding)

    def _prepare_text(self, text: Text) -> Text:
        """Validate and crop a text, and make it valid Unicode."""
        if isinstance(text, str):
            if len(text) <= self._cropper.min_characters:
                return _replace_surrogates(text)
        elif not (isinstance(text, tuple) and len(text) == 2 and isinstance(text[0], str) and isinstance(text[1], str)):
            raise InputError(f"a text must be a string or a tuple of two strings, not {text!r:.200}")
        segments = []
        for segment, (start, end) in zip(get_segments(text), self._cropper.find_ranges(text), strict=True):
            segments.append(_replace_surrogates(segment[start:end]))
        return make_text(segments)

    def _restore_cropped_offsets(self, text: Text, offsets: TokenOffsets) -> None:
        """Shift `offsets`, in place, by the characters that were cropped from the start of each segment."""
        crop_starts = [start for start, _ in self._cropper.find_ranges(text)]
        if not any(crop_starts):
            return
        for index, segment_index in enumerate(offsets.segment_indices):
            if segment_index is not None:
                start, end = offsets.ranges[index]
                offsets.ranges[index] = (start + crop_starts[segment_index], end + crop_starts[segment_index])

    def _compute_visible_ranges(self, text: Text, offsets: TokenOffsets) -> list[CharacterRange]:
        segments = get_segments(text)
        if len(offsets.ranges) < self.max_length:
            return [(0, len(segment)) for segment in segments]
        visible_ranges = []
        for segment_index, segment in enumerate(segments):
            token_count = offsets.segment_indices.count(segment_index)
            if token_count == 0:
                visible_ranges.append((0, 0))
                continue
            first_index = offsets.segment_indices.index(segment_index)
            if self.truncation_side == "left":
                visible_ranges.append((offsets.ranges[first_index][0], len(segment)))
            else:
                visible_ranges.append((0, offsets.ranges[first_index + token_count - 1][1]))
        return visible_ranges


def _replace_surrogates(segment: str) -> str:
    """Replace each surrogate by U+FFFD, which keeps character offsets. The backend accepts only valid UTF-8."""
    if segment.isascii():
        return segment
    try:
        segment.encode()  # many times faster than searching
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", segment)
    return segment


def get_length_limit(hf: Any) -> int:
    """Return the largest number of tokens per text that the model `hf` has positions for."""
    config = hf.config.get_text_config()
    position_count = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    if position_count is None or position_count < 0:  # relative positions, as in T5 and XLNet
        return _UNLIMITED_LENGTH
    return position_count - get_position_offset(hf.base_model.base_model)  # a PEFT model's first is its wrapper


def create_tokenizer(hf: Any, tokenizer: Any, max_length: int | None) -> Tokenizer:
    """Wrap `tokenizer` for the model `hf`. The default `max_length`, in tokens, is the most that both accept."""
    limit = get_length_limit(hf)
    if max_length is None:
        max_length = min(limit, int(tokenizer.model_max_length))
    minimum = tokenizer.num_special_tokens_to_add() + 1
    require(minimum <= max_length <= limit, f"max_length is {max_length}, but this model takes {minimum} to {limit}")
    config = hf.config.get_text_config()
    has_token_types = (getattr(config, "type_vocab_size", None) or 0) > 1 or config.model_type in _TYPE_ID_FAMILIES
    use_type_ids = has_token_types and "token_type_ids" in tokenizer.model_input_names
    return Tokenizer(tokenizer, max_length, use_type_ids, len(hf.get_input_embeddings().weight))
