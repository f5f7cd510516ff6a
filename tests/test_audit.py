import copy
import gzip
import os
import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import advlens
from advlens.audit.inputs import convert_inputs
from advlens.audit.selection import describe_options
from advlens.data.training_hashes import TrainingHashes, hash_text
from advlens.measurements.defaults import DEFAULT_MEASUREMENTS
from advlens.measurements.projection import ProjectionMeasurement
from advlens.results.labels import format_name
from callbacks import BUILT_IN
from datamodules import TextDataModule
from tests.samples import ROOT, TINY, generate_reviews, run_command, write_csv
from tests.tiny_models import create_tiny_model, create_tiny_tokenizer, save_tiny_model

CLASSES = ["negative", "neutral", "positive"]
ADJECTIVES = ["awful", "dull", "fine", "good", "long", "moving"]
TEXTS = [f"the {noun} was {word}" for noun in ("film", "plot", "tale", "it") for word in ADJECTIVES]
LABELS = CLASSES * 8
FRAME = pd.DataFrame({"text": TEXTS, "label": LABELS})


def select_options(*names):
    return {name: {"samples": 0} for name in DEFAULT_MEASUREMENTS if name not in ("accuracy", *names)}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    hf = create_tiny_model("bert", id2label=dict(enumerate(CLASSES)))
    return save_tiny_model(tmp_path_factory.mktemp("model"), hf)


@pytest.fixture(scope="module")
def tiny_model(model_directory):
    return advlens.Classifier.load(model_directory, device="cpu")


def bind_data(model, source, stage="test", **options):
    data = TextDataModule(str(source), **options)
    data.exclude_training_texts([], use_whole_file=True)
    data.allow_unlabelled_data()
    data.setup(stage)
    data.bind(model)
    return data


def write_frame(path, frame):
    frame.to_csv(path, index=False)
    return path


def test_the_commands_run_the_default_measurements():
    assert list(BUILT_IN) == list(DEFAULT_MEASUREMENTS)
    for name, probe_class in BUILT_IN.items():
        assert probe_class.measure is DEFAULT_MEASUREMENTS[name].measure


# Files


@pytest.mark.parametrize(("stage", "split"), [("test", "test"), ("validate", "val")])
def test_all_of_a_source_without_splits_is_scored(tiny_model, tmp_path, stage, split):
    for source in (write_frame(tmp_path / "train.csv", FRAME), tmp_path):
        data = bind_data(tiny_model, source, stage)
        assert data.examples(split).texts == TEXTS
        assert data.examples(split).labels.tolist() == [0, 1, 2] * 8
        assert data.get_fit_data(split) == "folds"


def test_a_source_keeps_its_own_splits(tiny_model, tmp_path):
    write_frame(tmp_path / "train.csv", FRAME[:15])
    write_frame(tmp_path / "test.csv", FRAME[15:])
    write_frame(tmp_path / "new.csv", FRAME[["text"]][20:])
    data = bind_data(tiny_model, tmp_path)
    assert data.examples("test").texts == TEXTS[15:]
    assert data.get_fit_data("test") == "train"
    data = bind_data(tiny_model, tmp_path, test_split="new")
    assert data.examples("test").labels_are_predictions
    assert not data.examples("train").labels_are_predictions


def test_a_text_file_has_one_text_per_line(tiny_model, tmp_path):
    lines = ['"A film, and a tale', "text", "line\N{LINE SEPARATOR}separator", "NA", "😀\tone tab"]
    path = tmp_path / "lines.txt.gz"
    path.write_bytes(gzip.compress(("\ufeff" + "\r\n \r\n".join(lines)).encode()))
    examples = bind_data(tiny_model, path).examples("test")
    assert examples.texts == lines
    assert examples.labels_are_predictions
    with pytest.raises(advlens.InputError, match="has no labels"):
        TextDataModule(str(path)).setup("fit")


@pytest.mark.parametrize("content", ["good\t1\nbad\t0\n", "text,label\ngood,1\n", "Sentence\ngood\n"])
def test_a_table_in_a_text_file_is_rejected(tiny_model, tmp_path, content):
    path = tmp_path / "table.txt"
    path.write_text(content)
    with pytest.raises(advlens.InputError, match=r"rename it to \.tsv"):
        bind_data(tiny_model, path)
    assert bind_data(tiny_model, path, column_names=["text"]).examples("test").texts == content.splitlines()


@pytest.mark.parametrize(
    "column", [{"polarity": [0, 1, 2] * 8}, {"lable": TEXTS}, {"label_id": [0, 1] * 12}, {"y": "Positive"}, {"y": 1}]
)
def test_an_unrecognised_label_column_is_an_error(tiny_model, tmp_path, column):
    path = write_frame(tmp_path / "texts.csv", FRAME[["text"]].assign(**column))
    with pytest.raises(advlens.InputError, match=f"{next(iter(column))!r} may be one"):
        bind_data(tiny_model, path)
    assert bind_data(tiny_model, path, ignore_labels=True).examples("test").labels_are_predictions
    with pytest.raises(advlens.InputError, match="has no column 'stars'"):
        bind_data(tiny_model, path, label_column="stars")


def test_other_columns_are_not_taken_for_labels(tiny_model, tmp_path):
    frame = FRAME[["text"]].assign(id=range(24), author=ADJECTIVES * 4, site="web", sex=["f", "m"] * 12)
    data = bind_data(tiny_model, write_frame(tmp_path / "texts.csv", frame), group_column="sex")
    assert data.examples("test").labels_are_predictions
    assert data.get_messages()[0].endswith("not read as labels: ['author', 'site'].")


def test_a_partly_labelled_file_scores_its_labelled_rows(tiny_model, tmp_path):
    path = write_frame(tmp_path / "texts.csv", FRAME.assign(label=LABELS[:9] + [""] * 15))
    data = bind_data(tiny_model, path)
    assert data.examples("test").texts == TEXTS[:9]
    assert data.get_messages()[0] == "Rows without a label, left out: 15."
    assert "data.ignore_labels" in data.get_messages()[1]
    assert bind_data(tiny_model, path, ignore_labels=True).examples("test").texts == TEXTS
    assert bind_data(tiny_model, write_frame(path, FRAME.assign(label=""))).examples("test").labels_are_predictions
    with pytest.raises(advlens.InputError, match="has no labels"):
        bind_data(tiny_model, path, label_column="label")


def test_groups_stay_with_their_texts_through_subsets_and_the_token_cache(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("datamodules.cache.MIN_CACHED_TEXT_COUNT", 1)
    frame = FRAME.assign(Age=[1.0, 2.0, None, 2.0] * 6, sex=["F", "m", "f", "F"] * 6)
    path = write_frame(tmp_path / "texts.csv", frame)
    for column, names in {"age": ["1", "2", None, "2"], "sex": ["F", "m", "F", "F"]}.items():
        sample = bind_data(tiny_model, path, group_column=column, max_test=15).examples("test").sample(10)
        assert sample.groups == [names[TEXTS.index(text) % 4] for text in sample.texts]
    assert bind_data(tiny_model, path).examples("test").groups is None
    for column, message in {
        "race": "data.group_column is 'race', but .* has the columns",
        "text": "text column",
    }.items():
        with pytest.raises(advlens.InputError, match=message):
            bind_data(tiny_model, path, group_column=column)


def test_a_fit_source_is_fitted_on_and_never_scored(tiny_model, tmp_path):
    scored_path = write_frame(tmp_path / "scored.csv", FRAME[:12])
    fit_path = write_frame(tmp_path / "fit.csv", FRAME.assign(label=[0, 1, 2] * 8)[9:])
    data = bind_data(tiny_model, scored_path, fit_source=str(fit_path))
    assert data.examples("test").texts == TEXTS[:12]
    assert data.get_fit_data("test") == "fit_source"
    fitted = advlens.Evaluation(tiny_model, data.examples("test"), lambda: data.examples("train")).training_examples()
    assert dict(zip(fitted.texts, fitted.labels.tolist(), strict=True)) == dict(
        zip(TEXTS[12:], [0, 1, 2] * 4, strict=True)
    )
    assert bind_data(tiny_model, scored_path, fit_source=str(scored_path)).get_fit_data("test") == "folds"
    with pytest.raises(advlens.InputError, match=r"data\.fit_source: there is no file"):
        bind_data(tiny_model, scored_path, fit_source=str(tmp_path / "missing.csv"))
    with pytest.raises(advlens.InputError, match=r"data\.fit_source is for `test`"):
        TextDataModule(str(scored_path), fit_source=str(fit_path)).setup("fit")


# Arguments


def test_every_kind_of_column_gives_the_same_examples(tiny_model):
    indexed = FRAME.set_axis([7] * 12 + list("abcdefghijkl"))
    reversed_classes = datasets.ClassLabel(names=CLASSES[::-1])
    dataset = datasets.Dataset.from_dict({"text": TEXTS, "label": [2, 1, 0] * 8}).cast_column("label", reversed_classes)
    for texts, labels in [
        (np.array(TEXTS), np.array([0.0, 1.0, 2.0] * 8)),
        (indexed.text, indexed.label.astype("category")),
        (iter(TEXTS), torch.tensor([0, 1, 2] * 8)),
        (FRAME[["text"]], ["NEG", "neu", "pos"] * 8),
        (tuple(TEXTS), [1, 2, 3] * 8),
        (dataset["text"], dataset["label"]),
    ]:
        examples = convert_inputs(tiny_model, texts, labels).examples
        assert examples.texts == TEXTS
        assert examples.labels.tolist() == [0, 1, 2] * 8
    pairs = list(zip(TEXTS, LABELS, strict=True))
    for texts in (FRAME, FRAME.to_numpy(), list(map(list, pairs))):
        assert convert_inputs(tiny_model, texts, None).examples.texts == pairs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"texts": "a film"}, "texts must be a list"),
        ({"texts": []}, "texts has no text"),
        ({"texts": ["a", 3]}, r"texts\[1\] is 3"),
        ({"texts": ["a", ("a", "b")]}, "both single texts and sentence pairs"),
        ({"labels": LABELS[1:]}, "24 texts, but labels has 23"),
        ({"labels": ["spam", "ham"] * 12}, "not one of the model's"),
        ({"labels": [-1, 0, 1] * 8}, "not one of the model's"),
        ({"labels": np.eye(24)}, r"labels\[0\]"),
        ({"texts": FRAME.text, "labels": FRAME.label.sort_values()}, "in another order"),
        ({"groups": ["f"]}, "groups has 1"),
        ({"fit_labels": LABELS}, "fit_labels needs fit_texts"),
        ({"options": {"robust": {}}}, "choose from accuracy"),
        ({"options": {"robustness": {"epsilon": 1}}}, "choose from eps"),
        ({"options": {"projection": {"ks": [33]}}}, r"probes\.projection\.ks"),
        ({"probes": [ProjectionMeasurement]}, "instances of"),
        ({"probes": [ProjectionMeasurement(), ProjectionMeasurement()]}, "two probes"),
        ({"model": torch.nn.Linear(1, 1)}, r"pass advlens\.Classifier"),
        ({"run_dir": ROOT / "docs"}, "not an empty directory"),
    ],
)
def test_a_wrong_argument_is_named(tiny_model, tmp_path, arguments, message):
    with pytest.raises(advlens.InputError, match=message):
        advlens.audit_model(**{"model": tiny_model, "texts": TEXTS, "run_dir": tmp_path / "run"} | arguments)
    assert not (tmp_path / "run").exists()


def test_rows_are_input_indices_when_texts_are_left_out(tmp_path, capsys):
    directory = save_tiny_model(tmp_path / "model", create_tiny_model("bert"))
    TrainingHashes(frozenset({hash_text(TEXTS[3].upper())})).save(directory)
    texts = [" ", None, *TEXTS[2:8]]
    run = advlens.audit_model(directory, texts, [0, 1, None, 0, 1, 2, 0, 1], options=select_options())
    predictions = run.table("predictions").sort_values("row")
    assert predictions.row.tolist() == [4, 5, 6, 7]
    assert predictions.label.tolist() == [1, 2, 0, 1]
    expected_logits = advlens.Classifier.load(directory).logits(texts[4:])
    assert predictions.confidence.tolist() == pytest.approx(expected_logits.softmax(1).amax(1).tolist(), abs=1e-5)
    assert [run.info["data"][key] for key in ("empty_texts", "unlabelled", "excluded_training_texts")] == [2, 1, 1]
    assert "Texts that the model was trained on, left out: 1." in capsys.readouterr().out


class FailingMeasurement(advlens.Measurement):
    def measure(self, evaluation):
        raise ZeroDivisionError


def test_the_config_has_the_options_of_a_probe_that_replaces_a_default():
    options = describe_options({}, [DEFAULT_MEASUREMENTS["robustness"](eps=0.01, samples=7)])["robustness"]
    assert (options["attack"]["init_args"]["eps"], options["samples"]) == (0.01, 7)
    assert "eps" not in options


def test_a_failed_audit_leaves_nothing(tiny_model, tmp_path):
    with pytest.raises(ZeroDivisionError, match="FailingMeasurement"):
        advlens.audit_model(
            tiny_model, TEXTS, options=select_options(), probes=[FailingMeasurement()], run_dir=tmp_path
        )
    assert list(tmp_path.iterdir()) == []


# Whole audits


def require_model_unchanged(dtype, options, directory):
    hf = create_tiny_model("bert").to(dtype).train()
    hf.bert.embeddings.eval().requires_grad_(False)
    original = copy.deepcopy(hf)
    random_state = torch.get_rng_state()
    model = advlens.Classifier(hf, create_tiny_tokenizer())
    run = advlens.audit_model(model, TEXTS[:8], options=options, run_dir=directory, verbose=False)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [module.training for module in hf.modules()] == [module.training for module in original.modules()]
    for weight, expected in zip(hf.parameters(), original.parameters(), strict=True):
        assert (weight.dtype, weight.requires_grad, weight.grad) == (dtype, expected.requires_grad, None)
        assert torch.equal(weight, expected)
    expected_logits = original.eval()(**create_tiny_tokenizer()(TEXTS[:8], return_tensors="pt")).logits.float()
    confidences = run.table("predictions").sort_values("row").confidence
    assert confidences.tolist() == pytest.approx(expected_logits.softmax(1).amax(1).tolist(), abs=0.03)
    return run


def test_a_model_in_train_mode_is_left_as_it_was(tmp_path, capsys):
    require_model_unchanged(torch.float32, select_options("subspace"), tmp_path)
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_model_in_half_precision_is_left_as_it_was(tmp_path, dtype):
    run = require_model_unchanged(dtype, None, tmp_path)
    assert {"robust_accuracy", "subspace/effective_rank", "attribution/margin_fall"} <= set(run.scalars)


def require_same_results(first, second):
    assert first.metrics == pytest.approx(second.metrics, abs=1e-6)
    assert first.split_fingerprint == second.split_fingerprint
    assert first.info["data"]["notes"] == second.info["data"]["notes"]
    assert list(first.sections) == list(second.sections)


def test_the_command_and_the_library_score_every_unlabelled_text_alike(model_directory, tmp_path, capsys):
    path = tmp_path / "texts.txt"
    path.write_text("\n".join(TEXTS))
    arguments = [f"--model.name={model_directory}", "--probes.projection.ks=[2]"]
    assert run_command("test", tmp_path / "command", path, *arguments, config="probe", probes=["projection"]) == 0
    assert "attacks start from the model's predictions" in capsys.readouterr().out
    options = select_options("projection") | {"projection": {"ks": [2]}}
    run = advlens.audit_model(model_directory, TEXTS, options=options, run_dir=tmp_path / "library")
    require_same_results(run, advlens.Run(tmp_path / "command"))
    assert set(run.table("projection").n) == {len(TEXTS)}
    assert not {"accuracy", "f1", "auc"} & set(run.scalars)
    assert "attacks start from the model" in (run.path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("has_labels", [True, False])
def test_every_default_probe_gives_the_same_results_in_both(tmp_path, has_labels):
    torch.manual_seed(0)
    hf = transformers.AutoModelForSequenceClassification.from_pretrained(TINY, id2label={0: "negative", 1: "positive"})
    hf.save_pretrained(tmp_path / "model")
    transformers.AutoTokenizer.from_pretrained(TINY).save_pretrained(tmp_path / "model")
    frame = pd.DataFrame(generate_reviews(20), columns=["text", "label"])
    frame["subject"] = frame.text.str.split().str[0]
    arguments = [f"--model.name={tmp_path / 'model'}", "--data.group_column=subject"]
    fit_texts = None
    if has_labels:
        fit_texts = [text for text, _ in generate_reviews(12, seed=1)]
        arguments.append(f"--data.fit_source={write_csv(tmp_path / 'fit.csv', zip(fit_texts), header=['text'])}")
    else:
        del frame["label"]
    path = write_frame(tmp_path / "texts.csv", frame)
    assert run_command("test", tmp_path / "command", path, *arguments, config="probe", probes=True) == 0
    run = advlens.audit_model(
        tmp_path / "model",
        frame.text,
        frame.get("label"),
        groups=frame.subject,
        fit_texts=fit_texts,
        run_dir=tmp_path / "run",
    )
    require_same_results(run, advlens.Run(tmp_path / "command"))
    for section in run.sections.values():
        sentences = [section.summary, *section.notes, *section.warnings, *section.paired]
        sentences += [finding.claim for finding in section.findings]
        sentences += [format_name(name, section.labels) for name in section.scalars]
        assert "could score" not in str(sentences), f"{section.id} does not support cross-fitting"
        if not has_labels:
            for sentence in sentences:
                assert "accuracy" not in sentence.lower() or "labels" in sentence  # which says that none is known


@pytest.mark.slow
def test_an_audit_imports_no_lightning_and_writes_nothing_to_the_working_directory(model_directory, tmp_path):
    script = (
        f"import advlens, sys; run = advlens.audit_model({str(model_directory)!r}, ['a good film'], verbose=False);"
        "assert not {'lightning', 'wandb'} & set(sys.modules); assert (run.path / 'report.html').is_file()"
    )
    (tmp_path / "work").mkdir()
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "work", env=environment, check=True)
    assert list((tmp_path / "work").iterdir()) == []
