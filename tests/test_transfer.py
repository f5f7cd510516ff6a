"""Transfer of adversarial texts between the models of stored runs."""

import json
import random
import shutil

import pytest
import torch
import yaml

import advlens
from advlens.runs.section import Section
from advlens.runs.writer import RunWriter
from advlens.statistics import estimate_binomial_rate
from advlens.words import Recipe
from advlens.words.results import build_attack_result
from advlens.words.transfer import compute_transfer_matrix
from tests.samples import ROOT, WORDS, run_command, run_fit
from tests.stored_runs import DATA_DIRECTORY
from tests.test_word_searches import NO_CONSTRAINTS, SYNONYMS, Synonyms
from tests.tiny_models import create_tiny_model, create_tiny_tokenizer, save_tiny_model

NAMES = ["sports", "world", "business"]
ORDER = [2, 0, 1]
PERMUTED_NAMES = [NAMES[index] for index in ORDER]
PLACEHOLDERS = ["LABEL_0", "LABEL_1", "LABEL_2"]
_generator = random.Random(0)
TEXTS = [" ".join(_generator.choices([*SYNONYMS, "the"], k=6)) for _ in range(40)]


def create_model(names=NAMES, order=(0, 1, 2), noise=0.0):
    """Return the same tiny model each time, with its outputs in `order` and `noise` on its head."""
    hf = create_tiny_model("bert", initializer_range=0.5)
    with torch.no_grad():
        hf.classifier.weight.copy_(hf.classifier.weight[list(order)] + noise * torch.randn_like(hf.classifier.weight))
    hf.config.id2label = dict(enumerate(names))
    hf.config.label2id = {name: index for index, name in enumerate(names)}
    return hf


def write_run(path, hf, *, texts=None, classes=NAMES, declared=False, targets=(None,), **config):
    """Store a run of `hf` with an attack on `texts` for each of `targets`. Return it and the last one's successes."""
    model_path = save_tiny_model(path.with_name(f"{path.name}-model"), hf)
    config["model"] = {"init_args": {"name": str(model_path)}}
    config["data"] = {"classes": classes if declared else None}
    writer = RunWriter(path, yaml.safe_dump(config), command="attack", data={"classes": classes})
    results = []
    model = advlens.Classifier(hf, create_tiny_tokenizer())
    for target in targets if texts else ():
        recipe = Recipe(Synonyms(), constraints=NO_CONSTRAINTS, max_word_fraction=1.0, target=target, name="Synonyms")
        results = recipe(model, texts, model.logits(texts).argmax(1))
        result = build_attack_result(recipe, results, range(len(texts)), model.label_names)
        result = advlens.Result(tables={"attacks": result.tables["attacks"]}, paired=result.paired)
        writer.write_result(Section(f"Attack {target}"), result.add_prefix(f"{target}_" if target else ""), "test/")
    writer.finish()
    return advlens.Run(path), [result for result in results if result.outcome == "success"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("transfer") / "source", create_model(), texts=TEXTS)[0]


def predict_classes(hf, texts):
    tokenizer = create_tiny_tokenizer()
    return [int(hf(**tokenizer([text], return_tensors="pt")).logits.argmax()) for text in texts]


@pytest.mark.parametrize("target_class", [None, "world"])
@pytest.mark.parametrize("are_pairs", [False, True], ids=["single", "pairs"])
def test_a_rate_counts_only_texts_whose_original_the_other_model_classifies_correctly(
    tmp_path, are_pairs, target_class
):
    texts = [f"{text}\nit was\n{text}" for text in TEXTS]
    if are_pairs:
        texts = [(f"it\nwas {text}", f"a\n{text}") for text in TEXTS]
    run, successes = write_run(tmp_path / "first", create_model(), texts=texts, targets=[target_class])
    other_model = create_model(noise=0.3)
    transfer = compute_transfer_matrix([run, write_run(tmp_path / "second", other_model)[0]])

    clean_predictions = predict_classes(other_model, [result.original for result in successes])
    counted = [result for result, clean in zip(successes, clean_predictions, strict=True) if clean == result.label]
    transferred_count = 0
    for result in counted:
        (prediction,) = predict_classes(other_model, [result.adversarial])
        transferred_count += prediction == 1 if target_class else prediction != result.label
    assert 0 < transferred_count < len(counted) < len(successes)
    expected = estimate_binomial_rate(transferred_count, len(counted))

    control, cell = transfer.table.itertuples()
    assert (control.is_control, control.n, control.transfer_rate) == (True, len(successes), 1)
    assert (cell.is_control, cell.n, cell.misclassified_count) == (False, expected.n, len(successes) - expected.n)
    assert (cell.transfer_rate, cell.transfer_rate_low, cell.transfer_rate_high) == (
        expected.value,
        expected.low,
        expected.high,
    )
    assert transfer.format_matrix().loc[0, "second"].startswith(f"{expected.value:.1%} ({expected.low:.1%} to ")
    assert not transfer.warnings


@pytest.mark.parametrize(
    ("names", "classes", "declared"),
    [
        ([name.upper() for name in PERMUTED_NAMES], NAMES, False),
        (PLACEHOLDERS, PERMUTED_NAMES, True),
        (PERMUTED_NAMES, ["0", "1", "2"], False),
    ],
    ids=["by_name", "by_declared_classes", "other_data"],
)
def test_the_order_of_a_models_outputs_does_not_matter(source, tmp_path, names, classes, declared):
    model = create_model(names, ORDER)
    permuted, _ = write_run(tmp_path / "permuted", model, texts=TEXTS, classes=classes, declared=declared)
    table = compute_transfer_matrix([source, permuted]).table
    assert list(table.target) == ["source", "permuted"] * 2
    assert list(table.transfer_rate) == [1] * 4
    assert list(table.n) == list(table.success_count)


def test_placeholder_names_do_not_match_unrelated_classes(tmp_path):
    first, _ = write_run(tmp_path / "first", create_model(PLACEHOLDERS), texts=TEXTS, declared=True)
    second, _ = write_run(
        tmp_path / "second", create_model(PLACEHOLDERS), classes=["ham", "spam", "junk"], declared=True
    )
    transfer = compute_transfer_matrix([first, second])
    assert transfer.format_matrix().loc[0, "second"] == "–"
    assert "do not match" in transfer.warnings[0]


def test_each_attack_of_a_run_has_a_row(source, tmp_path):
    run, _ = write_run(tmp_path / "run", create_model(), texts=TEXTS, targets=[None, "world"])
    expected = ["source (Synonyms)", "run (Synonyms)", "run (Synonyms (world))"]
    assert list(compute_transfer_matrix([source, run]).format_matrix()["adversarial texts of"]) == expected


def test_a_run_without_its_model_is_only_a_source(source, tmp_path):
    run, _ = write_run(tmp_path / "run", create_model(PERMUTED_NAMES, ORDER), texts=TEXTS)
    shutil.rmtree(tmp_path / "run-model")
    transfer = compute_transfer_matrix([source, run])
    assert list(transfer.table.transfer_rate.fillna(-1)) == [1, -1, 1, -1]
    (warning,) = transfer.warnings
    assert warning.startswith("The model of run is not available")


def test_the_control_detects_a_replaced_model(source, tmp_path):
    run, _ = write_run(tmp_path / "run", create_model(), texts=TEXTS)
    save_tiny_model(tmp_path / "run-model", create_model(noise=1.0))
    (warning,) = compute_transfer_matrix([source, run]).warnings
    assert warning.startswith("The control failed: the model of run reproduces")


def test_a_runs_checkpoint_replaces_the_weights_of_its_model(source, tmp_path):
    weights = {f"classifier.hf.{name}": weight for name, weight in create_model().state_dict().items()}
    torch.save({"classifier": [32, NAMES], "state_dict": weights}, tmp_path / "last.ckpt")
    run, _ = write_run(tmp_path / "run", create_model(PLACEHOLDERS, noise=1.0), ckpt_path="last.ckpt")
    table = compute_transfer_matrix([source, run]).table
    assert list(table.transfer_rate) == [1, 1]
    assert list(table.n) == list(table.success_count)


def test_a_format_1_run_is_a_source(tmp_path):
    stored_run = advlens.Run(shutil.copytree(DATA_DIRECTORY / "format-1-probes", tmp_path / "stored"))
    attacks_path = stored_run.path / "results" / "attacks.csv"
    attacks_path.write_text(attacks_path.read_text().replace(",failed,", ",success,", 4))
    classes = stored_run.info["data"]["classes"]
    hf = create_tiny_model("bert", num_labels=len(classes))
    run, _ = write_run(tmp_path / "run", hf, classes=classes, declared=True)
    _, cell = compute_transfer_matrix([stored_run, run]).table.itertuples()
    assert cell.n + cell.misclassified_count == 4


def test_runs_that_give_no_matrix_are_rejected(source, tmp_path):
    first, _ = write_run(tmp_path / "first", create_model())
    second, _ = write_run(tmp_path / "second", create_model())
    with pytest.raises(advlens.InputError, match="at least two runs"):
        compute_transfer_matrix([source])
    with pytest.raises(advlens.InputError, match="needs a run with a word attack"):
        compute_transfer_matrix([first, second])
    shutil.rmtree(tmp_path / "first-model")
    with pytest.raises(advlens.InputError, match="needs the model of at least one run"):
        compute_transfer_matrix([advlens.Run(DATA_DIRECTORY / "format-1-probes"), first])


@pytest.mark.slow
def test_the_runs_of_commands_with_each_search_config_transfer_to_the_same_model(data_file, tmp_path):
    lexicon = dict.fromkeys(WORDS["positive"], WORDS["negative"]) | dict.fromkeys(WORDS["negative"], WORDS["positive"])
    (tmp_path / "lexicon.json").write_text(json.dumps(lexicon))
    assert run_fit(tmp_path / "fit", data_file) == 0
    model_options = {
        "beam": f"--model.name={tmp_path / 'fit'}",
        "gradient_guided": f"--ckpt_path={tmp_path / 'fit/checkpoints/last.ckpt'}",
    }
    runs = [advlens.Run(tmp_path / "fit")]
    for search, model_option in model_options.items():
        options = [
            f"--config={ROOT}/configs/attack/loose.yaml",
            f"--config={ROOT}/configs/attack/{search}.yaml",
            f"--attack.recipe.candidates.path={tmp_path / 'lexicon.json'}",
            "--data.max_test=20",
            model_option,
        ]
        assert run_command("attack", tmp_path / search, data_file, *options, config="attack/textfooler") == 0
        runs.append(advlens.Run(tmp_path / search))
    search_paths = [run.config["attack"]["recipe"]["init_args"]["search"]["class_path"] for run in runs[1:]]
    assert search_paths == ["advlens.words.BeamSearch", "advlens.words.GradientGuidedSearch"]
    transfer = compute_transfer_matrix(runs)
    assert not transfer.warnings
    assert list(transfer.table.transfer_rate) == [1] * 6
    assert transfer.table.n.min() > 10
