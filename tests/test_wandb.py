import json
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import wandb
from matplotlib.figure import Figure

import advlens
import advlens_cli
from advlens import Chart, Result
from callbacks import Probe
from callbacks.wandb_logger import RunLogger, WandbOptions
from callbacks.wandb_results import log_result
from callbacks.wandb_view import build_comparison_view
from tests.samples import run_command
from tests.wandb_logs import read_wandb_bytes, read_wandb_exit_codes, read_wandb_history, read_wandb_records

FAKE_KEY = "0" * 40
DATASET_TEXT = "这部电影很好看"


@pytest.fixture
def wandb_environment(tmp_path, monkeypatch):
    """No mode, key or settings file. Tests that use it only resolve settings: they start no W&B run."""
    for name in ("MODE", "API_KEY", "IDENTITY_TOKEN_FILE", "PROJECT", "ENTITY", "BASE_URL", "DIR"):
        monkeypatch.delenv(f"WANDB_{name}", raising=False)
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "user"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.chdir(tmp_path)


def write_settings(directory, **settings):
    Path(directory).mkdir(parents=True, exist_ok=True)
    lines = [f"{name} = {value}" for name, value in settings.items()]
    Path(directory, "settings").write_text("\n".join(["[default]", *lines]))


def start_offline_logger(run_directory):
    return RunLogger(WandbOptions(mode="offline"), run_directory, "runid", "group", lambda name: nullcontext())


@pytest.mark.parametrize("mode", ["offline", "disabled"])
@pytest.mark.parametrize("settings_directory", ["wandb", "user", "elsewhere/wandb"])
def test_a_settings_file_decides_the_mode_despite_a_key(wandb_environment, monkeypatch, settings_directory, mode):
    monkeypatch.setenv("WANDB_API_KEY", FAKE_KEY)
    if settings_directory.startswith("elsewhere"):
        monkeypatch.setenv("WANDB_DIR", "elsewhere")
    assert WandbOptions().resolve_mode() == "online"
    write_settings(settings_directory, mode=mode)
    assert WandbOptions().resolve_mode() == mode
    assert WandbOptions(mode="online").resolve_mode() == "online"


def test_the_mode_is_online_only_with_a_key_for_the_configured_host(wandb_environment):
    assert WandbOptions().resolve_mode() == "offline"
    Path("netrc").write_text(f"machine wandb.invalid:8080 login user password {FAKE_KEY}")
    assert WandbOptions().resolve_mode() == "offline"
    write_settings("user", base_url="http://wandb.invalid:8080")
    assert WandbOptions().resolve_mode() == "online"


def test_options_override_the_environment_which_overrides_settings_files(wandb_environment, monkeypatch):
    assert WandbOptions().resolve_project() == "advlens"
    write_settings("wandb", project="file", entity="team", mode="disabled")
    assert WandbOptions().resolve_project() == "file"
    assert WandbOptions().resolve_entity() == "team"
    monkeypatch.setenv("WANDB_PROJECT", "environment")
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert WandbOptions().resolve_project() == "environment"
    assert WandbOptions().resolve_mode() == "offline"
    assert WandbOptions(project="option").resolve_project() == "option"


def test_an_offline_run_holds_the_config_scalars_tables_curves_and_subspace(standard_run):
    records = read_wandb_records(standard_run)
    history = read_wandb_history(standard_run)
    assert next(record.run for record in records if record.HasField("run")).run_group == "reviews.csv"
    config = {}
    for record in records:
        config |= {item.key: item.value_json for item in record.config.update}
    assert json.loads(config["data"])["max_length"] == 256
    run = advlens.Run(standard_run)
    for name, value in run.metrics.items():
        assert history[name] == pytest.approx(value, rel=1e-5), name
    assert {"train/loss", "val/curves/projection_keep_adversarial_table"} <= history.keys()
    assert b"wandb/line/v0" in read_wandb_bytes(standard_run)
    subspaces = [record.artifact for record in records if record.artifact.type == "subspace"]
    assert [entry.path for entry in subspaces[-1].manifest.contents] == ["subspace.safetensors"]
    assert read_wandb_exit_codes(standard_run) == [0]


def test_every_built_in_table_without_dataset_text_is_logged(standard_run):
    history = read_wandb_history(standard_run)
    local_tables = []
    for section in advlens.Run(standard_run).sections.values():
        local_tables += [name for name in section.tables if f"test/tables/{name}" not in history]
    assert {"test/tables/agreement", "test/tables/projection"} <= history.keys()
    attribution_tables = {"token_attributions", "word_attributions", "attributed_texts", "top_attributed_words"}
    direction_tables = {"direction_words", "direction_ends", "direction_extremes"}
    assert set(local_tables) == {"most_affected", "template_persons", *attribution_tables, *direction_tables}
    assert b" found the " not in read_wandb_bytes(standard_run)


@pytest.mark.parametrize(
    "column",
    [
        [DATASET_TEXT[:3]],
        [np.array([DATASET_TEXT])],
        [{"text": DATASET_TEXT}],
        [[[DATASET_TEXT]]],
        [DATASET_TEXT.encode()],
        pd.Categorical([DATASET_TEXT[:3]]),
    ],
)
def test_a_table_with_an_undeclared_non_numeric_column_stays_local(column):
    table = pd.DataFrame({"name": ["a label of more than five words"], "value": 1.0, "flag": True})
    result = Result(
        tables={"safe": table, "unsafe": table.assign(content=column)},
        figures={"safe": Chart("safe", "name", "value"), "unsafe": Chart("unsafe", "name", "value")},
        label_columns={"safe": ["name"], "unsafe": ["name"]},
    )
    public = result.add_prefix("my_").remove_dataset_text(set())
    assert list(public.tables) == list(public.figures) == ["my_safe"]


def test_private_items_and_dataset_texts_in_labels_or_headers_stay_local():
    tables = {
        "label": pd.DataFrame({"name": [DATASET_TEXT]}),
        "header": pd.DataFrame({DATASET_TEXT: [1]}),
        "token_ids": pd.DataFrame({"id": [1]}),
    }
    result = Result(
        tables=tables, figures={"image": Figure()}, private=["token_ids", "image"], label_columns={"label": ["name"]}
    )
    public = result.remove_dataset_text({DATASET_TEXT})
    assert not public.tables
    assert not public.figures


class QuoteProbe(Probe):
    def measure(self, evaluation):
        quotes = [text[:30] for text in evaluation.examples(9).texts]
        return Result(tables={"quotes": pd.DataFrame({"quote": quotes})})


@pytest.mark.parametrize("upload_text", [False, True])
def test_dataset_text_reaches_wandb_only_on_request(standard_run, data_file, tmp_path, upload_text):
    options = [f"--model.name={standard_run}", "--trainer.callbacks+=tests.test_wandb.QuoteProbe"]
    options += ["--data.max_test=9", "--wandb.mode=offline", f"--wandb.upload_text={upload_text}"]
    assert run_command("test", tmp_path, data_file, *options) == 0
    assert (b" found the " in read_wandb_bytes(tmp_path)) == upload_text
    assert " found the " in (tmp_path / "results" / "quotes.csv").read_text()


def test_a_table_above_the_row_limits_is_logged_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(wandb.Table, "MAX_ROWS", 10_000)
    monkeypatch.setattr(wandb.Table, "MAX_ARTIFACT_ROWS", 10_000)  # instead of 200,000
    logger = start_offline_logger(tmp_path)
    log_result(logger, Result(tables={"long": pd.DataFrame({"row": range(10_001)})}), "test/", step=0)
    logger.finish_run(0)
    (run_file,) = tmp_path.glob("wandb/offline-run-*/files/media/table/test/tables/long*")
    (artifact,) = [record.artifact for record in read_wandb_records(tmp_path) if record.HasField("artifact")]
    for path in (run_file, Path(artifact.manifest.contents[0].local_path)):
        assert len(json.loads(path.read_text())["data"]) == 10_001


def test_a_resumed_offline_run_continues_the_same_wandb_run(tmp_path, capfd):
    for step, exit_code in enumerate([143, 0]):
        logger = start_offline_logger(tmp_path)
        logger.log_metrics({f"loss_{step}": 0.5}, step)
        logger.finish_run(exit_code)
    run_records = [record.run for record in read_wandb_records(tmp_path) if record.HasField("run")]
    assert [(record.run_id, record.resume) for record in run_records] == [("runid", True), ("runid", True)]
    assert {"loss_0", "loss_1"} <= read_wandb_history(tmp_path).keys()
    assert read_wandb_exit_codes(tmp_path) == [143, 0]
    assert "anonymous" not in capfd.readouterr().err


def test_the_view_validates_and_names_only_keys_that_a_run_logs(standard_run, capsys):
    pytest.importorskip("wandb_workspaces")
    spec = build_comparison_view("someone", "advlens")._to_model().model_dump_json(by_alias=True)
    plotted_keys = set(re.findall(r'"((?:val|train|trainer)/[^"]+)"', spec))
    assert len(plotted_keys) > 10
    assert plotted_keys <= read_wandb_history(standard_run).keys()
    assert "class_path" in spec
    assert advlens_cli.run(["view", "--wandb.entity=someone"]) == 2
    assert "saved online" in capsys.readouterr().err
