"""What a report is about: the models and the data, by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from advlens.io.configs import flatten_config
from advlens.reports.comparison import Group, merge_keys
from advlens.reports.findings import format_count
from advlens.runs.reader import Run

_MODEL_OPTIONS = ("model.name", "model", "models")
_SOURCE_NAMES = {"demo": "IMDB reviews", "audit_model": "the audited texts"}
_MAX_LISTED_CLASSES = 4


@dataclass(frozen=True)
class Subject:
    """The page's `title`, the `facts` and `notes` under it, and each group's model, by name, if they differ."""

    title: str
    facts: list[str]
    notes: list[str]
    models: dict[str, str]


def describe_subject(groups: Sequence[Group]) -> Subject:
    """Name the models and the data of `groups`. The title is the groups' names if the runs record neither."""
    models = {group.name: _get_model_name(group.first) for group in groups}
    model_names = list(dict.fromkeys(filter(None, models.values())))
    data_infos = [group.first.info.get("data") or {} for group in groups]
    sources = list(dict.fromkeys(str(data["source"]) for data in data_infos if data.get("source")))
    sources = [_SOURCE_NAMES.get(source, source) for source in sources]

    title = " · ".join(models) if len(groups) <= 2 else f"{len(groups)} experiments"
    facts = []
    if len(model_names) == 1:
        title = _shorten_path(model_names[0])
        facts.append(f"Model: {model_names[0]}")
        models = {}
    elif len(model_names) == 2:
        title = " and ".join(dict.fromkeys(map(_shorten_path, model_names)))
    if sources:
        title += f" on {_shorten_path(sources[0]) if len(sources) == 1 else f'{len(sources)} datasets'}"
        facts.append(f"Data: {', '.join(sources)}")
    if len(sources) == 1:
        facts += _describe_data(groups[0].first)
    return Subject(title, facts, merge_keys(_get_data_notes(group.first) for group in groups), models)


def has_predicted_labels(run: Run) -> bool:
    """Return whether the labels of `run` are its model's own predictions."""
    return bool(run.info.get("data", {}).get("labels_are_predictions"))


def _get_data_notes(run: Run) -> list[str]:
    notes = run.info.get("data", {}).get("notes", [])
    if has_predicted_labels(run) and not notes:
        return ["The data has no labels, so attacks start from the model's predictions."]
    return notes


def _get_model_name(run: Run) -> str:
    options = flatten_config(run.config)
    for name in [run.info.get("model"), *map(options.get, _MODEL_OPTIONS)]:
        if isinstance(name, list):
            name = ", ".join(map(str, name))
        if name and isinstance(name, str):
            return name
    return ""


def _shorten_path(name: str) -> str:
    """Return the last component of a path or a Hub name. A run's `model` directory is named after the run."""
    path = PurePath(name)
    if path.name == "model" and path.parent.name:
        path = path.parent
    return name if ", " in name else path.name or name


def _describe_data(run: Run) -> list[str]:
    data = run.info.get("data", {})
    facts = []
    if text_count := data.get("sizes", {}).get(run.scored_split):
        facts.append(format_count(text_count, "test texts" if run.scored_split == "test" else "validation texts"))
    classes = run.label_names
    if len(classes) > _MAX_LISTED_CLASSES:
        facts.append(f"{len(classes)} classes")
    elif classes:
        facts.append(f"Classes: {', '.join(classes)}")
    return facts
