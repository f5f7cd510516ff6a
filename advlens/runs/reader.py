"""Reading a run directory of any format. Nothing here writes to it."""

from __future__ import annotations

__lazy_modules__ = ["advlens.linalg"]  # it imports torch

from collections.abc import Sequence
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from advlens.errors import InputError, require
from advlens.io.files import FilePath, read_json, read_structure
from advlens.linalg import SUBSPACE_FILE, Subspace
from advlens.runs.config_migration import migrate_config
from advlens.runs.migration import migrate_index
from advlens.runs.schema import FORMAT, get_index_format, parse_index
from advlens.runs.section import Section
from advlens.runs.tables import read_table


class Run:
    """A run directory, opened for reading.

    Args:
        path: The run directory.
        name: Its name in reports. The default is the directory's name.

    Attributes:
        info: The content of `run.json`.
        metrics: The content of `metrics.json`.
        sections: What each probe returned in the last evaluation, by section id.
        results_format: The format in which those results are stored.
    """

    def __init__(self, path: FilePath, name: str | None = None) -> None:
        self.path = Path(path).expanduser()
        require((self.path / "run.json").is_file(), f"{path} is not a run directory: it has no run.json")
        self.name = name or self.path.resolve().name
        self.info: dict[str, Any] = read_json(self.path / "run.json")
        has_format = isinstance(self.info, dict) and isinstance(self.info.get("format"), int)
        require(has_format, f"{path} is not a run directory: its run.json has no format number")
        require(self.info["format"] <= FORMAT, f"{path} has format {self.info['format']}: upgrade advlens to open it")
        self.metrics: dict[str, float] = read_json(self.path / "metrics.json")
        self.results_format = get_index_format(read_json(self.path / "results" / "index.json"))
        self.sections = self._read_sections(self.path / "results")

    @cached_property
    def config(self) -> dict[str, Any]:
        """The content of `config.yaml`, under the current option names."""
        config = read_structure(self.path / "config.yaml", typed=True) or {}
        if self.info["format"] == 1:
            return migrate_config(config)
        return config

    @cached_property
    def scalars(self) -> dict[str, float]:
        """The last evaluation's scalars, without the `test/` or `val/` before their names."""
        return _merge_scalars(self.sections)

    @cached_property
    def subspace(self) -> Subspace | None:
        """The adversarial subspace, or None if the run has none."""
        if not (self.path / SUBSPACE_FILE).exists():
            return None
        return Subspace.load(self.path)

    @property
    def label_names(self) -> list[str]:
        """The name of each class index in the tables. It is empty if the run recorded none."""
        return list(map(str, self.info.get("label_names") or self.info.get("data", {}).get("classes") or ()))

    @property
    def scored_split(self) -> str:
        """The split that the last evaluation scored: `val` or `test`."""
        return self.info.get("scored_split", "val" if self.info["command"] == "validate" else "test")

    @property
    def split_fingerprint(self) -> str | None:
        """The fingerprint of the texts that the last evaluation scored."""
        return self.info.get("data", {}).get("fingerprints", {}).get(self.scored_split)

    def has_table(self, name: str) -> bool:
        """Return whether the last evaluation stored a table `name`."""
        return any(name in section.tables for section in self.sections.values())

    def table(self, name: str, max_rows: int | None = None) -> pd.DataFrame:
        """Read `results/<name>.csv`, or its first `max_rows` rows.

        Its texts are exactly the probe's, even where one reads "NA", "1" or "=1".
        """
        path = self.path / "results" / f"{name}.csv"
        for section in self.sections.values():
            if name in section.tables:
                return read_table(path, section.tables[name], escaped=self.results_format > 1, max_rows=max_rows)
        raise InputError(f"{self.path} has no table {name!r}")

    def read_array(self, name: str) -> np.ndarray | None:
        """Read the array `name` of the last evaluation, or return None if it stored none."""
        if not any(name in section.arrays for section in self.sections.values()):
            return None
        path = self.path / "results" / f"{name}.npy"
        require(path.is_file(), f"{path} is missing")
        return np.load(path, allow_pickle=False)

    def history(self) -> pd.DataFrame:
        """Read the scalars measured during training: one row per epoch, with the column `epoch`."""
        records = {}
        for directory in (self.path / "results").glob("epoch_*/"):
            epoch = int(directory.name.removeprefix("epoch_"))
            records[epoch] = {"epoch": epoch, **_merge_scalars(self._read_sections(directory))}
        return pd.DataFrame([records[epoch] for epoch in sorted(records)])

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        """Show the report in a notebook, or the metrics if the run has no report."""
        report_path = self.path / "report.html"
        if not report_path.is_file():
            return pd.Series(self.metrics, dtype=float).to_frame(self.name).to_html()
        # Without the base URL, a link to a section would load the notebook's page into the frame.
        page = report_path.read_text(encoding="utf-8").replace("<head>", '<head><base href="about:srcdoc">', 1)
        return (
            f'<iframe title="Report of {escape(self.name)}" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: 780px; border: 0" srcdoc="{escape(page)}"></iframe>'
        )

    def _read_sections(self, results_directory: Path) -> dict[str, Section]:
        # Each index states its format, because a run that began in format 1 may have been resumed in a later one.
        index = read_json(results_directory / "index.json")
        if not index:
            return {}
        if get_index_format(index) == 1:
            config = self.config if (self.path / "config.yaml").exists() else {}
            index = migrate_index(index, results_directory, config)
        return parse_index(index)


def _merge_scalars(sections: dict[str, Section]) -> dict[str, float]:
    scalars: dict[str, float] = {}
    for section in sections.values():
        scalars |= section.scalars
    return scalars


def get_distinct_names(paths: Sequence[FilePath]) -> list[str]:
    """Return a name for each of `paths`: the fewest trailing components that distinguish them all."""
    resolved_paths = [Path(path).expanduser().resolve() for path in paths]
    require(len(set(resolved_paths)) == len(paths), f"a path is named twice in {', '.join(map(str, paths))}")
    depth = 1
    while True:
        names = ["/".join(path.parts[-depth:]) for path in resolved_paths]
        if len(set(names)) == len(names):
            return names
        depth += 1


def open_runs(paths: Sequence[FilePath]) -> list[Run]:
    """Open the run directories `paths` under distinct names."""
    require(paths, "name at least one run directory")
    return list(map(Run, paths, get_distinct_names(paths)))
