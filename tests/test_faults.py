"""Runs that get signals, fill the disk or span several ranks. Each is a real process, as a user's is."""

import errno
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import torch

import advlens
import advlens_cli
from advlens.io.atomic import write_text
from benchmarks.faults import run_fault_test
from benchmarks.processes import Job
from tests.samples import ROOT, build_arguments, have_same_weights, load_weights, run_command
from tests.workspace import Workspace, add_callback, require_status

EVENTS = add_callback("Events")
PGD = "--model=lightning_modules.PGDClassifier"


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.mark.parametrize(
    ("scenario", "rank_count"),
    [
        pytest.param("attack", 1, marks=pytest.mark.slow),
        ("pgd", 1),
        pytest.param("word_adversarial", 2, marks=pytest.mark.slow),
    ],
)
def test_random_kills_never_change_the_result(tmp_path, scenario, rank_count):
    counts = run_fault_test(tmp_path, kill_count=2, scenarios=[scenario], rank_counts=[rank_count])
    assert counts[scenario, rank_count, "SIGKILL"] + counts[scenario, rank_count, "SIGTERM"] == 2


@pytest.mark.slow
def test_a_run_killed_twice_keeps_one_wandb_run(workspace):
    options = [PGD, EVENTS, "--wandb.mode=offline"]
    for event in ("batch 1 5", "epoch end 1"):
        require_status(workspace.start("killed", *options, FAULT_EVENT=event), -signal.SIGKILL)
    assert workspace.run("killed", *options, "--model.eps=0.1") == 2
    require_status(workspace.start("killed", *options), 0)
    assert workspace.run("whole", PGD) == 0
    assert workspace.read_results("killed") == workspace.read_results("whole")
    assert len({log.name for log in workspace.directory.glob("killed/wandb/offline-*/*.wandb")}) == 1


def test_sigterm_saves_a_checkpoint_and_prints_the_command_that_resumes(workspace):
    job = workspace.start(None, EVENTS, FAULT_EVENT="batch 1 3", FAULT_SIGNAL="SIGTERM")
    require_status(job, 143)
    assert not (workspace.directory / "runs" / "fit" / "model").exists()
    program, *arguments = shlex.split(re.search(r"Resume with: (.*)", job.read_output())[1])
    assert program == "advlens"
    (workspace.directory / "events-0.log").unlink()
    with chdir(workspace.directory):
        assert advlens_cli.run(arguments) == 0
    assert workspace.read_events()[0] == "batch 1 4"
    assert workspace.run("whole") == 0
    assert workspace.read_results("runs/fit") == workspace.read_results("whole")


def test_sigterm_in_a_probe_keeps_its_finished_items(workspace):
    probe = add_callback("ItemProbe", every_n_epochs=0)
    require_status(workspace.start("run", probe, FAULT_EVENT="item test 3", FAULT_SIGNAL="SIGTERM"), 143)
    require_status(workspace.start("run", probe), 0)
    assert workspace.read_events() == ["measure test", "item test 4", "item test 5", "write test"]


@pytest.mark.parametrize("rank_count", [1, 2])
@pytest.mark.slow
def test_a_slurm_job_requeues_itself_on_sigusr1_and_finds_its_run(workspace, rank_count):
    scontrol = workspace.directory / "bin" / "scontrol"
    scontrol.parent.mkdir()
    scontrol.write_text('#!/bin/sh\necho "$@" >> scontrol.log\n')
    scontrol.chmod(0o755)
    slurm = {"slurm_job_id": "4711", "rank_count": rank_count, "PATH": f"{scontrol.parent}:{os.environ['PATH']}"}
    fault = {"FAULT_EVENT": "batch 0 3", "FAULT_SIGNAL": "SIGUSR1", "FAULT_RANK": str(rank_count - 1)}
    require_status(workspace.start(None, EVENTS, **slurm, **fault), 128 + signal.SIGUSR1)
    assert (workspace.directory / "scontrol.log").read_text() == "requeue 4711\n"
    assert not list(workspace.directory.rglob("hpc_ckpt*"))

    require_status(workspace.start(None, EVENTS, **slurm), 0)
    assert "batch 0 3" not in workspace.read_events()
    assert [path.name for path in workspace.directory.glob("runs/*")] == ["fit"]
    require_status(workspace.start("whole", rank_count=rank_count), 0)
    assert workspace.read_results("runs/fit") == workspace.read_results("whole")


@pytest.mark.slow
def test_a_slurm_checkpoint_in_the_working_directory_is_never_loaded(workspace):
    assert workspace.run("other", "--seed_everything=5") == 0
    assert workspace.run("expected") == 0
    (workspace.directory / "other" / "checkpoints" / "last.ckpt").rename(workspace.directory / "hpc_ckpt_1.ckpt")
    require_status(workspace.start("fit", slurm_job_id="1"), 0)
    assert workspace.read_results("fit") == workspace.read_results("expected")
    require_status(workspace.start("test", "--model.name=expected", command="test", slurm_job_id="2", rank_count=2), 0)
    assert workspace.open_run("test").table("predictions").equals(workspace.open_run("expected").table("predictions"))


@pytest.mark.parametrize(("point", "rank"), [("before", 1), ("inside", 0), ("after", 1)])
def test_a_probe_that_fails_on_one_rank_is_recorded_and_the_run_continues(workspace, point, rank):
    options = [add_callback("FailingProbe"), add_callback("ItemProbe"), "--trainer.max_epochs=1"]
    require_status(workspace.start("run", *options, rank_count=2, FAILURE=point, FAULT_RANK=str(rank)), 1)
    run = workspace.open_run("run")
    assert run.info["errors"] == [f"FailingProbe failed: failure {point} (on rank {rank})"] * 2
    assert "test/item_sum" in run.metrics
    assert "test/survived" not in run.metrics


def test_ranks_that_are_blocked_in_native_code_still_obey_sigterm(workspace):
    job = workspace.start("run", add_callback("FailingProbe"), rank_count=2, FAILURE="blocked")
    job.wait_until(lambda: workspace.read_events(0) and workspace.read_events(1))
    job.send_signal(signal.SIGTERM, ranks=[0, 1])
    require_status(job, 143)
    assert "Resume with" in job.read_output()


def test_the_loss_of_a_rank_ends_the_run_without_finishing_it(workspace):
    probe = add_callback("ItemProbe", every_n_epochs=0)
    require_status(workspace.start("run", probe, rank_count=2, FAULT_EVENT="item test 3", FAULT_RANK="1"), 1)
    info = workspace.open_run("run").info
    assert (info["state"], info["errors"]) == ("running", [])
    require_status(workspace.start("run", probe), 0)


def test_a_log_file_gets_plain_lines_that_count_texts(workspace):
    job = workspace.start("run", add_callback("SlowProbe", every_n_epochs=0), "--trainer.max_epochs=1")
    require_status(job, 0)
    output = job.read_output()
    assert "\r" not in output
    assert "\x1b" not in output
    counts = set(re.findall(r"SlowProbe > Waiting: .* (\d+)/12 .*text", output))
    assert counts - {"0", "6", "12"}, output
    assert "Epoch 1/1 finished, val/accuracy" in output


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    write_text(tmp_path / "metrics.json", "old")

    def write_partially(path, text, **_):
        path.write_bytes(b"ne")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", write_partially)
    with pytest.raises(OSError, match=r"No space.*metrics\.json"):
        write_text(tmp_path / "metrics.json", "new")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("metrics.json", "old")]


@pytest.mark.parametrize(("hook", "path"), [("on_train_start", "checkpoints/last.ckpt"), ("on_fit_end", "model")])
def test_a_failed_write_gets_one_line_that_names_the_path(workspace, hook, path):
    options = [add_callback("FileSizeLimit"), "--trainer.enable_progress_bar=false"]
    job = workspace.start("run", *options, LIMIT_HOOK=hook)
    require_status(job, 1)
    error = OSError(errno.EFBIG, os.strerror(errno.EFBIG), str(workspace.directory / "run" / path))
    assert job.read_output().splitlines()[1:] == [f"error: {error}"]
    assert workspace.run("run", *options) == 0


def test_tensor_files_have_the_permissions_of_the_other_files(standard_run):
    modes = {path.stat().st_mode for path in standard_run.rglob("*.safetensors")}
    assert modes == {(standard_run / "metrics.json").stat().st_mode}


def test_a_failing_logger_does_not_affect_training(workspace):
    assert workspace.run("failing", "--wandb.mode=offline", add_callback("WandbCloser")) == 1
    assert workspace.run("whole") == 0
    assert have_same_weights(workspace.directory / "failing", workspace.directory / "whole")
    assert workspace.open_run("failing").info["errors"][0].startswith("W&B failed")


@pytest.mark.slow
def test_two_ranks_probe_and_attack_as_one_does(standard_run, data_file, tmp_path):
    options = [f"--model.name={standard_run}", "--model.batch_tokens=300", "--data.max_test=51"]
    options += ["--attack.recipe=configs/attack/deepwordbug.yaml", "--probes.subspace.samples=99"]
    options += ["--probes.erasure.draws=1", "--probes.projection.ks=[2]"]
    job = Job(build_arguments("test", tmp_path / "two", data_file, *options, probes=True), tmp_path, rank_count=2)
    assert job.wait(300) == 0, job.read_output()
    assert (job.read_output(0) + job.read_output(1)).count("Report:") == 1
    assert run_command("test", tmp_path / "one", data_file, *options, probes=True) == 0
    one_rank = advlens.Run(tmp_path / "one")
    two_ranks = advlens.Run(tmp_path / "two")
    assert two_ranks.metrics == pytest.approx(one_rank.metrics, abs=1e-4)
    assert two_ranks.table("attacks").row.tolist() == list(range(51))
    torch.testing.assert_close(two_ranks.subspace.basis[:12], one_rank.subspace.basis[:12], atol=1e-4, rtol=0)


def test_two_ranks_train_adversarially(workspace):
    options = [PGD, "--model.freelb=true", "--model.steps=2", "--trainer.max_epochs=3"]
    require_status(
        workspace.start("run", *options, "--probes.subspace.every_n_epochs=3", probes=["subspace"], rank_count=2), 0
    )
    assert workspace.open_run("run").metrics["test/accuracy"] > 0.9
    assert load_weights(workspace.directory / "run")["classifier.weight"].isfinite().all()


@pytest.mark.slow
def test_ranks_that_lightning_launches_stop_together_and_resume(workspace):
    arguments = workspace.build_arguments("run", EVENTS, "--trainer.devices=2", "--trainer.strategy=ddp")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1"}
    environment |= {"FAULT_EVENT": "batch 0 3", "FAULT_SIGNAL": "SIGTERM"}
    command = [sys.executable, str(ROOT / "main.py"), *arguments]
    stopped = subprocess.run(
        command, env=environment, cwd=workspace.directory, capture_output=True, text=True, timeout=300
    )
    assert stopped.returncode == 143, stopped.stderr
    assert f"Resume with: {shlex.join(command)}" in stopped.stderr
    for run_name in ("run", "whole"):
        require_status(workspace.start(run_name, EVENTS, rank_count=2), 0)
    assert workspace.read_results("run") == workspace.read_results("whole")
