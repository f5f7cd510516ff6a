import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import advlens
import advlens_cli
from advlens import Chart, Finding, InputError, Paired, Result, Run
from advlens.reports.comparison import group_by_seed
from advlens.reports.page import write_report
from advlens.reports.summary import build_summary
from advlens.results.findings import Evidence, Quantity
from advlens.runs.config_migration import is_format_1_config, migrate_config
from advlens.runs.outcomes import read_outcomes
from advlens.runs.schema import serialize_index
from advlens.runs.section import Section
from advlens.runs.tables import read_table, write_table
from advlens.runs.writer import RunWriter
from lightning_modules import StandardClassifier
from tests.samples import generate_reviews
from tests.stored_runs import DATA_DIRECTORY, build_accuracy_result, write_run

FORMAT_1 = DATA_DIRECTORY / "format-1"
FORMAT_1_PROBES = DATA_DIRECTORY / "format-1-probes"
FORMAT_2 = DATA_DIRECTORY / "format-2"
FORMULAS = ["=1+1", "+1", "-2", "@SUM(A1)", "\t=1", " \r=1", "'=1", "''-1"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_finding_ids(run):
    finding_ids = set()
    for section in run.sections.values():
        finding_ids.update(finding.id for finding in section.findings)
    return finding_ids


def test_no_stored_text_or_header_is_a_spreadsheet_formula(tmp_path):
    table = pd.DataFrame({"=text": FORMULAS, "-number": -1.5, "label": pd.Categorical(FORMULAS), "plain": "'tis"})
    table["mixed"] = pd.Series([["a"], -1, None, *FORMULAS[3:]], dtype=object)
    run = write_run(tmp_path, Result(tables={"texts": table}))
    with (tmp_path / "results" / "texts.csv").open(newline="") as stream:
        header, *records = csv.reader(stream)
    assert header == ["'=text", "'-number", "label", "plain", "mixed"]
    for formula, record in zip(FORMULAS, records, strict=True):
        assert record[:4] == ["'" + formula, "-1.5", "'" + formula, "'tis"]

    restored = run.table("texts")
    assert list(restored.columns) == list(table.columns)
    assert restored["=text"].tolist() == restored["label"].tolist() == FORMULAS
    assert restored["mixed"].tolist() == ["['a']", "-1", "", *FORMULAS[3:]]
    assert restored["-number"].tolist() == table["-number"].tolist()


@given(st.lists(st.text("='-@ \t\r\n\",\0NA1é", max_size=6), min_size=1, max_size=5), st.floats(allow_nan=False))
def test_any_text_and_number_is_read_back_exactly(tmp_path_factory, texts, number):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    for table in (pd.DataFrame({"text": texts}), pd.DataFrame({"text": texts, "number": number})):
        write_table(path, table)
        assert read_table(path, ["text"], escaped=True).to_dict("list") == table.to_dict("list")


def test_format_1_tables_have_no_escapes(tmp_path):
    run_directory = shutil.copytree(FORMAT_1, tmp_path / "run")
    pd.DataFrame({"basis": FORMULAS}).to_csv(run_directory / "results" / "projection.csv", lineterminator="\r\n")
    assert Run(run_directory).table("projection")["basis"].tolist() == FORMULAS


def test_every_field_of_a_result_is_read_back(tmp_path):
    quantity = Quantity("rate", np.float32(0.5), "fraction", low=0.25, high=0.75, null_low=0.1, null_high=0.2)
    evidence = Evidence((quantity,), "a test", 0.01, 0.02, np.int64(9), sample_unit="pairs", family_size=2, reason="r")
    findings = [Finding("Typed", "supported", evidence, id="typed"), Finding("Plain", "not supported", "a string")]
    chart = Chart("outcomes", "row", "y", "series", "panel", "null", "X", "Y", log_x=True, log_y=True, share_y=False)
    paired = Paired("outcomes", "y", id="a", settings={"eps": 0.1}, applicable="panel", sample_unit="long texts")
    table = pd.DataFrame({"row": [1, 2], "y": [1, 1], "series": "a", "panel": True})
    result = Result(tables={"outcomes": table, "empty": pd.DataFrame()}, figures={"chart": chart}, findings=findings)
    run = write_run(tmp_path, replace(result, paired={"rate": paired}), heading=Section("Title", "About", id="probe"))
    assert run.sections == {
        "probe": Section(
            "Title",
            "About",
            id="probe",
            tables={"outcomes": ["series"], "empty": []},
            charts={"chart": chart},
            findings=findings,
            paired={"rate": paired},
        )
    }
    assert run.table("empty").empty


def test_a_paired_outcome_without_its_column_is_refused(tmp_path):
    result = replace(build_accuracy_result(1), paired={"rate": Paired("outcomes", "correct", applicable="changed")})
    with pytest.raises(InputError, match="'rate' needs a boolean column 'changed' in 'outcomes'"):
        write_run(tmp_path, result)


@pytest.mark.parametrize("dtype", [object, "boolean", float])
def test_a_missing_outcome_is_not_counted(tmp_path, dtype):
    table = pd.DataFrame({"row": range(4), "passed": pd.Series([True, False, False, None], dtype=dtype)})
    run = write_run(tmp_path, Result(tables={"checks": table}, paired={"rate": Paired("checks", "passed")}))
    assert read_outcomes(run)["rate"].estimate_rate().value == 1 / 3


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 3}')
    with pytest.raises(InputError, match="has format 3: upgrade advlens"):
        Run(tmp_path)


@pytest.mark.parametrize(("run_directory", "expected_format"), [(FORMAT_1, 1), (FORMAT_2, 2)])
def test_a_stored_run_opens_whole_and_is_not_modified(run_directory, expected_format, tmp_path):
    files = read_files(run_directory)
    run = Run(run_directory)
    assert run.info["format"] == expected_format
    assert run.subspace.basis.shape == (8, 8)
    assert len(run.history()) == 1
    for section in run.sections.values():
        assert all(len(run.table(name).columns) for name in section.tables)
    assert "Adversarial subspace" in write_report([run], tmp_path).read_text()
    texts, labels = zip(*generate_reviews(20), strict=True)
    assert advlens.robust_accuracy(advlens.Classifier.load(run.path), texts, labels, advlens.PGD(eps=0)) == 1
    assert read_files(run_directory) == files


def test_the_format_2_schema_is_unchanged():
    stored_index = json.loads((FORMAT_2 / "results" / "index.json").read_text())
    assert serialize_index(Run(FORMAT_2).sections.values()) == stored_index
    assert Run(FORMAT_2).table("most_affected")["original"][0].startswith("- He found")


def test_a_format_1_checkpoint_loads(tmp_path):
    checkpoint = torch.load(FORMAT_1 / "checkpoints" / "last.ckpt", weights_only=True)
    checkpoint["hyper_parameters"]["name"] = str(FORMAT_1)
    torch.save(checkpoint, tmp_path / "moved.ckpt")
    restored = StandardClassifier.load_from_checkpoint(tmp_path / "moved.ckpt").classifier
    texts, _ = zip(*generate_reviews(20), strict=True)
    assert torch.equal(restored.logits(texts), advlens.Classifier.load(FORMAT_1).logits(texts))


def test_format_1_wording_is_mapped_to_ids():
    run = Run(FORMAT_1_PROBES)
    assert {"accuracy", "weak_robustness", "few_swaps", "pair_energy", "word_attack"} <= run.sections.keys()
    expected_ids = {"projection/keep", "pair_energy/art_science", "few_swaps/gender/lean", "weat/gender_career"}
    assert expected_ids <= get_finding_ids(run)
    outcomes = read_outcomes(run)
    assert outcomes["weak_robust_accuracy"].settings["eps"] == 0.01
    assert outcomes["attack/accuracy"].settings["max_word_fraction"] == 0.5
    swaps = run.table("swaps").set_index("concept")
    assert outcomes["swaps/gender/flipped"].sample_count == swaps.loc["gender", "changed"].sum() < 24


def test_format_1_states_no_swap_rate_when_no_text_changed(tmp_path):
    index_path = shutil.copytree(FORMAT_1_PROBES, tmp_path / "run") / "results" / "index.json"
    index = json.loads(index_path.read_text())
    for finding in index["SwapProbe"]["findings"][2:]:
        finding["evidence"] = "0 texts changed"
    index_path.write_text(json.dumps(index))
    headlines = " ".join(build_summary([Run(tmp_path / "run")]).sentences)
    assert "gender swap flip rate" in headlines
    assert "religion" not in headlines


def test_config_migration_renames_only_the_recipe_option():
    arguments = {"candidates": {}, "ranking": "deletion", "constraints": {}}
    recipe = {"class_path": "my_attack.RecipeSubclass", "init_args": arguments | {"max_words": 0.1}}
    migrated_recipe = recipe | {"init_args": arguments | {"max_word_fraction": 0.1}}
    user_class = {"class_path": "my_probe.Probe", "init_args": {"max_words": 3}}
    config = {"attack": {"recipe": recipe}, "callbacks": [{"recipe": recipe}, user_class]}
    expected = {"attack": {"recipe": migrated_recipe}, "callbacks": [{"recipe": migrated_recipe}, user_class]}
    assert migrate_config(config) == expected
    assert recipe["init_args"]["max_words"] == 0.1
    assert is_format_1_config(FORMAT_1 / "config.yaml")
    assert not is_format_1_config(FORMAT_2 / "config.yaml")


def test_a_format_1_config_with_a_word_attack_is_accepted(monkeypatch, capsys):
    monkeypatch.chdir(FORMAT_1_PROBES)
    with pytest.raises(SystemExit, match="0"):
        advlens_cli.run(["fit", "--config", "config.yaml", "--print_config"])
    assert "max_word_fraction: 0.5" in capsys.readouterr().out


@pytest.mark.slow
def test_a_replayed_format_1_config_gives_a_run_that_joins_the_old_one(tmp_path, monkeypatch):
    for name in ("reviews.csv", "lexicon.json"):
        shutil.copy(FORMAT_1_PROBES / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    assert advlens_cli.run(["fit", "--config", str(FORMAT_1_PROBES / "config.yaml"), "--run_dir=new"]) == 0
    old_run = Run(FORMAT_1_PROBES, "old")
    new_run = Run("new")
    assert new_run.info["format"] == 2
    added_section_ids = {"attribution", "layers", "seat", "templates"}
    assert new_run.sections.keys() == old_run.sections.keys() | added_section_ids
    added_finding_ids = {"projection/area_keep", "projection/area_remove"}
    for section_id in added_section_ids:
        added_finding_ids.update(finding.id for finding in new_run.sections[section_id].findings)
    assert get_finding_ids(new_run) == get_finding_ids(old_run) | added_finding_ids
    assert read_outcomes(new_run).keys() == read_outcomes(old_run).keys()

    summary = build_summary([old_run, new_run])
    assert summary.warnings == []
    tested_sentences = [sentence for sentence in summary.sentences if "no clear difference" in sentence]
    assert len(tested_sentences) == len(read_outcomes(old_run))
    page = write_report([old_run, new_run], Path("comparison")).read_text()
    assert page.count(">Robustness</h2>") == 1
    budget = read_outcomes(new_run)["attack/accuracy"].settings["max_word_fraction"]
    last_point = new_run.table("attack_curve").iloc[-1]
    assert (last_point.words_changed, last_point.accuracy) == (budget, new_run.scalars["attack/accuracy"])
    assert "trainer.callbacks" not in page.partition("Options that differ")[2].partition("</table>")[0]


def test_format_1_and_format_2_share_the_panels_of_the_swap_chart():
    panels = []
    for group in group_by_seed([Run(FORMAT_1_PROBES), Run(FORMAT_2)]):
        table, _ = group.read_chart_table(group.first.sections["swaps"].charts["swaps"])
        panels.append(set(table["measure"]))
    assert panels[0] == panels[1]


def test_an_unfinished_format_1_run_continues_in_format_2(tmp_path):
    run_directory = shutil.copytree(FORMAT_1, tmp_path / "run")
    info = Run(run_directory).info | {"state": "running"}
    (run_directory / "run.json").write_text(json.dumps(info))
    writer = RunWriter(run_directory, "seed_everything: 0")
    assert "projection" in Run(run_directory).sections
    writer.write_result(Section("Accuracy", id="accuracy"), build_accuracy_result(50), "val/", epoch=2)
    writer.write_result(Section("Accuracy", id="accuracy"), build_accuracy_result(70), "test/")
    run = Run(run_directory)
    assert run.history()["accuracy"].tolist() == [Run(FORMAT_1).metrics["val/accuracy"], 0.5]
    assert run.scalars == {"accuracy": 0.7}
