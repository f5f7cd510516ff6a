import subprocess
import sys
from contextlib import chdir

import pytest

import advlens_cli
from advlens_cli.parser import ExperimentCLI
from callbacks import Probe
from lightning_modules import PGDClassifier
from tests.samples import ROOT, run_command, run_fit, write_csv
from tests.workspace import Workspace, add_callback

MODEL_CHECKPOINT = "lightning.pytorch.callbacks.ModelCheckpoint"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--data.max_lenght=5", "max_lenght"),
        ("--data.max_train=many", "max_train"),
        ("--data.max_train=-1", "data.max_train must be >= 1, got -1"),
        ("--data.max_length=9999", "3 to 512"),
        ("--data.text_column=body", "'body'"),
        ("--data.label_column=stars", "'stars'"),
        ("--data.classes=[good,bad]", "the label 'negative'"),
        ("--data.source=missing.csv", "there is no file missing.csv"),
        ("--model.name=./no/model", "cannot load the model"),
        ("--model.learning_rate=0", "learning_rate"),
        ("--model.learning_rate=.inf", "model.learning_rate must be finite"),
        ("--probes.projection.ks=[500]", "128 dimensions"),
        ("--probes.robustness.eps=-1", "eps must be >= 0, got -1"),
        ("--probes.weat.tests=none.yaml", "there is no file none.yaml"),
        ("--trainer.callbacks+=nowhere.Probe", "No module named 'nowhere'"),
        ("--trainer.precision=7", "precision"),
        ("--trainer.precision=bf16-true", "bf16-mixed"),
        ("--trainer.precision=64", "trainer.precision is '64-true'"),
        ("--trainer.strategy=ddp_fork", "trainer.strategy is 'ddp_fork'"),
        ("--trainer.strategy=fsdp", "trainer.strategy is 'fsdp'"),
        ("--trainer.strategy={class_path: DDPStrategy, init_args: {start_method: spawn}}", "start_method"),
        ("--trainer.max_epochs=0", "trainer.max_epochs is 0"),
        ("--trainer.max_steps=0", "trainer.max_steps is 0"),
        ("--trainer.limit_test_batches=1", "set data.max_test"),
        ("--trainer.limit_val_batches=0.5", "set data.max_val"),
        (add_callback(MODEL_CHECKPOINT, monitor="val/loss", every_n_train_steps=2), "trainer.val_check_interval"),
        ("--config=none.yaml", "no config file none.yaml"),
    ],
)
def test_a_wrong_option_gets_one_line_and_writes_nothing(data_file, tmp_path, capsys, option, message):
    assert run_fit(tmp_path / "run", data_file, option, probes=True) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert len(line) < 500
    assert not (tmp_path / "run").exists()


def test_columns_are_checked_before_the_model_is_loaded(data_file, tmp_path, capsys):
    assert run_fit(tmp_path, data_file, "--model.name=./no/model", "--data.text_column=body") == 2
    assert "'body'" in capsys.readouterr().err


def test_a_repeated_key_in_a_config_is_refused(data_file, tmp_path, capsys):
    (tmp_path / "repeated.yaml").write_text("data: {max_train: 10}\ndata: {max_test: 10}\n")
    assert run_fit(tmp_path / "run", data_file, f"--config={tmp_path / 'repeated.yaml'}") == 2
    assert "'data'" in capsys.readouterr().err


@pytest.mark.parametrize("callback_class", [MODEL_CHECKPOINT, "lightning.pytorch.callbacks.EarlyStopping"])
def test_an_unknown_monitor_gets_one_line(tmp_path, capsys, callback_class):
    assert Workspace(tmp_path).run("run", add_callback(callback_class, monitor="val/acuracy")) == 2
    line = capsys.readouterr().err.splitlines()[-1]
    assert "val/acuracy" in line
    assert "val/accuracy" in line


@pytest.mark.parametrize(
    "change",
    [
        ["--model", "lightning_modules.PGDClassifier"],
        ["--model.class_path=lightning_modules.PGDClassifier"],
        ["--config=configs/robust.yaml"],
    ],
)
def test_changing_the_model_class_keeps_earlier_model_options(change):
    model = ExperimentCLI("fit", ["--config=configs/standard.yaml", "--model.warmup=0.5", *change]).model
    assert (type(model), model.warmup, model.learning_rate) == (PGDClassifier, 0.5, 5e-4)


def test_an_untrained_head_and_foreign_labels_are_refused(standard_run, data_file, tmp_path, capsys):
    assert run_command("test", tmp_path / "run", data_file) == 2
    assert "no trained classification head" in capsys.readouterr().err
    records = [(f"text {index}", ["ham", "spam"][index % 2]) for index in range(20)]
    other_file = write_csv(tmp_path / "other.csv", records)
    assert run_command("test", tmp_path / "run", other_file, f"--model.name={standard_run}") == 2
    assert "do not match" in capsys.readouterr().err


def test_a_finished_run_and_a_foreign_directory_are_never_overwritten(standard_run, data_file):
    stored_info = (standard_run / "run.json").read_bytes()
    assert run_fit(standard_run, data_file) == 2
    assert (standard_run / "run.json").read_bytes() == stored_info
    assert run_fit(data_file.parent, data_file) == 2
    assert list(data_file.parent.iterdir()) == [data_file]


def test_default_directories_are_new_and_shipped_configs_resolve_anywhere(standard_run, data_file, tmp_path):
    options = ["--config=configs/probe.yaml", f"--model.name={standard_run}", f"--data.source={data_file}"]
    with chdir(tmp_path):
        for _ in range(2):
            assert advlens_cli.run(["predict", *options, "--wandb.mode=disabled"]) == 0
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*")) == ["runs/probe", "runs/probe-2"]


@pytest.mark.parametrize(
    "path",
    [
        path
        for path in sorted(ROOT.glob("configs/**/*.yaml"))
        if "class_path: lightning_modules" in path.read_text() and path.parent.name in {"configs", "imdb"}
    ],
    ids=lambda path: path.stem,
)
def test_every_shipped_training_config_builds(path):
    assert ExperimentCLI("fit", ["--config", str(path)]).model.name in path.read_text()


def run_main(arguments, unexpected_modules):
    """Run the entry point in a new interpreter, and fail if it imports one of `unexpected_modules`."""
    code = f"""
import sys, advlens_cli
try:
    advlens_cli.main()
except SystemExit:
    imported_modules = {set(unexpected_modules)} & set(sys.modules)
    assert not imported_modules, imported_modules
"""
    process = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, cwd=ROOT)
    assert process.returncode == 0, process.stderr
    return process


def test_help_imports_no_heavy_library():
    assert "compare" in run_main(["--help"], ["torch", "pandas"]).stdout


def test_the_error_for_a_wrong_column_imports_no_model_or_logging_library(data_file):
    arguments = ["fit", f"--data.source={data_file}", "--data.text_column=body"]
    process = run_main(arguments, ["transformers", "datasets", "wandb", "matplotlib", "scipy.stats", "torch._dynamo"])
    assert "'body'" in process.stderr


@pytest.mark.parametrize(
    ("model_name", "config_names"),
    [
        ("minilm", ["imdb", "minilm"]),
        ("distilbert", ["imdb", "distilbert"]),
        ("bert-large", ["large_standard", "large_probes"]),
        ("bert-large", ["large_robust", "large_probes"]),
    ],
)
def test_the_study_configs_build(model_name, config_names):
    cli = ExperimentCLI("test", [f"--config={ROOT}/configs/study/{name}.yaml" for name in config_names])
    keys = [callback.key for callback in cli.trainer.callbacks if isinstance(callback, Probe)]
    assert model_name in cli.model.name.lower()
    assert keys.count("eps1_ProjectionProbe") == 1
