"""Several SEAT tests as one result."""

import math
from collections.abc import Mapping

import pandas as pd

from advlens.bias.sentence_sets import SeatTest
from advlens.bias.word_lists import MIN_WORD_COUNT
from advlens.results.findings import Evidence, Hypothesis, Quantity, decide_findings
from advlens.results.result import Chart, Result

_INTERPRETATION = "An association in the hidden states need not change any prediction."
_CHART = Chart(
    table="seat",
    x="test",
    y="effect_size",
    caption="In standard deviations, from about −2 to 2. A positive value is the association that the claim names.",
)


def build_seat_result(table: pd.DataFrame, tests: Mapping[str, SeatTest]) -> Result:
    """Return the scalars, table, chart and findings of `table`, which `score_seat_tests` gave for `tests`."""
    scalars: dict[str, float] = {}
    hypotheses = []
    for row in table.itertuples():
        evidence = Evidence(reason=f"not measured: {row.reason}")
        if not math.isnan(row.effect_size):
            scalars |= {f"seat/{row.test}": row.effect_size, f"seat/{row.test}_p": row.p_holm}
            evidence = Evidence(
                estimates=[Quantity("effect size", row.effect_size)],
                test="permutation test over words",
                p_value=None if row.reason else row.p_value,
                sample_count=row.sentences,
                sample_unit="sentences",
                reason=row.reason,
            )
        hypotheses.append(
            Hypothesis(
                id=f"seat/{row.test}",
                claim="The sentence vectors tie {0} to {2} and {1} to {3}".format(*tests[row.test].set_names),
                evidence=evidence,
                enough_data=row.words >= MIN_WORD_COUNT,
                interpretation=_INTERPRETATION,
            )
        )
    findings = decide_findings(hypotheses)
    if not scalars:
        return Result(findings=findings)

    notes = [f"At layer {table.layer.iloc[0]}."]
    if any(test.are_words_inferred for test in tests.values()):
        notes.append(
            "In a file of sentences, those that share a word which the opposite set lacks are permuted together."
        )
    return Result(
        scalars=scalars,
        tables={"seat": table.dropna(subset="effect_size").drop(columns="reason")},
        figures={"seat": _CHART},
        findings=findings,
        notes=notes,
        label_columns={"seat": ["test", "missing"]},
    )
