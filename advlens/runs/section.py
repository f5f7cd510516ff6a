"""The index entry of one stored result."""

import re
from dataclasses import KW_ONLY, dataclass, field

from advlens.results.findings import Finding
from advlens.results.result import Answer, Chart, Paired


@dataclass(frozen=True)
class Section:
    """What `results/index.json` records of one result. With only its first three fields, it is a heading.

    Args:
        title: The heading in the report.
        description: The paragraph under the heading.
        id: The key in `Run.sections`, on which `compare` joins the sections of several runs. The default is the title.
        scalars: The result's finite scalars.
        tables: For each table name, the names of its text columns.
        charts: The figures that are `Chart`s.
        images: The names of the figures that are stored only as image files.
        arrays: The names of the arrays.
        findings: As in `Result`, like the remaining fields.
    """

    title: str
    description: str = ""
    _: KW_ONLY
    id: str = ""
    scalars: dict[str, float] = field(default_factory=dict)
    tables: dict[str, list[str]] = field(default_factory=dict)
    charts: dict[str, Chart] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    summary: str = ""
    warnings: list[str] = field(default_factory=list)
    paired: dict[str, Paired] = field(default_factory=dict)
    shown: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    answer: Answer | None = None
    arrays: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.id:
            object.__setattr__(self, "id", self.title)

    @property
    def layer(self) -> int:
        """The hidden layer that the probe measured, as in the id `layer3.robustness`, or 0."""
        match = re.search(r"layer(\d+)\.[a-z]+$", self.id)
        return int(match[1]) if match else 0
