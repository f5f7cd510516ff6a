import re
from unittest.mock import Mock

import pytest
import torch
from matplotlib.figure import Figure

import advlens
import advlens.evaluation
from advlens import Result
from callbacks import Probe
from tests.samples import ROOT, have_same_weights, run_command, run_fit
from tests.stored_runs import DATA_DIRECTORY
from tests.wandb_logs import read_wandb_exit_codes, read_wandb_history

SMALL_MODEL = f"--model.name={DATA_DIRECTORY / 'format-2'}"
SMALL_DATA = ["--data.max_length=32", "--data.max_train=32", "--data.max_val=8", "--data.max_test=24"]


class FailingProbe(Probe):
    def measure(self, evaluation):
        raise RuntimeError("a defect in the probe")


class SideEffectProbe(Probe):
    """Changes the model's mode and the state of the random generator."""

    def measure(self, evaluation):
        evaluation.model.train()
        return Result(scalars={"draw": float(torch.rand(1))}, figures={"blank": Figure()})


def test_the_probe_in_the_docs_runs_as_written(data_file, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "writing-a-probe.md").read_text()
    (tmp_path / "my_probe.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    (tmp_path / "my_probe.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    monkeypatch.chdir(tmp_path)
    options = ["--config", "my_probe.yaml", "--wandb.mode=offline", "--trainer.max_epochs=1", *SMALL_DATA]
    assert run_fit("run", data_file, *options) == 0
    run = advlens.Run("run")
    assert run.metrics["test/largest_shift"] == pytest.approx(run.table("shifts")["shift"].max())
    assert run.metrics["test/largest_shift"] != run.metrics["val/largest_shift"]
    assert (run.path / "results" / "shifts.png").exists()
    assert "largest_shift" in (run.path / "report.html").read_text()
    assert {"val/largest_shift", "test/tables/shifts", "test/curves/shifts_table"} <= read_wandb_history(
        run.path
    ).keys()


def test_failures_and_side_effects_of_probes_do_not_affect_training(standard_run, data_file, tmp_path, capsys):
    options = [
        "--trainer.callbacks+=tests.test_probes.FailingProbe",
        "--trainer.callbacks+=tests.test_probes.SideEffectProbe",
        "--trainer.callbacks.every_n_epochs=2",
        "--wandb.mode=offline",
    ]
    assert run_fit(tmp_path, data_file, *options) == 1
    assert "error: FailingProbe failed: a defect in the probe" in capsys.readouterr().err
    run = advlens.Run(tmp_path)
    assert have_same_weights(tmp_path, standard_run)
    assert run.info["state"] == "finished with errors"
    assert read_wandb_exit_codes(tmp_path) == [1]
    assert run.history()["draw"].notna().tolist() == [False, True]
    assert (tmp_path / "results" / "blank.png").exists()
    assert "a defect in the probe" in (tmp_path / "report.html").read_text()


def test_perturbations_are_collected_once_for_each_set_of_weights(data_file, tmp_path, monkeypatch):
    collect_perturbations = Mock(wraps=advlens.evaluation.collect_perturbations)
    monkeypatch.setattr(advlens.evaluation, "collect_perturbations", collect_perturbations)
    options = [SMALL_MODEL, *SMALL_DATA, "--probes.projection.ks=[2]", "--probes.projection.every_n_epochs=0"]
    assert run_fit(tmp_path, data_file, *options, probes=["subspace", "projection"]) == 0
    assert collect_perturbations.call_count == 2  # the final test reuses the last epoch's


def test_a_prefixed_probe_uses_the_subspace_of_its_prefix(data_file, tmp_path):
    def run_test(name, *options):
        options = [SMALL_MODEL, *SMALL_DATA, "--probes.projection.ks=[2]", *options]
        assert run_command("test", tmp_path / name, data_file, *options, probes=["subspace", "projection"]) == 0
        return advlens.Run(tmp_path / name)

    both_radii = run_test(
        "both",
        "--trainer.callbacks+={class_path: callbacks.ProjectionProbe, init_args: {prefix: big_, ks: [2]}}",
        "--trainer.callbacks+={class_path: callbacks.SubspaceProbe, init_args: {prefix: big_, eps: 20.0}}",
    )
    big_radius = run_test("big", "--probes.subspace.eps=20")
    assert both_radii.table("big_projection").equals(big_radius.table("projection"))
    assert not both_radii.table("projection").equals(big_radius.table("projection"))
