"""The outcomes of next-token attacks as a `Result`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from advlens.decoders.flips import FlipResult, NextTokenAttack
from advlens.decoders.prompts import PromptBatch
from advlens.results.result import Chart, Result
from advlens.statistics import estimate_proportion

_GROUP_COLUMNS = ["source", "mode", "experiment"]
_FLIP_COLUMNS = [
    *("prompt", "experiment", "success", "steps", "cosine", "norm", "top_before", "top_after"),
    *("answer", "target", "correct", "mode", "source"),
]
_SKIPPED_COLUMNS = ["prompt", "experiment", "reason", "top_before", "answer", "target", "mode", "source"]


def build_outcome_table(attack: NextTokenAttack, prompts: PromptBatch, result: FlipResult) -> pd.DataFrame:
    """Return one row per prompt. A failure is described at its best iterate, and `reason` marks a skipped prompt."""
    best = result.best
    decode_token = attack.model.decode_token
    cosines = result.compute_minimum_cosines(result.victim.compute_token_deltas(best.delta))
    table = pd.DataFrame(
        {
            "prompt": prompts.examples.texts,
            "success": result.success.tolist(),
            "steps": best.steps.where(result.success, attack.max_steps).tolist(),
            "cosine": cosines.tolist(),
            "norm": best.delta.norm(dim=1).tolist(),
            "top_before": list(map(decode_token, prompts.predicted_ids.tolist())),
            "top_after": list(map(decode_token, best.predictions.tolist())),
            "answer": list(map(decode_token, prompts.answer_ids.tolist())),
            "target": list(map(decode_token, prompts.target_ids.tolist())),
            "correct": prompts.is_correct.tolist(),
            "reason": "",
        }
    )
    table["norm"] /= attack.mean_embedding_norm
    table.loc[(~result.perturbable).tolist(), "reason"] = "no token can be perturbed"
    if result.objective.targeted:
        table.loc[result.met_without_attack.tolist(), "reason"] = "the target is already the top token"
    else:
        table.loc[result.met_without_attack.tolist(), "reason"] = "the top token already differs from the answer"
    return table


def build_flips_result(outcomes: pd.DataFrame, prompt_sets: Mapping[str, PromptBatch]) -> Result:
    """Summarise the attacks.

    Args:
        outcomes: Rows of `build_outcome_table` with the columns `source`, `mode` and `experiment`, starting with those
            of the first prompt.
        prompt_sets: All prompts, by source.
    """
    scalars = {}
    notes = []
    for source, prompts in prompt_sets.items():
        correct_count = int(prompts.is_correct.sum())
        scalars[f"{source}/accuracy"] = correct_count / len(prompts)
        notes.append(f"The model predicts the answer to {correct_count} of {len(prompts)} {source} prompts.")
    notes.append("The summary covers those prompts, with medians over the successful attacks.")
    notes.append("`cosine` is the smallest between a token's clean and perturbed embedding.")

    is_skipped = outcomes.reason != ""
    flips = outcomes.loc[~is_skipped, _FLIP_COLUMNS].reset_index(drop=True)
    summary_records = []
    curve_records = []
    for group_values, group in flips[flips.correct].groupby(_GROUP_COLUMNS, sort=False):
        labels = dict(zip(_GROUP_COLUMNS, group_values, strict=True))
        record = labels | _summarize_group(group)
        summary_records.append(record)
        for name in ("success", "steps", "cosine"):
            scalars["/".join([*group_values, name])] = record[name]
        if len(group) > 1:
            curve_records += _compute_success_curve(group, **labels)

    tables = {"flips": flips}
    figures = {}
    if summary_records:
        tables["flip_summary"] = pd.DataFrame(summary_records)
    if curve_records:
        tables["flip_steps"] = pd.DataFrame(curve_records)
        figures["flip_steps"] = Chart(
            table="flip_steps", x="steps", y="flipped", series="experiment", panel="prompts", log_x=True
        )

    warnings = []
    first_outcome = outcomes.iloc[0]
    if not first_outcome.correct:
        warnings.append(f"The model does not predict the answer {first_outcome.answer!r} for the first prompt.")
    summary = _describe_first_prompt(outcomes)
    if is_skipped.any():
        tables["skipped_flips"] = outcomes.loc[is_skipped, _SKIPPED_COLUMNS].reset_index(drop=True)
        summary += f" Skipped attacks, which count in no rate: {is_skipped.sum()} of {len(outcomes)}."
    return Result(
        scalars=scalars,
        tables=tables,
        figures=figures,
        summary=summary,
        warnings=warnings,
        notes=notes,
        shown=["flip_summary"],
        private=["flips", "skipped_flips"],
        label_columns={"flip_summary": _GROUP_COLUMNS, "flip_steps": ["prompts", "experiment"]},
    )


def _summarize_group(group: pd.DataFrame) -> dict[str, Any]:
    successes = group[group.success]
    return {
        "n": len(group),
        **estimate_proportion(group.success).to_columns("success"),
        "steps": successes.steps.median(),
        "cosine": successes.cosine.median(),
        "steps_q1": successes.steps.quantile(0.25),
        "steps_q3": successes.steps.quantile(0.75),
    }


def _compute_success_curve(group: pd.DataFrame, source: str, mode: str, experiment: str) -> list[dict[str, Any]]:
    """Return the fraction of the group's prompts that flip within each number of steps."""
    records = []
    for step_count in sorted(set(group.steps[group.success])):
        flipped = estimate_proportion(group.success & (group.steps <= step_count))
        labels = {"prompts": f"{source}, {mode}", "experiment": experiment, "steps": step_count}
        records.append(labels | flipped.to_columns("flipped"))
    return records


def _describe_first_prompt(outcomes: pd.DataFrame) -> str:
    first_outcome = outcomes.iloc[0]
    clauses = []
    for outcome in outcomes.drop_duplicates("experiment").itertuples():
        if outcome.reason:
            clauses.append(f"{outcome.experiment} is skipped ({outcome.reason})")
        elif outcome.success:
            clauses.append(f"{outcome.experiment} {outcome.steps} steps to {outcome.top_after!r}")
        else:
            clauses.append(f"{outcome.experiment} fails")
    return (
        f"The first prompt's next token is {first_outcome.top_before!r}. "
        f"In {first_outcome['mode']} mode: {'; '.join(clauses)}."
    )
