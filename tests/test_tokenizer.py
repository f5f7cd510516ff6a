import copy
import random

import pytest
import torch
import transformers

from advlens.errors import InputError
from advlens.models.tokenizer import Tokenizer
from tests.samples import TINY

REVIEW = "At first it was awful, dull and boring, but then it turned into a truly wonderful and moving film."
FRAGMENTS = [
    "film",
    " unwatchable",
    "  ",
    "\n\n",
    "!",
    " 1234567",
    "'s",
    " naïve",
    "電影。",
    "e\u0301",
    " 😀",
    "x" * 150,
]


@pytest.fixture(scope="module")
def pretrained_tokenizers():
    return {name: transformers.AutoTokenizer.from_pretrained(name) for name in (TINY, "distilbert/distilgpt2")}


@pytest.fixture(scope="module")
def create_tokenizer(pretrained_tokenizers):
    def create(max_length, truncation_side="right", name=TINY):
        pretrained = copy.copy(pretrained_tokenizers[name])
        pretrained.truncation_side = truncation_side
        pretrained.padding_side = "left"
        return Tokenizer(pretrained, max_length, use_type_ids=True)

    return create


def generate_text(fragment_count, seed):
    return "".join(random.Random(seed).choices(FRAGMENTS, k=fragment_count))


@pytest.mark.parametrize("name", [TINY, "distilbert/distilgpt2"])
@pytest.mark.parametrize("truncation_side", ["left", "right"])
def test_tokens_and_offsets_equal_transformers_on_short_and_cropped_texts(create_tokenizer, name, truncation_side):
    tokenizer = create_tokenizer(65, truncation_side, name)
    long_text = generate_text(900, seed=0)
    sparse_text = "a few words" + " " * 7000 + "and then some more " * 10
    texts = ["fine", REVIEW * 5, long_text, sparse_text, "ab" * 4000, "1234567" * 1000]
    texts += [(REVIEW, long_text), (long_text, REVIEW * 20), (long_text, REVIEW * 70), (REVIEW * 70, long_text)]
    tokens = tokenizer(texts)
    lengths = tokens.packing.lengths.tolist()
    actual = zip(
        tokens.ids.split(lengths), tokens.type_ids.split(lengths), tokenizer.get_token_offsets(texts), strict=True
    )
    for text, (ids, type_ids, offsets) in zip(texts, actual, strict=True):
        (expected,) = tokenizer.pretrained([text], truncation=True, max_length=65).encodings
        assert ids.tolist() == expected.ids
        assert type_ids.tolist() == expected.type_ids
        assert offsets.ranges == expected.offsets
        assert offsets.segment_indices == expected.sequence_ids


@pytest.mark.parametrize(
    ("truncation_side", "expected_single", "expected_pair"),
    [
        ("right", "At first it was awful, dull and boring,", "At first it was awful, dull and"),
        ("left", "it turned into a truly wonderful and moving film.", "into a truly wonderful and moving film."),
    ],
)
def test_visible_ranges_follow_the_truncation_side(create_tokenizer, truncation_side, expected_single, expected_pair):
    tokenizer = create_tokenizer(12, truncation_side)
    short_ranges, single_ranges, pair_ranges = tokenizer.get_visible_ranges([" good ", REVIEW, ("why", REVIEW)])
    assert short_ranges == [(0, 6)]
    assert REVIEW[slice(*single_ranges[0])] == expected_single
    assert pair_ranges[0] == (0, 3)
    assert REVIEW[slice(*pair_ranges[1])] == expected_pair


@pytest.mark.parametrize("truncation_side", ["left", "right"])
def test_a_text_of_megabytes_is_cropped_before_tokenisation(create_tokenizer, truncation_side):
    class RecordingBackend:
        def encode_batch_fast(self, texts):
            character_counts.extend(map(len, texts))
            return backend.encode_batch_fast(texts)

    tokenizer = create_tokenizer(16, truncation_side)
    expected = tokenizer([REVIEW])
    character_counts = []
    backend = tokenizer.backend
    tokenizer([REVIEW * 100])  # copies the backend for counting tokens
    tokenizer.backend = RecordingBackend()
    assert torch.equal(tokenizer([REVIEW * 50_000]).ids, expected.ids)
    assert max(character_counts) < 2000


def test_a_lone_surrogate_is_read_as_the_replacement_character(create_tokenizer):
    tokenizer = create_tokenizer(32, name="distilbert/distilgpt2")
    actual = ["good \ud83d film", ("a", "\udc00b")]
    expected = ["good \ufffd film", ("a", "\ufffdb")]
    assert torch.equal(tokenizer(actual).ids, tokenizer(expected).ids)
    assert tokenizer.get_token_offsets(actual) == tokenizer.get_token_offsets(expected)
    assert tokenizer.encode_words(["a\ud83d"]) == tokenizer.encode_words(["a\ufffd"])


def test_the_fingerprint_depends_on_the_truncation_side(create_tokenizer):
    assert create_tokenizer(12, "left").fingerprint != create_tokenizer(12, "right").fingerprint


def test_invalid_texts_are_refused(create_tokenizer):
    tokenizer = create_tokenizer(12)
    for text in (None, float("nan"), b"bytes", ("one",), ("a", "b", "c"), ("a", None)):
        with pytest.raises(InputError, match="string or a tuple of two strings"):
            tokenizer(["good", text])
    with pytest.raises(InputError, match="got one string"):
        tokenizer("good")


def test_a_token_without_an_embedding_is_refused(pretrained_tokenizers):
    tokenizer = Tokenizer(pretrained_tokenizers[TINY], 12, use_type_ids=False, embedding_count=3000)
    assert len(tokenizer(["a good film"])) == 1
    with pytest.raises(InputError, match="'wonderful' has id 6919, but the model has only 3000"):
        tokenizer(["a wonderful film"])
