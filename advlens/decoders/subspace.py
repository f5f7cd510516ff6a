"""The subspace, projection and pair-energy studies of a decoder, with the answer token as the label."""

from collections.abc import Iterator

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.bias.null import MatchedWords
from advlens.bias.pair_results import build_pair_energy_result
from advlens.data.examples import Examples
from advlens.data.tokens import Tokens
from advlens.io.word_lists import read_pairs
from advlens.linalg import Subspace
from advlens.metrics import ClassificationMetrics, compute_metrics
from advlens.models.causal import LanguageModel
from advlens.models.logit_model import EmbeddingTransform
from advlens.results.result import Result
from advlens.runs.section import Section
from advlens.subspace.perturbations import collect_perturbations, fit_embedding_subspace
from advlens.subspace.projection import ProjectionTest
from advlens.subspace.projection_results import build_projection_result
from advlens.subspace.spectrum import build_spectrum_result

_NULL_SAMPLE_COUNT = 1000


def run_subspace_study(
    model: LanguageModel, fit_examples: Examples, test_examples: Examples, attack: EmbeddingAttack, ks: list[int] | None
) -> Iterator[tuple[Section, Result]]:
    """Yield the spectrum, the projection test and the pair energies.

    Args:
        model: The decoder.
        fit_examples: Prompts whose perturbations define the subspace. Their labels are token ids.
        test_examples: Other prompts, for the projection test.
        attack: Produces the perturbations.
        ks: Numbers of directions for the projection test. The default is half of the embedding dimension.
    """
    perturbations = collect_perturbations(model, fit_examples, attack)
    yield Section("Adversarial subspace", id="subspace"), build_spectrum_result(model, perturbations, attack)

    subspace = perturbations.subspace
    test = _create_projection_test(model, subspace, fit_examples, test_examples)
    projection_result = build_projection_result(test, ks or [subspace.dim // 2], subspace.default_top)
    yield Section("Projection", id="projection"), projection_result

    # The positive control is pairs of answers: these prompts do not depend on sentiment.
    answers = [model.decode_token(token_id).strip() for token_id in fit_examples.labels.unique().tolist()]
    categories = read_pairs() | {"answer": list(zip(answers[::2], answers[1::2], strict=False))}
    pair_energy_result = build_pair_energy_result(
        model, subspace.basis, subspace.default_top, categories, "answer", MatchedWords(model, []), _NULL_SAMPLE_COUNT
    )
    yield Section("Pair energy", id="pair_energy"), pair_energy_result


def _create_projection_test(
    model: LanguageModel, subspace: Subspace, fit_examples: Examples, test_examples: Examples
) -> ProjectionTest:
    answer_ids, labels = test_examples.labels.unique(return_inverse=True)
    answer_ids = answer_ids.to(model.device)

    def compute_answer_logits(batch: Tokens, _: Tensor) -> Tensor:
        """Return the logits of the answers and the largest other logit, which suffice for accuracy and AUC."""
        logits = model(model.embed(batch), batch)
        largest_other = logits.index_fill(1, answer_ids, -torch.inf).amax(1, keepdim=True)
        return torch.cat([logits[:, answer_ids], largest_other], dim=1)

    def evaluate_transform(transform: EmbeddingTransform | None) -> ClassificationMetrics:
        with model.transform_embeddings(transform):
            return compute_metrics(model.map_batches(compute_answer_logits, test_examples.tokens, "Scoring"), labels)

    data_subspace = fit_embedding_subspace(model, fit_examples.tokens)
    clean_metrics = evaluate_transform(None)
    return ProjectionTest(evaluate_transform, [subspace], [data_subspace], clean_metrics, test_examples.chance)
