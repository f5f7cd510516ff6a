"""The `flip` command."""

from dataclasses import fields

from advlens.backends.precision import ComputeDtype, get_dtype_name
from advlens.decoders.study import FlipOptions, FlipStudy
from advlens.errors import require
from advlens.models.causal import LanguageModel
from advlens_cli.options import create_command_parser
from advlens_cli.recording import CommandContext, finish_run


def run(command: str, options: list[str]) -> int:
    """Run the decoder experiments with the command-line `options`, and return the exit status."""
    parser = create_command_parser(
        command, "Perturb a causal language model's embeddings until its next token changes."
    )
    parser.add_argument(
        "--model.name", type=str, default="HuggingFaceTB/SmolLM2-135M", help="A Hub id or a model directory."
    )
    parser.add_argument(
        "--model.compute_dtype",
        type=ComputeDtype,
        default="auto",
        help="The dtype of the weights. `auto` loads the checkpoint's dtype on a GPU and float32 on a CPU.",
    )
    parser.add_class_arguments(FlipOptions)
    context = CommandContext(command, parser, options)
    flip_options = FlipOptions(**{field.name: context.options[field.name] for field in fields(FlipOptions)})
    if flip_options.prompts:
        _reject_single_prompt_options(options)

    model = LanguageModel.load(context.options.model.name, compute_dtype=context.options.model.compute_dtype)
    study = FlipStudy(model, flip_options)
    compute_dtype = get_dtype_name(model.get_compute_dtype())
    context.start("flip", seed=flip_options.seed, compute_dtype=compute_dtype)
    with model.frozen(), context.run_job(study.compute_fingerprint()):
        for heading, result in study.compute_results():
            context.recorder.publish_result(heading, result)
    return finish_run(context.recorder)


def _reject_single_prompt_options(arguments: list[str]) -> None:
    """A file of prompts overrides the prompt of a config, but must not override one on the command line."""
    for argument in arguments:
        option = argument.partition("=")[0]
        require(
            option not in ("--prompt", "--answer", "--target"),
            f"{option} has no effect with --prompts: give the file a column `{option.removeprefix('--')}`",
        )
