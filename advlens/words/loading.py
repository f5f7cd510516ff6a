"""Loading a word attack from a config file."""

from jsonargparse import ArgumentError, ArgumentParser

from advlens.errors import InputError, require
from advlens.io.configs import find_config
from advlens.io.files import FilePath, read_structure
from advlens.io.renamed_options import append_upgrade_step
from advlens.runs.config_migration import is_format_1_config, migrate_config
from advlens.words.base import WordAttack


def load_recipe(recipe: WordAttack | FilePath) -> WordAttack:
    """Return the attack that a config file describes under `attack.recipe`.

    Args:
        recipe: A config file, such as `configs/attack/bae.yaml`. An attack is returned unchanged.
    """
    if isinstance(recipe, WordAttack):
        return recipe
    path = find_config(str(recipe))
    config = read_structure(path, typed=True)
    if is_format_1_config(path):
        config = migrate_config(config)
    section = config.get("attack") if isinstance(config, dict) else None
    if not isinstance(section, dict) or not section.get("recipe"):
        raise InputError(f"{recipe} has no `attack.recipe`")
    specification = section["recipe"]
    require(
        not isinstance(specification, dict) or "class_path" in specification,
        f"{recipe} only adjusts a recipe: its `attack.recipe` has no `class_path`",
    )
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--recipe", type=WordAttack)
    try:
        return parser.instantiate(parser.parse_object({"recipe": specification})).recipe
    except ArgumentError as error:
        raise InputError(append_upgrade_step(f"{recipe}: {error}")) from error
