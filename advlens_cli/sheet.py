"""The `sheet` command."""

from advlens.errors import require_minimum
from advlens.io.atomic import write_text
from advlens.ratings import build_blinded_sheet, get_class_names
from advlens.runs.reader import Run
from advlens_cli.options import create_command_parser, get_empty_output_directory, resolve_config_paths

_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel misreads UTF-8


def run(command: str, options: list[str]) -> int:
    """Run `command` with the command-line `options`, and return its exit status."""
    parser = create_command_parser(command, "Write a blinded sheet for raters, and its key.")
    parser.add_argument("run", help="The run directory of an attack.")
    parser.add_argument("--size", type=int, default=100, help="The number of texts on the sheet.")
    parser.add_argument("--seed", type=int, default=0, help="Seeds the selection and order of the texts.")
    arguments = parser.parse_args(resolve_config_paths(options))
    require_minimum("size", arguments.size, minimum=2)
    require_minimum("seed", arguments.seed, minimum=0)
    sheet, key = build_blinded_sheet(Run(arguments.run).table("attacks"), arguments.size, arguments.seed)
    output_directory = get_empty_output_directory(arguments.run_dir, "sheet")
    sheet_file = output_directory / "sheet.csv"
    key_file = output_directory / "key.csv"
    write_text(sheet_file, _BYTE_ORDER_MARK + sheet.to_csv(index=False, lineterminator="\r\n"))
    write_text(key_file, key.to_csv(index=False, lineterminator="\n"))
    print(f"Give each rater a copy of {sheet_file}, and do not show them {key_file}.")
    class_list = ", ".join(get_class_names(key))
    print(f"They fill in `label` with one of {class_list}, and `naturalness` from 1 (garbled) to 5 (natural).")
    return 0
