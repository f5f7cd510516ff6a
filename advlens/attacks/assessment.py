"""Each text's breaking radius from all of the evidence: the radius search, the attack and the attack checks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.checks import CHECK_FAILURE_DESCRIPTIONS, EFFORT_FACTOR, AttackCheck, run_attack_checks
from advlens.attacks.ensemble import AttackEnsemble
from advlens.attacks.norms import NORMS
from advlens.attacks.objectives import compute_margins
from advlens.attacks.radii import search_minimum_radii
from advlens.attacks.robustness import compute_robust_mask, find_minimum_eps
from advlens.data.examples import Examples
from advlens.metrics import compute_correct_mask
from advlens.models.classifier import Classifier


@dataclass(frozen=True, eq=False)
class RobustnessAssessment:
    """The robustness of a sample of texts.

    Attributes:
        radii: The smallest radius known to break each text, in the attack's unit, shape (examples,). It is 0 for a
            misclassified text, and infinite if no attack succeeded.
        checks: The last outcome of each attack check, if they ran.
        escalation_causes: The names of the failed checks because of which the attack ran again with more effort.
    """

    radii: Tensor
    checks: Sequence[AttackCheck] = ()
    escalation_causes: Sequence[str] = ()


def assess_robustness(
    model: Classifier,
    examples: Examples,
    clean_logits: Tensor,
    attack: EmbeddingAttack,
    grid: Sequence[float],
    run_checks: bool,
) -> RobustnessAssessment:
    """Find the radius that breaks each of `examples`.

    For an `AttackEnsemble` this is the worst case over everything that runs, and a failed check raises the effort. Any
    other attack is reported as it is: it runs at the radii of `grid`, and no check changes its result.

    Args:
        model: The classifier.
        examples: The texts and their labels, in stratified order.
        clean_logits: Their logits, shape (examples, classes).
        attack: The attack at the headline radius.
        grid: The other radii of the curve, in the attack's unit.
        run_checks: Whether to run the attack checks.
    """
    is_correct = compute_correct_mask(clean_logits, examples.labels)
    if isinstance(attack, AttackEnsemble):
        return _assess_with_ensemble(model, examples, clean_logits, is_correct, attack, run_checks)
    radii = find_minimum_eps(model, examples, is_correct, attack, grid)
    if not run_checks:
        return RobustnessAssessment(radii)
    margins = compute_margins(clean_logits, examples.labels)
    checks = run_attack_checks(model, examples, attack, is_correct, radii > attack.eps, margins)
    return RobustnessAssessment(radii, checks)


def _assess_with_ensemble(
    model: Classifier,
    examples: Examples,
    clean_logits: Tensor,
    is_correct: Tensor,
    ensemble: AttackEnsemble,
    run_checks: bool,
) -> RobustnessAssessment:
    eps = ensemble.eps
    radii = search_minimum_radii(model, examples, clean_logits, ensemble.norm, ensemble.steps, ensemble.targets)
    if ensemble.eps_unit == "absolute":
        radii *= float(NORMS[ensemble.norm].compute_scale(model.table))

    def attack_unbroken(attack: AttackEnsemble) -> None:
        indices = (radii > eps).nonzero()[:, 0]
        if eps and len(indices):
            radii[indices[~compute_robust_mask(model, examples[indices], attack)]] = eps

    def check_attack(attack: AttackEnsemble, names: Collection[str]) -> dict[str, AttackCheck]:
        outcomes = run_attack_checks(model, examples, attack, is_correct, radii > eps, radii, names)
        return {check.name: check for check in outcomes}

    attack_unbroken(ensemble)
    if not run_checks:
        return RobustnessAssessment(radii)

    first_checks = check_attack(ensemble, CHECK_FAILURE_DESCRIPTIONS)
    failed_names = [name for name, check in first_checks.items() if not check.passed]
    checks = dict(first_checks)
    if failed_names:
        stronger_ensemble = ensemble.increase_effort(EFFORT_FACTOR, extra_restarts=1)
        attack_unbroken(stronger_ensemble)
        checks |= check_attack(stronger_ensemble, failed_names)
    # Only now, so that a repeated check tests the stronger attack on the texts that made it fail.
    for check in [*first_checks.values(), *checks.values()]:
        radii[check.broken_indices] = radii[check.broken_indices].clamp_max(eps)
    return RobustnessAssessment(radii, list(checks.values()), failed_names)
