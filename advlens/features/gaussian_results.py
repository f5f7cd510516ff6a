"""The measurements of the Gaussian classifiers as a `Result`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from advlens.results.result import Chart, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def build_gaussian_result(
    radius_table: pd.DataFrame, stretch_table: pd.DataFrame, boundaries: Figure, dim: int, attack_eps: float
) -> Result:
    """Summarise the measurements beside their closed forms.

    Args:
        radius_table: One row per training radius `eps`, including 0 and `attack_eps`.
        stretch_table: The standard model's row for each variance ratio `stretch`.
        boundaries: The figure of the decision boundaries.
        dim: The dimension of the points.
        attack_eps: The L2 radius of the attack, and the training radius of the model that the scalars call robust.
    """
    rows_by_eps = radius_table.set_index("eps")
    scalars = {}
    for model_name, eps in (("standard", 0.0), ("robust", attack_eps)):
        for column in ("accuracy", "robust_accuracy", "direction_cosine"):
            scalars[f"{model_name}/{column}"] = rows_by_eps.loc[eps, column]
    scalars["covariance_error"] = radius_table.covariance_error.max()

    tables = {
        "gaussians": radius_table,
        "by_eps": _build_curves(radius_table, "eps", ["variance_1", f"variance_{dim}", "robust_accuracy"]),
        "mismatch": _build_curves(stretch_table, "stretch", ["robust_accuracy"]),
    }
    radius_chart = Chart(
        table="by_eps", x="eps", y="value", series="line", panel="of", x_label="training ε", share_y=False
    )
    mismatch_chart = Chart(
        table="mismatch",
        x="stretch",
        y="value",
        series="line",
        x_label="ratio of the variances",
        y_label="standard model's robust accuracy",
        log_x=True,
    )
    return Result(
        scalars=scalars,
        tables=tables,
        figures={"boundaries": boundaries, "by_eps": radius_chart, "mismatch": mismatch_chart},
        summary=f"Under an L2 attack of ε = {attack_eps:g}, the standard model's accuracy is "
        f"{scalars['standard/robust_accuracy']:.1%} and the robust model's {scalars['robust/robust_accuracy']:.1%}. "
        f"Every learned covariance is within {scalars['covariance_error']:.1%} of its closed form.",
        notes=["`direction_cosine` is between the top adversarial direction and the theoretical boundary's normal."],
        label_columns={"by_eps": ["of", "line"], "mismatch": ["of", "line"]},
    )


def _build_curves(table: pd.DataFrame, x_column: str, y_columns: list[str]) -> pd.DataFrame:
    """Return the measured and the theoretical values of each of `y_columns`, in long form."""
    curves = []
    for y_column in y_columns:
        for line, column in (("measured", y_column), ("theory", f"{y_column}_theory")):
            quantity = y_column.replace("_", " ")
            curves.append(
                pd.DataFrame({x_column: table[x_column], "of": quantity, "line": line, "value": table[column]})
            )
    return pd.concat(curves)
