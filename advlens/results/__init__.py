"""What a measurement returns. This exports the types of a finding's evidence."""

__lazy_modules__ = ["advlens.results.findings"]

from advlens.results.findings import Evidence, Hypothesis, Quantity, decide_findings

__all__ = ["Evidence", "Hypothesis", "Quantity", "decide_findings"]
