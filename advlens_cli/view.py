"""The `view` command."""

from advlens.errors import require
from advlens_cli.options import create_command_parser, resolve_config_paths
from callbacks.wandb_logger import WandbOptions
from callbacks.wandb_view import build_comparison_view


def run(command: str, options: list[str]) -> int:
    """Run `command` with the command-line `options`, and return the exit status."""
    parser = create_command_parser(command, "Save a view of standard against robust runs in your W&B project.")
    parser.add_class_arguments(WandbOptions, "wandb", skip={"group", "upload_text"})
    wandb_options = parser.instantiate(parser.parse_args(resolve_config_paths(options))).wandb
    entity = wandb_options.resolve_entity()
    require(entity, "name your W&B user or team with --wandb.entity")
    view = build_comparison_view(entity, wandb_options.resolve_project())
    mode = wandb_options.resolve_mode()
    require(
        mode == "online",
        f"a view is saved online, but W&B's mode is {mode}: run `wandb login`, and pass --wandb.mode online",
    )
    print(view.save().url)
    return 0
