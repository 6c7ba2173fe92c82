"""The figure of how estimates move with kappa."""

import pandas as pd
from matplotlib.axes import Axes

from ei_bayes.errors import InputError, check_choice
from ei_bayes.plots import style
from ei_bayes.plots.tables import mark_unconverged


def kappa_sensitivity(curve: pd.DataFrame, outcome: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw a table from ``kappa_curve``: a line and an interval band for each group, or for its quantity.

    Where the table has several outcomes, ``outcome`` picks one. The default is the first.
    """
    if not isinstance(curve, pd.DataFrame) or "kappa" not in curve.index.names:
        raise InputError("This needs the table that ei.kappa_curve returns.")
    label = "Quantity" if "above_zero" in curve else "Share of the group"
    if "outcome" in curve.index.names:
        outcomes = curve.index.unique("outcome")
        outcome = outcomes[0] if outcome is None else outcome
        check_choice("outcome", outcome, outcomes)
        curve = curve[curve.index.get_level_values("outcome") == outcome].droplevel("outcome")
        label += f": {outcome}"

    ax = style.axes(ax)
    others = [name for name in curve.index.names if name != "kappa"]
    series = list(curve.groupby(others, sort=False)) if others else [((), curve)]
    lines = []
    for position, (_, part) in enumerate(series):
        part = part.reset_index().sort_values("kappa")
        colour = style.colour(position)
        ax.fill_between(part["kappa"], part["lower"], part["upper"], color=colour, alpha=0.2, linewidth=0)
        lines += ax.plot(
            part["kappa"], part["mean"], color=colour, marker=style.marker(position), markersize=4
        )
    if others:
        style.legend(ax, lines, [", ".join(map(str, key)) for key, _ in series])
    if "above_zero" not in curve:
        style.percent(ax, "y")
    ax.axvline(1, color=style.GREY, linestyle=":", linewidth=1)
    ax.set_xlabel("kappa (0: a unit's groups vote alike; 1: no aggregation bias)")
    ax.set_ylabel(style.text(label, 40))
    mark_unconverged(ax, curve["converged"].all())
    return ax
