"""The report's first screen, its results per class and its files, without a browser."""

import html
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import quantile_test

from advlens import Chart, Finding, InputError, Paired, Result, Run
from advlens.plotting import draw_plot, save_figure
from advlens.reports.classes import build_class_block
from advlens.reports.comparison import group_by_seed, join_findings
from advlens.reports.explorer import build_explorer
from advlens.reports.overview import build_cards
from advlens.reports.page import write_report
from advlens.reports.sections import build_overlay
from advlens.reports.subject import describe_subject
from advlens.results.classes import build_class_table
from advlens.results.plots import build_plot
from advlens.results.result import Answer
from advlens.runs.section import Section
from advlens.runs.writer import RunWriter
from advlens.statistics import estimate_median
from tests.stored_runs import DATA_DIRECTORY, build_accuracy_result, write_attributed_run, write_run


def write_attacked_run(run_directory, robust_count, **options):
    """90 of 100 texts are correct, and `robust_count` stay so."""
    result = build_accuracy_result(90)
    table = result.tables["outcomes"].eval(f"robust = row < {robust_count}")
    paired = {**result.paired, "accuracy under PGD": Paired("outcomes", "robust", id="robust_accuracy")}
    return write_run(run_directory, replace(result, tables={"outcomes": table}, paired=paired), **options)


def test_the_first_screen_of_a_format_1_run_names_its_subject_and_answers_each_question():
    groups = group_by_seed([Run(DATA_DIRECTORY / "format-1-probes")])
    assert describe_subject(groups).title == "bert_uncased_L-2_H-128_A-2 on reviews.csv"
    robustness, reliance, bias = build_cards(groups)
    assert robustness.answer == "100.0% accuracy under attack, against 100.0% on clean texts"
    assert "12 of 128 directions" in reliance.answer
    assert "Signs of bias by gender and religion in the embeddings (4 of 4 tests)." in bias.details
    assert all(len(card.overlay.plot.panels) == 1 for card in (robustness, reliance, bias))
    assert all(row.interpretation for row in join_findings(groups))


def test_the_robustness_answer_follows_the_runs(tmp_path):
    runs = [write_attacked_run(tmp_path / f"run{count}", count) for count in (10, 40, 20, 30)]
    card, unmeasured_card, _ = build_cards(group_by_seed(runs[:2]))
    assert card.answer == "Accuracy under attack: 10.0% for run10, 40.0% for run40"
    assert "30.0 points higher" in card.details[0]
    assert unmeasured_card.answer == ""
    assert build_cards(group_by_seed(runs))[0].answer.endswith("from 10.0% for run10 to 40.0% for run40")


def test_the_bias_answer_counts_a_probe_with_a_prefix(tmp_path):
    writer = RunWriter(tmp_path, command="test")
    for prefix, verdict in {"": "not supported", "names_": "supported"}.items():
        result = Result(findings=[Finding("It is biased", verdict, "", id=f"{prefix}templates/race")])
        writer.write_result(Section("Templates", id=f"{prefix}templates"), result, "test/")
    bias_card = build_cards(group_by_seed([Run(tmp_path)]))[2]
    assert bias_card.answer == "Signs of bias by race in the predictions (1 of 2 tests)"


def test_a_run_without_labels_says_so(tmp_path):
    groups = group_by_seed([write_attacked_run(tmp_path, 25, labels_are_predictions=True)])
    assert build_cards(groups)[0].answer == "25.0% of its predictions survive the attack"
    assert "has no labels" in describe_subject(groups).notes[0]


def test_a_probe_supplies_its_answer_labels_and_interpretation(tmp_path):
    result = Result(
        tables={"gaps": pd.DataFrame({"kind": ["tpr_gap", "fpr_gap"], "gap_size": [0.1, 0.2]})},
        figures={"gaps": Chart("gaps", "kind", "gap_size", percent=True, caption="Lower is fairer.")},
        findings=[Finding("Recall differs", "supported", "", interpretation="Some group is missed more often.")],
        labels={"tpr_gap": "gap in recall"},
        answer=Answer("bias", "Recall differs by 10 points.", "gaps"),
    )
    run = write_run(tmp_path, result.add_prefix("own_"))
    card = build_cards(group_by_seed([run]))[2]
    assert card.answer == "Recall differs by 10 points (own)."
    assert card.overlay.plot.panels[0].categories == ["gap in recall", "fpr gap"]
    assert card.overlay.plot.y_axis.label == "gap size"
    page = write_report([run], tmp_path).read_text()
    assert "Lower is fairer." in page
    assert "Some group is missed more often." in page
    assert ">gap in recall<" in (tmp_path / "results" / "own_gaps.svg").read_text()
    assert (tmp_path / "results" / "own_gaps.png").is_file()


def test_an_empty_result_has_no_section_and_a_chart_needs_its_columns(tmp_path):
    assert write_run(tmp_path / "empty", Result()).sections == {}
    result = build_accuracy_result(1, figures={"chart": Chart("outcomes", "row", "missing")})
    with pytest.raises(InputError, match="'chart' needs a column 'missing' in 'outcomes'"):
        write_run(tmp_path / "wrong", result)


def test_no_built_in_figure_shows_an_identifier():
    run = Run(DATA_DIRECTORY / "format-1-probes")
    for section in run.sections.values():
        for name in section.charts:
            plot = build_overlay(group_by_seed([run]), name).plot
            labels = [plot.x_axis.label, plot.y_axis.label, *(entry.label for entry in plot.legend)]
            for panel in plot.panels:
                labels += [panel.title, *(panel.categories or ())]
            assert "_" not in " ".join(labels), name


def test_a_figure_with_characters_that_the_pdf_font_lacks_is_an_svg(tmp_path):
    table = pd.DataFrame({"word": ["好看", "snake_case $x$"], "value": [1, math.inf]})
    save_figure(draw_plot(build_plot(Chart("", "word", "value"), {"": table})), tmp_path, "a", ["pdf"])
    assert re.findall(r">(好看|snake_case \$x\$)<", (tmp_path / "a.svg").read_text()) == table["word"].tolist()


@pytest.mark.parametrize("count", [6, 17, 100])
def test_the_interval_of_a_median_equals_scipys(count):
    values = np.random.default_rng(count).exponential(size=count)
    estimate = estimate_median(values)
    assert (estimate.low, estimate.high) == quantile_test(values).confidence_interval()


def test_results_per_class_are_estimated_within_each_class(tmp_path):
    labels = np.array([2, 0, 2, 2, 0])
    radii = np.array([0.1, 0, math.inf, math.inf, 0.3])
    table = build_class_table(labels, ["a", "b", "1"], {"robust_accuracy": radii > 0.2}, {"median_radius": radii})
    run = write_run(tmp_path, Result(tables={"class_robustness": table}))
    ((_, shown_table),) = build_class_block(group_by_seed([run])).expanded_tables
    assert shown_table.to_numpy().tolist() == [
        ["a", "50.0% (9.5% to 90.5%), n = 2", "0"],
        ["1", "66.7% (20.8% to 93.9%), n = 3", "∞"],
    ]


def test_the_radius_curves_of_seeds_are_averaged_at_common_radii(tmp_path):
    chart = Chart("radius_curve", "eps", "accuracy")
    runs = []
    for seed, largest_radius in enumerate([0.2, 0.4]):
        curve = pd.DataFrame({"eps": [0, largest_radius / 4, largest_radius], "accuracy": [1, 0.75, 0]})
        runs.append(write_run(tmp_path / f"seed{seed}", Result(tables={"radius_curve": curve}), seed=seed))
    table, _ = group_by_seed(runs)[0].read_chart_table(chart)
    assert table[["eps", "accuracy"]].to_numpy() == pytest.approx(np.array([[0, 1], [0.1, 0.625], [0.4, 0]]))


def test_the_explorer_adds_tokens_of_one_character_and_bounds_its_size(tmp_path, monkeypatch):
    run = write_attributed_run(tmp_path, ["a 好 b", "", *["c"] * 98], lambda word: 1.0)
    tokens = run.table("token_attributions")
    pd.concat([tokens, tokens.iloc[[1]]]).to_csv(tmp_path / "results" / "token_attributions.csv", index=False)
    first_text, empty_text, *_ = build_explorer(group_by_seed([run])).data["texts"]
    assert first_text["results"][0]["tokens"] == [{"steps": [0, 1, 1, 1, 1, 1], "levels": [25, 50, 25]}]
    assert empty_text["results"][0]["tokens"] == [{"steps": [], "levels": []}]
    monkeypatch.setattr("advlens.reports.explorer._MAX_SIZE", 440)
    explorer = build_explorer(group_by_seed([run]))
    assert [text["row"] for text in explorer.data["texts"]] == list(range(0, 100, 11))
    assert explorer.omitted_count == 90


def test_a_run_renders_in_a_notebook_in_an_isolated_frame(tmp_path):
    writer = RunWriter(tmp_path, command="test")
    writer.write_result(Section("Probe"), build_accuracy_result(50), "test/")
    assert "test/accuracy" in Run(tmp_path)._repr_html_()
    page = write_report([Run(tmp_path)], tmp_path).read_text()
    frame = re.fullmatch(r'<iframe [^>]*sandbox="([^"]*)"[^>]* srcdoc="([^"]*)"></iframe>', Run(tmp_path)._repr_html_())
    assert "allow-same-origin" not in frame[1]
    assert html.unescape(frame[2]).endswith(page.partition("<head>")[2])
