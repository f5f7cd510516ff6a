"""Tokenises texts that differ in a few words, at a cost that hardly depends on their length."""

import re
from array import array
from collections.abc import Callable, Sequence

import numpy as np
import torch

from advlens.data.tokens import Tokens
from advlens.models.tokenizer import Tokenizer
from advlens.text.segments import Text

_ID_BYTES = 4
_MAX_ENTRIES = 200_000
_CLAUSE_SEPARATOR = "\0"
_WORD_BOUNDARY = re.compile(r"(?<=\S)(?= )")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TEST_TEXTS = (
    " Two  spaces,   three. A tab\t and a line\n break .\n\nIt's  . \n 12 345,6 -- (naïve) «cafe\u0301» 東京 は ",
    "of the in a to be New York and so on",
)


class _IdCache(dict[str, bytes]):
    """Maps a string to its int32 token ids, which are computed on first access."""

    def __init__(self, encode: Callable[[str], bytes]) -> None:
        super().__init__()
        self._encode = encode

    def __missing__(self, text: str) -> bytes:
        if len(self) >= _MAX_ENTRIES:
            self.clear()
        self[text] = ids = self._encode(text)
        return ids


class TokenCache:
    """Concatenates cached token ids of clauses and words.

    This is exact for a tokenizer that never merges across a space, as those of BERT, RoBERTa and GPT-2. It is used
    only if it reproduces the tokenizer's ids on `texts` and on texts with unusual spacing; sentence pairs and other
    tokenizers are tokenised whole.

    Args:
        tokenizer: The model's tokenizer.
        texts: The unedited texts.
    """

    def __init__(self, tokenizer: Tokenizer, texts: Sequence[Text]) -> None:
        self._tokenizer = tokenizer
        self._word_ids = _IdCache(self._encode_word)
        self._clause_ids = _IdCache(self._encode_clause)
        template = tokenizer.backend.encode("a")
        content_indices = [index for index, segment in enumerate(template.sequence_ids) if segment is not None]
        self.is_enabled = False
        if not content_indices or not all(isinstance(text, str) for text in texts):
            return
        self._prefix = array("i", template.ids[: content_indices[0]]).tobytes()
        self._suffix = array("i", template.ids[content_indices[-1] + 1 :]).tobytes()
        content_bytes = tokenizer.max_length * _ID_BYTES - len(self._prefix) - len(self._suffix)
        self._kept_bytes = slice(content_bytes)
        if tokenizer.backend.truncation["direction"] == "left":
            self._kept_bytes = slice(-content_bytes, None)
        test_texts = [*texts, *_TEST_TEXTS, f"a {tokenizer.pretrained.unk_token or ''} b"]
        expected = tokenizer(test_texts)
        actual = self._concatenate_ids(test_texts)
        self.is_enabled = torch.equal(actual.ids, expected.ids) and torch.equal(actual.type_ids, expected.type_ids)

    def tokenize(self, texts: Sequence[Text]) -> Tokens:
        """Return the same tokens as `tokenizer(texts)`."""
        if self.is_enabled:
            return self._concatenate_ids(texts)
        return self._tokenizer(texts)

    def _concatenate_ids(self, texts: Sequence[Text]) -> Tokens:
        encoded_texts = list(map(self._encode_text, texts))  # type: ignore[arg-type]
        ids = np.frombuffer(b"".join(encoded_texts), np.int32)
        lengths = np.fromiter(map(len, encoded_texts), np.int64) // _ID_BYTES
        return self._tokenizer.pack(ids, np.zeros(len(ids), np.int8), lengths)

    def _encode_text(self, text: str) -> bytes:
        clauses = [text]
        if _CLAUSE_SEPARATOR not in text:
            clauses = text.replace(". ", f".{_CLAUSE_SEPARATOR} ").split(_CLAUSE_SEPARATOR)
        ids = b"".join(map(self._clause_ids.__getitem__, clauses))
        return self._prefix + ids[self._kept_bytes] + self._suffix

    def _encode_clause(self, clause: str) -> bytes:
        return b"".join(map(self._word_ids.__getitem__, _WORD_BOUNDARY.split(clause)))

    def _encode_word(self, word: str) -> bytes:
        encoding = self._tokenizer.backend.encode(_SURROGATE.sub("\ufffd", word), add_special_tokens=False)
        return array("i", encoding.ids).tobytes()
