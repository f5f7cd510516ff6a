"""Agreement between the subspaces of different attacks."""

from dataclasses import replace

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.norms import NORMS
from advlens.attacks.pgd import PGD
from advlens.attacks.selection import select_attack
from advlens.errors import require_positive
from advlens.evaluation import Evaluation
from advlens.measurements.base import Measurement
from advlens.results.result import Result
from advlens.subspace.agreement import build_agreement_result
from advlens.subspace.perturbations import fit_gradient_subspace


class AgreementMeasurement(Measurement):
    """The overlap between the top directions of L∞ perturbations, of L2 perturbations and of the raw gradient, on the
    same texts. Directions that only one attack finds say little about the model.

    Args:
        eps: The relative radius of both attacks.
        steps: Their gradient steps.
        samples: Training texts. 0 switches the probe off, and null takes all.
        attack: Any `EmbeddingAttack`, instead of `eps` and `steps`. It runs under both norms.
    """

    id = "agreement"
    title = "Agreement between attacks"
    supports_cross_fitting = True

    def __init__(
        self,
        eps: float = PGD.eps,
        steps: int = PGD.steps,
        samples: int | None = 256,
        every_n_epochs: int = 0,
        prefix: str = "",
        attack: EmbeddingAttack | None = None,
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix)
        selected = select_attack(attack, PGD(eps=eps, steps=steps), vars(PGD()))
        require_positive("probes.agreement.eps", selected.eps)
        self.attacks = {norm: replace(selected, norm=norm) for norm in NORMS}  # type: ignore[type-var]

    def measure(self, evaluation: Evaluation) -> Result:
        subspaces = {}
        for norm, attack in self.attacks.items():
            subspaces[str(norm)] = evaluation.get_perturbations(attack, self.samples).subspace
        subspaces["gradient"] = fit_gradient_subspace(evaluation.model, evaluation.training_examples(self.samples))
        halves = evaluation.get_perturbations(self.attacks["linf"], self.samples).halves
        top_k = len(subspaces["gradient"].get_top_directions(evaluation.top_k))
        return build_agreement_result(subspaces, halves, top_k)
