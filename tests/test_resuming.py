"""A run that is interrupted anywhere ends with the bytes of the uninterrupted run."""

import json
import shlex
import shutil
import signal
from contextlib import chdir

import pandas as pd
import pytest
import torch
import yaml

import advlens_cli
from advlens.io.configs import find_config
from lightning_modules import StandardClassifier, WordAdversarialClassifier
from tests.samples import ROOT, have_same_weights, load_weights
from tests.workspace import BATCHES_PER_EPOCH, Workspace, add_callback, require_status

EVENTS = add_callback("Events")
EVERY_BATCH = "--checkpoint_minutes=0"
PGD = "--model=lightning_modules.PGDClassifier"
MODEL_CHECKPOINT = "lightning.pytorch.callbacks.ModelCheckpoint"
EARLY_STOPPING = "lightning.pytorch.callbacks.EarlyStopping"


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def kill_at(workspace, event, *options, run_name="resumed", **kwargs):
    require_status(workspace.start(run_name, *options, FAULT_EVENT=event, **kwargs), -signal.SIGKILL)


def finish_and_compare(workspace, *options, run_name="resumed", **kwargs):
    """Resume the run, compare it with an uninterrupted one, and return the events of the resumed part."""
    require_status(workspace.start(run_name, *options, **kwargs), 0)
    events = workspace.read_events()
    assert workspace.run("whole", *options, **kwargs) == 0
    assert workspace.read_results(run_name) == workspace.read_results("whole")
    return events


@pytest.mark.parametrize(
    ("options", "events"),
    [
        ([], ["batch 0 4", "batch 0 10", "validation 11", "batch 1 0", "epoch end 1", "test"]),
        (["--trainer.val_check_interval=4"], ["validation 4", "batch 0 5", "batch 0 8", "epoch end 0"]),
        (["--trainer.check_val_every_n_epoch=2", "--trainer.limit_train_batches=6"], ["epoch end 0", "batch 1 3"]),
        (["--trainer.accumulate_grad_batches=3", "--trainer.max_steps=6", PGD], ["batch 0 3", "batch 1 3"]),
    ],
    ids=["default", "validation interval", "epoch without validation", "accumulation"],
)
def test_each_attempt_continues_where_the_last_was_killed(workspace, options, events):
    options = [*options, EVENTS, EVERY_BATCH, "--trainer.log_every_n_steps=1"]
    logger = "{class_path: lightning.pytorch.loggers.CSVLogger, init_args: {save_dir: %s, flush_logs_every_n_steps: 1}}"
    trained_batches = []
    for event in events:
        kill_at(workspace, event, *options, "--trainer.logger=" + logger % "resumed_logs")
        trained_batches += [name for name in workspace.read_events()[:-1] if name.startswith("batch")]
    require_status(workspace.start("resumed", *options, "--trainer.logger=" + logger % "resumed_logs"), 0)
    trained_batches += [name for name in workspace.read_events() if name.startswith("batch")]

    require_status(workspace.start("whole", *options, "--trainer.logger=" + logger % "whole_logs"), 0)
    assert workspace.read_results("resumed") == workspace.read_results("whole")
    assert trained_batches == [name for name in workspace.read_events() if name.startswith("batch")]
    logged_losses = {}
    for name in ("resumed", "whole"):
        log = pd.concat(map(pd.read_csv, workspace.directory.glob(f"{name}_logs/*/*/metrics.csv")))
        logged_losses[name] = log.dropna(subset="train/loss").set_index("step")["train/loss"].to_dict()
    assert logged_losses["resumed"] == logged_losses["whole"]


def test_finished_probes_and_items_are_not_repeated_and_no_file_is_left_half_written(workspace):
    options = [EVERY_BATCH, add_callback("ItemProbe", prefix="first_"), add_callback("ItemProbe")]
    kill_at(workspace, "item val 4", *options, probes=["subspace"])
    kill_at(workspace, "item test 2", *options, probes=["subspace"])
    assert workspace.read_events()[:3] == ["measure val", "item val 4", "item val 5"]
    kill_at(workspace, "write test", *options, probes=["subspace"])
    assert workspace.read_events()[:2] == ["measure test", "item test 2"]
    assert not (workspace.directory / "resumed" / "results" / "items.csv").exists()
    assert finish_and_compare(workspace, *options, probes=["subspace"]) == ["measure test", "write test"]
    assert not list(workspace.directory.rglob(".writing-*"))
    assert not (workspace.directory / "resumed" / "unfinished").exists()


@pytest.mark.slow
def test_word_adversarial_training_resumes_with_the_texts_of_earlier_rounds(workspace):
    recipe = yaml.safe_load(find_config("configs/attack/deepwordbug.yaml").read_text())["attack"]["recipe"]
    options = ["--model=lightning_modules.WordAdversarialClassifier", f"--model.recipe={json.dumps(recipe)}"]
    options += ["--model.rounds=3", "--model.share=0.5", EVENTS]
    kill_at(workspace, "batch 1 9", *options)
    checkpoint_path = workspace.directory / "resumed" / "checkpoints" / "last.ckpt"
    assert torch.load(checkpoint_path, weights_only=True)["adversarial_examples"][0]
    assert finish_and_compare(workspace, *options)[0] == "batch 1 8"  # a checkpoint precedes each round
    module = StandardClassifier.load_from_checkpoint(checkpoint_path)
    assert (type(module), module.rounds) == (WordAdversarialClassifier, 3)
    assert module.recipe.name == recipe["init_args"]["name"]


def test_a_run_that_stopped_early_does_not_train_on(workspace):
    stopping = add_callback(EARLY_STOPPING, monitor="val/loss", min_delta=10.0, patience=1)
    options = [EVENTS, stopping, "--trainer.max_epochs=5"]
    kill_at(workspace, "test", *options)
    assert finish_and_compare(workspace, *options) == ["test"]
    assert workspace.open_run("resumed").history().epoch.tolist() == [1, 2]


@pytest.mark.slow
def test_a_moved_run_keeps_its_best_checkpoint(workspace):
    # Strong weight decay shrinks the weights, so the first epoch stays the best.
    saving = add_callback(MODEL_CHECKPOINT, monitor="val/weight_sum", mode="max")
    options = [EVENTS, add_callback("WeightSumProbe"), saving, "--trainer.max_epochs=3", "--model.weight_decay=10"]
    kill_at(workspace, "batch 2 3", *options, run_name="old")
    (workspace.directory / "old").rename(workspace.directory / "resumed")
    finish_and_compare(workspace, *options)
    run = workspace.open_run("resumed")
    history = run.history().weight_sum
    assert history.idxmax() == 0
    assert run.metrics["test/weight_sum"] == history[0]


@pytest.mark.slow
def test_a_checkpoint_callback_with_its_own_directory_sets_the_pace_and_can_seed_another_run(workspace):
    saving = add_callback(MODEL_CHECKPOINT, dirpath="elsewhere", every_n_train_steps=4, save_top_k=-1)
    kill_at(workspace, "batch 1 7", EVENTS, saving)
    shutil.copy(workspace.directory / "elsewhere" / "epoch=1-step=16.ckpt", workspace.directory / "middle.ckpt")
    assert finish_and_compare(workspace, EVENTS, saving)[0] == f"batch 1 {16 - BATCHES_PER_EPOCH}"
    assert workspace.run("continued", EVENTS, "--ckpt_path=middle.ckpt") == 0
    assert have_same_weights(workspace.directory / "continued", workspace.directory / "whole")


@pytest.mark.slow
def test_the_checkpoint_of_a_finished_run_gives_the_initial_weights(workspace, capsys):
    assert workspace.run("standard") == 0
    assert workspace.run("from_checkpoint", PGD, "--ckpt_path=standard/checkpoints/last.ckpt") == 0
    assert "Starting from the weights in" in capsys.readouterr().out
    assert workspace.run("from_model", PGD, "--model.name=standard") == 0
    assert have_same_weights(workspace.directory / "from_checkpoint", workspace.directory / "from_model")
    assert not have_same_weights(workspace.directory / "from_checkpoint", workspace.directory / "standard")


def test_only_options_that_cannot_change_results_may_change(workspace, capsys):
    kill_at(workspace, "batch 1 3", EVENTS)
    for option in ("--model.learning_rate=0.1", "--data.batch_size=4", "--probes.accuracy.samples=5", PGD):
        assert workspace.run("resumed", EVENTS, option) == 2
        assert "holds an unfinished run whose" in capsys.readouterr().err
    other_data = workspace.directory / "other.csv"
    other_data.write_text(workspace.data.read_text().replace("the ", "a "))
    assert workspace.run("resumed", EVENTS, f"--data.source={other_data}") == 2
    assert "the data has changed" in capsys.readouterr().err

    moved_data = shutil.copy(workspace.data, workspace.directory / "moved.csv")
    options = ["--model.batch_tokens=32", "--trainer.enable_progress_bar=false", "--trainer.log_every_n_steps=3"]
    options += [f"--data.source={moved_data}", add_callback("lightning.pytorch.callbacks.ModelSummary")]
    assert workspace.run("resumed", EVENTS, *options) == 0
    assert workspace.run("whole", EVENTS) == 0
    assert have_same_weights(workspace.directory / "resumed", workspace.directory / "whole")


def test_an_error_from_before_a_kill_does_not_fail_the_resumed_run(workspace):
    options = [add_callback("FailingProbe"), EVENTS]
    kill_at(workspace, "epoch end 0", *options, FAILURE="before")
    finish_and_compare(workspace, *options)
    info = workspace.open_run("resumed").info
    assert (info["errors"], info["errors_before_resuming"]) == ([], ["FailingProbe failed: failure before"])


def test_an_unfinished_run_of_format_1_resumes_with_new_options_at_their_defaults(workspace):
    source = ROOT / "tests" / "data" / "format-1-unfinished"
    shutil.copytree(source, workspace.directory / "old")
    with chdir(workspace.directory / "old"):
        assert advlens_cli.run(["fit", "--config=run/config.yaml", "--run_dir=run"]) == 0
        assert advlens_cli.run(["fit", "--config=run/config.yaml", "--run_dir=whole"]) == 0
    run = workspace.open_run("old/run")
    assert run.history().epoch.tolist() == [1, 2]
    assert run.has_table("attacks")
    expected_weights = load_weights(workspace.directory / "old" / "whole")
    torch.testing.assert_close(load_weights(run.path), expected_weights, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "option", ["--trainer.check_val_every_n_epoch=2", "--trainer.val_check_interval=0.5", "--trainer.max_epochs=4"]
)
def test_a_monitored_probe_metric_belongs_to_the_saved_weights(workspace, option):
    probe = add_callback("WeightSumProbe", every_n_epochs=3)
    saving = add_callback(MODEL_CHECKPOINT, monitor="val/weight_sum", save_top_k=-1)
    stopping = add_callback(EARLY_STOPPING, monitor="val/weight_sum", patience=100)
    assert workspace.run("run", probe, saving, stopping, "--trainer.max_epochs=4", option) == 0
    paths = list(workspace.directory.glob("run/checkpoints/epoch*.ckpt"))
    assert len(paths) >= 2
    for path in paths:
        checkpoint = torch.load(path, weights_only=True)
        (state,) = (state for key, state in checkpoint["callbacks"].items() if key.startswith("ModelCheckpoint"))
        weight_sum = checkpoint["state_dict"]["classifier.hf.classifier.weight"].abs().sum()
        assert float(state["current_score"]) == pytest.approx(float(weight_sum), rel=1e-6)
    assert workspace.open_run("run").history().weight_sum.count() == 1


def test_a_study_is_not_repeated_with_other_options_or_data(workspace, capsys):
    config_path = workspace.directory / "tiny.yaml"
    config_path.write_text("trainer: {max_epochs: 2}")
    assert workspace.run("study/tiny-seed0") == 0
    options = shlex.join(workspace.build_arguments(None)[1:])
    study = ["study", f"--configs=[{config_path}]", "--seeds=[0]", f"--run_dir={workspace.directory / 'study'}"]
    assert advlens_cli.run([*study, f"--options={options}"]) == 0
    assert advlens_cli.run([*study, f"--options={options} --model.learning_rate=0.5"]) == 2
    assert "model.learning_rate is 0.01, not 0.5" in capsys.readouterr().err
    assert advlens_cli.run([*study, f"--options={options}", "--data.source=other.csv"]) == 2
    assert "data.source" in capsys.readouterr().err
    workspace.data.write_text(workspace.data.read_text().replace("good", "fine"))
    assert advlens_cli.run([*study, f"--options={options}"]) == 2
    assert "the data has changed" in capsys.readouterr().err
