"""Turning typed evidence and p-values into sentences."""

import math
import re
from functools import cache
from pathlib import Path

from advlens.io.files import read_structure
from advlens.results.findings import Evidence, Finding, Quantity

_UNIT_FORMATS = {"number": "#.3g", "fraction": ".1%", "difference": "+.4f", "count": ",.0f"}


def format_p(p_value: float) -> str:
    """Format `p_value` as "p = 0.042" or "p < 0.001"."""
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {p_value:.3f}"


def format_evidence(evidence: Evidence | str) -> str:
    """Format `evidence` as one line. A string is returned unchanged."""
    if isinstance(evidence, str):
        return evidence
    clauses = [
        ", ".join(filter(None, map(_format_quantity, evidence.estimates))),
        _format_test(evidence),
        format_count(evidence.sample_count, evidence.sample_unit) if evidence.sample_count else "",
        evidence.reason,
    ]
    return "; ".join(filter(None, clauses))


def format_count(count: int, plural_unit: str) -> str:
    """Format `count` with its unit, as "1,200 texts" or "1 text"."""
    if count == 1:
        return f"1 {plural_unit.removesuffix('s')}"
    return f"{count:,} {plural_unit}"


def get_interpretation(finding: Finding) -> str:
    """Return how to read `finding`: its own sentence, that of a built-in claim, or an empty string."""
    if finding.interpretation:
        return finding.interpretation
    for pattern, interpretation in _read_interpretations().items():
        if re.search(f"{pattern}$", finding.id):
            return interpretation
    return ""


@cache
def _read_interpretations() -> dict[str, str]:
    return read_structure(Path(__file__).with_name("interpretations.yaml"))


def _format_quantity(quantity: Quantity) -> str:
    """Return an empty string for a quantity with no number."""
    ranges = []
    if not math.isnan(quantity.low):
        ranges.append(f"95% interval {_format_range(quantity.low, quantity.high, quantity.unit)}")
    if not math.isnan(quantity.null_low):
        ranges.append(f"random controls {_format_range(quantity.null_low, quantity.null_high, quantity.unit)}")

    parts = []
    if not math.isnan(quantity.value):
        parts.append(_format_value(quantity.value, quantity.unit))
    if ranges:
        parts.append(f"({'; '.join(ranges)})")
    if not parts:
        return ""
    return " ".join([quantity.name, *parts])


def _format_range(low: float, high: float, unit: str) -> str:
    return f"{_format_value(low, unit)} to {_format_value(high, unit)}"


def _format_value(value: float, unit: str) -> str:
    if unit == "number" and abs(value) >= 99.95:  # three significant digits would end in a point or an exponent
        unit = "count"
    return format(value, _UNIT_FORMATS[unit])


def _format_test(evidence: Evidence) -> str:
    p_value = evidence.p_value
    methods = [evidence.test]
    if evidence.adjusted_p_value is not None:
        p_value = evidence.adjusted_p_value
        if evidence.family_size > 1:
            methods.append("Holm-adjusted")
    if p_value is None or math.isnan(p_value):
        return evidence.test if evidence.estimates and not evidence.reason else ""
    method = ", ".join(filter(None, methods))
    if not method:
        return format_p(p_value)
    return f"{format_p(p_value)} ({method})"
