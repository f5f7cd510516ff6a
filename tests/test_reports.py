import html
import re
import shutil
import time
from dataclasses import replace

import pandas as pd
import pytest
from scipy.stats import ttest_ind

import advlens_cli
from advlens import Chart, Finding, Paired, Result, Run
from advlens.reports.comparison import group_by_seed, join_findings
from advlens.reports.findings import format_p
from advlens.reports.page import write_report
from advlens.reports.settings import describe_setting_differences
from advlens.reports.summary import build_summary
from advlens.reports.text_diff import render_diff
from advlens.runs.outcomes import read_outcomes
from advlens.runs.section import Section
from advlens.runs.writer import RunWriter
from tests.samples import select_probes
from tests.stored_runs import DATA_DIRECTORY, build_accuracy_result, write_run

MARKUP = "<script>alert(1)</script> $\\oops$"


def build_flip_result(flip_count, changed_count):
    table = pd.DataFrame({"row": range(100)})
    table["flipped"] = table["row"] < flip_count
    table["changed"] = table["row"] < changed_count
    paired = Paired("swaps", "flipped", applicable="changed", sample_unit="changed texts")
    return Result(tables={"swaps": table}, paired={"flip rate": paired})


def test_a_difference_is_claimed_only_where_the_paired_test_finds_one(tmp_path):
    runs = [write_run(tmp_path / str(count), build_accuracy_result(count)) for count in (50, 53, 80)]
    runs.append(write_run(tmp_path / "other", build_accuracy_result(100), fingerprint="other"))
    summary = build_summary(runs)
    assert "no clear difference (p = 0.250" in summary.sentences[0]
    assert "30.0 points higher" in summary.sentences[1]
    assert "p " not in summary.sentences[2]
    assert "different texts" in summary.warnings[0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"restarts": 5}, "restarts is 5 against 0"),
        ({"steps": 20}, "steps is 20 against 10"),
        ({"constraints": {"similarity": None}}, "constraints.similarity is null against 0.8"),
        ({"momentum": 0.9}, "momentum is 0.9 against not set"),
    ],
)
def test_attack_settings_that_differ_are_named_and_not_tested(tmp_path, changes, expected):
    settings = {"steps": 10, "restarts": 0, "constraints": {"similarity": 0.8}}
    baseline = write_run(tmp_path / "baseline", build_accuracy_result(50, settings=settings))
    other = write_run(tmp_path / "other", build_accuracy_result(80, name="other name", settings=settings | changes))
    summary = build_summary([baseline, other])
    (warning,) = summary.warnings
    (sentence,) = summary.sentences
    assert warning.endswith(f"settings differ: {expected}.")
    assert "80.0%" in sentence
    assert "50.0%" in sentence
    assert "p " not in sentence


def test_a_format_1_attack_is_compared_by_the_settings_in_its_config(tmp_path, capsys):
    run_directory = shutil.copytree(DATA_DIRECTORY / "format-1", tmp_path / "restarts")
    config_path = run_directory / "config.yaml"
    config_path.write_text(config_path.read_text().replace("restarts: 0", "restarts: 5"))
    arguments = ["compare", str(DATA_DIRECTORY / "format-1"), str(run_directory), f"--run_dir={tmp_path / 'out'}"]
    assert advlens_cli.run(arguments) == 0
    (warning,) = capsys.readouterr().err.splitlines()
    assert html.escape(warning.removeprefix("Warning: ")) in (tmp_path / "out" / "report.html").read_text()
    assert warning.endswith("settings differ: restarts is 5 against 0.")


def test_a_search_method_is_named_against_the_default_search_of_format_1():
    old_outcome = read_outcomes(Run(DATA_DIRECTORY / "format-1-probes"))["attack/accuracy"]
    settings = {**old_outcome.settings, "search": {"class_path": "my_search.Beam", "init_args": {"width": 4}}}
    new_outcome = replace(old_outcome, settings=settings, is_migrated=False)
    assert describe_setting_differences(new_outcome, old_outcome) == ["search is Beam against null"]
    recipe_file_outcome = replace(old_outcome, settings={"recipe_file": "my_attack.yaml"})
    assert "does not record" in describe_setting_differences(new_outcome, recipe_file_outcome)[0]


def test_an_outcome_that_one_run_lacks_is_named(tmp_path):
    runs = [write_run(tmp_path / "a", build_accuracy_result(50)), write_run(tmp_path / "b", build_flip_result(1, 9))]
    assert build_summary(runs).warnings == [
        "Measured for b but not for a, so not compared: flip rate.",
        "Measured for a but not for b, so not compared: accuracy.",
    ]


def test_a_user_outcome_does_not_replace_a_built_in_one_with_its_name_as_id(tmp_path):
    writer = RunWriter(tmp_path, command="test")
    writer.write_result(Section("Built in"), build_accuracy_result(50, name="clean accuracy"), "test/")
    user_result = replace(build_flip_result(10, 100), paired={"accuracy": Paired("swaps", "flipped")})
    writer.write_result(Section("User"), user_result, "test/")
    built_in_sentence, user_sentence = build_summary([Run(tmp_path)]).sentences
    assert built_in_sentence.startswith("The clean accuracy is 50.0%")
    assert user_sentence.startswith("The accuracy is 10.0%")


def test_reworded_results_are_joined_by_id(tmp_path):
    runs = []
    for wording in ("first", "second"):
        result = build_accuracy_result(50, name=wording, findings=[Finding(wording, "supported", "", id="claim")])
        tables = {**result.tables, "curve": pd.DataFrame({f"{wording}_x": [1], f"{wording}_y": [2]})}
        result = replace(result, tables=tables, figures={"chart": Chart("curve", f"{wording}_x", f"{wording}_y")})
        runs.append(write_run(tmp_path / wording, result, heading=Section(wording, id="probe")))
    (row,) = join_findings(group_by_seed(runs))
    assert [finding.claim for finding in row.findings] == ["first", "second"]
    assert "no clear difference" in build_summary(runs).sentences[0]
    assert re.findall(r"<h2 id=\S+>(.*)</h2>", write_report(runs, tmp_path).read_text()) == [
        "first",
        "Data and options",
    ]


def test_a_rate_counts_only_the_texts_to_which_it_applies(tmp_path):
    few_flips = write_run(tmp_path / "few", build_flip_result(2, 20))
    many_flips = write_run(tmp_path / "many", build_flip_result(12, 20))
    unchanged = write_run(tmp_path / "unchanged", build_flip_result(0, 0))
    assert build_summary([few_flips]).sentences == [
        "The flip rate is 10.0% (95% interval 2.8% to 30.1%) on 20 changed texts."
    ]
    assert build_summary([few_flips, many_flips]).sentences == [
        "The flip rate is 60.0% for many and 10.0% for few: 50.0 points higher (p = 0.002, 20 changed texts)."
    ]
    assert build_summary([unchanged]).sentences == []


def test_user_text_is_escaped(tmp_path):
    table = pd.DataFrame({"original": [MARKUP], "swapped": ["<script>"], "text": MARKUP, "value": 1})
    result = Result(
        tables={"edits": table, "texts": table},
        figures={"chart": Chart("texts", "text", "value")},
        findings=[Finding(MARKUP, "supported", MARKUP)],
        summary=MARKUP,
        notes=[MARKUP],
        shown=["edits"],
    )
    run = write_run(tmp_path / "<script>", result, heading=Section(MARKUP, MARKUP))
    page = write_report([run], tmp_path).read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;alert" in page


@pytest.mark.parametrize(
    ("original", "edited", "expected"),
    [
        (
            "He liked his hat.",
            "She liked her hat.",
            "<del>He</del><ins>She</ins> liked <del>his</del><ins>her</ins> hat.",
        ),
        ("a very good film", "a good film", "a <del>very </del><ins></ins>good film"),
        ("It is good", "It is go od", "It is <del>good</del><ins>go od</ins>"),
        ("", "new", "<del></del><ins>new</ins>"),
        ("same", "same", "same"),
    ],
)
def test_a_diff_marks_the_edited_words(original, edited, expected):
    assert render_diff(original, edited) == expected


def test_texts_of_5_megabytes_give_a_small_report_in_linear_time(tmp_path):
    filler = "the plot and the cast " * 115_000
    originals = [f"He saw {filler}his {filler}end", "字" * 1_700_000]
    edited = [f"She saw {filler}her {filler}end", "文" * 1_700_000]
    result = Result(tables={"edits": pd.DataFrame({"original": originals, "swapped": edited})}, shown=["edits"])
    run = write_run(tmp_path, result)
    start_time = time.process_time()
    page = write_report([run], tmp_path).read_text()
    assert time.process_time() - start_time < 20  # difflib takes hours
    assert "<del>his</del><ins>her</ins>" in page
    assert len(page) < 20_000


def test_compare_opens_moved_runs_and_needs_no_other_file(tmp_path, capsys):
    original_run = DATA_DIRECTORY / "format-2"
    moved_run = shutil.copytree(original_run, tmp_path / "moved")
    assert advlens_cli.run(["compare", str(original_run), str(moved_run), "--run_dir", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.strip() == str(tmp_path / "out" / "report.html")
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.index("no clear difference") < page.index("<h2 id=")
    assert "Angles between subspaces" in page
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    results_directory = tmp_path / "out" / "results"
    assert {path.stem for path in results_directory.glob("*.pdf")} >= {"robustness", "projection", "swaps", "angles"}
    curves = pd.read_csv(results_directory / "robustness.csv").groupby("compared")["accuracy"].agg(list)
    assert curves["moved"] == curves["format-2"] == Run(original_run).table("robustness")["accuracy"].tolist()
    assert (
        pd.read_csv(results_directory / "scalars.csv")["accuracy"].tolist() == [Run(moved_run).scalars["accuracy"]] * 2
    )
    assert "projection/keep" in pd.read_csv(results_directory / "findings.csv")["id"].tolist()
    assert advlens_cli.run(["compare", str(original_run), "--run_dir", str(moved_run)]) == 2


def test_runs_that_differ_only_in_seed_are_grouped_and_tested_as_groups(tmp_path):
    correct_counts = {"a": [50, 52, 54], "b": [70, 73, 76], "c": [45, 55, 62]}
    runs = []
    for name, counts in correct_counts.items():
        for seed, count in enumerate(counts, start=10):
            result = build_accuracy_result(count, figures={"chart": Chart("outcomes", "row", "correct")})
            runs.append(write_run(tmp_path / f"{name}-seed{seed}", result, seed=seed, config=f"kind: {name}"))
    different, similar = build_summary(runs).sentences
    assert "73.0% (95% interval 65.5% to 80.5%) for b (3 seeds)" in different
    assert "21.0 points higher" in different
    assert format_p(ttest_ind(correct_counts["a"], correct_counts["c"], equal_var=False).pvalue) in similar
    assert "no clear difference" in similar
    assert "0.730 (0.655 to 0.805), p" in write_report(runs, tmp_path).read_text()


@pytest.mark.parametrize(
    ("config", "expected_group_count"),
    [
        ("model: {attack: null, dtype: auto}\nprobes: {layers: {samples: 64}}", 1),
        ("model: {attack: null, layer: 0}", 1),
        ("model: {attack: null, layer: 2}", 2),
        ("model: {attack: {class_path: advlens.PGD}}", 2),
    ],
)
def test_a_run_that_predates_an_option_is_grouped_with_later_seeds(tmp_path, config, expected_group_count):
    old_run = write_run(tmp_path / "old", build_accuracy_result(50), config="model: {attack: null}")
    new_run = write_run(tmp_path / "new", build_accuracy_result(60), seed=1, config=config)
    assert len(group_by_seed([old_run, new_run])) == expected_group_count


def test_intervals_over_seeds_stay_inside_the_range_of_the_quantity(tmp_path):
    subspace = Run(DATA_DIRECTORY / "format-1").subspace
    runs = []
    for seed, (correct_count, k) in enumerate([(80, 2), (100, 7)]):
        rate = correct_count / 100
        result = build_accuracy_result(correct_count, subspace=subspace)
        scalars = {"auc": rate, "projection/k_for_power_data": k, "user_rate": rate, "f1": correct_count}
        curve = pd.DataFrame({"eps": [0], "accuracy": rate, "user_rate": rate})
        result = replace(result, scalars=scalars, tables={**result.tables, "curve": curve})
        runs.append(write_run(tmp_path / f"seed{seed}", result, seed=seed))

    assert build_summary(runs).sentences == ["The accuracy is 90.0% (95% interval 0.0% to 100.0%) over seeds."]
    cells = dict(
        re.findall(r'title="(.*?)">.*?</span></td><td.*?>(.*?)</td></tr>', write_report(runs, tmp_path).read_text())
    )
    assert cells["auc"] == "0.900 (0 to 1)"
    assert cells["projection/k_for_power_data"] == "4.50 (1 to 8)"
    assert cells["user_rate"] == "0.900 (seeds span 0.800 to 1)"
    assert cells["f1"] == "90 (seeds span 80 to 100)"
    (group,) = group_by_seed(runs)
    for column, expected in [("accuracy", [0, 1]), ("user_rate", [0.8, 1])]:
        table, _ = group.read_chart_table(Chart("curve", "eps", column))
        assert table.loc[0, [f"{column}_low", f"{column}_high"]].tolist() == expected


@pytest.mark.parametrize("starts_processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_study_skips_finished_runs_and_ends_with_their_report(data_file, tmp_path, monkeypatch, starts_processes):
    if not starts_processes:
        monkeypatch.setattr("advlens_cli.study._run_fit", lambda arguments: advlens_cli.run(["fit", *arguments]))
    run_options = ["--data.max_train=16", "--data.max_test=8", "--data.max_val=8", "--trainer.max_epochs=1"]
    run_options += ["--wandb.mode=disabled", *select_probes("accuracy")]
    arguments = ["study", "--configs=[configs/standard.yaml]", f"--options={' '.join(run_options)}"]
    arguments += [f"--run_dir={tmp_path}", f"--data.source={data_file}"]
    assert advlens_cli.run([*arguments, "--seeds=[0]"]) == 0
    modification_time = (tmp_path / "standard-seed0" / "run.json").stat().st_mtime_ns
    assert advlens_cli.run([*arguments, "--seeds=[0,1]"]) == 0
    assert (tmp_path / "standard-seed0" / "run.json").stat().st_mtime_ns == modification_time
    assert "standard (2 seeds)" in (tmp_path / "report.html").read_text()


def test_swap_levels_that_differ_are_named_across_formats():
    old_outcomes = read_outcomes(Run(DATA_DIRECTORY / "format-1-probes"))
    new_outcome = read_outcomes(Run(DATA_DIRECTORY / "format-2"))["swaps/gender/flipped"]
    differences = describe_setting_differences(new_outcome, old_outcomes["swaps/gender/flipped"])
    assert differences == ["level is pronouns against full"]
    assert describe_setting_differences(new_outcome, old_outcomes["few_swaps/gender/flipped"]) == []
