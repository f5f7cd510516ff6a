"""The `compare` command."""

__lazy_modules__ = ["advlens.words.transfer"]  # it imports torch

import sys
from pathlib import Path

from advlens.errors import require
from advlens.reports.blocks import Block
from advlens.reports.page import write_report
from advlens.reports.summary import build_summary
from advlens.runs.reader import open_runs
from advlens.runs.tables import write_table
from advlens.words.transfer import compute_transfer_matrix
from advlens_cli.options import create_command_parser, create_output_directory, resolve_config_paths

_TRANSFER_HELP = "Score each run's adversarial texts on every run's model. It loads the models."


def compare_runs(run_directories: list[str], run_dir: str | None, transfer: bool = False) -> Path:
    """Write the report of several runs, with its figures and tables in `results/`, and return the page's path.

    Args:
        run_directories: The others are compared with the first.
        run_dir: The output directory. None creates one under `runs/`.
        transfer: Also compute the transfer matrix, and write it as `transfer.csv`.
    """
    runs = open_runs([directory for directory in run_directories if not _is_comparison_output(Path(directory))])
    if run_dir:
        require(not Path(run_dir).is_file(), f"run_dir {run_dir} is a file")
        require(
            not (Path(run_dir) / "run.json").exists(),
            f"{run_dir} holds a run, whose report is never overwritten: choose another --run_dir",
        )
    matrix = compute_transfer_matrix(runs) if transfer else None
    output_directory = Path(run_dir) if run_dir else create_output_directory("compare")
    warnings = list(build_summary(runs).warnings)
    extra_blocks = []
    if matrix is not None:
        write_table(output_directory / "transfer.csv", matrix.table)
        tables = [("", matrix.format_matrix())]
        extra_blocks.append(Block("Transfer", matrix.description, expanded_tables=tables, warnings=matrix.warnings))
        warnings.extend(matrix.warnings)
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return write_report(runs, output_directory, extra_blocks)


def _is_comparison_output(directory: Path) -> bool:
    """Return whether `directory` is the `results/` of a study, which the pattern `study/*/` matches with its runs."""
    return (
        directory.name == "results" and (directory / "scalars.csv").is_file() and not (directory / "run.json").exists()
    )


def run(command: str, options: list[str]) -> int:
    """Run `command` with the command-line `options`, and return the exit status."""
    parser = create_command_parser(command, "Write one report of several runs.")
    parser.add_argument("runs", nargs="*", default=[], help="Run directories. The first is the baseline.")
    parser.add_argument("--transfer", type=bool, default=False, help=_TRANSFER_HELP)
    arguments = parser.parse_args(resolve_config_paths(options))
    print(compare_runs(arguments.runs, arguments.run_dir, arguments.transfer).resolve())
    return 0
