"""The `swap` command."""

import pandas as pd

from advlens.errors import require_choice
from advlens.io.atomic import write_atomically
from advlens.swaps.gender import Level
from advlens.swaps.groups import load_swaps
from advlens.text.segments import get_segments
from advlens_cli.options import create_command_parser, get_empty_output_directory, resolve_config_paths
from datamodules.augmentation import require_matching_language, swap_table
from datamodules.columns import Columns
from datamodules.sources import Source

_STRING_OPTIONS = (
    "subset",
    "text_column",
    "pair_column",
    "label_column",
    "train_split",
    "validation_split",
    "test_split",
)


def run(command: str, options: list[str]) -> int:
    """Run `command` with the command-line `options`, and return its exit status."""
    parser = create_command_parser(
        command, "Write every split, with its texts swapped, as a directory for data.source."
    )
    parser.add_argument("--to", type=str, required=True, help="The target group, such as female or muslim.")
    parser.add_argument("--swaps", type=str, default="gender", help="gender, religion, or the path of a swap table.")
    parser.add_argument("--level", type=Level, default="names", help="Which words `gender` swaps.")
    parser.add_argument("--data.source", type=str, default="demo", help="As in `fit`.")
    parser.add_argument("--data.column_names", type=list[str] | None, help="As in `fit`.")
    parser.add_argument("--data.encoding", type=str, default="utf-8", help="As in `fit`.")
    for name in _STRING_OPTIONS:
        parser.add_argument(f"--data.{name}", type=str | None, help="As in `fit`.")
    arguments = parser.parse_args(resolve_config_paths(options))
    swaps = load_swaps(arguments.swaps, arguments.level)
    require_choice("to", arguments.to, swaps)
    data = arguments.data
    source = Source(
        name=data.source,
        subset=data.subset,
        columns=Columns(text=data.text_column, pair=data.pair_column, label=data.label_column),
        column_names=data.column_names,
        encoding=data.encoding,
        split_names={"train": data.train_split, "val": data.validation_split, "test": data.test_split},
    )
    splits = source.read_splits()
    if data.label_column is not None or any(split.label_column or split.label_error for split in splits.values()):
        source.require_labels(splits)
    for split in splits.values():
        require_matching_language(split.table, swaps, "--swaps")

    output_directory = get_empty_output_directory(arguments.run_dir, f"swapped-{arguments.to}")
    for name, split in splits.items():
        swapped_table = swap_table(split.table, swaps[arguments.to])
        is_changed = (swapped_table.text != split.table.text).to_numpy()
        records = pd.DataFrame(map(get_segments, swapped_table.text)).rename(columns={0: "text", 1: "text_pair"})
        records = records.assign(label=swapped_table.label.to_numpy(), changed=is_changed)
        output_file = output_directory / f"{name}.jsonl"
        with write_atomically(output_file) as temporary_path:
            records.to_json(temporary_path, orient="records", lines=True)
        print(f"{output_file}: {is_changed.sum():,} of {len(records):,} texts changed")
    return 0
