"""The measurements of the accuracy and robustness trade-off as a `Result`."""

import pandas as pd

from advlens.results.result import Chart, Result


def build_tradeoff_result(table: pd.DataFrame, d: int, eps: float) -> Result:
    """Summarise `table`, with one row per model, `d`, `eps` and measure. The scalars are those at `d` and `eps`."""
    scalars = {}
    for row in table[(table.d == d) & (table.eps == eps)].itertuples():
        scalars[f"{row.model}/{row.measure}"] = row.measured
        scalars[f"{row.model}/{row.measure}_theory"] = row.theory
        scalars[f"{row.model}/strong_weight"] = row.strong_weight

    curves = table.melt(["model", "d", "eps", "measure"], ["measured", "theory"], var_name="line")
    curves["panel"] = curves.model + " model, " + curves.measure.str.replace("_", " ")
    tables = {
        "tradeoff": table,
        "by_d": curves[curves.eps == eps],
        "by_eps": curves[curves.d == d],
        "strong_weight": table[(table.d == d) & (table.measure == "accuracy")],
    }
    figures = {
        "by_d": Chart(
            table="by_d",
            x="d",
            y="value",
            series="line",
            panel="panel",
            x_label=f"weak channels, at ε = {eps:g}",
            y_label="accuracy",
            log_x=True,
        ),
        "by_eps": Chart(
            table="by_eps",
            x="eps",
            y="value",
            series="line",
            panel="panel",
            x_label=f"ε, with {d} weak channels",
            y_label="accuracy",
        ),
        "strong_weight": Chart(
            table="strong_weight",
            x="eps",
            y="strong_weight",
            series="model",
            x_label="ε",
            y_label="strong channel weight fraction",
        ),
    }
    table_labels = ["model", "measure"]
    curve_labels = [*table_labels, "line", "panel"]
    return Result(
        scalars=scalars,
        tables=tables,
        figures=figures,
        summary=f"With {d} weak channels and ε = {eps:g}, the standard model scores {scalars['standard/accuracy']:.1%} "
        f"clean and {scalars['standard/robust_accuracy']:.1%} under attack; the robust model scores "
        f"{scalars['robust/accuracy']:.1%} and {scalars['robust/robust_accuracy']:.1%}.",
        notes=[
            "Theory is the Bayes classifier for the standard model, and the strong channel alone for a robust model "
            "at ε > η."
        ],
        label_columns={
            "tradeoff": table_labels,
            "by_d": curve_labels,
            "by_eps": curve_labels,
            "strong_weight": table_labels,
        },
    )
