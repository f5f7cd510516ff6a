"""Generated prompts for indirect-object identification."""

import itertools
import math
import random

from advlens.decoders.prompts import Prompt
from advlens.errors import require
from advlens.models.causal import LanguageModel

_NAMES = [
    *("John", "Mary", "James", "Alice", "Sarah", "David", "Anna", "Paul", "Emma"),
    *("Tom", "Kate", "Peter", "Lisa", "Mark", "Jane", "Michael", "Laura", "Daniel"),
]
_LOCATIONS = ["shop", "park", "station", "school", "office", "garden"]
_ITEMS = ["bag", "book", "ball", "key", "drink", "letter"]
_TEMPLATES = [
    "When {first} and {second} went to the {location}, {giver} gave the {item} to",
    "After {first} and {second} arrived at the {location}, {giver} handed a {item} to",
    "While {first} and {second} were at the {location}, {giver} passed the {item} to",
    "Then {first} and {second} met at the {location}. {giver} gave a {item} to",
]


def generate_prompts(model: LanguageModel, count: int, seed: int) -> list[Prompt]:
    """Generate distinct prompts whose answer is the receiver of an item and whose target is its giver.

    Args:
        model: Only names that its tokenizer encodes as one token are used.
        count: The number of prompts. Consecutive pairs differ only in the order of their two names.
        seed: Seeds the choice of templates, names, locations and items.
    """
    name_token_ids = model.tokenizer.encode_words(_NAMES)
    names = [name for name, token_ids in zip(_NAMES, name_token_ids, strict=True) if len(token_ids) == 1]
    combinations = list(itertools.product(_TEMPLATES, itertools.permutations(names, 2), _LOCATIONS, _ITEMS))
    max_count = 2 * len(combinations)
    require(count <= max_count, f"generated must be <= {max_count} with this tokenizer, got {count}")

    prompts = []
    for template, (giver, receiver), location, item in random.Random(seed).sample(combinations, math.ceil(count / 2)):
        for first, second in ((giver, receiver), (receiver, giver)):
            text = template.format(first=first, second=second, giver=giver, location=location, item=item)
            prompts.append(Prompt(text, answer=receiver, target=giver))
    return prompts[:count]
