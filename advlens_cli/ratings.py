"""The `ratings` command."""

from pathlib import Path

from advlens.errors import require
from advlens.ratings import build_ratings_result, read_key, read_sheet
from advlens.runs.reader import get_distinct_names
from advlens.runs.section import Section
from advlens_cli import recording
from advlens_cli.options import create_command_parser


def run(command: str, options: list[str]) -> int:
    """Run `command` with the command-line `options`, and return its exit status."""
    parser = create_command_parser(command, "Report accuracy, naturalness and agreement from the raters' sheets.")
    parser.add_argument("key", help="The key.csv that `sheet` wrote.")
    parser.add_argument("sheets", nargs="+", help="One completed sheet for each rater.")
    context = recording.CommandContext(command, parser, options)
    key = read_key(context.options.key)
    paths = context.options.sheets
    distinct_paths = {Path(path).expanduser().resolve() for path in paths}
    require(len(distinct_paths) == len(paths), f"a sheet is listed twice, which would inflate the agreement: {paths}")
    sheets = {}
    for rater, path in zip(get_distinct_names(paths), paths, strict=True):
        sheets[rater] = read_sheet(path, key)
    context.start("ratings")
    context.recorder.publish_result(Section("Human ratings", id="ratings"), build_ratings_result(key, sheets))
    return recording.finish_run(context.recorder)
