"""The stored form of `results/index.json`.

Every key is spelled out here, so that renaming a Python field cannot change a file. A change to a key needs a new
`FORMAT` and a migration. A key that is read with `get` may be absent.
"""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from advlens.results.findings import Evidence, Finding, Quantity
from advlens.results.result import Answer, Chart, Paired
from advlens.runs.section import Section

FORMAT = 2

Record = dict[str, Any]


def get_index_format(index: Record) -> int:
    """Return the format of a parsed `index.json`. In format 1 it is a mapping of sections, with no version."""
    version = index.get("format")
    return version if isinstance(version, int) else 1


def serialize_index(sections: Iterable[Section]) -> Record:
    """Convert `sections` to the JSON-compatible content of `index.json`."""
    return {"format": FORMAT, "sections": list(map(_serialize_section, sections))}


def parse_index(index: Record) -> dict[str, Section]:
    """Convert the content of an `index.json` in the current format to its sections, by id."""
    return {record["id"]: _parse_section(record) for record in index["sections"]}


def _omit_empty(**values: Any) -> Record:
    return {key: value for key, value in values.items() if value}


def _serialize_section(section: Section) -> Record:
    tables = {}
    for name, text_columns in section.tables.items():
        tables[name] = {"text_columns": text_columns}
    return {
        "id": section.id,
        "title": section.title,
        "description": section.description,
        "scalars": section.scalars,
        "tables": tables,
        "charts": {name: _serialize_chart(chart) for name, chart in section.charts.items()},
        "images": section.images,
        "findings": list(map(_serialize_finding, section.findings)),
        "summary": section.summary,
        "warnings": section.warnings,
        "paired": {name: _serialize_paired(paired) for name, paired in section.paired.items()},
        "shown": section.shown,
        "notes": section.notes,
        **_omit_empty(labels=section.labels, answer=_serialize_answer(section.answer), arrays=section.arrays),
    }


def _parse_section(record: Record) -> Section:
    tables = {}
    for name, table in record["tables"].items():
        tables[name] = table["text_columns"]
    return Section(
        id=record["id"],
        title=record["title"],
        description=record["description"],
        scalars=record["scalars"],
        tables=tables,
        charts={name: _parse_chart(chart) for name, chart in record["charts"].items()},
        images=record["images"],
        findings=list(map(_parse_finding, record["findings"])),
        summary=record["summary"],
        warnings=record["warnings"],
        paired={name: _parse_paired(paired) for name, paired in record["paired"].items()},
        shown=record["shown"],
        notes=record["notes"],
        labels=record.get("labels", {}),
        answer=_parse_answer(record.get("answer")),
        arrays=record.get("arrays", []),
    )


def _serialize_answer(answer: Answer | None) -> Record | None:
    if answer is None:
        return None
    return {"question": answer.question, "text": answer.text, "figure": answer.figure}


def _parse_answer(record: Record | None) -> Answer | None:
    if record is None:
        return None
    return Answer(question=record["question"], text=record["text"], figure=record["figure"])


def _serialize_chart(chart: Chart) -> Record:
    return {
        "table": chart.table,
        "x": chart.x,
        "y": chart.y,
        "series": chart.series,
        "panel": chart.panel,
        "null": chart.null,
        "x_label": chart.x_label,
        "y_label": chart.y_label,
        "log_x": chart.log_x,
        "log_y": chart.log_y,
        "share_y": chart.share_y,
        **_omit_empty(percent=chart.percent, caption=chart.caption),
    }


def _parse_chart(record: Record) -> Chart:
    return Chart(
        table=record["table"],
        x=record["x"],
        y=record["y"],
        series=record["series"],
        panel=record["panel"],
        null=record["null"],
        x_label=record["x_label"],
        y_label=record["y_label"],
        log_x=record["log_x"],
        log_y=record["log_y"],
        share_y=record["share_y"],
        percent=record.get("percent", False),
        caption=record.get("caption", ""),
    )


def _serialize_paired(paired: Paired) -> Record:
    return {
        "id": paired.id,
        "table": paired.table,
        "column": paired.column,
        "settings": _serialize_settings(paired.settings),
        "applicable": paired.applicable,
        "sample_unit": paired.sample_unit,
    }


def _serialize_settings(settings: Mapping[str, Any]) -> Record:
    """Store a value that JSON lacks, such as a path or infinity, as a string."""
    return json.loads(json.dumps(dict(settings), default=str), parse_constant=str)


def _parse_paired(record: Record) -> Paired:
    return Paired(
        id=record["id"],
        table=record["table"],
        column=record["column"],
        settings=record["settings"],
        applicable=record["applicable"],
        sample_unit=record["sample_unit"],
    )


def _serialize_finding(finding: Finding) -> Record:
    return {
        "id": finding.id,
        "claim": finding.claim,
        "verdict": finding.verdict,
        "evidence": _serialize_evidence(finding.evidence),
        **_omit_empty(interpretation=finding.interpretation),
    }


def _parse_finding(record: Record) -> Finding:
    return Finding(
        id=record["id"],
        claim=record["claim"],
        verdict=record["verdict"],
        evidence=_parse_evidence(record["evidence"]),
        interpretation=record.get("interpretation", ""),
    )


def _serialize_evidence(evidence: Evidence | str) -> Record | str:
    if not isinstance(evidence, Evidence):
        return str(evidence)
    return {
        "estimates": list(map(_serialize_quantity, evidence.estimates)),
        "test": evidence.test,
        "p_value": _serialize_number(evidence.p_value),
        "adjusted_p_value": _serialize_number(evidence.adjusted_p_value),
        "sample_count": None if evidence.sample_count is None else int(evidence.sample_count),
        "sample_unit": evidence.sample_unit,
        "family_size": evidence.family_size,
        "reason": evidence.reason,
    }


def _parse_evidence(record: Record | str) -> Evidence | str:
    if isinstance(record, str):
        return record
    return Evidence(
        estimates=tuple(map(_parse_quantity, record["estimates"])),
        test=record["test"],
        p_value=record["p_value"],
        adjusted_p_value=record["adjusted_p_value"],
        sample_count=record["sample_count"],
        sample_unit=record["sample_unit"],
        family_size=record["family_size"],
        reason=record["reason"],
    )


def _serialize_quantity(quantity: Quantity) -> Record:
    return {
        "name": quantity.name,
        "value": _serialize_number(quantity.value),
        "unit": quantity.unit,
        "low": _serialize_number(quantity.low),
        "high": _serialize_number(quantity.high),
        "null_low": _serialize_number(quantity.null_low),
        "null_high": _serialize_number(quantity.null_high),
    }


def _parse_quantity(record: Record) -> Quantity:
    return Quantity(
        name=record["name"],
        value=_parse_number(record["value"]),
        unit=record["unit"],
        low=_parse_number(record["low"]),
        high=_parse_number(record["high"]),
        null_low=_parse_number(record["null_low"]),
        null_high=_parse_number(record["null_high"]),
    )


def _serialize_number(value: float | None) -> float | None:
    """JSON has no NaN or infinity, so they become null."""
    if value is None or not math.isfinite(value):
        return None
    return float(value)


def _parse_number(value: float | None) -> float:
    return math.nan if value is None else value
