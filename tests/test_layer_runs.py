"""Runs that train and probe at a hidden layer, and their comparison with runs at the word embeddings."""

import pytest

import advlens
import advlens_cli
from tests.samples import have_same_weights, run_command, run_fit, write_csv
from tests.test_layer_split import create_texts
from tests.tiny_models import create_tiny_model, save_tiny_model

pytestmark = pytest.mark.slow
PROBES = ["robustness", "subspace", "projection"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("layers")
    data_file = write_csv(directory / "texts.csv", [(text, int("good" in text)) for text in create_texts(200, 0)])
    model_directory = save_tiny_model(directory / "model", create_tiny_model("gpt_neox", num_labels=2))
    return data_file, f"--model.name={model_directory}", "--data.max_length=24", "--trainer.max_epochs=1"


def test_a_layer_out_of_range_stops_before_training(inputs, tmp_path, capsys):
    assert run_fit(tmp_path / "run", *inputs, "--model.layer=3", config="robust") == 2
    assert "model.layer is 3, but the model has the layers 1 to 2" in capsys.readouterr().err
    assert run_fit(tmp_path / "run", *inputs, "--probes.subspace.layer=3", probes=["subspace"]) == 2
    assert "probes.subspace.layer is 3" in capsys.readouterr().err
    assert not (tmp_path / "run" / "checkpoints").exists()


def test_compare_keeps_layers_apart(inputs, tmp_path):
    options = ["--model.layer=1", "--probes.projection.ks=[2]", "--probes.robustness.steps=2"]
    layer_options = [f"--probes.{name}.layer=1" for name in PROBES]
    assert run_fit(tmp_path / "hidden", *inputs, *options, *layer_options, config="robust", probes=PROBES) == 0
    assert run_fit(tmp_path / "input", *inputs, *options, config="robust", probes=PROBES) == 0
    assert have_same_weights(tmp_path / "hidden", tmp_path / "input")
    assert run_command("fit", tmp_path / "trained_at_input", *inputs, config="robust") == 0
    assert not have_same_weights(tmp_path / "hidden", tmp_path / "trained_at_input")
    assert advlens.Run(tmp_path / "hidden").subspace.layer == 1

    output_directory = tmp_path / "comparison"
    assert (
        advlens_cli.run(["compare", str(tmp_path / "input"), str(tmp_path / "hidden"), f"--run_dir={output_directory}"])
        == 0
    )
    page = (output_directory / "report.html").read_text()
    assert "Robustness at layer 1" in page
    assert "is not tested against input, because their settings differ: layer" in page
    assert "Results under attack are those at layer 0 only" in page
    assert "The subspaces are of different layers" in page
