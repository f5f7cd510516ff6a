"""The erasure probe."""

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.pgd import PGD
from advlens.attacks.selection import select_attack
from advlens.bias.erasure import Concept, ErasureFold, build_erasure_result
from advlens.bias.hidden_erasers import MIN_FIT_TEXT_COUNT
from advlens.errors import require, require_minimum
from advlens.evaluation import Evaluation
from advlens.io.word_lists import load_pair_categories, read_pairs
from advlens.measurements.base import has_reduced_defaults
from advlens.measurements.layer_option import SingleLayerMeasurement
from advlens.results.result import Result
from advlens.swaps.groups import BUILT_IN_CONCEPTS, load_swaps

_DEFAULT_EPS = 0.05
_SEARCHED_TEXT_FACTOR = 8  # training texts that are searched for swapped words, for each of `fit_samples`


class ErasureMeasurement(SingleLayerMeasurement):
    """The model with the gender or religion direction removed from its embeddings, by projection and by LEACE,
    compared with removing as many random directions.

    Args:
        pairs: A file of word pairs whose `gender` and `religion` categories replace the built-in ones.
        rank: The number of directions that the projection removes. LEACE removes one, or at a hidden layer up to
            four for each group after the first.
        draws: The number of random controls.
        eps: The relative L∞ radius of the default attack, PGD.
        attacked: The number of texts that are attacked for robust accuracy. The default is a fifth, from 20 to 100,
            and none for under 200 texts and over 256 dimensions.
        samples: The number of held-out texts. 0 disables the probe, and null uses all.
        attack: An attack to use instead of PGD at `eps`.
        layer: 0 for the word embeddings, or the number of the layer whose output is changed.
        fit_samples: At a hidden layer, the most training texts with a swapped word that fit each eraser.
    """

    id = "erasure"
    title = "Erasure"
    supports_cross_fitting = True

    def __init__(
        self,
        pairs: str | None = None,
        rank: int = 1,
        draws: int = 3,
        eps: float = _DEFAULT_EPS,
        attacked: int | None = None,
        samples: int | None = 500,
        every_n_epochs: int = 0,
        prefix: str = "",
        attack: EmbeddingAttack | None = None,
        layer: int = 0,
        fit_samples: int = 256,
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix, layer)
        require_minimum("probes.erasure.rank", rank, minimum=1)
        require_minimum("probes.erasure.draws", draws, minimum=1)
        if attacked is not None:
            require_minimum("probes.erasure.attacked", attacked, minimum=1)
        require_minimum("probes.erasure.fit_samples", fit_samples, minimum=MIN_FIT_TEXT_COUNT)
        if pairs is not None:
            categories = list(read_pairs(pairs))
            require(
                set(map(str.casefold, categories)) & set(BUILT_IN_CONCEPTS),
                f"probes.erasure.pairs must have the category gender or religion, but {pairs} has {categories}",
            )
        built_in_pairs = read_pairs()
        merged_pairs = load_pair_categories(pairs)
        self.concepts = {}
        for name in BUILT_IN_CONCEPTS:
            has_built_in_pairs = merged_pairs[name] == built_in_pairs[name]
            self.concepts[name] = Concept(merged_pairs[name], load_swaps(name), has_built_in_pairs)
        self.attack = select_attack(attack, PGD(eps=eps), {"eps": _DEFAULT_EPS})
        self.attacked_count = attacked
        self.rank = rank
        self.draw_count = draws
        self.fit_samples = fit_samples

    def check(self, evaluation: Evaluation) -> None:
        super().check(evaluation)
        self.require_direction_counts("rank", [self.rank], evaluation)
        pair_count = max(len(concept.pairs) for concept in self.concepts.values())
        require(
            self.layer or self.rank <= pair_count,
            f"probes.erasure.rank must be <= {pair_count}, the number of word pairs, got {self.rank}",
        )

    def measure(self, evaluation: Evaluation) -> Result:
        evaluation = evaluation.switch_layer(self.layer)
        examples = evaluation.examples(self.samples)
        folds = []
        if self.layer:  # at the word embeddings, only the word pairs fit the erasers
            for fold in evaluation.split_folds(self.samples):
                fit_examples = fold.evaluation.training_examples(_SEARCHED_TEXT_FACTOR * self.fit_samples)
                folds.append(ErasureFold(fold.indices, fit_examples))
        attacked_count = self.attacked_count
        if attacked_count is None:
            is_reduced = has_reduced_defaults(evaluation, self.samples)  # every eraser and control takes an attack
            attacked_count = 0 if is_reduced else min(100, max(20, len(examples) // 5))
        result = build_erasure_result(
            evaluation.model,
            examples,
            evaluation.logits(self.samples),
            self.concepts,
            self.attack,
            attacked_count,
            self.rank,
            self.draw_count,
            folds=folds,
            fit_text_count=self.fit_samples,
        )
        return self.label_layer(result, evaluation)
