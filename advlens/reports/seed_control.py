"""Judging the similarity of two groups of runs against the similarity between their seeds."""

import itertools
from collections.abc import Sequence
from statistics import fmean

from advlens.reports.comparison import Group, get_seed
from advlens.runs.reader import Run


def pair_runs(first: Group, second: Group) -> list[tuple[Run, Run]]:
    """Pair runs of different seeds, if there are any: a shared seed gives the same initial head and batch order."""
    pairs = list(itertools.product(first.runs, second.runs))
    return [pair for pair in pairs if get_seed(pair[0]) != get_seed(pair[1])] or pairs


def judge_against_seeds(values: Sequence[float], seed_values: Sequence[float], quantity: str, subject: str) -> str:
    """Return sentences that compare two ranges of similarities.

    Args:
        values: One for each pair of runs across the groups.
        seed_values: One for each pair of seeds within them.
        quantity: Names the similarity, such as "the overlap".
        subject: What is compared, in the plural.
    """
    description = f"{quantity} is {fmean(values):.2f}"
    if not seed_values:
        return f"{description}. Neither has several seeds, so it is unknown how much of the difference a seed causes."
    floor = min(seed_values)
    if len(seed_values) == 1:
        return (
            f"{description}, and that of the only two seeds is {floor:.2f}. Judging the difference takes a third seed."
        )
    floor_description = f"{floor:.2f}, the lowest of {len(seed_values)} pairs of seeds"
    if max(values) < floor:
        return f"{description}. Every pair is below {floor_description}, so the {subject} differ more than seeds do."
    return f"{description}. Not every pair is below {floor_description}, so the seed may explain the difference."
