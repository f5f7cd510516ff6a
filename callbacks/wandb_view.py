"""A W&B workspace that compares standard runs with robust ones."""

from importlib.util import find_spec
from typing import Any

from advlens.errors import require
from callbacks.wandb_logger import STEP_KEY

_KEYS_BY_SECTION = {
    "Accuracy": ["val/accuracy", "val/robust_accuracy", "train/loss"],
    "Subspace": [
        "val/subspace/effective_rank",
        "val/subspace/top_energy",
        "val/subspace/drift",
        "val/projection/area_keep_random",
        "val/projection/k_for_power_adversarial",
        "val/projection/remove_adversarial",
    ],
    "Bias": [
        "val/pair_energy/gender",
        "val/pair_energy/religion",
        "val/pair_energy/sentiment",
        "val/synonyms/flatness",
        "val/swaps/gender/to_female_consistency",
    ],
}


def build_comparison_view(entity: str, project: str) -> Any:
    """Build the workspace for `project` of `entity`, with runs grouped by their training module.

    Nothing is sent to W&B until the workspace's `save` is called.
    """
    require(find_spec("wandb_workspaces"), "the view needs wandb-workspaces: run `pip install '.[view]'`")
    from wandb_workspaces import workspaces
    from wandb_workspaces.reports.v2 import LinePlot

    sections = []
    for name, keys in _KEYS_BY_SECTION.items():
        panels: list[Any] = [LinePlot(x=STEP_KEY, y=[key]) for key in keys]
        sections.append(workspaces.Section(name=name, is_open=True, panels=panels))
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Standard against robust",
        sections=sections,
        runset_settings=workspaces.RunsetSettings(groupby=[workspaces.Config("model.class_path")]),
    )
