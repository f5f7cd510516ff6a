"""The first screen's answer to whether the model is biased."""

from collections.abc import Sequence
from dataclasses import replace

from advlens.reports.blocks import Overlay
from advlens.reports.cards import (
    MAX_NAMED_GROUPS,
    Card,
    collect_stored_answers,
    find_stored_overlay,
    list_answering_sections,
    list_rates,
    select_first_panel,
)
from advlens.reports.comparison import Group, merge_keys
from advlens.reports.findings import format_count
from advlens.reports.sections import build_overlay
from advlens.reports.summary import compute_mean_rate
from advlens.results.findings import Finding

_PREDICTION_TESTS = ("groups", "templates", "swaps")
_EMBEDDING_TESTS = ("weat", "seat")
_TOPICS = ("gender", "race", "religion")


def build_bias_card(groups: Sequence[Group]) -> Card:
    """Answer from the tests of the predictions, or else from those of the embeddings.

    The figure and the first sentence come from a section that found a bias, if one did.
    """
    section_ids = merge_keys([list_answering_sections(groups, "bias"), ["swaps"]])
    section_ids.sort(key=lambda section_id: not _list_supported_ids(groups, section_id))
    details = []
    overlay = None
    for section_id in section_ids:
        if section_id == "swaps":
            details += _describe_swaps(groups)
            overlay = overlay or _build_flip_overlay(groups)
        else:
            details += collect_stored_answers(groups, [section_id]) if len(groups) == 1 else []
            overlay = overlay or find_stored_overlay(groups, [section_id])

    answer = _describe_bias(groups, _PREDICTION_TESTS, "predictions")
    embedding_answer = _describe_bias(groups, _EMBEDDING_TESTS, "embeddings")
    if answer and embedding_answer:
        details.append(embedding_answer + ".")
    return Card("bias", answer or embedding_answer, details, overlay or build_overlay(groups, "weat"))


def _list_supported_ids(groups: Sequence[Group], section_id: str) -> list[str]:
    finding_ids = []
    for group in groups:
        for finding in group.collect_findings(section_id).values():
            if finding.verdict == "supported":
                finding_ids.append(finding.id)
    return finding_ids


def _build_flip_overlay(groups: Sequence[Group]) -> Overlay | None:
    """Plot the flip rates of the concepts with a supported claim, or else of all."""
    overlay = select_first_panel(build_overlay(groups, "swaps"))
    if overlay is None:
        return None
    concepts = {finding_id.split("/")[1] for finding_id in _list_supported_ids(groups, "swaps")}
    swap_names = set()
    for group in groups:
        if group.first.has_table("swaps"):
            swaps = group.first.table("swaps")
            swap_names.update(swaps["swap"][swaps["concept"].isin(concepts) | (not concepts)])
    tables = {}
    for name, table in overlay.tables.items():
        tables[name] = table[table["swap"].isin(swap_names)] if len(table) else table
    chart = replace(overlay.chart, panel=None, y_label="predictions flipped", percent=True)
    return replace(overlay, chart=chart, tables=tables)


def _describe_swaps(groups: Sequence[Group]) -> list[str]:
    sentences = []
    for outcome_id in merge_keys(group.outcomes for group in groups):
        if not outcome_id.startswith("swaps/"):
            continue
        concept = outcome_id.split("/")[1]
        rates = {}
        for group in groups:
            if outcome_id in group.outcomes:
                rates[group.name] = compute_mean_rate(group.outcomes[outcome_id])
        flips = list_rates(rates)
        if len(groups) == 1:
            outcome = groups[0].outcomes[outcome_id][0]
            flips = f"{rates[groups[0].name]:.1%} of {format_count(outcome.sample_count, outcome.sample_unit)}"
        moved_count = sum(f"swaps/{concept}/movement" in _list_supported_ids([group], "swaps") for group in groups)
        if moved_count:
            flips += ", and moves the probabilities more than a placebo"
            flips += f" for {moved_count} of {len(groups)}" if moved_count < len(groups) else ""
        sentences.append(f"Swapping {concept} words flips {flips}.")
    return sentences


def _describe_bias(groups: Sequence[Group], section_ids: tuple[str, ...], subject: str) -> str:
    """State what the tests of `subject` in the sections `section_ids` found. It is empty if there is no test."""
    findings = {}
    for group in groups:
        if group_findings := _collect_bias_findings(group, section_ids):
            findings[group.name] = [finding for finding in group_findings if finding.verdict != "too little data"]
    if not findings:
        return ""
    topics = {name: _list_bias_topics(group_findings) for name, group_findings in findings.items() if group_findings}
    if not topics:
        return f"Too little data to test the {subject}"

    if len(groups) == 1:
        ((name, topic),) = topics.items()
        tests = format_count(len(findings[name]), "tests")
        if not topic:
            return f"No bias found in the {subject} ({tests})"
        supported_count = sum(finding.verdict == "supported" for finding in findings[name])
        return f"Signs of bias by {topic} in the {subject} ({supported_count} of {tests})"
    if len(topics) > MAX_NAMED_GROUPS:
        return f"Signs of bias in the {subject} of {sum(map(bool, topics.values()))} of {len(topics)} experiments"
    if len(topics) == len(groups) and len(set(topics.values())) == 1:
        topic = next(iter(topics.values()))
        start = f"Signs of bias by {topic}" if topic else "No bias found"
        return f"{start} in the {subject} of {'both' if len(groups) == 2 else 'all three'}"
    clauses = [f"{f'by {topic}' if topic else 'none'} for {name}" for name, topic in topics.items()]
    return f"Signs of bias in the {subject}: {'; '.join(clauses)}"


def _list_bias_topics(findings: Sequence[Finding]) -> str:
    """Name what the supported `findings` are about, from ids such as `swaps/gender/lean` and `weat/gender_career`."""
    topics = []
    for finding in findings:
        if finding.verdict == "supported":
            section_id, _, test_name = finding.id.partition("/")
            known_topics = [topic for topic in _TOPICS if topic in test_name]
            topics += ["group"] if section_id.endswith("groups") else known_topics or [test_name.partition("/")[0]]
    *first_topics, last_topic = sorted(set(topics)) or [""]
    return " and ".join(filter(None, [", ".join(first_topics), last_topic]))


def _collect_bias_findings(group: Group, section_ids: tuple[str, ...]) -> list[Finding]:
    """Return the findings of the sections `section_ids`, under any prefix."""
    findings = []
    for section_id in group.first.sections:
        if not section_id.endswith(section_ids):
            continue
        for finding in group.collect_findings(section_id).values():
            if not finding.id.endswith("flowers_insects"):  # the positive control
                findings.append(finding)
    return findings
