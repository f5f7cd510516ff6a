"""TextAttack's recipes as word attacks. TextAttack is imported only when one is used."""

from collections import OrderedDict
from functools import cache
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from torch import Tensor

from advlens.attacks.gradients import compute_margin_gradient
from advlens.data.examples import Examples
from advlens.distributed import advance_progress
from advlens.errors import InputError, require, require_minimum
from advlens.models.classifier import Classifier
from advlens.text.segments import Text, make_text
from advlens.words.base import WordAttack, WordAttackResult
from advlens.words.constraints import DEFAULT_ENCODER, Constraints
from advlens.words.goal_function import GoalFunction

_QUERY_BATCH_SIZE = 512


@cache
def _define_wrapper_class() -> type:
    require(
        find_spec("textattack"), "TextAttack is not installed: run `pip install '.[textattack]'` in a new environment"
    )
    from textattack.models.wrappers import HuggingFaceModelWrapper

    class ClassifierWrapper(HuggingFaceModelWrapper):
        def __init__(self, classifier: Classifier) -> None:
            self.classifier = classifier
            self.model = classifier.hf
            self.tokenizer = classifier.tokenizer.pretrained

        def __call__(self, texts: list[Text]) -> Tensor:
            return self.classifier.logits(texts)

        def get_grad(self, text: Text) -> dict[str, Any]:
            tokens = self.classifier.tokenize([text])
            gradient = compute_margin_gradient(self.classifier, tokens)
            return {"ids": tokens.ids[None], "gradient": gradient.float().cpu().numpy()}

        def _tokenize(self, texts: list[Text]) -> list[list[str]]:
            return [encoding.tokens for encoding in self.classifier.tokenizer.backend.encode_batch(texts)]

    return ClassifierWrapper


def textattack_wrapper(model: Classifier) -> Any:
    """Return a TextAttack `ModelWrapper` that scores texts with `model.logits`."""
    return _define_wrapper_class()(model)


class TextAttack(WordAttack):
    """Run any TextAttack recipe, with its search and its constraints.

    Args:
        recipe: The name of a TextAttack recipe, such as `DeepWordBugGao2018`, or the import path of a recipe class, of
            an `Attack`, or of a function from a model wrapper to an `Attack`. In Python, also such an object.
        max_queries: The maximum number of model queries for one text.
        seed: Seeds TextAttack's random choices.
        encoder: The sentence encoder for the reported similarity, or null for none.
    """

    def __init__(
        self, recipe: Any, max_queries: int | None = None, seed: int = 0, encoder: str | None = DEFAULT_ENCODER
    ) -> None:
        if max_queries is not None:
            require_minimum("max_queries", max_queries, minimum=2)
        self.recipe = recipe
        self.max_queries = max_queries
        self.seed = seed
        self.name = f"TextAttack {recipe if isinstance(recipe, str) else getattr(recipe, '__name__', 'attack')}"
        self._similarity = Constraints(similarity=None, word_similarity=None, antonyms=True, encoder=encoder)
        self._attack: Any = None

    def get_settings(self) -> dict[str, Any]:
        # An `Attack` prints its goal function, transformation, constraints and search method, with their options.
        recipe = self.recipe if isinstance(self.recipe, str) else str(self._attack)
        return {
            "class_path": "advlens.words.TextAttack",
            "recipe": recipe,
            "max_queries": self.max_queries,
            "seed": self.seed,
            "encoder": self._similarity.encoder,
        }

    def check(self, model: Classifier) -> None:
        wrapper = textattack_wrapper(model)
        if self._attack is None:
            self._attack = self._build_attack(wrapper)
        goal_function = self._attack.goal_function
        goal_function.model = wrapper
        goal_function.batch_size = _QUERY_BATCH_SIZE
        goal_function.query_budget = self.max_queries or goal_function.query_budget
        self._attack.search_method.get_victim_model = lambda: wrapper
        self._attack.clear_cache()  # it holds the outputs of earlier weights
        if hasattr(goal_function, "target_class"):
            self.target = model.label_names[goal_function.target_class]
        self._similarity.load_models()

    def search_examples(
        self, goal_function: GoalFunction, examples: Examples, logits: Tensor, goal_labels: Tensor
    ) -> list[WordAttackResult]:
        return list(map(self._attack_text, examples.texts, examples.labels.tolist()))

    def _build_attack(self, wrapper: Any) -> Any:
        import textattack

        recipe = self.recipe
        if isinstance(recipe, str):
            try:
                recipe = resolve_name(recipe if "." in recipe else f"textattack.attack_recipes.{recipe}")
            except (ImportError, AttributeError, ValueError) as error:
                raise InputError(f"{recipe!r} is neither a TextAttack recipe nor an import path ({error})") from error
        if isinstance(recipe, textattack.Attack):
            return recipe
        return getattr(recipe, "build", recipe)(wrapper)

    def _attack_text(self, text: Text, label: int) -> WordAttackResult:
        import textattack

        textattack.shared.utils.set_seed(self.seed)
        attack_input = text if isinstance(text, str) else OrderedDict(premise=text[0], hypothesis=text[1])
        result = self._attack.attack(attack_input, label)
        advance_progress()
        original = result.original_result.attacked_text
        perturbed = result.perturbed_result.attacked_text
        substitutions = []
        changed_word_count = len(perturbed.attack_attrs["modified_indices"])
        if original.num_words == perturbed.num_words:
            substitutions = [pair for pair in zip(original.words, perturbed.words, strict=True) if pair[0] != pair[1]]
            changed_word_count = len(substitutions)
        similarity = None
        if self._similarity.encoder and original.text != perturbed.text:
            (similarity,) = self._similarity.compute_similarities([(original.text, perturbed.text)])
        adversarial = perturbed.tokenizer_input
        return WordAttackResult(
            original=text,
            adversarial=adversarial if isinstance(text, str) else make_text(adversarial),
            label=label,
            queries=int(result.num_queries),
            words_changed=changed_word_count / max(1, original.num_words),
            similarity=similarity,
            substitutions=substitutions,
        )
