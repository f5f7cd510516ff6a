"""The `table` command."""

from typing import Any

from advlens.backends.precision import get_dtype_name
from advlens.errors import require
from advlens.models.classifier import Classifier
from advlens.runs.reader import get_distinct_names
from advlens.runs.section import Section
from advlens.words import WordAttack, load_recipe
from advlens.words.table_results import build_table_result, compute_attack_rows
from advlens_cli import recording
from advlens_cli.options import create_command_parser
from datamodules import TextDataModule


def run(command: str, arguments: list[str]) -> int:
    """Run `table` and return its exit status."""
    parser = create_command_parser(
        command, "Attack each victim with each recipe, and with each sieve alone and left out."
    )
    parser.add_argument("--victims", type=str, nargs="+", required=True, help="Run or model directories, or Hub ids.")
    parser.add_argument("--recipes", type=list[WordAttack | str], required=True, help="Attacks, or their config files.")
    parser.add_class_arguments(TextDataModule, "data")
    context = recording.CommandContext(command, parser, arguments)
    sources = context.options.victims
    recipes = list(map(load_recipe, context.options.recipes))
    require(recipes, "recipes must name at least one attack")
    data = context.options.data
    data.exclude_training_texts(sources, use_whole_file=True)
    data.setup("test")
    victims = {}
    for name, source in zip(get_distinct_names(sources), sources, strict=True):
        model = Classifier.load(source, data.max_length)
        data.bind(model)
        victims[name] = (model, data.examples("test"))
        for recipe in recipes:
            recipe.check(model)

    data_info = data.describe()
    dtype_names = {get_dtype_name(model.get_compute_dtype()) for model, _ in victims.values()}
    context.start(data_info["source"], data=data_info, compute_dtype=", ".join(sorted(dtype_names)))
    for message in data.get_messages():
        print(message)
    records: list[dict[str, Any]] = []
    for name, (model, examples) in victims.items():
        with context.run_job((name, model.compute_fingerprint())):
            records.extend(compute_attack_rows(name, model, examples, recipes))
    context.recorder.publish_result(Section("Victims against attacks", id="table"), build_table_result(records))
    return recording.finish_run(context.recorder)
