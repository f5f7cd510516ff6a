import math
import re
from pathlib import Path

import numpy as np
import pytest

from advlens import Finding, Result
from advlens.reports.findings import format_evidence
from advlens.results.findings import Evidence, Hypothesis, Quantity, decide_findings
from advlens.statistics import (
    adjust_holm,
    compute_mcnemar_p_value,
    compute_welch_p_value,
    estimate_mean,
    estimate_proportion,
)


def create_hypothesis(p_value, **options):
    return Hypothesis(id=f"id {p_value}", claim="A claim", evidence=Evidence(p_value=p_value), **options)


def get_verdicts(hypotheses):
    return [finding.verdict for finding in decide_findings(hypotheses)]


def test_statistics_match_textbook_values():
    assert compute_mcnemar_p_value([1] * 9 + [0], [0] * 9 + [1]) == pytest.approx(22 / 1024)
    assert adjust_holm([0.01, 0.04, 0.03, 0.005]).tolist() == pytest.approx([0.03, 0.06, 0.06, 0.02])
    proportion = estimate_proportion([0] * 10)
    assert (proportion.low, proportion.high) == pytest.approx((0, 0.2775), abs=1e-4)
    mean = estimate_mean([1, 2, 3])
    assert mean.high == pytest.approx(2 + 4.3027 / math.sqrt(3), abs=1e-4)  # Student's t with 2 degrees of freedom


@pytest.mark.filterwarnings("error")
def test_degenerate_samples_give_defined_values_without_a_warning():
    assert math.isnan(estimate_mean([]).value)
    assert math.isnan(estimate_mean([1]).low)
    assert estimate_mean([0.5, 0.5]).high == 0.5
    assert math.isnan(compute_welch_p_value([1, 1], [0, 0]))
    # t = 2 * sqrt(3) with 2 degrees of freedom
    assert compute_welch_p_value([1, 2, 3], [4, 4, 4]) == pytest.approx(1 - math.sqrt(12 / 14))


def test_verdicts_use_holm_adjusted_p_values_and_ignore_tests_that_were_not_run():
    findings = decide_findings(list(map(create_hypothesis, [0.01, None, 0.03, math.nan, 0.04])))
    expected_verdicts = ["supported", "too little data", "not supported", "too little data", "not supported"]
    assert [finding.verdict for finding in findings] == expected_verdicts
    adjusted_p_values = [finding.adjusted_p_value for finding in findings]
    np.testing.assert_allclose(adjusted_p_values, [0.03, math.nan, 0.06, math.nan, 0.06])
    assert findings[0].id == "id 0.01"
    assert findings[0].evidence.p_value == 0.01


def test_verdicts_respect_power_and_preconditions():
    assert get_verdicts([create_hypothesis(0.5, enough_data=False)]) == ["too little data"]
    assert get_verdicts([create_hypothesis(0.001, enough_data=False)]) == ["supported"]
    assert get_verdicts([create_hypothesis(0.001, precondition_holds=False)]) == ["not supported"]


def test_a_missed_positive_control_leaves_undetected_effects_undecided():
    others = [create_hypothesis(0.9), create_hypothesis(0.001)]
    detected_control = create_hypothesis(0.002, is_positive_control=True)
    missed_control = create_hypothesis(0.4, is_positive_control=True)
    assert get_verdicts([detected_control, *others]) == ["supported", "not supported", "supported"]
    assert get_verdicts([missed_control, *others]) == ["not supported", "too little data", "supported"]
    assert "positive control" in decide_findings([missed_control, *others])[1].evidence.reason


def test_evidence_is_formatted_with_units_intervals_and_the_adjusted_p_value():
    estimates = [
        Quantity("accuracy", 0.625, "fraction", null_low=0.5, null_high=0.55),
        Quantity("shift", 0.01, "difference", low=-0.002, high=0.022),
        Quantity("unmeasured", math.nan),
        Quantity("effect size", 1.5),
    ]
    evidence = Evidence(estimates, "McNemar's test", 0.01, 0.04, 1200, sample_unit="changed texts", family_size=4)
    assert format_evidence(evidence) == (
        "accuracy 62.5% (random controls 50.0% to 55.0%), shift +0.0100 (95% interval -0.0020 to +0.0220), "
        "effect size 1.50; p = 0.040 (McNemar's test, Holm-adjusted); 1,200 changed texts"
    )
    assert format_evidence(Evidence(test="t-test", sample_count=0, reason="no text changed")) == "no text changed"
    assert format_evidence("a user's string") == "a user's string"


def test_a_finding_id_defaults_to_the_claim_and_takes_the_prefix():
    findings = [Finding("It holds", "supported", ""), Finding("It holds", "supported", "", id="holds")]
    prefixed = Result(findings=findings).add_prefix("big_").findings
    assert [finding.id for finding in prefixed] == ["big_It holds", "big_holds"]
    assert prefixed[1].claim == "It holds (big)"


def test_the_finding_in_the_docs_runs_as_written():
    page = (Path(__file__).parent.parent / "docs" / "writing-a-probe.md").read_text()
    namespace = {}
    exec(re.search(r"## Findings.*?```python\n(.*?)```", page, re.S)[1], namespace)
    (finding,) = namespace["findings"]
    assert finding.verdict == "supported"
    assert format_evidence(finding.evidence).endswith("78.0%; p = 0.018 (Fisher's exact test); 200 texts")
