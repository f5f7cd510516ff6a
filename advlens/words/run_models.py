"""The classifier that a stored run evaluated, and which of its outputs each of the run's classes has."""

from collections.abc import Mapping
from pathlib import Path

from advlens.data.classes import Classes, normalize_label
from advlens.errors import InputError, get_first_line, require
from advlens.io.checkpoints import read_checkpoint
from advlens.models.classifier import Classifier
from advlens.runs.reader import Run

_CLASSIFIER_COMMANDS = ("fit", "validate", "test", "predict", "attack")
_MODEL_OPTIONS = ("tuned", "compute_dtype")


def load_run_model(run: Run) -> Classifier:
    """Load the model that `run` trained, or else the one that its config names, with the run's token limit.

    Raises:
        InputError: If the run has no classifier, or its files are missing or unreadable.
    """
    command = run.info["command"]
    require(command in _CLASSIFIER_COMMANDS, f"a run of `{command}` has no single classifier")
    require("data" in run.config, "a run of a user's own trainer does not store its classifier")
    model_options = run.config["model"]["init_args"]
    options = {name: model_options[name] for name in _MODEL_OPTIONS if name in model_options}
    max_length = run.config["data"].get("max_length")
    if command == "fit":
        model = Classifier.load(run.path, max_length, **options)
    elif checkpoint_path := run.config.get("ckpt_path"):
        name = _resolve_path(run, model_options["name"])
        model = _load_checkpoint_model(name, _resolve_path(run, checkpoint_path), max_length, options)
    else:
        model = Classifier.load(_resolve_path(run, model_options["name"]), max_length, **options)
    model.batch_tokens = model_options.get("batch_tokens")
    return model


def _resolve_path(run: Run, name: str) -> str:
    """Find a path of the config, which is relative to the command's working directory: often a parent of the run."""
    for directory in (Path.cwd(), *run.path.resolve().parents):
        path = directory / Path(name).expanduser()
        if path.exists():
            return str(path)
    return name


def _load_checkpoint_model(name: str, checkpoint_path: str, max_length: int | None, options: dict) -> Classifier:
    try:
        checkpoint = read_checkpoint(checkpoint_path)
        stored_max_length, label_names = checkpoint["classifier"]
        model = Classifier.load(name, max_length or stored_max_length, classes=len(label_names), **options)
        weights = {}
        for key, weight in checkpoint["state_dict"].items():
            if key.startswith("classifier."):
                weights[key.removeprefix("classifier.")] = weight
        model.load_state_dict(weights)
    except (InputError, RuntimeError, KeyError) as error:
        raise InputError(f"cannot load ckpt_path {checkpoint_path} into {name}: {get_first_line(error)}") from error
    model.rename_labels(label_names)
    return model


def map_outputs(source: Run, source_names: Mapping[int, str], target: Run, target_names: list[str]) -> dict[int, int]:
    """Map output indices of the model of `source` to the outputs of the same classes in the model of `target`.

    Runs with the same classes are matched through them. Otherwise the source model's label names, or else its
    data's, must match the target model's label names, by the rules for a dataset's labels.

    Args:
        source: The run whose texts are scored.
        source_names: The source model's label name for each index to map.
        target: The run whose model scores them.
        target_names: The target model's label names, by index.

    Raises:
        InputError: If a class has no output in the target model.
    """
    source_names = dict(sorted(source_names.items()))
    source_classes = _find_data_classes(source, source_names)
    target_classes = Classes(_get_class_names(target), ordered=True)
    target_outputs = target_classes.match_outputs(target_names, by_position=_has_declared_classes(target))
    if source_classes is not None and set(_get_class_names(source)) <= set(target_outputs):
        return {index: target_outputs[name] for index, name in source_classes.items()}

    name_options = []
    if any(normalize_label(name).removeprefix("label_") != str(index) for index, name in source_names.items()):
        name_options.append(source_names)
    if source_classes is not None:
        name_options.append(source_classes)
    for names in name_options:
        if (outputs := _match_names(names, target_names)) is not None:
            return outputs
    raise InputError(f"the classes {list(source_names.values())} do not match the model's {target_names}")


def _get_class_names(run: Run) -> list[str]:
    return list(map(normalize_label, run.info["data"]["classes"]))


def _has_declared_classes(run: Run) -> bool:
    return run.config["data"].get("classes") is not None


def _find_data_classes(run: Run, label_names: dict[int, str]) -> dict[int, str] | None:
    """Return the class of the run's data for each output in `label_names`, or None if one has no such class."""
    class_names = _get_class_names(run)
    class_indices = None if _has_declared_classes(run) else _match_names(label_names, class_names)
    if class_indices is not None:
        return {index: class_names[class_index] for index, class_index in class_indices.items()}
    if max(label_names) >= len(class_names):
        return None
    return {index: class_names[index] for index in label_names}


def _match_names(names: dict[int, str], other_names: list[str]) -> dict[int, int] | None:
    """Return the index in `other_names` for each key of `names`, or None unless all names match."""
    try:
        indices = Classes(list(names.values()), ordered=False).match_outputs(other_names, by_position=False)
    except InputError:
        return None
    return {key: indices[name] for key, name in names.items()}
