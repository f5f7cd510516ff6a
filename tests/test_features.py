import math
import re

import pytest
import torch
import transformers
from scipy import stats

import advlens
import advlens_cli
from advlens.data.embedding_dataset import StoredDataset
from advlens.features.dataset_results import build_datasets_result
from advlens.features.datasets import DatasetEvaluation, FeatureDatasets
from advlens.features.frankenstein import Frankenstein
from advlens.features.gaussian_model import compute_robust_variances
from advlens.features.gaussians import Gaussians
from advlens.features.inputs import RepresentationMatching
from advlens.features.tradeoff import Tradeoff, compute_linear_accuracy
from advlens.metrics import compute_metrics
from advlens.statistics import estimate_proportion
from tests.samples import load_weights, run_fit


def run_features(config_name, run_directory, *options):
    config = f"--config=configs/features/{config_name}.yaml"
    assert advlens_cli.run(["features", config, f"--run_dir={run_directory}", "--wandb.mode=disabled", *options]) == 0
    return advlens.Run(run_directory)


def assert_tradeoff_closed_forms(scalars, eta, d):
    signal_to_noise = eta * math.sqrt(d)
    assert scalars["standard/accuracy"] == pytest.approx(stats.norm.cdf(signal_to_noise), abs=0.02)
    assert scalars["standard/robust_accuracy"] == pytest.approx(stats.norm.cdf(-signal_to_noise), abs=0.02)
    assert scalars["robust/accuracy"] == pytest.approx(0.9, abs=0.02)
    assert scalars["robust/robust_accuracy"] == pytest.approx(0.9, abs=0.02)
    assert scalars["robust/strong_weight"] > 5 * scalars["standard/strong_weight"]


def test_the_tradeoff_command_matches_the_closed_forms(tmp_path):
    options = ["--tradeoff.eta=0.3", "--tradeoff.d=100", "--tradeoff.other_d=[]", "--tradeoff.other_eps=[]"]
    options.append("--tradeoff.steps=300")
    assert_tradeoff_closed_forms(run_features("tradeoff", tmp_path, *options).metrics, eta=0.3, d=100)


@pytest.mark.parametrize(("eta", "d", "steps"), [(0.2, 400, 200), pytest.param(0.1, 900, 800, marks=pytest.mark.slow)])
def test_the_tradeoff_matches_the_closed_forms_with_more_channels(eta, d, steps):
    result = Tradeoff(eta=eta, d=d, other_d=(), other_eps=(), steps=steps, test_size=4000).compute_result()
    assert_tradeoff_closed_forms(result.scalars, eta, d)


def test_the_linear_accuracy_has_the_published_special_cases():
    assert compute_linear_accuracy(0, 1, p=0.9, eta=0.2, d=100, eps=0.1) == pytest.approx(stats.norm.cdf(1))
    assert compute_linear_accuracy(1, 0, p=0.9, eta=0.2, d=100, eps=0.4) == pytest.approx(0.9)


def test_robust_gaussians_match_their_closed_form():
    result = Gaussians(eps=(0.5, 1.0, 3.0), stretches=(1, 30, 1000), size=8000).compute_result()
    table = result.tables["gaussians"]
    assert table.covariance_error.max() < 0.05
    assert table.direction_cosine.min() > 0.995
    assert table.robust_accuracy.tolist() == pytest.approx(table.robust_accuracy_theory.tolist(), abs=0.03)
    assert result.tables["mismatch"].query("line == 'measured'").value.is_monotonic_decreasing
    assert result.remove_dataset_text(()).tables.keys() == result.tables.keys()


def test_the_robust_covariance_tends_to_a_multiple_of_the_identity():
    log_ratios = []
    for eps in (0, 1, 30):
        first_variance, second_variance = compute_robust_variances(torch.tensor([2.0, 0.02]), eps).tolist()
        log_ratios.append(abs(math.log(first_variance / second_variance)))
    assert log_ratios == sorted(log_ratios, reverse=True)
    assert log_ratios[-1] < 0.1


@pytest.mark.parametrize(
    ("options_class", "options", "message"),
    [
        (Tradeoff, {"eps": 0}, "tradeoff.eps must be positive, got 0"),
        (Tradeoff, {"eta": math.inf}, "tradeoff.eta must be finite"),
        (Tradeoff, {"other_d": (10, 0)}, "tradeoff.other_d must be >= 1, got 0"),
        (Gaussians, {"mean": (0, 0)}, "gaussians.mean must be finite and not zero"),
        (Gaussians, {"variances": (1, 2, 3)}, "gaussians.variances must have 2 values"),
        (Gaussians, {"eps": (math.nan,)}, "gaussians.eps must be finite"),
        (FeatureDatasets, {"attack": advlens.PGD(eps=0)}, "datasets.attack.eps must be positive"),
        (FeatureDatasets, {"learning_rate": math.inf}, "datasets.learning_rate must be finite"),
        (Frankenstein, {"shown": -1}, "frankenstein.shown must be >= 0, got -1"),
    ],
)
def test_an_invalid_option_is_named(options_class, options, message):
    with pytest.raises(advlens.InputError, match=message):
        options_class(**options)


def test_matching_reaches_the_representation_of_the_original(model, held_out):
    texts, labels = held_out
    originals = model.create_examples(texts, labels)
    batch = model.create_examples(texts[::-1], labels)
    with model.frozen():
        expected = model.compute_representation(model.embed(originals.tokens), originals.tokens)
        embeddings = model.embed(batch.tokens)
        delta = RepresentationMatching(originals, steps=30)(model, batch)
        initial_distance = (model.compute_representation(embeddings, batch.tokens) - expected).norm()
        final_distance = (model.compute_representation(embeddings + delta, batch.tokens) - expected).norm()
    assert final_distance < 0.15 * initial_distance


def create_evaluation(correct_count, robust_count=10):
    """Return the evaluation of a model that is correct on the first `correct_count` of 100 texts."""
    labels = torch.arange(100) % 2
    predictions = torch.where(torch.arange(100) < correct_count, labels, 1 - labels)
    metrics = compute_metrics(torch.eye(2)[predictions], labels)
    return DatasetEvaluation(metrics, estimate_proportion(torch.arange(100) < robust_count), 1.0, 0.0)


def test_dataset_findings_carry_their_p_values():
    correct_counts = {"D": 90, "D_NR": 80, "D_rand": 70, "D_rand_unperturbed": 50, "D_rand_noise": 60}
    correct_counts |= {"D_rand_robust": 68, "D_det": 40, "D_det_unperturbed": 5, "D_det_noise": 5, "D_det_robust": 5}
    evaluations = {name: create_evaluation(count) for name, count in correct_counts.items()}
    evaluations["D_R"] = create_evaluation(80, robust_count=60)
    result = build_datasets_result(FeatureDatasets(), evaluations, chance=0.5)
    findings = {finding.id: finding for finding in result.findings}
    assert {finding_id: finding.verdict for finding_id, finding in findings.items()} == {
        "datasets/D_rand/teaches": "supported",
        "datasets/D_rand/beats_robust": "not supported",
        "datasets/D_det/teaches": "not supported",  # it exceeds its controls, but not chance
        "datasets/D_det/beats_robust": "not supported",
        "datasets/D_R/robustness": "supported",
    }
    # The stronger control differs on 10 texts, all in one direction.
    assert findings["datasets/D_rand/teaches"].evidence.p_value == pytest.approx(2 * 0.5**10)

    evaluations["D"] = create_evaluation(52)
    findings = build_datasets_result(FeatureDatasets(), evaluations, chance=0.5).findings
    assert findings[1].verdict == "too little data"


@pytest.fixture(scope="module")
def runs_directory(data_file, tmp_path_factory):
    """Holds the runs `standard` and `robust` of a small random BERT, whose vocabulary is the words of `data_file`."""
    directory = tmp_path_factory.mktemp("runs")
    words = sorted(set(re.findall(r"\w+|\.", data_file.read_text().lower())))
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = transformers.BertTokenizer(vocab={token: index for index, token in enumerate(vocabulary)})
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=512,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(directory / "encoder")
    tokenizer.save_pretrained(directory / "encoder")

    options = [f"--model.name={directory}/encoder", "--model.learning_rate=0.005", "--trainer.max_epochs=3"]
    assert run_fit(directory / "standard", data_file, *options) == 0
    assert run_fit(directory / "robust", data_file, *options, "--model.eps=1.5", config="robust") == 0
    return directory


@pytest.fixture(scope="module")
def text_options(runs_directory, data_file):
    return [f"--standard={runs_directory}/standard", f"--robust={runs_directory}/robust", f"--data.source={data_file}"]


def test_feature_datasets_and_their_controls(runs_directory, text_options, data_file, tmp_path):
    model = advlens.Classifier.load(runs_directory / "standard", device="cpu")
    options = ["--datasets.other_eps=[]", "--datasets.attack.eps=2", "--datasets.epochs=2"]
    options += ["--datasets.match_steps=2", "--datasets.attacked=8", "--datasets.learning_rate=0.005"]
    table = run_features("datasets", tmp_path / "run", *text_options, *options).table("datasets").set_index("dataset")
    assert len(table) == 11
    assert table.accuracy["D"] > 0.9
    assert table.accuracy["D_det_unperturbed"] < 0.1
    assert table.source_agrees["D_det"] > 0.9
    assert table.source_agrees["D_det_noise"] < 0.1

    dataset_directory = tmp_path / "run" / "datasets" / "D_det"
    dataset = StoredDataset(dataset_directory)
    batch = dataset[torch.tensor([5, 0])]
    delta = batch.embeddings - model.table[batch.tokens.ids]
    assert delta.abs().max() == pytest.approx(2 * float(model.table.std()), rel=0.02)
    assert dataset.provenance["dataset"] == "D_det"

    options = [f"--model.name={runs_directory}/encoder", f"--data.embeddings={dataset_directory}"]
    assert run_fit(tmp_path / "new", data_file, *options, "--trainer.max_epochs=1") == 0
    assert torch.equal(load_weights(tmp_path / "new")["bert.embeddings.word_embeddings.weight"], model.table)


def test_the_standard_model_follows_its_features_in_frankenstein_inputs(text_options, tmp_path):
    run = run_features("frankenstein", tmp_path, *text_options, "--frankenstein.attack.eps=1.25")
    assert run.metrics["standard/follows_features"] > run.metrics["robust/follows_features"] + 0.2
    assert run.table("frankenstein").query("added == 'nothing'").follows_words.tolist() == [1, 1]


def test_a_small_frankenstein_perturbation_keeps_the_nearest_tokens(text_options, tmp_path):
    run = run_features("frankenstein", tmp_path, *text_options, "--frankenstein.attack.eps=0.3")
    assert run.table("examples").nearest_text.str.contains("found the").sum() == 8
