"""Protected words, edits and the token cache: the parts of word attacks that need no classifier."""

import time
import unicodedata

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer as Backend
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

import advlens
from advlens.models.tokenizer import Tokenizer
from advlens.text.replacement import Replacement, apply_replacements
from advlens.words import AttackedText, Edit, EditableSpan, Neighbours, SpanContext
from advlens.words.attacked_text import crop_text
from advlens.words.lexicons import read_lexicon
from advlens.words.token_cache import TokenCache
from tests.samples import TINY, generate_reviews

NEGATIONS = [
    "arent",
    "ARENT",
    "werent",
    "shouldnt",
    "hasnt",
    "havent",
    "didnot",
    "neverrr",
    "NOOO",
    "noone",
    "nothin",
    "ｎｏｔ",
    "non-toxic",
    "non‑toxic",
]
for _apostrophe in ["'", "’", "‘", "´", "`", "ʼ", "′", "＇", "&#39;", "&apos;", "â€™", "\\'", " ' ", " '", ";", " "]:
    NEGATIONS += [f"doesn{_apostrophe}t", f"won{_apostrophe}t", f"HAVEN{_apostrophe}T"]
NEGATIONS += ["ca n't", "wo n’t", "need n't", "ca nt"]
NUMBERS = [
    "eighty",
    "thirteen",
    "nineteen",
    "ninety",
    "billion",
    "dozens",
    "hundreds",
    "twenties",
    "fifth",
    "Eighth",
    "twelfth",
    "twentieth",
    "hundredth",
    "thirdly",
    "twenty-fifth",
    "twentyfive",
    "tenfold",
    "thrice",
    "quarter",
    "halves",
    "double",
    "III",
    "xiv",
    "5th",
    "½",
    "x²",
]
ADDRESSES = [
    "awful-movies.com/worst",
    "awful-movies.com",
    "imdb.co.uk/great?page=best",
    "AWFUL.COM",
    "youtu.be/great",
    "awful.reviews",
    "ftp://awful/best",
    "HTTP://AWFUL/BEST",
    "WWW.Awful.Org",
    "localhost.dev:8080/great",
    "great.film@mail.com",
    "10.0.0.1/great",
    "/usr/share/great",
    "C:\\films\\great",
    "great.pdf",
    "r/movies",
    "@great",
    "#great",
    "$GREAT",
    "[MASK]",
    "{great}",
    ":smile:",
    "&quot;",
]
ADDRESSES.append('<a href="great" class="film">')


def create_text(text, **options):
    return AttackedText.create(crop_text(text, [(0, len(text))]), **options)


def get_editable_words(text):
    attacked_text = create_text(text)
    return [attacked_text.get_word(index) for index in range(len(attacked_text.spans))]


@pytest.mark.parametrize("protected_texts", [NEGATIONS, NUMBERS, ADDRESSES], ids=["negations", "numbers", "addresses"])
def test_protected_words_are_not_editable(protected_texts):
    editable_words = {text: get_editable_words(f"good {text} film") for text in protected_texts}
    assert editable_words == dict.fromkeys(protected_texts, ["good", "film"])  # noqa: RUF024 (never mutated)


def test_words_that_resemble_protected_ones_are_editable():
    words = ["won", "haven", "noon", "note", "want", "tent", "tender", "often", "tone", "weight", "mix", "civil"]
    assert get_editable_words(" ".join(words)) == words
    assert get_editable_words("great.Film good...bad plot/story<br />end") == (
        ["great", "Film", "good", "bad", "plot", "story", "end"]
    )


def test_a_word_with_combining_marks_is_one_span():
    name = unicodedata.normalize("NFD", "Hélène")
    assert get_editable_words(f"{name} किताब") == [name, "किताब"]


@pytest.mark.parametrize("unit", ["a", "a.", "a-", "n'", "<a ", "/a", "a@", " ", "a_", "1."])
def test_finding_spans_takes_linear_time(unit):
    start = time.process_time()
    create_text(unit * 20_000)
    assert time.process_time() - start < 2


@given(
    st.lists(st.sampled_from(["Good", "film", " ", "  ", ",", "\n", "not", "@good_one", "#film", "<br />", "é", "5"]))
)
def test_edits_change_nothing_outside_their_spans(fragments):
    text = create_text(" ".join(fragments))
    for span_index in range(len(text.spans)):
        text = text.apply_edit(Edit(span_index, "X"))
    expected = " ".join("X" if fragment in {"Good", "film"} else fragment for fragment in fragments)
    assert text.render_full_text() == expected
    assert {expected[start:end] for start, end in text.get_span_offsets()} <= {"X"}


def test_articles_agree_with_the_new_word():
    for original, new_word, expected in [
        ("An old", "hard", "A hard"),
        ("a good", "honest", "an honest"),
        ("an odd", "unique", "a unique"),
    ]:
        replacement = Replacement(original.index(" ") + 1, len(original), new_word)
        assert apply_replacements(original, [replacement]) == expected
        assert create_text(original).apply_edit(Edit(0, new_word)).render_full_text() == expected
    assert apply_replacements("vitamin A loss", [Replacement(10, 14, "excess")]) == "vitamin A excess"
    assert create_text("vitamin A loss").apply_edit(Edit(1, "excess")).render_full_text() == "vitamin A excess"
    assert create_text("a good", correct_articles=False).apply_edit(Edit(0, "odd")).render_full_text() == "a odd"


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([Edit(0, "")], "It is an old film."),
        ([Edit(0, ""), Edit(1, "")], "It is a film."),
        ([Edit(1, ""), Edit(0, "")], "It is a film."),
        ([Edit(0, ""), Edit(1, "new")], "It is a new film."),
        ([Edit(2, "")], "It is a good old."),
        ([Edit(1, ""), Edit(2, "")], "It is a good."),
        ([Edit(0, "awfully good")], "It is an awfully good old film."),
    ],
)
def test_deletions_and_insertions_leave_correct_spacing_and_articles(edits, expected):
    text = create_text("It is a good old film.")
    for edit in edits:
        text = text.apply_edit(edit)
    assert text.render_full_text() == text.render_window(0, 15) == expected


def test_windows_and_contexts_contain_earlier_edits():
    text = create_text("So it was a good old film, and the plot was fine.").apply_edit(Edit(0, "odd"))
    assert text.render_window(1, 2) == "an odd old film, and"
    assert text.get_span_context(2, 2)[2:] == ("odd old ", ", and the")
    with pytest.raises(advlens.InputError, match="span 0 is already edited"):
        text.apply_edit(Edit(0, "new"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lexicon.yaml", "Good: [Fine]\ngood: [nice]\n"),
        ("lexicon.json", '{"GOOD": ["FINE", "NICE"], "good\\u0085": []}'),
        ("lexicon.csv", "Word,Synonym\nGood,fine\n good ,Nice\n"),
        ("typed.csv", "word,synonym\ngood.,fine\nｇｏｏｄ,nice\n"),
    ],
)
def test_lexicon_keys_match_whatever_their_case_and_spacing(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    (edits,) = Neighbours(str(tmp_path / name)).propose_edits([SpanContext("good", EditableSpan(0, 4))])
    assert [edit.text for edit in edits] == ["fine", "nice"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("lexicon.csv", 'word,synonym\ngood,"fine, nice"\n', "line 2: the synonym 'fine, nice' is a list"),
        ("lexicon.csv", "word,synonym\ngood,fine\nbad,\n", "line 3"),
        ("lexicon.json", '{"good": []}', "contains no synonyms"),
    ],
)
def test_a_malformed_lexicon_is_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(advlens.InputError, match=message):
        read_lexicon(tmp_path / name)


def train_tokenizer(kind):
    """Return a BPE tokenizer with the pre-tokenisation of RoBERTa or XLM-R, or one that merges across spaces."""
    backend = Backend(models.BPE(unk_token="<unk>"))
    if kind == "byte_level":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    elif kind == "metaspace":
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        backend.normalizer = normalizers.Replace(" ", "▁")
    texts = [f"{text}  It's\n\n fine.   " for text, _ in generate_reviews(50)]
    special_tokens = ["<unk>", "<s>", "</s>"]
    backend.train_from_iterator(texts, trainers.BpeTrainer(special_tokens=special_tokens, show_progress=False))
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>")


@pytest.mark.parametrize("truncation_side", ["right", "left"])
@pytest.mark.parametrize("kind", ["wordpiece", "byte_level", "metaspace", "merges_across_spaces"])
def test_cached_token_ids_equal_the_tokenizer_output(kind, truncation_side):
    pretrained = transformers.AutoTokenizer.from_pretrained(TINY) if kind == "wordpiece" else train_tokenizer(kind)
    pretrained.truncation_side = truncation_side
    tokenizer = Tokenizer(pretrained, max_length=14, use_type_ids=True)
    cache = TokenCache(tokenizer, ["He found the film good."])
    assert cache.is_enabled == (kind != "merges_across_spaces")
    fragments = ["good", " the film", ". ", ".", " ", "  ", "\n", "'s", "é", "\0", "\ud800", pretrained.unk_token]

    @given(st.lists(st.lists(st.sampled_from(fragments), max_size=30).map("".join), min_size=1, max_size=3))
    def assert_equal_tokens(texts):
        actual = cache.tokenize(texts)
        expected = tokenizer(texts)
        assert torch.equal(actual.ids, expected.ids)
        assert torch.equal(actual.packing.lengths, expected.packing.lengths)

    assert_equal_tokens()
