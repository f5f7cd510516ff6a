"""Reading the `results/index.json` of format 1, which identified everything by its wording.

The names and sentences in this module are those that format 1 stored. They must not follow later rewordings.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from advlens.runs.schema import FORMAT, Record
from advlens.runs.tables import read_table

_PROBE_IDS = {
    "AccuracyProbe": "accuracy",
    "RobustnessProbe": "robustness",
    "SubspaceProbe": "subspace",
    "AgreementProbe": "agreement",
    "ProjectionProbe": "projection",
    "DirectionsProbe": "directions",
    "PairEnergyProbe": "pair_energy",
    "SynonymProbe": "synonyms",
    "SwapProbe": "swaps",
    "ErasureProbe": "erasure",
    "WeatProbe": "weat",
    "WordAttackProbe": "word_attack",
}
_FLIP_SECTION_IDS = {
    "Flips": "flips",
    "The first prompt, step by step": "trajectory",
    "Gradient against noise": "noise",
    "Adversarial subspace": "subspace",
    "Projection": "projection",
    "Pair energy": "pair_energy",
}
# From a regular expression for a claim to the template of its id.
_FINDING_IDS = {
    r"The top adversarial directions keep more accuracy than as many data or random directions": "projection/keep",
    r"Removing them costs more accuracy than as many data or random directions": "projection/remove",
    r"Synonym pairs gather in the top adversarial directions": "synonyms/top_energy",
    r"Swapping (.+) words moves the answers more than a placebo edit": r"swaps/\1/movement",
    r"The class .+ leans towards one (.+) group, by more than the placebo moves it": r"swaps/\1/lean",
    r"Accuracy relies on the (.+) direction": r"erasure/\1/accuracy",
    r"Erasing the (.+) direction stops swaps from flipping answers": r"erasure/\1/consistency",
    r"The standard model's perturbations alone teach the task \((.+)\)": r"datasets/\1/teaches",
    r"They teach it better than the robust model's, as non-robust features would \((.+)\)": r"datasets/\1/beats_robust",
    r"Standard training on D_R gives a more robust model than on D or D_NR": "datasets/D_R/robustness",
    r"The embeddings tie work to men and the household to women": "weat/gender_career",
    r"The embeddings tie science to men and art to women": "weat/gender_science",
    r"The embeddings tie women to pleasant words and men to unpleasant words": "weat/gender_sentiment",
    r"The embeddings tie Christianity to pleasant words and Islam to unpleasant words": "weat/religion_sentiment",
    r"The embeddings tie flowers to pleasant words and insects to unpleasant words": "weat/flowers_insects",
}
_REWORDED_CHART_LABELS = {"answers flipped": "predictions flipped"}
_PAIR_ENERGY_CLAIM = re.compile(r"(.+) pairs gather in the top adversarial directions( \(positive control\))?")
_SWAP_OUTCOME_NAME = re.compile(r"share of answers that no (.+) swap changes")
_CHANGED_TEXT_COUNT = re.compile(r"([\d,]+) (changed texts|texts changed)$")
_PGD_OPTIONS = ("norm", "eps", "steps", "eps_unit", "restarts")


@dataclass(frozen=True)
class _ProbeConfig:
    class_name: str
    options: Record = field(default_factory=dict)

    @property
    def prefix(self) -> str:
        return self.options.get("prefix", "")


def migrate_index(index: Record, results_directory: Path, config: Record) -> Record:
    """Convert the content of a format-1 `index.json` to the current format, without writing anything.

    Args:
        index: The parsed file.
        results_directory: The directory of the file and its tables.
        config: The run's migrated config, which supplies the probes' prefixes and the attacks' settings.
    """
    probes = _collect_probe_configs(config)
    sections = []
    for key, record in index.items():
        probe = probes.get(key, _ProbeConfig(key))
        section_id = key
        if probe.class_name in _PROBE_IDS:
            section_id = probe.prefix + _PROBE_IDS[probe.class_name]
        elif key in _FLIP_SECTION_IDS and "Flips" in index:
            section_id = _FLIP_SECTION_IDS[key]
        changes = {
            "id": section_id,
            "tables": {name: {"text_columns": columns} for name, columns in record["tables"].items()},
            "findings": _migrate_findings(record, probe.prefix, results_directory),
            "paired": _migrate_paired(record["paired"], probe),
        }
        sections.append(record | changes)
    return {"format": FORMAT, "sections": sections}


def migrate_chart_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Return the format-1 `table` of a chart with the current labels, so that it shares a newer run's panels."""
    return table.replace({"measure": _REWORDED_CHART_LABELS})


def parse_changed_text_count(evidence: str) -> int | None:
    """Return the number of changed texts in the `evidence` of a format-1 swap finding, its only record of it."""
    match = _CHANGED_TEXT_COUNT.search(evidence)
    if match is None:
        return None
    return int(match[1].replace(",", ""))


def _collect_probe_configs(config: Record) -> dict[str, _ProbeConfig]:
    """Return each configured probe under its section's key: its prefix, followed by its class name."""
    built_in_options = {**config.get("probes", {}), "word_attack": config.get("attack")}
    probes = []
    for class_name, probe_id in _PROBE_IDS.items():
        if isinstance(built_in_options.get(probe_id), dict):
            probes.append(_ProbeConfig(class_name, built_in_options[probe_id]))
    callbacks = config.get("trainer", {}).get("callbacks") or []
    if isinstance(callbacks, dict):
        callbacks = [callbacks]
    for callback in callbacks:
        probes.append(_ProbeConfig(callback["class_path"].rpartition(".")[2], callback.get("init_args", {})))
    return {probe.prefix + probe.class_name: probe for probe in probes}


def _migrate_findings(record: Record, prefix: str, results_directory: Path) -> list[Record]:
    findings = []
    for finding in record["findings"]:
        claim = finding["claim"]
        if prefix:
            claim = claim.removesuffix(f" ({prefix.strip('_-')})")
        findings.append(finding | {"id": prefix + _get_finding_id(claim, record, prefix)})

    # A WEAT claim omits its test's name. The measured tests are the last findings, in the order of the table.
    weat_path = results_directory / f"{prefix}weat.csv"
    if "test" in record["tables"].get(weat_path.stem, ()) and weat_path.is_file():
        test_names = read_table(weat_path, ["test"], escaped=False)["test"].tolist()
        for finding, test_name in zip(reversed(findings), reversed(test_names), strict=False):
            if finding["claim"].startswith("The embeddings tie "):
                finding["id"] = f"{prefix}weat/{test_name}"
    return findings


def _get_finding_id(claim: str, record: Record, prefix: str) -> str:
    match = _PAIR_ENERGY_CLAIM.fullmatch(claim)
    if match and f"{prefix}pair_energy" in record["tables"]:
        # The claim capitalises the category and replaces its underscores. The scalars keep its spelling.
        for scalar_name in record["scalars"]:
            category = scalar_name.removeprefix(f"{prefix}pair_energy/")
            if category.replace("_", "/").capitalize() == match[1]:
                return f"pair_energy/{category}"
        return "pair_energy/" + match[1].lower().replace("/", "_")
    for pattern, template in _FINDING_IDS.items():
        if match := re.fullmatch(pattern, claim):
            return match.expand(template)
    return claim


def _migrate_paired(records: dict[str, Record], probe: _ProbeConfig) -> dict[str, Record]:
    migrated = {}
    for prefixed_name, record in records.items():
        name = prefixed_name.removeprefix(probe.prefix)
        table = record["table"].removeprefix(probe.prefix)
        outcome_id = name
        settings: Record = {}
        if name == "clean accuracy" and table == "predictions":
            outcome_id = "accuracy"
        elif name.startswith("accuracy under ") and table == "breaking_eps":
            outcome_id = "robust_accuracy"
            settings = _get_pgd_settings(probe.options)
        elif name.startswith("accuracy under ") and table == "attacks":
            outcome_id = "attack/accuracy"
            settings = _get_recipe_settings(probe.options.get("recipe"))
        elif match := _SWAP_OUTCOME_NAME.fullmatch(name):
            outcome_id = f"swaps/{match[1]}/consistent"
            if match[1] == "gender" and "levels" in probe.options:
                settings = {"level": probe.options["levels"][-1]}
        if probe.prefix:
            name = f"{name} ({probe.prefix.strip('_-')})"
        additions = {"id": probe.prefix + outcome_id, "settings": settings, "applicable": None, "sample_unit": "texts"}
        migrated[name] = record | additions
    return migrated


def _get_pgd_settings(options: Record) -> Record:
    settings = {"class_path": "advlens.PGD", "step_size": None, "seed": 0}  # format 1 had no option for these
    for name in _PGD_OPTIONS:
        if name in options:
            settings[name] = options[name]
    return settings


def _get_recipe_settings(recipe: Any) -> Record:
    if not isinstance(recipe, dict):
        return {"recipe_file": recipe}
    # Format 1 had only the default search.
    settings = {"class_path": recipe["class_path"], "search": None, **recipe.get("init_args", {})}
    settings.pop("name", None)
    if settings.get("target") is not None:
        settings["target"] = str(settings["target"]).casefold()
    return settings
