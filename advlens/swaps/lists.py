"""The packaged word lists of the swaps."""

from functools import cache

from advlens.io.word_lists import load_packaged_lists


def get_entries(list_name: str) -> list[list[str]]:
    """Return the entries of the list `list_name` in `words.yaml`. An entry has one word per group."""
    return [entry.split("/") for entry in load_packaged_lists("advlens.swaps", "words.yaml")[list_name]]


@cache
def get_word_class(class_name: str) -> frozenset[str]:
    """Return the lower-case words of the class `class_name` in `grammar.yaml`."""
    return frozenset(load_packaged_lists("advlens.swaps", "grammar.yaml")[class_name])


@cache
def get_first_names(*list_names: str) -> frozenset[str]:
    """Return the lower-case names of both genders in the lists `list_names` of `words.yaml`."""
    names: set[str] = set()
    for list_name in list_names:
        for entry in get_entries(list_name):
            names.update(map(str.lower, entry))
    return frozenset(names)
