"""The projection probe."""

import torch

from advlens.errors import require
from advlens.evaluation import Evaluation
from advlens.linalg import Subspace
from advlens.measurements.base import has_reduced_defaults
from advlens.measurements.layer_option import SingleLayerMeasurement
from advlens.metrics import ClassificationMetrics, compute_metrics
from advlens.models.logit_model import EmbeddingTransform
from advlens.results.result import Result
from advlens.subspace.perturbations import fit_embedding_subspace
from advlens.subspace.projection import ProjectionSetting, ProjectionTest, get_coarse_ks
from advlens.subspace.projection_results import build_projection_result

_COARSE_K_RATIO = 1.6


class ProjectionMeasurement(SingleLayerMeasurement):
    """Predictions on held-out texts when the embeddings keep only, or lose, the top k directions of a basis. The
    controls are a random basis and the SVD of the embeddings (data).

    Args:
        ks: The numbers of directions. The default is the powers of two, and three quarters of the dimension. For
            under 200 texts and over 256 dimensions, it is four numbers around a tenth of the dimension.
        power: The fraction of the accuracy above chance for which the fewest directions are searched.
        seed: Seeds the random basis.
        samples: The number of held-out texts. 0 disables the probe, and null uses all.
        layer: 0 for the word embeddings, or the number of the layer whose output is projected.
    """

    id = "projection"
    title = "Projection"
    supports_cross_fitting = True

    def __init__(
        self,
        ks: list[int] | None = None,
        power: float = 0.96,
        seed: int = 0,
        samples: int | None = 400,
        every_n_epochs: int = 1,
        prefix: str = "",
        layer: int = 0,
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix, layer)
        require(0 < power <= 1, f"probes.projection.power must be in (0, 1], got {power}")
        self.ks = ks
        self.power = power
        self.seed = seed

    def check(self, evaluation: Evaluation) -> None:
        super().check(evaluation)
        self.require_direction_counts("ks", self.ks or (), evaluation)

    def measure(self, evaluation: Evaluation) -> Result:
        evaluation = evaluation.switch_layer(self.layer)
        model = evaluation.model
        examples = evaluation.examples(self.samples)
        folds = evaluation.split_folds(self.samples)
        input_order = torch.cat([fold.indices for fold in folds]).argsort()

        def evaluate(*transforms: EmbeddingTransform) -> ClassificationMetrics:
            if len(transforms) == 1:
                with model.transform_embeddings(transforms[0]):
                    return compute_metrics(model.logits(examples.tokens), examples.labels)
            logits = []
            for fold, transform in zip(folds, transforms, strict=True):
                with model.transform_embeddings(transform):
                    logits.append(model.logits(examples.tokens.select(fold.indices)))
            return compute_metrics(torch.cat(logits)[input_order], examples.labels)

        def fit_data_subspaces() -> list[Subspace]:
            subspaces = []
            for fold in folds:
                fit_examples = fold.evaluation.training_examples(evaluation.fit_samples)
                subspaces.append(fit_embedding_subspace(model, fit_examples.tokens))
            return subspaces

        dim = model.table.shape[1]
        is_coarse = not self.ks and has_reduced_defaults(evaluation, self.samples)  # each k costs six passes
        test = ProjectionTest(
            evaluate,
            adversarial=[fold.evaluation.subspace for fold in folds],
            data=fit_data_subspaces(),
            clean=compute_metrics(evaluation.logits(self.samples), examples.labels),
            chance=examples.chance,
            seed=self.seed,
            metric_name=examples.metric_name,
            k_ratio=_COARSE_K_RATIO if is_coarse else 1.0,
        )
        # The controls do not depend on the attack, so probes that differ only in the attack evaluate them once.
        top_k = len(evaluation.top_directions)
        options = (self.samples, evaluation.fit_samples, self.seed, top_k, self.power, *(self.ks or ()))
        control_metrics: dict[ProjectionSetting, ClassificationMetrics] = evaluation.once(
            ("projection", evaluation.held_out, options), dict
        )
        test.metrics.update(control_metrics)
        result = build_projection_result(test, get_coarse_ks(dim) if is_coarse else self.ks, top_k, self.power)
        for setting, metrics in test.metrics.items():
            if setting.basis != "adversarial":
                control_metrics[setting] = metrics
        return self.label_layer(result, evaluation)
