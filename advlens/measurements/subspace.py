"""The adversarial subspace."""

from typing import Any

from advlens.attacks.base import EmbeddingAttack, EpsUnit
from advlens.attacks.norms import NormName
from advlens.attacks.pgd import PGD
from advlens.attacks.selection import select_attack
from advlens.errors import require_positive
from advlens.evaluation import Evaluation
from advlens.linalg import Subspace, require_direction_count
from advlens.measurements.layer_option import SingleLayerMeasurement
from advlens.results.result import Result
from advlens.subspace.spectrum import build_spectrum_result


class SubspaceMeasurement(SingleLayerMeasurement):
    """The SVD of a gradient attack's perturbations of training texts. The projection and bias probes use its basis.

    Args:
        norm: The ball around each token.
        eps: Its radius, in `eps_unit`.
        eps_unit: `relative` scales with the embedding matrix.
        steps: Gradient steps.
        top_k: How many directions count as the top ones. The default is a tenth of them.
        samples: Training texts. 0 switches the probe off, and null takes all.
        attack: Any `EmbeddingAttack`, instead of `norm`, `eps`, `eps_unit` and `steps`.
        layer: 0 for the word embeddings, or the number of the layer whose output is attacked.
            Probes of word vectors always get a basis of the word embeddings, from the same attack.
    """

    id = "subspace"
    title = "Adversarial subspace"
    supports_cross_fitting = True

    def __init__(
        self,
        norm: NormName = PGD.norm,
        eps: float = PGD.eps,
        eps_unit: EpsUnit = PGD.eps_unit,
        steps: int = PGD.steps,
        top_k: int | None = None,
        samples: int | None = 256,
        every_n_epochs: int = 1,
        prefix: str = "",
        attack: EmbeddingAttack | None = None,
        layer: int = 0,
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix, layer)
        self.attack = select_attack(attack, PGD(norm, eps, steps, eps_unit), vars(PGD()))
        require_positive("probes.subspace.eps", self.attack.eps)
        self.top_k = top_k
        self._previous_subspace: Subspace | None = None

    def configure(self, evaluation: Evaluation) -> None:
        evaluation.attack = self.attack
        evaluation.top_k = self.top_k
        if self.samples != 0:
            evaluation.fit_samples = self.samples

    def check(self, evaluation: Evaluation) -> None:
        super().check(evaluation)
        if self.top_k is not None:
            self.require_direction_counts("top_k", [self.top_k], evaluation)
            # The probes of word vectors share `top_k`, and ALBERT's word embeddings are narrower than its layers.
            require_direction_count("probes.subspace.top_k", self.top_k, evaluation.model.table.shape[1])

    def measure(self, evaluation: Evaluation) -> Result:
        evaluation = evaluation.switch_layer(self.layer)
        perturbations = evaluation.get_perturbations(self.attack, self.samples)
        # The final test has the last epoch's weights, so it has no drift.
        previous_subspace = self._previous_subspace if evaluation.split == "val" else None
        self._previous_subspace = perturbations.subspace
        result = build_spectrum_result(evaluation.model, perturbations, self.attack, self.top_k, previous_subspace)
        return self.label_layer(result, evaluation)

    def state_dict(self) -> dict[str, Any]:
        if self._previous_subspace is None:
            return {}
        return dict(vars(self._previous_subspace))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict.get("layer", 0) == self.layer:
            basis = state_dict["basis"].cpu()
            self._previous_subspace = Subspace(basis, state_dict["singular_values"].cpu(), self.layer)
