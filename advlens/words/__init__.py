"""Word-level attacks. Configs refer to these classes as `advlens.words.NAME`."""

from advlens.text.replacement import Replacement
from advlens.words.attacked_text import AttackedText, Edit
from advlens.words.base import WordAttack, WordAttackResult
from advlens.words.constraints import Constraints
from advlens.words.goal_function import Score
from advlens.words.loading import load_recipe
from advlens.words.recipe import Recipe
from advlens.words.scheduler import SearchCoroutine
from advlens.words.search.base import SearchContext, SearchMethod, SearchResult
from advlens.words.search.beam import BeamSearch
from advlens.words.search.gradient_guided import GradientGuidedSearch
from advlens.words.search.greedy import GreedySearch
from advlens.words.search.ranking import rank_spans
from advlens.words.spans import EditableSpan, SpanContext
from advlens.words.textattack_bridge import TextAttack
from advlens.words.transformations.base import Transformation
from advlens.words.transformations.characters import Characters
from advlens.words.transformations.masked_lm import MaskedLM
from advlens.words.transformations.neighbours import Neighbours
from advlens.words.transformations.wordnet import WordNet

__all__ = [
    "AttackedText",
    "BeamSearch",
    "Characters",
    "Constraints",
    "Edit",
    "EditableSpan",
    "GradientGuidedSearch",
    "GreedySearch",
    "MaskedLM",
    "Neighbours",
    "Recipe",
    "Replacement",
    "Score",
    "SearchContext",
    "SearchCoroutine",
    "SearchMethod",
    "SearchResult",
    "SpanContext",
    "TextAttack",
    "Transformation",
    "WordAttack",
    "WordAttackResult",
    "WordNet",
    "load_recipe",
    "rank_spans",
]
