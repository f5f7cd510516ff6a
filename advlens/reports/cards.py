"""A card of the first screen, and the parts from which each question builds its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from advlens.reports.blocks import Overlay
from advlens.reports.chapters import get_section_rank
from advlens.reports.comparison import Group
from advlens.reports.sections import build_overlay
from advlens.results.result import Question
from advlens.runs.section import Section

MAX_NAMED_GROUPS = 3  # with more, a card gives the range, and the sections give each group's value


@dataclass(frozen=True)
class Card:
    """The `answer` to one `question`, with further sentences and a figure. An empty answer was not measured."""

    question: Question
    answer: str = ""
    details: list[str] = field(default_factory=list)
    overlay: Overlay | None = None


def build_stored_card(groups: Sequence[Group], question: Question) -> Card:
    """Build a card from the `Answer`s that probes stored."""
    section_ids = list_answering_sections(groups, question)
    if not section_ids:
        return Card(question)
    sentences = collect_stored_answers(groups, section_ids)
    return Card(question, sentences[0], sentences[1:], find_stored_overlay(groups, section_ids))


def list_answering_sections(groups: Sequence[Group], question: Question) -> list[str]:
    """Return the ids of the sections that store an answer to `question`, in the order of the page."""
    section_ids = []
    for group in groups:
        for section in group.first.sections.values():
            if section.answer is not None and section.answer.question == question and section.id not in section_ids:
                section_ids.append(section.id)
    return sorted(section_ids, key=get_section_rank)


def collect_stored_answers(groups: Sequence[Group], section_ids: Sequence[str]) -> list[str]:
    """Return the text of the answers in the sections `section_ids`."""
    sentences = []
    for section_id in section_ids:
        sentences += quote_sections(groups, section_id, lambda section: section.answer.text if section.answer else "")
    return sentences


def quote_sections(groups: Sequence[Group], section_id: str, get_sentence: Callable[[Section], str]) -> list[str]:
    """Return a sentence from the section of each of the first groups, after its run's name if there are several."""
    has_several_runs = len(groups) > 1 or len(groups[0].runs) > 1
    sentences = []
    for group in groups:
        section = group.first.sections.get(section_id)
        if section is not None and (sentence := get_sentence(section)):
            sentences.append(f"{group.first.name}: {sentence}" if has_several_runs else sentence)
    return sentences[:MAX_NAMED_GROUPS]


def find_stored_overlay(groups: Sequence[Group], section_ids: Sequence[str]) -> Overlay | None:
    """Return the first figure that an answer in the sections `section_ids` names."""
    for section_id in section_ids:
        for group in groups:
            section = group.first.sections.get(section_id)
            if section is not None and section.answer is not None and section.answer.figure is not None:
                return build_overlay(groups, section.answer.figure)
    return None


def list_rates(rates: dict[str, float]) -> str:
    """Format the `rates` of a few groups, by name, or the range of many."""
    if len(rates) <= MAX_NAMED_GROUPS:
        return ", ".join(f"{rate:.1%} for {name}" for name, rate in rates.items())
    lowest, *_, highest = sorted(rates, key=rates.__getitem__)
    return f"from {rates[lowest]:.1%} for {lowest} to {rates[highest]:.1%} for {highest}"


def select_first_panel(overlay: Overlay | None) -> Overlay | None:
    """Return `overlay` with one panel, which fits a card."""
    if overlay is None or overlay.chart.panel is None:
        return overlay
    column = overlay.chart.panel
    first_value = next(table[column].iloc[0] for table in overlay.tables.values() if len(table))
    tables = {}
    for name, table in overlay.tables.items():
        tables[name] = table[table[column] == first_value] if len(table) else table
    return replace(overlay, name=f"{overlay.name}_overview", tables=tables)
