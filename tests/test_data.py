"""The datamodule: sources, labels, splits, training hashes and the token cache."""

import gzip
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import datasets
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jsonargparse import ArgumentParser

import advlens_cli
from advlens import InputError, Run
from advlens.data.classes import Classes
from advlens.data.examples import compute_stratified_order
from advlens.data.training_hashes import hash_text, load_training_hashes
from datamodules import TextDataModule
from datamodules.batches import create_training_loader
from datamodules.cache import tokenize_cached
from tests.samples import ROOT, generate_reviews, get_shared_data_path, run_command, write_csv

ROWS = [*generate_reviews(40), ("NA", "positive"), ("null", "negative"), ('Two\nlines; "quoted", too 🎬', "positive")]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
FILE_CONTENTS = {
    "semicolons.csv": FRAME.to_csv(index=False, sep=";"),
    "excel.csv": "\ufeff" + FRAME.to_csv(index=False, lineterminator="\r\n") + ",\r\n\r\n",
    "title.csv": "Reviews, March\n\n" + FRAME.to_csv(index=False),
    "headers.csv": FRAME.to_csv(header=[" Review", "SENTIMENT"]),
    "gold_label.csv": FRAME.to_csv(header=["sentence", "gold_label"]),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "array.json": FRAME.to_json(orient="records", indent=2),
    "one_two.csv": FRAME.replace({"label": {"negative": "1", "positive": "2.0"}}).to_csv(index=False),
    "exponents.csv": FRAME.replace({"label": {"negative": "9.00e+00", "positive": "1.00e+01"}}).to_csv(index=False),
    "signs.csv": FRAME.replace({"label": {"negative": "-1", "positive": "+1"}}).to_csv(index=False),
    "mixed_case.csv": FRAME.assign(
        label=FRAME.label.where(FRAME.index % 3 == 0, " " + FRAME.label.str.upper() + " ")
    ).to_csv(),
}
SENTIMENTS = ["negative", "neutral", "positive"]


def set_up_data(source, stage="fit", models=(), use_whole_file=False, **options):
    data = TextDataModule(str(source), **options)
    data.exclude_training_texts(models, use_whole_file=use_whole_file)
    data.setup(stage)
    return data


def get_content(data):
    content = {}
    for split in ("train", "val", "test"):
        content[split] = [(text, data.classes.names.index(label)) for text, label in data.tables[split].to_numpy()]
    return content


def write_labels(path, labels):
    return write_csv(path, [(f"text {index}", label) for index, label in enumerate(labels)])


def match_labels(data, model_names):
    """Bind `data` to a stub of a trained model, and return each class's output index."""
    data.bind(SimpleNamespace(trained=True, label_names=model_names))
    return data.classes.match_outputs(model_names, by_position=data.declared_classes is not None)


def create_dataset(labels, class_names):
    texts = [f"text {index}" for index in range(len(labels))]
    dataset = datasets.Dataset.from_dict({"premise": texts, "hypothesis": texts, "label": labels})
    return dataset.cast_column("label", datasets.ClassLabel(names=class_names))


def save_run(run_directory, data):
    """Write the files of a finished `fit` that the datamodule reads."""
    data.save_training_hashes(run_directory / "model")
    (run_directory / "run.json").write_text(json.dumps({"data": data.describe()}))
    (run_directory / "checkpoints").mkdir()
    torch.save({"classifier": None, "TextDataModule": data.state_dict()}, run_directory / "checkpoints" / "last.ckpt")
    return run_directory


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    rows = [(f"Review number {index}.", SENTIMENTS[index % 3]) for index in range(100)]
    file = write_csv(directory / "reviews.csv", rows)
    data = set_up_data(file)
    return SimpleNamespace(rows=rows, file=file, data=data, run=save_run(directory / "run", data))


# Files and columns


@pytest.mark.parametrize("name", [*FILE_CONTENTS, "compressed.csv.gz", "columns.parquet", "workbook.xlsx"])
def test_every_form_of_a_file_gives_the_same_splits(tmp_path, name):
    path = tmp_path / name
    if name in FILE_CONTENTS:
        path.write_bytes(FILE_CONTENTS[name].encode())
    elif name.endswith(".gz"):
        path.write_bytes(gzip.compress(FRAME.to_csv(index=False).encode()))
    elif name.endswith(".xlsx"):
        FRAME.to_excel(path)
    else:
        FRAME.to_parquet(path)
    expected = get_content(set_up_data(write_csv(tmp_path / "clean.csv", ROWS)))
    assert get_content(set_up_data(path)) == expected
    assert {text for text, _ in expected["train"] + expected["val"] + expected["test"]} == set(FRAME.text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("text,label\n", "has no rows"),
        ("words,label\na,1\n", "set data.text_column"),
        ("good film,1\nbad film,0\n", "set data.column_names"),
        ("text,stars\na,1\nb,2\n", "set data.label_column"),
        ("text,label\na,\nb,\n", "has no labels"),
        ("text,label\na,1\nb,1\nc,1\nd,1\n", "two or more"),
        ("text,label\na,1\nb, c,0\n", "line 3: 3 cells"),
        ('text,label\n"a,1\nb,0\n', "line 2: a quote"),
        ("text,label\na,1\nb,0\nc,#VALUE!\n", "row 4: the label '#VALUE!' is a word among numbers"),
        ("text,label\n" + "a,1\nb,0\n" * 10 + "Total,10\n", "row 22: the label '10' occurs once"),
        ("text,label\na,1\n,0\n", "row 3"),
        ("text,label\na,1\nb,0\nc,-1\n", "may be a class"),
        ("text,label\n" + "a,yes\nb,no\n" * 10 + "c,yse\n", "row 22: the label 'yse' occurs once"),
        ("text,label\na,good\nb,bad\nc,good.\n", "'good.' may be another spelling of 'good'"),
        ("text,label\na,not ok\nb,ok\nc,Not_OK\n", "may be another spelling"),
        ("text,label\na,1\nb,0\nc,01\n", "may be another spelling"),
        ("text,label\na,0.25\nb,0.75\n", "not a whole number"),
        ("text,label\na,['joy']\nb,['fear']\n", "exactly one label"),
        ("text,label\na,joy\nb,fear\nc,joy|fear\n", "row 4.*exactly one label"),
    ],
)
def test_an_invalid_file_raises_an_error_that_names_the_cause(tmp_path, content, message):
    (tmp_path / "bad.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        set_up_data(tmp_path / "bad.csv")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_needs_the_option(tmp_path, encoding):
    path = tmp_path / "data.csv"
    path.write_text("schön;1\nübel;0\n", encoding)
    options = {"stage": "predict", "column_names": ["text", "label"]}
    with pytest.raises(InputError, match=r"set data\.encoding"):
        set_up_data(path, **options)
    assert list(set_up_data(path, encoding=encoding, **options).tables["predict"].text) == ["schön", "übel"]
    with pytest.raises(InputError, match=r"data\.encoding is 'ansi-ish'"):
        set_up_data(path, encoding="ansi-ish", **options)


def test_reading_a_local_file_imports_no_heavy_library(trained):
    code = (
        "import sys; from datamodules.sources import Source; Source(sys.argv[1]).read_splits();"
        "print({'torch', 'transformers', 'datasets'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", code, trained.file], cwd=ROOT, capture_output=True, text=True)
    assert process.stdout.strip() == "set()", process.stderr


def test_the_demo_data_is_imdb():
    description = set_up_data("demo", "test").describe()
    assert sum(description["sizes"].values()) == 25_000
    assert description["test_texts_in_train"] == 0


@pytest.mark.parametrize(
    ("name", "options", "text_count", "class_count"),
    [
        ("ag_news/test.csv.gz", {"column_names": ["label", "title", "text"]}, 7600, 4),
        ("banking77", {}, 13_083, 77),
        ("snli", {}, 2266, 3),
        ("gnad10k", {"column_names": ["label", "text"], "train_split": "test"}, 1028, 9),
    ],
)
def test_published_datasets_are_read_unchanged(name, options, text_count, class_count):
    description = set_up_data(get_shared_data_path(name), **options).describe()
    assert sum(description["sizes"].values()) == text_count
    assert len(description["classes"]) == class_count


# Labels


def test_parquet_class_labels_are_read_by_name(tmp_path):
    create_dataset([0, 1, 2] * 5 + [-1], ["positive", "negative", "N/A"]).to_parquet(tmp_path / "test.parquet")
    data = set_up_data(tmp_path, "test")
    assert list(data.tables["test"].label) == ["positive", "negative", "N/A"] * 5
    assert match_labels(data, ["NEGATIVE", "n/a", "POSITIVE"]) == {"positive": 2, "negative": 0, "N/A": 1}


def test_a_hub_dataset_keeps_its_class_order_and_its_pairs(monkeypatch):
    class_names = ["yes", "maybe", "no"]
    splits = {
        "train": create_dataset([0, 1, 2] * 10, class_names),
        "test": create_dataset([2, -1, 0], class_names),
        "unsupervised": create_dataset([-1], class_names),
    }
    monkeypatch.setattr(datasets, "load_dataset", lambda *_: splits)
    data = set_up_data("someone/inference")
    assert get_content(data)["test"] == [(("text 0", "text 0"), 2), (("text 2", "text 2"), 0)]


def test_a_hub_datasets_empty_texts_are_skipped_and_counted(monkeypatch):
    dataset = datasets.Dataset.from_dict({"text": ["a", " ", None, "b"], "label": [0, 0, 1, 1]})
    monkeypatch.setattr(datasets, "load_dataset", lambda *_: {"test": dataset})
    data = set_up_data("someone/reviews", "test")
    assert data.tables["test"].to_dict("list") == {"text": ["a", "b"], "label": ["0", "1"]}
    assert data.get_messages() == ["Rows with an empty text, left out: 2."]


@pytest.mark.parametrize(
    ("class_names", "marker"),
    [
        (["bad", "good"], "<NA>"),
        (["bad", "good"], "-"),
        (["bad", "good"], "N/A"),
        (["0", "1"], "NA"),
        (["0", "1"], "None"),
    ],
)
def test_a_null_marker_is_not_a_class(tmp_path, class_names, marker):
    description = set_up_data(write_labels(tmp_path / "data.csv", [*class_names, marker] * 10)).describe()
    assert description["classes"] == class_names
    assert description["unlabelled"] == 10


@pytest.mark.parametrize("marker", ["NA", "None"])
def test_an_ambiguous_marker_is_settled_by_declared_classes_or_the_model(tmp_path, marker):
    path = write_labels(tmp_path / "data.csv", ["bad", "good", marker] * 10)
    with pytest.raises(InputError, match=rf"set data.classes to \[bad,good,{marker}\] or \[bad,good\]"):
        set_up_data(path)
    assert set_up_data(path, classes=["bad", "good"]).describe()["unlabelled"] == 10
    assert set_up_data(path, classes=["bad", "good", marker]).describe()["unlabelled"] == 0
    assert match_labels(set_up_data(path, "test"), [marker.lower(), "bad", "good"])[marker] == 0
    with pytest.raises(InputError, match="may be a class"):
        match_labels(set_up_data(path, "test"), ["bad", "good"])


def test_a_minus_sign_beside_a_plus_sign_is_a_class(tmp_path):
    assert set_up_data(write_labels(tmp_path / "data.csv", "+-" * 10)).classes.names == ["+", "-"]


@pytest.mark.parametrize("name", ["data.jsonl", "data.parquet"])
def test_list_valued_labels_are_rejected_except_by_predict(tmp_path, name):
    table = pd.DataFrame({"text": ["a", "b"], "labels": [[0], [0, 1]]})
    table.to_json(tmp_path / "data.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "data.parquet")
    with pytest.raises(InputError, match=r"row 1.*exactly one label"):
        set_up_data(tmp_path / name, "test")
    assert len(set_up_data(tmp_path / name, "predict").tables["predict"]) == 2


def test_label_names_keep_their_most_frequent_case(tmp_path):
    data = set_up_data(write_labels(tmp_path / "data.csv", ["hum", *["HUM", "Loc"] * 10]))
    assert data.get_label_names(SimpleNamespace(trained=False)) == ["HUM", "Loc"]
    assert match_labels(data, ["loc", "hum"]) == {"HUM": 1, "Loc": 0}  # as a format-1 run saved them


@pytest.mark.parametrize(
    ("names", "model_names", "expected"),
    [
        (["negative", "positive"], ["POSITIVE", "NEGATIVE"], [1, 0]),
        (["neg", "pos"], ["positive", "negative"], [1, 0]),
        (["negative", "positive"], SENTIMENTS, [0, 2]),
        (["1", "2"], ["NEGATIVE", "POSITIVE"], [0, 1]),
        (["0", "2"], ["0", "1", "2"], [0, 2]),
        (["0", "2"], ["a", "b", "c"], None),
        (["0", "1"], SENTIMENTS, None),
        (["0", "1"], ["LABEL_0", "LABEL_1", "LABEL_2"], None),
        (["1", "2", "3"], ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"], None),
        (["bad", "good"], ["NEGATIVE", "POSITIVE"], None),
        (["ham", "spam"], ["LABEL_0", "LABEL_1"], None),
        (["0", "1", "2"], ["LABEL_0", "LABEL_1"], None),
    ],
)
def test_labels_match_a_trained_models_outputs_or_raise(names, model_names, expected):
    classes = Classes(names, ordered=False)
    if expected is None:
        with pytest.raises(InputError, match=r"do not match.*data\.classes"):
            classes.match_outputs(model_names, by_position=False)
    else:
        assert list(classes.match_outputs(model_names, by_position=False).values()) == expected


@pytest.mark.parametrize(
    ("classes", "model_names", "expected"),
    [
        ([1, 0], ["NEGATIVE", "POSITIVE"], {"1": 0, "0": 1}),
        ([1, 0], ["0", "1"], {"1": 0, "0": 1}),
        ([0, "neutral", 1], SENTIMENTS, {"0": 0, "neutral": 1, "1": 2}),
    ],
)
def test_declared_classes_set_the_output_order(tmp_path, classes, model_names, expected):
    data = set_up_data(write_labels(tmp_path / "data.csv", [0, 1] * 10), "test", classes=classes)
    assert match_labels(data, model_names) == expected


@pytest.mark.parametrize("labels", [["No", "Yes"], ["true", "false"], ["0.5", "0.25"], ["02", "01"], ["1", "0"]])
def test_declared_classes_survive_yaml_parsing(tmp_path, labels):
    parser = ArgumentParser()
    parser.add_class_arguments(TextDataModule, "data")
    classes = parser.parse_args([f"--data.classes=[{','.join(labels)}]"]).data.classes
    assert set_up_data(write_labels(tmp_path / "data.csv", labels * 10), classes=classes).classes.names == labels


def test_declared_classes_may_not_contradict_the_models_names(trained):
    with pytest.raises(InputError, match="'positive' at index 0, but it is output 2"):
        match_labels(set_up_data(trained.file, "test", classes=SENTIMENTS[::-1]), SENTIMENTS)


def test_a_rare_class_is_valid_if_the_model_has_it(tmp_path):
    data = set_up_data(write_labels(tmp_path / "data.csv", ["negative", "positive"] * 10 + ["neutral"]), "test")
    assert match_labels(data, SENTIMENTS)["neutral"] == 1
    with pytest.raises(InputError, match="'neutral' occurs once"):
        match_labels(data, ["negative", "positive"])


def test_a_rare_class_keeps_its_output_when_max_train_omits_it(tmp_path):
    path = write_labels(tmp_path / "data.csv", ["a", "b"] * 50 + ["rare"] * 2)
    assert list(set_up_data(path).tables["train"].label).count("rare") == 2
    data = set_up_data(path, max_train=10)
    assert data.classes.names == ["a", "b", "rare"]
    assert data.get_messages() == ["Classes with no training text at data.max_train 10: 1."]


def test_shuffled_labels_are_independent_of_their_texts_in_the_training_split_only(data_file):
    original = set_up_data(data_file).tables
    shuffled = set_up_data(data_file, shuffle_labels=True).tables
    assert original["val"].equals(shuffled["val"])
    assert original["test"].equals(shuffled["test"])
    assert original["train"].text.equals(shuffled["train"].text)
    assert sorted(original["train"].label) == sorted(shuffled["train"].label)
    assert (original["train"].label == shuffled["train"].label).mean() == pytest.approx(0.5, abs=0.08)


def test_english_swaps_are_rejected_for_german_texts(tmp_path, capsys):
    rows = [(f"Diesen Film sollte man unbedingt sehen, sagt Zuschauer {index}.", index % 2) for index in range(20)]
    path = write_csv(tmp_path / "german.csv", rows)
    with pytest.raises(InputError, match=r"set data\.augment"):
        set_up_data(path, augment="gender")
    assert advlens_cli.run(["swap", f"--data.source={path}", "--to=female", f"--run_dir={tmp_path}/swapped"]) == 2
    assert "set --swaps" in capsys.readouterr().err
    swap_file = write_csv(tmp_path / "swaps.csv", [("Zuschauer", "Zuschauerin")], header=("male", "female"))
    assert set_up_data(path, augment=str(swap_file)).tables["train"].text.str.contains("Zuschauerin").mean() == 0.5


def test_bind_leaves_the_model_unchanged(model, tmp_path):
    data = set_up_data(write_labels(tmp_path / "data.csv", ["HAM", "SPAM"] * 10))
    data.stored = SimpleNamespace(table=torch.zeros_like(model.table), provenance={"classes": ["SPAM", "HAM"]})
    label_names = model.label_names
    fingerprint = model.compute_fingerprint()
    data.bind(model)
    assert model.label_names == label_names
    assert model.compute_fingerprint() == fingerprint
    assert data.get_label_names(model) == ["SPAM", "HAM"]
    assert data.get_embedding_matrix(model) is data.stored.table
    assert data.examples("test").labels.tolist() == (data.tables["test"].label == "HAM").astype(int).tolist()


# Splits


@given(st.lists(st.integers(0, 3), min_size=1, max_size=80), st.integers(1, 80))
def test_every_prefix_of_the_order_is_stratified(labels, size):
    order = compute_stratified_order(labels, 0).tolist()
    assert sorted(order) == list(range(len(labels)))
    prefix = [labels[index] for index in order[:size]]
    for label in set(labels):
        assert abs(prefix.count(label) - len(prefix) * labels.count(label) / len(labels)) <= 2


def test_splits_share_no_text_and_ignore_the_training_seed(tmp_path):
    path = write_csv(tmp_path / "twice.csv", generate_reviews(100) * 2)
    data = set_up_data(path)
    torch.manual_seed(5)
    assert get_content(set_up_data(path)) == get_content(data) != get_content(set_up_data(path, split_seed=1))
    train, val, test = (set(data.tables[split].text) for split in ("train", "val", "test"))
    assert not (train & val or train & test or val & test)
    assert data.tables["test"].label.value_counts().tolist() == [20, 20]


def test_copies_that_differ_in_case_or_spacing_stay_in_one_split(trained, tmp_path):
    copies = [(text.upper().replace(" ", " \t").replace(".", " ."), label) for text, label in trained.rows]
    data = set_up_data(write_csv(tmp_path / "copies.csv", trained.rows + copies))
    for split in ("train", "val", "test"):
        assert set(data.tables[split].text.str.extract(r"(\d+)")[0].value_counts()) == {2}


def test_a_single_near_copy_leaves_the_other_rows_in_their_splits(tmp_path):
    rows = [(f"text {index}", index % 2) for index in range(2000)]
    path = write_csv(tmp_path / "data.csv", rows)
    original = set_up_data(path).tables
    original_subset = set_up_data(path, max_test=100).tables["test"]
    line_number = original["train"].index[0]
    near_copy = original["test"].text.iloc[0].upper()
    rows[line_number - 2] = (near_copy, rows[line_number - 2][1])
    write_csv(path, rows)
    tables = set_up_data(path).tables
    assert set(tables["test"].text) == {*original["test"].text, near_copy}
    assert tables["train"].equals(original["train"].drop(line_number))
    assert set_up_data(path, max_test=100).tables["test"].equals(original_subset)


def test_fingerprints_equal_those_of_format_1(tmp_path):
    path = write_labels(tmp_path / "data.csv", ["HUM", "Loc", "n/a"] * 30)
    assert (
        set_up_data(path, max_test=5).describe()["fingerprint"] == "686a0a72c279514f7379ccca2bb83841"
    )  # computed by commit 85e8cf7


def test_an_unlabelled_test_split_is_never_scored_and_shared_texts_are_counted(tmp_path):
    rows = [(text, int(label == "positive")) for text, label in generate_reviews(60)]
    write_csv(tmp_path / "train.csv", rows[:40])
    write_csv(tmp_path / "validation.csv", rows[40:] + rows[:10])
    (tmp_path / "test.jsonl").write_text(json.dumps({"text": "unseen", "label": -1}))
    data = set_up_data(tmp_path)
    description = data.describe()
    assert description["classes"] == ["0", "1"]
    assert description["unlabelled"] == 1
    assert description["sizes"] == {"train": 36, "val": 4, "test": 30}
    shared_texts = {text for text, _ in rows[:10]} & set(data.tables["train"].text)
    assert description["test_texts_in_train"] == len(shared_texts) > 0
    with pytest.raises(InputError, match=r"has no labels: set data\.test_split"):
        set_up_data(tmp_path, test_split="test.jsonl")


@pytest.mark.parametrize(
    "name", ["test_set.csv", "imdbTest.csv", "holdout.csv", "validation_matched.csv", "prueba.csv"]
)
def test_a_file_that_may_be_the_test_split_is_never_ignored(tmp_path, name):
    write_csv(tmp_path / "train.csv", ROWS[7:])
    write_csv(tmp_path / name, ROWS[:7])
    with pytest.raises(InputError, match=rf"data\.test_split.*{name}"):
        set_up_data(tmp_path)
    for test_split in (name, name.removesuffix(".csv")):
        assert list(set_up_data(tmp_path, test_split=test_split).tables["test"].text) == list(FRAME.text[:7])


def test_a_test_file_with_another_label_column_is_not_treated_as_unlabelled(tmp_path):
    write_csv(tmp_path / "train.csv", ROWS)
    write_csv(tmp_path / "test.csv", ROWS[:7], header=("text", "stars"))
    with pytest.raises(InputError, match=r"stars.*data\.test_split"):
        set_up_data(tmp_path)
    write_csv(tmp_path / "test.csv", [("unseen", 1)], header=("text", "id"))
    assert set_up_data(tmp_path).describe()["unlabelled"] == 1


def test_shards_are_concatenated_and_must_be_complete(tmp_path):
    FRAME[:20].to_parquet(tmp_path / "train-00000-of-00002.parquet")
    FRAME[36:].to_excel(tmp_path / "test.xlsx")
    with pytest.raises(InputError, match="missing shards"):
        set_up_data(tmp_path)
    FRAME[20:36].to_parquet(tmp_path / "train-00001-of-00002.parquet")
    tables = set_up_data(tmp_path).tables
    assert sorted([*tables["train"].text, *tables["val"].text]) == sorted(FRAME.text[:36])
    assert list(tables["test"].text) == list(FRAME.text[36:])


def test_mnli_needs_its_test_split_named(monkeypatch):
    class_names = ["yes", "no"]
    splits = {
        "train": create_dataset([0, 1] * 10, class_names),
        "validation_matched": create_dataset([0, 1, 1], class_names),
        "validation_mismatched": create_dataset([0, 1, 1, 0, 0], class_names),
        "test_matched": create_dataset([-1], class_names),
    }
    monkeypatch.setattr(datasets, "load_dataset", lambda *_: splits)
    with pytest.raises(InputError, match=r"data\.test_split.*validation_matched"):
        set_up_data("someone/mnli")
    assert len(set_up_data("someone/mnli", test_split="validation_matched").tables["test"]) == 3
    data = set_up_data("someone/mnli", validation_split="validation_matched", test_split="validation_mismatched")
    assert data.describe()["sizes"] == {"train": 20, "val": 3, "test": 5}
    with pytest.raises(InputError, match=r"data\.test_split is 'dev'"):
        set_up_data("someone/mnli", test_split="dev")


# Training hashes


def test_the_text_hash_is_stable_and_distinguishes_pairs():
    assert hash_text("Un  CAFE\u0301\r\n") == hash_text("un café") == "1676be917384ea53"
    assert len({hash_text(("a", "bc")), hash_text(("ab", "c")), hash_text("a\nbc")}) == 3


@pytest.mark.parametrize("edit", ["append", "sort", "line_endings", "upper_case", "split_seed"])
@pytest.mark.parametrize("use_whole_file", [False, True])
def test_training_texts_are_excluded_from_an_edited_training_file(trained, tmp_path, edit, use_whole_file):
    header, *lines = trained.file.read_bytes().decode().splitlines(keepends=True)
    contents = {
        "append": [*lines, "A new review.,positive\n"],
        "sort": sorted(lines),
        "line_endings": [line.replace("\r", "") for line in lines],
        "upper_case": map(str.upper, reversed(lines)),
        "split_seed": lines,
    }
    path = tmp_path / "edited.csv"
    path.write_bytes("".join([header, *contents[edit]]).encode())
    options = {"stage": "test", "split_seed": int(edit == "split_seed"), "use_whole_file": use_whole_file}
    data = set_up_data(path, models=[trained.run], **options)
    options["use_whole_file"] = use_whole_file and edit != "split_seed"
    unfiltered_texts = set(set_up_data(path, **options).tables["test"].text.str.lower())
    training_texts = set(trained.data.tables["train"].text.str.lower())
    assert set(data.tables["test"].text.str.lower()) == unfiltered_texts - training_texts
    excluded_count = len(unfiltered_texts & training_texts)
    assert data.describe()["excluded_training_texts"] == excluded_count
    if use_whole_file or edit != "line_endings":
        assert data.get_messages() == [
            f"Texts that the model was trained on, left out of the test split: {excluded_count}."
        ]


def test_the_test_command_scores_no_training_text(standard_run, data_file, tmp_path, capsys):
    path = tmp_path / "sorted.csv"
    pd.read_csv(data_file).sort_values("text").to_csv(path, index=False)
    model_copy = shutil.copytree(standard_run / "model", tmp_path / "copy")
    assert run_command("test", tmp_path / "run", path, f"--model.name={model_copy}") == 0
    run = Run(tmp_path / "run")
    test_texts = pd.read_csv(path).text
    is_training_text = test_texts.isin(set_up_data(data_file).tables["train"].text)
    assert len(run.table("predictions")) == (~is_training_text).sum() < len(test_texts) / 2
    assert f"left out of the test split: {is_training_text.sum()}." in capsys.readouterr().out


def test_an_unchanged_training_file_keeps_its_test_split(trained):
    data = set_up_data(trained.file, "test", [trained.run], use_whole_file=True)
    assert data.describe() == trained.data.describe()
    assert data.get_messages() == []


def test_max_test_is_filled_with_unseen_texts(trained):
    data = set_up_data(trained.file, "test", [trained.run], test_share=0.9, max_test=15)
    assert len(set(data.tables["test"].text) - set(trained.data.tables["train"].text)) == 15


def test_hashes_are_in_the_run_a_copied_model_and_a_copied_checkpoint(trained, tmp_path):
    model_copy = shutil.copytree(trained.run / "model", tmp_path / "copy")
    checkpoint_copy = shutil.copy(trained.run / "checkpoints" / "last.ckpt", tmp_path)
    expected = set(map(hash_text, trained.data.tables["train"].text))
    for name in (trained.run, trained.run / "model", model_copy, checkpoint_copy):
        assert load_training_hashes(name).hashes == expected
    assert load_training_hashes("someone/model").hashes == set()


def test_a_fine_tuned_run_inherits_hashes_and_resumes_with_the_same_splits(trained, tmp_path):
    write_csv(tmp_path / "train.csv", ROWS)
    write_csv(tmp_path / "test.csv", [row for row in trained.rows if row[1] != "neutral"] + ROWS)
    data = set_up_data(tmp_path, models=[trained.run])
    assert not set(data.tables["test"].text) & set(trained.data.tables["train"].text)
    run = save_run(tmp_path / "run", data)
    training_texts = [*trained.data.tables["train"].text, *data.tables["train"].text]
    assert load_training_hashes(run).hashes == set(map(hash_text, training_texts))
    assert set_up_data(tmp_path, models=[trained.run, run / "checkpoints" / "last.ckpt"]).describe() == data.describe()


def test_a_source_of_only_training_texts_is_rejected_except_by_predict(trained, tmp_path):
    trained.data.tables["train"].to_csv(tmp_path / "test.csv")
    with pytest.raises(InputError, match="trained on every text"):
        set_up_data(tmp_path, "test", [trained.run])
    assert len(set_up_data(tmp_path, "predict", [trained.run]).tables["predict"]) == len(trained.data.tables["train"])


@pytest.mark.parametrize("name", ["", "model", "checkpoints/last.ckpt"])
def test_the_overlap_with_a_format_1_run_is_unknown(trained, tmp_path, name):
    data = set_up_data(trained.file, models=[ROOT / "tests" / "data" / "format-1" / name])
    assert "unknown" in data.get_messages()[0]
    assert data.describe()["test_texts_in_train"] is None
    assert not load_training_hashes(save_run(tmp_path, data)).complete


# Tokens and batches


def test_cached_tokens_equal_uncached_tokens(model):
    pairs = generate_reviews(1200)
    expected = model.tokenize(pairs)
    for _ in range(2):
        cached = tokenize_cached(model.tokenizer, pairs)
        for name in ("ids", "type_ids", "editable"):
            assert torch.equal(getattr(cached, name), getattr(expected, name))
        assert torch.equal(cached.packing.lengths, expected.packing.lengths)


def test_concurrent_callers_fill_the_token_cache_once(model):
    texts = [f"concurrent {index}" for index in range(1000)]
    expected = model.tokenize(texts)

    class SlowTokenizer:
        fingerprint = model.tokenizer.fingerprint
        pack = model.tokenizer.pack
        call_count = 0

        def __call__(self, _):
            self.call_count += 1
            time.sleep(0.2)  # the other callers also miss the cache
            return expected

    tokenizer = SlowTokenizer()
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(tokenize_cached, [tokenizer] * 4, [texts] * 4))
    assert tokenizer.call_count == 1
    assert all(torch.equal(tokens.ids, expected.ids) for tokens in results)


def test_indexing_and_sampling_examples_keeps_their_embeddings(model):
    examples = model.create_examples(["good", "a very dull film", "not bad"], [1, 0, 1])
    examples = replace(examples, embeddings=model.embed(examples.tokens))
    for subset in (examples[torch.tensor([2, 0])], examples.sample(2)):
        assert len(subset) == 2
        assert torch.equal(subset.embeddings, model.embed(model.tokenize(subset.texts)))


def test_ranks_divide_each_batch_and_see_every_text_once(model, data_file):
    data = set_up_data(data_file)
    data.bind(model)
    examples = data.examples("train")

    def list_batches(rank, world_size):
        return [batch.rows.tolist() for batch in create_training_loader(examples, 32, 0, rank, world_size)]

    rows = []
    for batch, first, second in zip(list_batches(0, 1), list_batches(0, 2), list_batches(1, 2), strict=True):
        assert sorted(batch) == sorted(first + second)
        rows.extend(batch)
    assert sorted(rows) == list(range(len(examples)))
