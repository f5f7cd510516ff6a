import sys
from typing import ClassVar

import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback

import advlens
import advlens_cli
from advlens.metrics import compute_metrics
from callbacks import BUILT_IN
from datamodules import TextDataModule
from lightning_modules import PGDClassifier, StandardClassifier
from tests.samples import generate_reviews, have_same_weights, load_weights, run_command, run_fit, write_csv
from tests.workspace import Workspace, add_callback

PGD = "--model=lightning_modules.PGDClassifier"


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def test_standard_training_learns_and_fills_the_run_directory(standard_run):
    run = advlens.Run(standard_run)
    assert run.metrics["test/accuracy"] > 0.95
    assert run.metrics["test/collapsed"] == 0
    assert (run.info["state"], run.info["format"], run.info["seed"]) == ("finished", 2, 0)
    assert run.history().epoch.tolist() == [1, 2]
    assert 0 < run.history()["subspace/drift"][1] < 1
    assert (standard_run / "checkpoints" / "last.ckpt").exists()


def test_probing_leaves_training_bit_for_bit_unchanged(standard_run, data_file, tmp_path):
    assert run_fit(tmp_path, data_file, "--probes.accuracy.samples=0") == 0
    assert have_same_weights(tmp_path, standard_run)


def test_the_stored_config_repeats_the_run(workspace):
    assert workspace.run("first", PGD, "--trainer.max_epochs=1", probes=["subspace"]) == 0
    config_path = workspace.directory / "first" / "config.yaml"
    assert advlens_cli.run(["fit", f"--config={config_path}", f"--run_dir={workspace.directory / 'second'}"]) == 0
    assert workspace.read_results("second") == workspace.read_results("first")


@pytest.mark.parametrize(
    "options",
    [
        [],
        pytest.param(
            ["--model.freelb=true", "--model.steps=2", "--trainer.accumulate_grad_batches=2", "--trainer.max_epochs=6"],
            marks=pytest.mark.slow,
        ),
        pytest.param(["--model.freelb=true", "--trainer.precision=bf16-mixed"], marks=pytest.mark.slow),
        pytest.param(["--trainer.precision=bf16-mixed", "--model.tuned=false"], marks=pytest.mark.slow),
    ],
    ids=["pgd", "freelb", "freelb in bfloat16", "unpacked in bfloat16"],
)
def test_adversarial_training_is_more_robust(model, held_out, data_file, tmp_path, options):
    assert run_fit(tmp_path, data_file, "--model.eps=0.25", "--trainer.max_epochs=3", *options, config="robust") == 0
    attack = advlens.PGD(eps=0.25)
    standard_accuracy = advlens.robust_accuracy(model, *held_out, attack)
    assert advlens.robust_accuracy(advlens.Classifier.load(tmp_path), *held_out, attack) > standard_accuracy + 0.2


def test_eps_is_zero_and_then_rises_linearly(monkeypatch):
    module = PGDClassifier(eps=0.1, clean_start=0.3, ramp=0.2)
    module.total_steps = 100
    for step, expected_eps in {0: 0, 29: 0, 39: 0.05, 49: 0.1, 99: 0.1}.items():
        monkeypatch.setattr(PGDClassifier, "global_step", step)
        assert module.compute_current_eps() == pytest.approx(expected_eps)


def test_test_data_changes_neither_the_weights_nor_the_basis(workspace):
    table = pd.read_csv(workspace.data)
    for name, test_table in {"a": table[80:100], "b": table[100:]}.items():
        data_directory = workspace.directory / f"data_{name}"
        data_directory.mkdir()
        table[:80].to_csv(data_directory / "train.csv", index=False)
        test_table.to_csv(data_directory / "test.csv", index=False)
        assert (
            workspace.run(name, f"--data.source={data_directory}", "--trainer.max_epochs=1", probes=["subspace"]) == 0
        )
    assert have_same_weights(workspace.directory / "a", workspace.directory / "b")
    assert torch.equal(workspace.open_run("a").subspace.basis, workspace.open_run("b").subspace.basis)


@pytest.mark.slow
def test_three_classes_of_sentence_pairs_pass_through_every_probe(tmp_path):
    records = []
    for index, (text, label) in enumerate(generate_reviews(120)):
        records.append((text, "映画 🎬 " * (index % 7 + 1), label if index % 9 else "other", "abc"[index % 3]))
    records[0] = ("He " + "word " * 100_000, "one", "other", "")
    data_path = write_csv(tmp_path / "pairs.csv", records, ["sentence1", "sentence2", "label", "site"])
    options = ["--trainer.max_epochs=1", "--data.max_length=48", "--data.group_column=site"]
    assert run_fit(tmp_path / "run", data_path, *options, config="robust", probes=True) == 0
    assert load_weights(tmp_path / "run")["classifier.weight"].shape == (3, 128)

    run = advlens.Run(tmp_path / "run")
    assert set(run.sections) == set(BUILT_IN)
    assert "sentence pairs" in run.sections.pop("templates").notes[0]
    for name, section in run.sections.items():
        assert section.tables, f"the probe {name} stored no table: {section.notes}"
    data = TextDataModule(str(data_path), max_length=48)
    data.setup("test")
    test_table = data.tables["test"]
    model = advlens.Classifier.load(run.path)
    attack = advlens.AttackEnsemble()
    expected_accuracy = advlens.robust_accuracy(model, list(test_table.text), list(test_table.label), attack)
    assert run.metrics["test/robust_accuracy"] == pytest.approx(expected_accuracy)


def test_a_saved_model_and_its_checkpoint_score_as_the_run_did(standard_run, data_file, tmp_path):
    expected_metrics = advlens.Run(standard_run).metrics
    assert run_command("test", tmp_path / "a", data_file, f"--model.name={standard_run}", config="probe") == 0
    assert run_command("validate", tmp_path / "b", data_file, f"--ckpt_path={standard_run}/checkpoints/last.ckpt") == 0
    assert advlens.Run(tmp_path / "a").metrics["test/auc"] == expected_metrics["test/auc"]
    assert advlens.Run(tmp_path / "b").metrics["val/accuracy"] == expected_metrics["val/accuracy"]


def test_a_checkpoint_rebuilds_its_module_with_nested_options(workspace):
    attack = "--model.attack={class_path: advlens.PGD, init_args: {norm: l2, eps: 0.3, steps: 1}}"
    assert workspace.run("run", PGD, attack, "--trainer.max_epochs=1", "--model.compute_dtype=float32") == 0
    run = workspace.open_run("run")
    module = StandardClassifier.load_from_checkpoint(run.path / "checkpoints" / "last.ckpt", ramp=0.1)
    assert (type(module), module.attack, module.ramp) == (PGDClassifier, advlens.PGD("l2", 0.3, 1), 0.1)
    texts = ["the film was good", "the plot was quite bad"]
    assert torch.equal(module.classifier.logits(texts), advlens.Classifier.load(run.path).logits(texts))
    assert (run.info["compute_dtype"], run.info["training_precision"]) == ("float32", "32-true")


def test_the_dtypes_in_use_are_recorded(workspace):
    assert workspace.run("run", "--trainer.max_steps=2", "--model.compute_dtype=bfloat16") == 0
    info = workspace.open_run("run").info
    assert (info["compute_dtype"], info["training_precision"]) == ("bfloat16", "bf16-mixed")


@pytest.mark.parametrize("options", [[], ["--trainer.enable_checkpointing=false", "--trainer.limit_val_batches=0"]])
def test_a_diverged_training_fails_and_leaves_no_metrics(workspace, capsys, options):
    assert workspace.run("run", "--model.learning_rate=1e30", *options) == 2
    assert "training diverged" in capsys.readouterr().err
    run = workspace.open_run("run")
    assert (run.info["state"], run.metrics) == ("failed", {})
    assert not (run.path / "model").exists()


class HostReadRecorder(Callback):
    """Records each tensor that is converted to a Python value from the first training step to the eighth."""

    callers: ClassVar[list[str]] = []

    def on_train_batch_start(self, trainer, module, batch, batch_index):
        if batch_index == 0:
            self.patch = pytest.MonkeyPatch()
            for name in ("item", "tolist", "__float__", "__bool__"):
                self.patch.setattr(torch.Tensor, name, self.wrap_method(getattr(torch.Tensor, name)))
        elif batch_index == 8:
            self.patch.undo()

    def wrap_method(self, method):
        def record_call(tensor):
            if tensor.is_floating_point():  # integer tensors are indices and lengths, which stay on the host
                self.callers.append(sys._getframe(1).f_code.co_qualname)
            return method(tensor)

        return record_call


@pytest.mark.parametrize("options", [[], [PGD, "--model.clean_start=0"]], ids=["standard", "pgd"])
def test_a_training_step_reads_no_value_from_the_device(workspace, monkeypatch, options):
    monkeypatch.setattr("callbacks.progress_bar._LOSS_PERIOD_SECONDS", 60)
    recorder = add_callback(f"{__name__}.HostReadRecorder")
    logger = "--trainer.logger={class_path: lightning.pytorch.loggers.CSVLogger, init_args: {save_dir: logs}}"
    assert workspace.run("run", *options, recorder, logger, "--trainer.max_epochs=1") == 0
    assert HostReadRecorder.callers == []


def test_a_final_score_is_the_same_in_metrics_json_and_in_the_logger(workspace):
    logger = "--trainer.logger={class_path: lightning.pytorch.loggers.CSVLogger, init_args: {save_dir: logs}}"
    assert workspace.run("run", logger, "--trainer.max_steps=2", "--probes.accuracy.samples=7") == 0
    (log_path,) = workspace.directory.glob("logs/*/*/metrics.csv")
    (logged_auc,) = pd.read_csv(log_path)["test/auc"].dropna()
    assert logged_auc == pytest.approx(workspace.open_run("run").metrics["test/auc"])


def test_predict_needs_no_labels_and_keeps_the_order(standard_run, held_out, tmp_path):
    texts, labels = held_out
    data_path = write_csv(tmp_path / "new.csv", [[text] for text in texts], ["text"])
    assert run_command("predict", tmp_path / "run", data_path, f"--model.name={standard_run}") == 0
    table = advlens.Run(tmp_path / "run").table("predictions")
    assert table.text.tolist() == texts
    assert (table.prediction == labels).mean() > 0.95


def test_collapse_is_distinguished_from_a_good_model_of_imbalanced_data():
    labels = torch.tensor([0] * 97 + [1] * 3)
    assert compute_metrics(torch.tensor([[1.0, 0.0]]).expand(100, 2), labels).collapsed
    assert not compute_metrics(torch.eye(2)[labels], labels).collapsed
