"""How often the adversarial texts of one run are adversarial for the models of other runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from advlens.errors import InputError, require
from advlens.models.classifier import Classifier
from advlens.runs.reader import Run
from advlens.statistics import estimate_proportion
from advlens.text.segments import Text
from advlens.words.goal_function import GoalFunction
from advlens.words.run_models import load_run_model, map_outputs

_OUTCOME_ID = "attack/accuracy"
_UNMEASURED = dict.fromkeys(["transfer_rate", "transfer_rate_low", "transfer_rate_high"], math.nan)


@dataclass(frozen=True)
class TransferMatrix:
    """The transfer rates between runs.

    Attributes:
        table: One row for each `source` run, `attack` and `target` run. Of the source's `success_count` adversarial
            texts, the target misclassifies the originals of `misclassified_count`. `transfer_rate`, with `_low` and
            `_high`, is over the other `n`, and NaN if it was not measured. `is_control` marks a run's own model.
        warnings: Why a cell was not measured, or why a column is not to be trusted.
    """

    table: pd.DataFrame
    warnings: list[str]

    description = (
        "Each row holds one run's successful adversarial texts, and each column is one run's model. A cell is the "
        "fraction of those texts on which the attack's goal is also reached, with its 95% interval, among the n whose "
        "original that model classifies correctly. A run's own model is the control, and must give 100%."
    )

    def format_matrix(self) -> pd.DataFrame:
        """Return the rates as strings, with one row for each attack of a source and one column for each target."""
        rows = []
        for (source, attack), cells in self.table.groupby(["source", "attack"], sort=False):
            row = {"adversarial texts of": f"{source} ({attack})"}
            for cell in cells.itertuples():
                row[cell.target] = "–"
                if cell.n:
                    interval = f"{cell.transfer_rate_low:.1%} to {cell.transfer_rate_high:.1%}"
                    row[cell.target] = f"{cell.transfer_rate:.1%} ({interval}), n = {cell.n:,}"
            rows.append(row)
        return pd.DataFrame(rows)


@dataclass(frozen=True)
class _StoredAttack:
    """The successes of one word attack in a run.

    Attributes:
        labels: The output index of each text's true class, in the attacked model.
        goal_labels: The index to reach if `targeted`, and else `labels`.
        label_names: The attacked model's name for each index that the run's texts or its goal have.
    """

    run: Run
    name: str
    targeted: bool
    originals: list[Text]
    adversarials: list[Text]
    labels: list[int]
    goal_labels: list[int]
    label_names: dict[int, str]


def compute_transfer_matrix(runs: Sequence[Run]) -> TransferMatrix:
    """Score the successes of every word attack in `runs` on the model of each run, loading one model at a time.

    Args:
        runs: Runs with distinct names. One without a word attack is only a target, and one whose model is missing is
            only a source.

    Raises:
        InputError: If there are fewer than two runs, none has a usable word attack, or no model can be loaded.
    """
    require(len(runs) > 1, f"transfer needs at least two runs, got {len(runs)}")
    warnings: list[str] = []
    attacks = []
    for run in runs:
        try:
            attacks += _read_attacks(run)
        except InputError as error:
            warnings.append(f"The adversarial texts of {run.name} cannot be read: {error}.")
    remedy = "transfer needs a run with a word attack, as from `attack --config configs/attack/a2t.yaml`."
    require(attacks, " ".join([remedy, *warnings]))

    columns = []
    load_errors = []
    for run in runs:
        try:
            columns.append(_score_attacks(attacks, run, load_run_model(run), warnings))
        except InputError as error:
            load_errors.append(f"The model of {run.name} is not available: {error}.")
            columns.append([_create_record(attack, run) for attack in attacks])
    require(len(load_errors) < len(runs), " ".join(["transfer needs the model of at least one run.", *load_errors]))
    records: list[dict[str, Any]] = []
    for row in zip(*columns, strict=True):
        records += row
    return TransferMatrix(table=pd.DataFrame(records), warnings=load_errors + warnings)


def _read_attacks(run: Run) -> list[_StoredAttack]:
    """Return the word attacks of the run's last evaluation: one for each probe prefix."""
    attacks = []
    for section in run.sections.values():
        for outcome_name, outcome in section.paired.items():
            if not outcome.id.endswith(_OUTCOME_ID):
                continue
            table = run.table(outcome.table)
            successes = table[table.outcome == "success"]
            label_names = dict(zip(table.label.tolist(), table.label_name.astype(str), strict=True))
            targeted = outcome.settings.get("target") is not None
            goal_labels = successes.label.tolist()
            if targeted:
                successes = successes[successes.prediction >= 0]  # non-finite logits name no class
                goal_labels = successes.prediction.tolist()
                label_names.update(zip(goal_labels, successes.prediction_name.astype(str), strict=True))
            attack = _StoredAttack(
                run=run,
                name=outcome_name.split(" under ", 1)[-1],
                targeted=targeted,
                originals=_read_texts(run, table, "original").loc[successes.index].tolist(),
                adversarials=_read_texts(run, table, "adversarial").loc[successes.index].tolist(),
                labels=successes.label.tolist(),
                goal_labels=goal_labels,
                label_names=label_names,
            )
            attacks.append(attack)
    return attacks


def _read_texts(run: Run, table: pd.DataFrame, column: str) -> pd.Series:
    """Return a text column of `attacks.csv`, with sentence pairs split into their segments."""
    texts = table[column]
    offsets = table.get(f"{column}_pair_offset")
    if run.results_format == 1 and texts.str.contains("\n").all():
        require(
            run.config["data"].get("pair_column") and (texts.str.count("\n") == 1).all(),
            "its format does not record whether a line break separates a sentence pair, so repeat the attack",
        )
        offsets = texts.str.index("\n") + 1
    if offsets is None:
        return texts
    return pd.Series([(text[: offset - 1], text[offset:]) for text, offset in zip(texts, offsets, strict=True)])


def _create_record(attack: _StoredAttack, target: Run) -> dict[str, Any]:
    """Return the row of a cell that is not measured."""
    return {
        "source": attack.run.name,
        "attack": attack.name,
        "target": target.name,
        "is_control": attack.run is target,
        "success_count": len(attack.labels),
        "misclassified_count": 0,
        "n": 0,
        **_UNMEASURED,
    }


def _score_attacks(
    attacks: list[_StoredAttack], target: Run, model: Classifier, warnings: list[str]
) -> list[dict[str, Any]]:
    """Return the row of each of `attacks` for `model`, the model of `target`, and append to `warnings`."""
    records = []
    for attack in attacks:
        record = _create_record(attack, target)
        records.append(record)
        if not attack.labels:
            continue
        try:
            is_transferred = _compute_transfer_outcomes(attack, target, model)
        except InputError as error:
            warnings.append(f"The texts of {attack.run.name} were not scored on the model of {target.name}: {error}.")
            continue
        record |= {"misclassified_count": len(attack.labels) - len(is_transferred), "n": len(is_transferred)}
        record |= estimate_proportion(is_transferred).to_columns("transfer_rate")
        if record["is_control"] and sum(is_transferred) < len(attack.labels):
            warnings.append(
                f"The control failed: the model of {target.name} reproduces {sum(is_transferred):,} of the "
                f"{len(attack.labels):,} successes of {attack.name}, so its column may not be the model that was "
                "attacked. Restore that model, or repeat the attack."
            )
    return records


def _compute_transfer_outcomes(attack: _StoredAttack, target: Run, model: Classifier) -> list[bool]:
    """Return whether the attack succeeds, for each text whose original `model` classifies correctly."""
    outputs = {index: index for index in range(len(model.label_names))}
    if attack.run is not target or not attack.label_names.keys() <= outputs.keys():
        outputs = map_outputs(attack.run, attack.label_names, target, model.label_names)
    labels = torch.tensor([outputs[index] for index in attack.labels])
    goal_labels = torch.tensor([outputs[index] for index in attack.goal_labels])
    original_logits, adversarial_logits = model.logits(attack.originals + attack.adversarials).chunk(2)
    is_correct = (original_logits.argmax(1) == labels) & original_logits.isfinite().all(1)
    scores = GoalFunction(model, attack.targeted).score_logits(adversarial_logits, goal_labels)
    return [score.success for score, is_counted in zip(scores, is_correct.tolist(), strict=True) if is_counted]
