"""Grids of a study, and the parts of a report that compare its groups of seeds."""

import math
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch

import advlens_cli
from advlens import InputError, Paired, Result, Run, Subspace
from advlens.plotting import draw_plot
from advlens.reports.angles import build_angles_block
from advlens.reports.comparison import group_by_seed
from advlens.reports.tradeoff import build_tradeoff_block, group_into_series
from advlens_cli.grid import expand_grid
from advlens_cli.parser import ExperimentCLI
from tests import test_transfer
from tests.samples import generate_reviews, select_probes, write_csv
from tests.stored_runs import DATA_DIRECTORY, build_accuracy_result, write_run


def test_a_grid_gives_every_combination_a_distinct_name():
    assert expand_grid({}) == {"": []}
    assert expand_grid({"model": {"eps": [0.1, 1e-5]}, "model.name": ["a/b"], "data.max_val": [None]}) == {
        ",eps=0.1,name=a_b,max_val=null": ["--model.eps=0.1", "--model.name=a/b", "--data.max_val=null"],
        ",eps=1e-05,name=a_b,max_val=null": ["--model.eps=1e-05", "--model.name=a/b", "--data.max_val=null"],
    }
    assert list(expand_grid({"a.eps": [1], "b.eps": [True]})) == [",a.eps=1,b.eps=true"]
    first_name, second_name = expand_grid({"model.name": ["x" * 300 + "a", "x" * 300 + "b"]})
    assert len(first_name) == len(second_name) < 60


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"model.eps": 0.1}, "grid.model.eps must be a list"),
        ({"model.eps": []}, "grid.model.eps must be a list"),
        ({"model.eps": [0.1, 0.1]}, "distinct"),
        ({"seed_everything": [0, 1]}, "--seeds"),
    ],
)
def test_a_malformed_grid_is_refused(grid, message):
    with pytest.raises(InputError, match=message):
        expand_grid(grid)


@pytest.mark.parametrize(("config", "values"), [("standard", "[0.1]"), ("robust", "[0]")])
def test_a_wrong_grid_point_is_refused_before_any_training(tmp_path, capsys, config, values):
    arguments = ["study", f"--configs=[configs/{config}.yaml]", f"--grid={{model.eps: {values}}}"]
    assert advlens_cli.run([*arguments, f"--run_dir={tmp_path}"]) == 2
    assert f"cannot fit {config},eps=0" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_a_grid_sets_options_of_a_nested_attack_and_loss_and_keeps_their_others():
    (arguments,) = expand_grid({"model.attack.eps": [1e-5], "model.loss.beta": [2]}).values()
    module = ExperimentCLI("fit", ["--config=configs/losses/trades.yaml", *arguments]).model
    assert (module.attack.eps, module.attack.steps, module.adversarial_loss.beta) == (1e-5, 3, 2)


@pytest.mark.slow
def test_a_study_fits_its_baseline_and_each_grid_point(tmp_path, monkeypatch):
    monkeypatch.setattr("advlens_cli.study._run_fit", lambda arguments: advlens_cli.run(["fit", *arguments]))
    options = ["--data.max_train=16", "--data.max_test=4", "--data.max_val=4", "--trainer.max_epochs=1"]
    options += [
        "--wandb.mode=disabled",
        "--probes.robustness.every_n_epochs=0",
        *select_probes("accuracy", "robustness"),
    ]
    data_path = write_csv(tmp_path / "reviews.csv", generate_reviews(100))
    arguments = ["study", "--config=configs/study/eps.yaml", "--grid={model.eps: [0.02, 0.1]}", "--seeds=[0]"]
    arguments += [f"--options={' '.join(options)}", f"--data.source={data_path}", f"--run_dir={tmp_path / 'study'}"]
    assert advlens_cli.run(arguments) == 0
    radii = {}
    for path in (tmp_path / "study").glob("*-seed0/"):
        radii[path.name] = Run(path).config["model"]["init_args"].get("eps")
    assert radii == {"standard-seed0": None, "robust,eps=0.02-seed0": 0.02, "robust,eps=0.1-seed0": 0.1}
    assert "differ only in model.eps" in (tmp_path / "study" / "report.html").read_text()
    assert (tmp_path / "study" / "results" / "tradeoff_robust_accuracy.pdf").is_file()
    directories = map(str, (tmp_path / "study").glob("*/"))
    assert advlens_cli.run(["compare", *directories, f"--run_dir={tmp_path / 'again'}"]) == 0


def write_tradeoff_run(run_directory, clean_count, robust_accuracy, seed=0, config="", attack_eps=0.05):
    result = build_accuracy_result(clean_count)
    paired = {"robust": Paired("outcomes", "correct", id="robust_accuracy", settings={"eps": attack_eps})}
    result = replace(result, scalars={**result.scalars, "robust_accuracy": robust_accuracy}, paired=paired)
    return write_run(run_directory, result, seed=seed, config=config)


def test_the_tradeoff_joins_the_seeds_means_in_the_order_of_the_swept_option(tmp_path):
    runs = [write_tradeoff_run(tmp_path / "standard", 90, 0.1)]
    for norm in ("linf", "l2"):
        for eps, clean_count in [(0.3, 60), (0.1, 80), (0.2, 70)]:
            for seed in (0, 1):
                run_directory = tmp_path / f"robust,eps={eps},norm={norm}-seed{seed}"
                config = f"model: {{eps: {eps}, norm: {norm}}}"
                runs.append(write_tradeoff_run(run_directory, clean_count + 2 * seed, eps + 0.1 * seed, seed, config))
    option, all_series = group_into_series(group_by_seed(runs))
    assert option == "model.eps"
    (overlay,) = build_tradeoff_block(group_by_seed(runs)).charts
    (axes,) = draw_plot(overlay.plot).axes
    lines, labels = axes.get_legend_handles_labels()
    assert labels == ["standard", "robust,norm=linf (2 seeds)", "robust,norm=l2 (2 seeds)"]
    assert lines[0].get_xydata().tolist() == [[0.1, 0.9]]
    assert lines[1].get_xdata() == pytest.approx([0.15, 0.25, 0.35])
    assert lines[1].get_ydata() == pytest.approx([0.81, 0.71, 0.61])
    assert all_series[1].point_labels == ["0.1", "0.2", "0.3"]


def test_the_tradeoff_needs_two_groups_and_names_attacks_that_differ(tmp_path):
    runs = [write_tradeoff_run(tmp_path / "a", 90, 0.1), write_tradeoff_run(tmp_path / "b", 80, 0.5, attack_eps=0.01)]
    assert build_tradeoff_block(group_by_seed(runs[:1])) is None
    (warning,) = build_tradeoff_block(group_by_seed(runs)).warnings
    assert "eps is 0.01 against 0.05" in warning


def write_rotated_runs(directory, name, angles):
    """One run per seed, whose top direction is at its angle, in degrees, in the plane."""
    runs = []
    for seed, angle in enumerate(map(math.radians, angles)):
        basis = torch.tensor([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        result = Result(scalars={"subspace/split_half_overlap": 0.99}, subspace=Subspace(basis, torch.ones(2)))
        runs.append(write_run(directory / f"{name}-seed{seed}", result, seed=seed, config=f"kind: {name}"))
    return runs


@pytest.mark.parametrize(
    ("baseline_angles", "angles", "expected"),
    [
        ([0, 10], [60, 80], "below 0.88, the lowest of 2 pairs of seeds, so the subspaces differ more than seeds do"),
        ([0, 45], [30, 60], "below 0.50, the lowest of 2 pairs of seeds, so the seed may explain"),
        ([0, 10], [60], "the overlap is 0.41, and that of the only two seeds is 0.97"),
        ([0], [60], "the overlap is 0.25. Neither has several seeds"),
    ],
)
def test_the_overlap_between_runs_is_judged_against_that_between_seeds(tmp_path, baseline_angles, angles, expected):
    runs = write_rotated_runs(tmp_path, "a", baseline_angles) + write_rotated_runs(tmp_path, "b", angles)
    (note,) = build_angles_block(group_by_seed(runs)).notes
    assert expected in note


def test_seeds_alone_and_format_1_runs_have_an_overlap(tmp_path):
    ((_, table),) = build_angles_block(group_by_seed(write_rotated_runs(tmp_path, "a", [0, 30, 60]))).expanded_tables
    assert table.loc[0, ["overlap", "lowest", "highest"]].tolist() == pytest.approx([1.75 / 3, 0.25, 0.75])
    stored_runs = [Run(DATA_DIRECTORY / "format-1"), Run(DATA_DIRECTORY / "format-2")]
    ((_, table),) = build_angles_block(group_by_seed(stored_runs)).expanded_tables
    assert table.overlap[0] == pytest.approx(stored_runs[0].subspace.compute_overlap(stored_runs[1].subspace))


def test_compare_shows_the_transfer_matrix_and_its_warnings(tmp_path, capsys):
    source, successes = test_transfer.write_run(
        tmp_path / "source", test_transfer.create_model(), texts=test_transfer.TEXTS
    )
    target, _ = test_transfer.write_run(tmp_path / "target", test_transfer.create_model())
    shutil.rmtree(tmp_path / "target-model")
    arguments = ["compare", str(source.path), str(target.path), f"--run_dir={tmp_path / 'out'}", "--transfer=true"]
    assert advlens_cli.run(arguments) == 0
    page = (tmp_path / "out" / "report.html").read_text()
    assert f"to 100.0%), n = {len(successes)}</td><td>–</td>" in page
    assert "The model of target is not available" in page
    assert "The model of target is not available" in capsys.readouterr().err
    assert pd.read_csv(tmp_path / "out" / "transfer.csv").transfer_rate[0] == 1
