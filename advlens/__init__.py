"""What do adversarial perturbations reveal about a text model?

Exports are imported on first use, so `advlens.swap_gender` and `advlens.weat` do not import torch.
"""

__lazy_modules__ = [
    "advlens.attacks.apgd",
    "advlens.attacks.base",
    "advlens.attacks.ensemble",
    "advlens.attacks.gradient_ascent",
    "advlens.attacks.outcome",
    "advlens.attacks.pgd",
    "advlens.attacks.radii",
    "advlens.attacks.robustness",
    "advlens.attribution.attribute",
    "advlens.audit.run",
    "advlens.bias.group_metrics",
    "advlens.bias.seat",
    "advlens.bias.templates",
    "advlens.bias.weat",
    "advlens.evaluation",
    "advlens.linalg",
    "advlens.measurements.base",
    "advlens.models.base",
    "advlens.models.classifier",
    "advlens.models.layer_split",
    "advlens.results.findings",
    "advlens.results.result",
    "advlens.runs.reader",
    "advlens.subspace.perturbations",
    "advlens.swaps.gender",
]

from advlens.attacks.apgd import APGD
from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.ensemble import AttackEnsemble
from advlens.attacks.gradient_ascent import AttackStep
from advlens.attacks.outcome import AttackOutcome, run_attack
from advlens.attacks.pgd import PGD
from advlens.attacks.radii import compute_minimum_radii
from advlens.attacks.robustness import robust_accuracy
from advlens.attribution.attribute import compute_token_attributions
from advlens.audit.run import audit_model
from advlens.bias.group_metrics import GroupMetrics, compute_group_metrics
from advlens.bias.seat import run_seat
from advlens.bias.templates import TemplateTestResult, run_template_test
from advlens.bias.weat import weat
from advlens.errors import InputError, NotApplicable
from advlens.evaluation import Evaluation
from advlens.linalg import Subspace
from advlens.measurements.base import Measurement
from advlens.models.base import load_base_model
from advlens.models.classifier import Classifier
from advlens.models.layer_split import split_at_layer
from advlens.results.findings import Finding
from advlens.results.result import Answer, Chart, Paired, Result
from advlens.runs.reader import Run
from advlens.subspace.perturbations import fit_subspace
from advlens.swaps.gender import swap_gender

__all__ = [
    "APGD",
    "PGD",
    "Answer",
    "AttackEnsemble",
    "AttackOutcome",
    "AttackStep",
    "Chart",
    "Classifier",
    "EmbeddingAttack",
    "Evaluation",
    "Finding",
    "GroupMetrics",
    "InputError",
    "Measurement",
    "NotApplicable",
    "Paired",
    "Result",
    "Run",
    "Subspace",
    "TemplateTestResult",
    "audit_model",
    "compute_group_metrics",
    "compute_minimum_radii",
    "compute_token_attributions",
    "fit_subspace",
    "load_base_model",
    "robust_accuracy",
    "run_attack",
    "run_seat",
    "run_template_test",
    "split_at_layer",
    "swap_gender",
    "weat",
]
