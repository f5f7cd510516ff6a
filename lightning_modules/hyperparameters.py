"""Building a module from the hyperparameters in its checkpoint."""

import sys
from typing import Any

from jsonargparse import ArgumentParser

from advlens.errors import InputError
from advlens.runs.config_migration import migrate_config

CLASS_PATH_KEY = "_class_path"


def instantiate_module[Module](base_class: type[Module], hyperparameters: dict[str, Any]) -> Module:
    """Return a new module.

    Args:
        base_class: The module's class, unless `hyperparameters` names an imported subclass under `CLASS_PATH_KEY`.
        hyperparameters: Constructor arguments. With a class path they are as in `config.yaml`, nested objects included.
    """
    arguments = dict(hyperparameters)
    if arguments.pop("_instantiator", None):  # format 1 names a function of Lightning's that needs jsonargparse 4
        arguments = migrate_config(arguments)
    class_path = arguments.pop(CLASS_PATH_KEY, None)
    if class_path is None:
        return base_class(**arguments)
    module_name, _, class_name = class_path.rpartition(".")
    module_class = getattr(sys.modules.get(module_name), class_name, None)
    if not isinstance(module_class, type) or not issubclass(module_class, base_class):
        raise InputError(
            f"the checkpoint holds a {class_path}: import that class and call its `load_from_checkpoint` instead"
        )
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(module_class, "model")
    module: Any = parser.instantiate(parser.parse_object({"model": arguments})).model
    module.hparams.update({CLASS_PATH_KEY: class_path, **arguments})
    return module
