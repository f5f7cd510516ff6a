"""Claims, their typed evidence, and the rule that turns p-values into verdicts."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, Self, get_args

from advlens.errors import require_choice
from advlens.statistics import ALPHA, Estimate, adjust_holm

Verdict = Literal["supported", "not supported", "too little data"]
Unit = Literal["number", "fraction", "difference", "count"]


@dataclass(frozen=True)
class Quantity:
    """One named estimate behind a verdict. NaN marks a number that does not exist or was not measured.

    Args:
        name: A noun phrase, such as "accuracy after LEACE".
        value: The point estimate.
        unit: The report prints a `fraction` as a percentage, a `difference` with its sign and a `count` as an integer.
        low: Lower end of the 95% confidence interval of `value`.
        high: Upper end of that interval.
        null_low: Lower end of the range of the random controls.
        null_high: Upper end of that range.
    """

    name: str
    value: float
    unit: Unit = "number"
    _: KW_ONLY
    low: float = math.nan
    high: float = math.nan
    null_low: float = math.nan
    null_high: float = math.nan

    def __post_init__(self) -> None:
        require_choice("unit", self.unit, get_args(Unit))

    @classmethod
    def from_estimate(cls, name: str, estimate: Estimate, unit: Unit = "number") -> Self:
        """Create a quantity with the value and the confidence interval of `estimate`."""
        return cls(name, estimate.value, unit, low=estimate.low, high=estimate.high)


@dataclass(frozen=True)
class Evidence:
    """The numbers behind a verdict.

    Args:
        estimates: The measured quantities, in the order in which the report lists them.
        test: The name of the statistical test, such as "McNemar's test".
        p_value: Before the correction for multiple tests. None if no test was run.
        adjusted_p_value: After Holm's correction. `decide_findings` sets it.
        sample_count: The number of observations.
        sample_unit: What `sample_count` counts, in the plural.
        family_size: The number of tests that were corrected together. `decide_findings` sets it.
        reason: Why the data cannot decide the claim, such as "no text changed".
    """

    estimates: Sequence[Quantity] = ()
    test: str = ""
    p_value: float | None = None
    adjusted_p_value: float | None = None
    sample_count: int | None = None
    _: KW_ONLY
    sample_unit: str = "texts"
    family_size: int = 1
    reason: str = ""


@dataclass(frozen=True)
class Finding:
    """A claim with its verdict and evidence.

    Args:
        claim: One sentence, without a full stop.
        verdict: "supported", "not supported" or "too little data".
        evidence: Typed evidence, or a string that the report prints unchanged.
        id: The key on which `compare` joins the findings of several runs. The default is the claim.
        interpretation: One sentence on how to read the verdict, which the report prints under the claim.
    """

    claim: str
    verdict: Verdict
    evidence: Evidence | str
    _: KW_ONLY
    id: str = ""
    interpretation: str = ""

    def __post_init__(self) -> None:
        if not self.id:
            object.__setattr__(self, "id", self.claim)

    @property
    def adjusted_p_value(self) -> float:
        """The p-value after Holm's correction, or NaN if the evidence has none."""
        if isinstance(self.evidence, Evidence) and self.evidence.adjusted_p_value is not None:
            return self.evidence.adjusted_p_value
        return math.nan


@dataclass(frozen=True, kw_only=True)
class Hypothesis:
    """A claim whose verdict depends on the other tests of its family.

    Args:
        id: Becomes the finding's `id`.
        claim: Becomes the finding's `claim`.
        evidence: Holds the unadjusted `p_value`. With None or NaN, the verdict is "too little data".
        enough_data: Whether the test could have detected the effect.
        precondition_holds: A further requirement for "supported", such as an accuracy above chance.
        is_positive_control: The effect is known to exist. If the test misses it, the other tests lack power too.
        interpretation: Becomes the finding's `interpretation`.
    """

    id: str
    claim: str
    evidence: Evidence
    enough_data: bool = True
    precondition_holds: bool = True
    is_positive_control: bool = False
    interpretation: str = ""


def decide_verdict(*, detected: bool, enough_data: bool) -> Verdict:
    """Return the verdict of one claim. `enough_data` says whether the test could have detected the effect."""
    if detected:
        return "supported"
    if enough_data:
        return "not supported"
    return "too little data"


def decide_findings(hypotheses: Sequence[Hypothesis]) -> list[Finding]:
    """Apply Holm's correction to one family of tests, and decide each verdict at the 5% level.

    Args:
        hypotheses: The family. A hypothesis without a p-value does not count as a test.

    Returns:
        One finding per hypothesis, in the same order.
    """
    p_values = [_get_p_value(hypothesis.evidence) for hypothesis in hypotheses]
    adjusted_p_values = adjust_holm(p_values).tolist()
    family_size = sum(map(math.isfinite, p_values))

    control_missed = False
    for hypothesis, adjusted_p_value in zip(hypotheses, adjusted_p_values, strict=True):
        if hypothesis.is_positive_control and not adjusted_p_value < ALPHA:
            control_missed = True

    findings = []
    for hypothesis, adjusted_p_value in zip(hypotheses, adjusted_p_values, strict=True):
        evidence = hypothesis.evidence
        enough_data = hypothesis.enough_data
        detected = adjusted_p_value < ALPHA and hypothesis.precondition_holds
        if math.isnan(adjusted_p_value):
            enough_data = False
        else:
            evidence = replace(evidence, adjusted_p_value=adjusted_p_value, family_size=family_size)
        if control_missed and not hypothesis.is_positive_control:
            enough_data = False
            evidence = replace(evidence, reason=evidence.reason or "the positive control was missed")
        verdict = decide_verdict(detected=detected, enough_data=enough_data)
        findings.append(
            Finding(hypothesis.claim, verdict, evidence, id=hypothesis.id, interpretation=hypothesis.interpretation)
        )
    return findings


def _get_p_value(evidence: Evidence) -> float:
    if evidence.p_value is None:
        return math.nan
    return float(evidence.p_value)
