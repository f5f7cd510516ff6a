"""A figure of two Gaussian classes, their perturbation balls and the learned decision boundaries."""

from __future__ import annotations

__lazy_modules__ = ["matplotlib", "matplotlib.figure", "matplotlib.patches"]

from collections.abc import Mapping, Sequence

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor

from advlens.plotting import STYLE
from advlens.results.plots import COLOURS

_MAX_POINT_COUNT = 600


def draw_boundaries(
    points: Tensor, labels: Tensor, mean: Sequence[float], normals: Mapping[float, Tensor], attack_eps: float
) -> Figure:
    """Draw one panel per training radius, in the first two dimensions.

    Args:
        points: Shape (points, dim).
        labels: 0 or 1, shape (points,).
        mean: The mean of class 1. That of class 0 is its negative.
        normals: For each training radius, the normal vector of the decision boundary, shape (dim,).
        attack_eps: The radius of the dotted ball in the panel of standard training.
    """
    points = points[:_MAX_POINT_COUNT, :2]
    labels = labels[:_MAX_POINT_COUNT]
    limit = float(points.abs().max())
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(3.6 * len(normals), 3.0), layout="constrained")
        panels = figure.subplots(1, len(normals), sharey=True)
        for axes, (eps, normal) in zip(panels, normals.items(), strict=True):
            if eps:
                axes.set_title(f"robust learning, ε = {eps:g}")
                linestyle = "-"
            else:
                axes.set_title("standard learning")
                linestyle = ":"
            for label, sign in enumerate((-1, 1)):
                color = COLOURS[label]
                center = (sign * mean[0], sign * mean[1])
                axes.scatter(*points[labels == label].T, s=4, alpha=0.4, color=color, linewidths=0)
                axes.add_patch(Circle(center, eps or attack_eps, fill=False, color=color, linestyle=linestyle))
            axes.axline((0, 0), (float(normal[1]), -float(normal[0])), color="black", linewidth=1.2)
            axes.set(xlim=(-limit, limit), ylim=(-0.7 * limit, 0.7 * limit), aspect="equal", xlabel="axis 1")
        panels[0].set_ylabel("axis 2")
    return figure
