"""Neutral word replacements, the control for a swap."""

from functools import cache

from advlens.swaps.lists import get_entries
from advlens.swaps.swapper import Swapper


@cache
def get_placebo_swapper() -> Swapper:
    """Return a swapper whose edits, such as "the" to "this", carry no information about a group or label."""
    pairs = get_entries("placebo")
    reversed_pairs = [pair[::-1] for pair in pairs]
    return Swapper(pairs + reversed_pairs)
