"""Writing a run directory."""

__lazy_modules__ = ["advlens.linalg", "advlens.plotting"]  # they import torch and Matplotlib

import math
import platform
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

from advlens.errors import InputError, require
from advlens.io.atomic import TEMPORARY_PREFIX, write_atomically, write_json, write_text
from advlens.io.files import read_json
from advlens.linalg import SUBSPACE_FILE
from advlens.plotting import RUN_FORMATS, save_figure
from advlens.results.result import Chart, Result, get_text_columns
from advlens.runs.schema import FORMAT, get_index_format, parse_index, serialize_index
from advlens.runs.section import Section
from advlens.runs.tables import write_table

_PACKAGES = ("advlens", "torch", "transformers", "lightning", "datasets", "wandb")
_FILE_STEM = re.compile(r"\w[\w.-]*")


def check_unused(path: Path) -> None:
    """Raise `InputError` unless `path` is absent, an empty directory, or the directory of an unfinished run."""
    require(not path.is_file(), f"run_dir {path} is a file")
    info = read_json(path / "run.json")
    require(
        info.get("state") not in {"finished", "finished with errors"},
        f"{path} holds a finished run, which is never overwritten: choose another --run_dir",
    )
    is_empty = all(entry.name.startswith(TEMPORARY_PREFIX) for entry in path.glob("*"))
    require(info or is_empty, f"{path} is not empty and is not a run directory: choose another --run_dir")


class RunWriter:
    """Writes a new run directory, or continues an unfinished one.

    Args:
        path: The run directory.
        config: The content of `config.yaml`.
        info: Entries of `run.json`, as JSON-compatible values.

    Attributes:
        scratch: A directory for partial results, which `finish` deletes.
    """

    def __init__(self, path: Path, config: str = "", **info: Any) -> None:
        check_unused(path)
        self.path = path
        self.scratch = path / "unfinished"
        self.info = read_json(path / "run.json") | {"format": FORMAT, "versions": _get_versions(), **info}
        self.metrics: dict[str, float] = read_json(path / "metrics.json")
        self.update(state="running", errors=self.info.get("errors", []))
        write_text(path / "config.yaml", config)

    def update(self, **info: Any) -> None:
        """Add or replace the entries `info` in `run.json`."""
        self.info |= info
        write_json(self.path / "run.json", self.info)

    def record_error(self, message: str) -> None:
        """Append `message` to the errors in `run.json`."""
        self.update(errors=[*self.info["errors"], message])

    def finish(self) -> None:
        """Mark the run as finished, and delete its temporary files."""
        self.update(state="finished with errors" if self.info["errors"] else "finished")
        for directory in [self.scratch, *self.path.rglob(f"{TEMPORARY_PREFIX}*")]:
            shutil.rmtree(directory, ignore_errors=True)

    def write_result(self, heading: Section, result: Result, prefix: str, epoch: int | None = None) -> None:
        """Store one result. It replaces an earlier one with the same id and epoch. An empty one is dropped.

        A `Chart` is stored as its description. `write_report` draws it.

        Args:
            heading: Supplies the id, the title and the description.
            result: What to store.
            prefix: Goes before the scalars' names in `metrics.json`, such as "test/".
            epoch: The epoch at which the result was measured, from 1. None for the final evaluation.
        """
        if not any(vars(result).values()):
            return
        directory = self.path / "results"
        if epoch is not None:
            directory /= f"epoch_{epoch:03d}"
            result = replace(result, arrays={})
        sections = _read_current_sections(directory)
        section = _build_section(heading, result)
        _check_references(result)
        _check_names(section, sections)

        _write_files(directory, result, is_final=epoch is None)
        if result.subspace is not None:
            subspace_directories = [self.path] if epoch is None else [self.path, directory]
            for subspace_directory in subspace_directories:
                with write_atomically(subspace_directory / SUBSPACE_FILE) as temporary_path:
                    result.subspace.save(temporary_path)
        sections[section.id] = section
        write_json(directory / "index.json", serialize_index(sections.values()))

        for name in result.scalars:
            if name in section.scalars:
                self.metrics[prefix + name] = section.scalars[name]
            else:
                self.metrics.pop(prefix + name, None)  # an earlier epoch's value would pass for this one's
        write_json(self.path / "metrics.json", dict(sorted(self.metrics.items())))


def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def _read_current_sections(directory: Path) -> dict[str, Section]:
    """Ignore a format-1 index: the resumed run repeats the evaluation that was interrupted."""
    index = read_json(directory / "index.json")
    if get_index_format(index) != FORMAT:
        return {}
    return parse_index(index)


def _build_section(heading: Section, result: Result) -> Section:
    scalars = {}
    for name, value in result.scalars.items():
        if math.isfinite(value):  # a value that could not be measured is absent
            scalars[name] = float(value)

    charts = {}
    images = []
    for name, figure in result.figures.items():
        if isinstance(figure, Chart):
            charts[name] = figure
        else:
            images.append(name)

    return Section(
        title=heading.title,
        description=heading.description,
        id=heading.id,
        scalars=scalars,
        tables={name: get_text_columns(table) for name, table in result.tables.items()},
        charts=charts,
        images=images,
        findings=list(result.findings),
        summary=result.summary,
        warnings=list(result.warnings),
        paired={name: replace(paired, id=paired.id or name) for name, paired in result.paired.items()},
        shown=list(result.shown),
        notes=list(result.notes),
        labels=dict(result.labels),
        answer=result.answer,
        arrays=list(result.arrays),
    )


def _write_files(directory: Path, result: Result, is_final: bool) -> None:
    for name, table in result.tables.items():
        write_table(directory / f"{name}.csv", table)
    for name, array in result.arrays.items():
        with write_atomically(directory / f"{name}.npy") as temporary_path:
            np.save(temporary_path, array, allow_pickle=False)
    for name, figure in result.figures.items():
        if not isinstance(figure, Chart):
            save_figure(figure, directory, name, RUN_FORMATS if is_final else ["png"])


def _check_references(result: Result) -> None:
    for name, figure in result.figures.items():
        if isinstance(figure, Chart):
            require(figure.table in result.tables, f"the chart {name!r} needs a table {figure.table!r} in its result")
            table = result.tables[figure.table]
            for column in filter(None, [figure.x, figure.y, figure.series, figure.panel]):
                has_column = table.empty or column in map(str, table.columns)
                require(has_column, f"the chart {name!r} needs a column {column!r} in {figure.table!r}")
    if result.answer is not None and result.answer.figure is not None:
        is_chart = isinstance(result.figures.get(result.answer.figure), Chart)
        require(is_chart, f"the answer needs a chart {result.answer.figure!r} in its result")
    for name, paired in result.paired.items():
        require(paired.table in result.tables, f"the outcome {name!r} needs a table {paired.table!r} in its result")
        table = result.tables[paired.table]
        require("row" in table, f"the outcome {name!r} needs a column 'row' in {paired.table!r}")
        for column in filter(None, [paired.column, paired.applicable]):
            is_boolean = column in table and set(table[column].dropna()) <= {False, True}
            require(is_boolean, f"the outcome {name!r} needs a boolean column {column!r} in {paired.table!r}")


def _check_names(section: Section, stored_sections: dict[str, Section]) -> None:
    names = _collect_names(section)
    for kind, name in names:
        require(kind == "scalar" or _FILE_STEM.fullmatch(name), f"the {kind} name {name!r} is not a valid file name")
    for other in stored_sections.values():
        duplicates = names & _collect_names(other)
        if duplicates and other.id != section.id:
            kind, name = min(duplicates)
            raise InputError(
                f"{section.id} and {other.id} both return a {kind} {name!r}: rename it, or give one a `prefix`"
            )


def _collect_names(section: Section) -> set[tuple[str, str]]:
    """Return the (kind, name) pairs that must be unique within one evaluation."""
    names_by_kind = {
        "scalar": [*section.scalars],
        "table": [*section.tables],
        "figure": [*section.charts, *section.images],
        "array": section.arrays,
    }
    names = set()
    for kind, kind_names in names_by_kind.items():
        for name in kind_names:
            names.add((kind, name))
    return names
