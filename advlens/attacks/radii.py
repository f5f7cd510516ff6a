"""The smallest radius at which each text is misclassified.

A perturbation is a radius times a direction in the unit ball. Each step moves the direction as PGD would, and sets the
radius by Newton's method to where the linearised margin is zero. A line search in float32 then finds the boundary.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from advlens.attacks.gradient_ascent import AttackStep, GradientAscent, compute_decaying_step_sizes
from advlens.attacks.norms import NORMS, Norm, NormName
from advlens.attacks.objectives import Margin, TargetMargin, create_target_margins
from advlens.attacks.victims import TextVictim
from advlens.data.examples import Examples, Labels
from advlens.data.tokens import Tokens, move_to_device
from advlens.errors import require_choice, require_minimum
from advlens.metrics import compute_correct_mask
from advlens.models.classifier import Classifier
from advlens.models.layer_split import split_at_layer
from advlens.text.segments import Text

_MAX_FIRST_RADIUS = 0.25  # relative: saturated logits make the first linear estimate far too large
_MAX_RADIUS_FACTOR = 2.0  # by which one step changes the radius
_LINE_SEARCH_OVERSHOOTS = (5e-3, 5e-4, 2e-5)  # fractions of the radius, so that an iterate crosses the boundary
_SCREENING_STEPS = 3
_SCREENING_RADIUS_FACTOR = 1.1  # a target is searched if its estimate is below this multiple of the best radius


def compute_minimum_radii(
    model: Classifier,
    texts: Sequence[Text],
    labels: Labels,
    norm: NormName = "linf",
    steps: int = 15,
    targets: int = 9,
    *,
    layer: int = 0,
) -> Tensor:
    """Search for the smallest ball around each text's token embeddings that holds a misclassified point.

    Args:
        model: The classifier.
        texts: Strings, or pairs of strings.
        labels: A class index or label name for each text.
        norm: The ball around each token.
        steps: Gradient steps of each search.
        targets: With more than two classes, this many of the likeliest other classes are also tried in turn.
        layer: 0 for the word embeddings, or the layer whose output is perturbed, as in `split_at_layer`.

    Returns:
        One relative ε for each text, shape (texts,), on the CPU. It is the norm of a successful perturbation, and so
        an upper bound: 0 if the clean text is misclassified, and infinite if no perturbation succeeded.
    """
    examples = model.create_examples(texts, labels)
    model = split_at_layer(model, layer, examples.tokens, cache_states=True)
    return search_minimum_radii(model, examples, model.logits(examples.tokens), norm, steps, targets)


def search_minimum_radii(
    model: Classifier, examples: Examples, clean_logits: Tensor, norm: NormName, steps: int, targets: int
) -> Tensor:
    """Return `compute_minimum_radii` of `examples`, whose `clean_logits` have shape (examples, classes)."""
    require_choice("norm", norm, NORMS)
    require_minimum("steps", steps, 1)
    require_minimum("targets", targets, 0)
    scale = float(NORMS[norm].compute_scale(model.table))
    is_correct = compute_correct_mask(clean_logits, examples.labels)
    radii = torch.where(is_correct, math.inf, 0.0).double()

    def run_search(indices: Tensor, step_count: int, target: TargetMargin | None, screen: bool = False) -> Tensor:
        def search_batch(batch: Tokens, batch_indices: Tensor) -> Tensor:
            example_indices = indices[batch_indices]
            labels = move_to_device(examples.labels[example_indices], model.device)
            surrogate = None
            if target is not None:
                surrogate = TargetMargin(labels, move_to_device(target.targets[example_indices], model.device))
            known_radii = move_to_device((radii[example_indices] * scale).float(), model.device)
            search = _RadiusSearch(model, batch, labels, surrogate, NORMS[norm], known_radii)
            search.optimize_direction(step_count, _MAX_FIRST_RADIUS * scale)
            if screen:
                return search.radii
            with model.use_compute_dtype("float32"):
                if search.objective.tolerance:  # a hidden layer's input was rounded too
                    search.victim = TextVictim(model, model.embed(batch), batch)
                search.locate_boundary()
            return search.best_radii

        if not len(indices):
            return radii[indices]
        return model.map_batches(search_batch, examples.tokens.select(indices), "Searching for radii").double() / scale

    correct_indices = is_correct.nonzero()[:, 0]
    radii[correct_indices] = run_search(correct_indices, steps, None)
    if model.get_margin_tolerance():
        with model.use_compute_dtype("float32"):  # an overflow or rounding may have caused the failure
            failed_indices = radii.isinf().nonzero()[:, 0]
            radii[failed_indices] = run_search(failed_indices, steps, None)
    if clean_logits.shape[1] > 2:
        for target in create_target_margins(clean_logits, examples.labels, targets):
            estimates = run_search(correct_indices, _SCREENING_STEPS, target, screen=True)
            indices = correct_indices[estimates < _SCREENING_RADIUS_FACTOR * radii[correct_indices]]
            radii[indices] = radii[indices].minimum(run_search(indices, steps, target))
    return radii


class _RadiusSearch:
    """One search on one batch. Radii are in embedding units, shape (texts,). No step waits for the device.

    Attributes:
        radii: The current estimate of the distance to the boundary of the target, or else of any other class.
        best_radii: The smallest norm of a misclassified iterate.
        direction: A point of each token's unit ball, shape (tokens, dim).
    """

    def __init__(
        self,
        model: Classifier,
        tokens: Tokens,
        labels: Tensor,
        surrogate: TargetMargin | None,
        norm: Norm,
        known_radii: Tensor,
    ) -> None:
        self.victim = TextVictim(model, model.embed(tokens), tokens)
        self.objective = Margin(labels, tolerance=model.get_margin_tolerance())
        self.surrogate = surrogate or self.objective
        self.norm = norm
        self.known_radii = known_radii
        self.radii = torch.zeros_like(known_radii)
        self.best_radii = torch.full_like(known_radii, math.inf)
        self.slopes = torch.zeros_like(known_radii)  # of the loss, by the radius
        self.direction = torch.zeros_like(self.victim.inputs)

    def optimize_direction(self, step_count: int, max_first_radius: float) -> None:
        """Take `step_count` gradient steps. The first radius is at most the known one, or else `max_first_radius`."""
        packing = self.victim.packing

        def compute_next_delta(step: AttackStep) -> Tensor:
            loss = step.loss[packing.starts, 0]
            self._record_iterate(loss, self.objective.tolerance)
            ascent_direction = self.norm.normalize_gradient(step.gradient) * self.victim.editable[:, None]
            self.direction = self.norm.project(self.direction + step.size * ascent_direction, 1.0)
            self.slopes = packing.sum(torch.linalg.vecdot(step.gradient, self.direction))
            loss_at_origin = loss - packing.sum(torch.linalg.vecdot(step.gradient, step.delta))
            estimates = -loss_at_origin / self.slopes.clamp_min(1e-30)
            if step.index == 0:
                limits = self.known_radii.nan_to_num(posinf=max_first_radius)
                self.radii = estimates.nan_to_num(max_first_radius).clamp_min(1e-6 * max_first_radius).minimum(limits)
            else:
                self._update_radii(estimates, loss)
            return self._compute_delta()

        step_sizes = compute_decaying_step_sizes(1.0, step_count)
        ascent = GradientAscent(self.norm, math.inf, step_sizes, step_rule=compute_next_delta)
        ascent.compute_last_iterate(self.victim, self.surrogate, self.direction)

    @torch.no_grad()
    def locate_boundary(self) -> None:
        """Move along the fixed direction by the secant method, with forward passes only."""
        previous = None
        for overshoot in _LINE_SEARCH_OVERSHOOTS:
            self.radii = self.radii * (1 + overshoot)
            loss = self.surrogate.compute_loss(self.victim(self._compute_delta()))
            self._record_iterate(loss, tolerance=0.0)
            if previous is not None:
                secants = (loss - previous[1]) / (self.radii - previous[0])
                self.slopes = torch.where(secants.isfinite() & (secants > 0), secants, self.slopes)
            previous = (self.radii, loss)
            self._update_radii(self.radii - loss / self.slopes.clamp_min(1e-30), loss)

    def _compute_delta(self) -> Tensor:
        return self.direction * self.radii[self.victim.packing.example_indices, None]

    def _record_iterate(self, loss: Tensor, tolerance: float) -> None:
        # A positive margin of any other class over the label is a misclassification.
        is_successful = (loss > tolerance) & loss.isfinite()
        example_indices = self.victim.packing.example_indices
        row_norms = self.norm.measure_rows(self.direction)
        norms = self.radii * torch.zeros_like(self.radii).scatter_reduce(0, example_indices, row_norms, "amax")
        self.best_radii = torch.where(is_successful, self.best_radii.minimum(norms), self.best_radii)

    def _update_radii(self, estimates: Tensor, loss: Tensor) -> None:
        """Move to `estimates` within a trust region, and bisect where an estimate is above the best radius."""
        estimates = torch.where(estimates.isnan(), self.radii, estimates)
        estimates = estimates.clamp(self.radii / _MAX_RADIUS_FACTOR, self.radii * _MAX_RADIUS_FACTOR)
        needs_bisection = (loss <= 0) & (estimates > self.best_radii)
        self.radii = torch.where(needs_bisection, (self.radii + self.best_radii) / 2, estimates)
