"""The file readers: tables, JSON, YAML and word lists."""

import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advlens import InputError
from advlens.io.files import read_structure
from advlens.io.tables import read_table
from advlens.io.word_lists import load_packaged_lists, load_pair_categories, read_pairs
from tests.samples import write_csv

EXPECTED_COLUMNS = ["text", "comment", "label", "category"]


def read_content(tmp_path, content, name="data.csv", expected_columns=EXPECTED_COLUMNS, **options):
    (tmp_path / name).write_bytes(content.encode())
    return read_table(tmp_path / name, expected_columns, **options)


@given(
    st.lists(st.text(st.characters(exclude_categories=["Cs"]), min_size=1).filter(str.strip), min_size=1, max_size=6)
)
def test_any_text_round_trips_through_csv(tmp_path_factory, texts):
    path = write_csv(tmp_path_factory.getbasetemp() / "any.csv", [(text, "x") for text in texts])
    assert [text.strip() for text in read_table(path, ["text", "label"]).text] == [text.strip() for text in texts]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"Great film\t1\nDull\t0\nA 12"\t0\nFine\t1\t\nBad\t0\n', ['"Great film', "Dull", 'A 12"', "Fine", "Bad"]),
        ('"Great film\t1\nUnlabelled\nA 12"\t0\n', ['"Great film', "Unlabelled", 'A 12"']),
        ('"Great" film\t1\nDull\t0\n', ['"Great" film', "Dull"]),
        ('"Two\nlines"\t1\n"A ""quote"""\t0\n', ["Two\nlines", 'A "quote"']),
        ('"A\ttab"\t1\nDull\t0\n', ["A\ttab", "Dull"]),
    ],
)
def test_both_tsv_dialects_keep_every_row(tmp_path, content, expected):
    assert list(read_content(tmp_path, "text\tlabel\n" + content, "data.tsv").text) == expected


@pytest.mark.parametrize(
    "content",
    [
        "body,stars\ngood,5\ncomment,1\nbad,2\n",
        "body,kind\ncomment,spam\nhello,ham\nbye,ham\n",
        "body,kind\nhello,ham\ntext,category\nbye,ham\n",
        "body,kind\nhello,ham\n\ntext,spam\nbye,ham\n",
        "body,kind\ncomment; no more,spam\nhello,ham\nbye,ham\n",
        "text,kind\ncomment,label\nhello,ham\nbye,ham\n",
        ",body\n0,good\n1,comment\n2,bad\n",
        "body\ngood\ntext\nbad\n",
    ],
)
def test_a_data_row_never_becomes_the_header(tmp_path, content):
    table = read_content(tmp_path, content)
    assert ",".join(table.columns) == content.partition("\n")[0]
    assert len(table) == 3


@pytest.mark.parametrize(
    "title",
    ["Reviews\n", "Text\n", "Reviews, March\n", "Reviews,,\n,,\n", "Author,Ann\nDate,2024-01-02\n\n", "sep=,\n"],
)
def test_a_title_above_the_header_is_skipped(tmp_path, title):
    table = read_content(tmp_path, title + "text,label\ngood,1\n")
    assert table.to_dict("index") == {title.count("\n") + 2: {"text": "good", "label": "1"}}


def test_without_expected_columns_the_header_is_the_first_row(tmp_path):
    assert list(read_content(tmp_path, "\nmale;female\nhe;she\n", expected_columns=())) == ["male", "female"]
    with pytest.raises(InputError, match="line 2: 2 cells under 1 columns"):
        read_content(tmp_path, "Swaps\nmale,female\nhe,she\n", expected_columns=())


def test_a_repeated_header_is_not_a_row(tmp_path):
    assert list(read_content(tmp_path, "text,label\na,1\ntext,label\ntext,0\n").label) == ["1", "0"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"1","a; b, c"\n"2","text"\n', ["a; b, c", "text"]),
        ("1;a, b\n2;c\n", ["a, b", "c"]),
        ("1;'a; b''s'\n2;\"c\" d, e\n", ["a; b's", '"c" d, e']),
        ("1;'a'\n2;b\n", ["'a'", "b"]),
        ("Label,Text\n1,a\n2,b\n", ["a", "b"]),
    ],
)
def test_column_names_read_a_headerless_file(tmp_path, content, expected):
    table = read_content(tmp_path, content, column_names=["label", "text"])
    assert table.to_dict("list") == {"label": ["1", "2"], "text": expected}


@pytest.mark.parametrize(
    ("content", "message"),
    [("1,a,b\n", "3 cells under 2"), ("a\nb\n", "fewer columns"), ("1;a,b\n2;c,d\n", "add a header row")],
)
def test_column_names_that_do_not_fit_are_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_content(tmp_path, content, column_names=["label", "text"])


def test_a_workbook_is_read_from_its_only_matching_worksheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    worksheet = workbook.create_sheet("March")
    for row in (["Reviews"], [], ["Text", "Label"], [1984, 1], ["NA", None]):
        worksheet.append(row)
    workbook.save(tmp_path / "data.xlsx")
    table = read_table(tmp_path / "data.xlsx", EXPECTED_COLUMNS)
    assert table.to_dict("index") == {4: {"Text": "1984", "Label": "1"}, 5: {"Text": "NA", "Label": ""}}
    workbook.copy_worksheet(worksheet)
    workbook.save(tmp_path / "data.xlsx")
    with pytest.raises(InputError, match="March Copy"):
        read_table(tmp_path / "data.xlsx", EXPECTED_COLUMNS)
    with pytest.raises(InputError, match="as an Excel workbook"):
        read_content(tmp_path, "text,label\n", "renamed.xlsx")


def test_a_lone_surrogate_becomes_the_replacement_character(tmp_path):
    table = read_content(tmp_path, json.dumps({"text": "partial \ud83d and whole 🎬"}), "data.jsonl")
    assert list(table.text) == ["partial \ufffd and whole 🎬"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.yaml", "x:\n  he: [a]\n  'he': [b]\n"), ("a.json", '{"x": {"he": ["a"], "he": ["b"]}}')],
)
@pytest.mark.parametrize("typed", [False, True])
def test_a_repeated_key_is_rejected(tmp_path, name, content, typed):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}.*'he' is repeated"):
        read_structure(tmp_path / name, typed)


def test_a_repeated_key_in_json_lines_names_its_line(tmp_path):
    with pytest.raises(InputError, match=r"line 2.*'label' is repeated"):
        read_content(tmp_path, '{"label": 0}\n{"label": 0, "label": 1}\n', "data.jsonl")


def test_a_yaml_merge_may_override_a_key(tmp_path):
    (tmp_path / "a.yaml").write_text("base: &base {eps: 1}\nother: {<<: *base, eps: 2}\n")
    assert read_structure(tmp_path / "a.yaml", typed=True)["other"] == {"eps": 2}


def test_user_pairs_replace_or_extend_the_built_in_categories(tmp_path):
    (tmp_path / "pairs.yaml").write_text("Gender: [[he, she]]\nReplies: [[yes, no]]\n")
    expected = read_pairs() | {"gender": [("he", "she")], "Replies": [("yes", "no")]}
    assert load_pair_categories(tmp_path / "pairs.yaml") == expected
    assert load_pair_categories() == read_pairs()


def test_packaged_lists_are_split_into_entries():
    assert "never" in load_packaged_lists("advlens.text", "english.yaml")["negations"]


def test_a_file_over_the_size_limit_is_rejected(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as stream:
        stream.truncate(3 * 2**30)
    with pytest.raises(InputError, match="the limit is 2"):
        read_table(tmp_path / "huge.csv")
