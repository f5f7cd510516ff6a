"""The three questions of the report, and the sections that belong to each."""

from collections.abc import Sequence

from advlens.reports.comparison import Group
from advlens.results.result import Question
from advlens.runs.section import Section

QUESTIONS: dict[Question, str] = {
    "robustness": "How robust is it?",
    "reliance": "What does it rely on?",
    "bias": "Is it biased?",
}
# The built-in sections of each question, in the order of the page. A probe's prefix may precede an id.
_SECTION_IDS: dict[Question, tuple[str, ...]] = {
    "robustness": ("accuracy", "robustness", "word_attack", "layers"),
    "reliance": ("attribution", "subspace", "agreement", "projection", "directions", "synonyms"),
    "bias": ("groups", "templates", "swaps", "erasure", "weat", "seat", "pair_energy"),
}


def has_questions(groups: Sequence[Group]) -> bool:
    """Return whether `groups` probe a classifier. The experiments of `flip` and `features` ask other questions."""
    return any(group.first.info["command"] not in ("flip", "features") for group in groups)


def get_question(section: Section) -> Question | None:
    """Return the question that `section` helps to answer, or None if it names none and is not built in."""
    if section.answer is not None:
        return section.answer.question
    for question, section_ids in _SECTION_IDS.items():
        if section.id.endswith(section_ids):
            return question
    return None


def get_section_rank(section_id: str) -> tuple[int, bool]:
    """Return a sort key that orders the sections of one question, with prefixed and unknown ones later."""
    for section_ids in _SECTION_IDS.values():
        for rank, built_in_id in enumerate(section_ids):
            if section_id.endswith(built_in_id):
                return rank, section_id != built_in_id
    return max(map(len, _SECTION_IDS.values())), True
