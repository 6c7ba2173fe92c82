"""A closer look at estimates: their posterior densities, their values by unit, and their errors."""

from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d

from ei_bayes.data.areas import By
from ei_bayes.data.labels import Labels, label
from ei_bayes.errors import InputError
from ei_bayes.plots import style
from ei_bayes.plots.tables import mark_unconverged, table_of
from ei_bayes.results.methods import data_of
from ei_bayes.results.rates import Fit, rates
from ei_bayes.results.summaries import summary
from ei_bayes.results.voting import support_draws


def densities(
    fit: Fit, outcome: str, *, among_voters: bool = False, non_voting: Labels = (), ax: Axes | None = None
) -> Axes:
    """The posterior density of one outcome's rate, a row for each group, all scaled to one height."""
    found = rates(fit)
    draws = support_draws(found, non_voting=non_voting) if among_voters else found.draws
    draws = draws.sel(outcome=label("outcome", outcome, draws["outcome"].values.tolist()))
    groups = found.data.groups
    ax = style.axes(ax, 7.0, 1.2 + len(groups) * (0.7 if len(groups) < 7 else 0.38))
    for row, group in enumerate(groups):
        values = draws.sel(group=group).to_numpy().ravel()
        values = values[np.isfinite(values)]
        if len(values):
            x, height = _density(values)
            ax.fill_between(x, row, row - 0.85 * height, color=style.colour(row), alpha=0.4, linewidth=0)
            ax.plot(x, row - 0.85 * height, color=style.colour(row), linewidth=1.2)
        ax.axhline(row, color=style.LIGHT, linewidth=0.8, zorder=0)
    ax.set_yticks(
        np.arange(len(groups)) - 0.3, [style.text(group, 30, 2) for group in groups], fontsize="small"
    )
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    whole = "the group's votes" if among_voters else "the group"
    ax.set(
        xlim=(-0.02, 1.02),
        ylim=(len(groups) - 0.9, -1),
        xlabel=style.text(f"{outcome}, as a share of {whole}", 55),
    )
    style.percent(ax, "x")
    mark_unconverged(ax, found.convergence["converged"])
    return ax


def _density(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian kernel density with Silverman's bandwidth, reflected at 0 and 1, with its peak at 1."""
    quartiles = np.quantile(values, [0.25, 0.75])
    width = max(0.9 * min(values.std(), (quartiles[1] - quartiles[0]) / 1.34) * len(values) ** -0.2, 1e-4)
    span = (max(values.min() - 3 * width, 0), min(values.max() + 3 * width, 1))
    counts, edges = np.histogram(values.clip(0, 1), 512, span)
    smooth = gaussian_filter1d(counts.astype(float), width / (edges[1] - edges[0]), mode="reflect")
    return (edges[1:] + edges[:-1]) / 2, smooth / smooth.max()


def unit_estimates(
    result: Any, group: str, outcome: str, *, ci_prob: float = 0.95, ax: Axes | None = None
) -> Axes:
    """One rate in every unit, with its interval, against the group's share of the unit.

    A dot's area shows the group's people there. The horizontal line is the estimate for all units.
    """
    data = data_of(result)
    cell = (label("group", group, data.groups), label("outcome", outcome, data.outcomes))
    table = summary(result, ci_prob, "unit").xs(cell, level=["group", "outcome"])
    column = data.groups.index(cell[0])
    x = data.group_shares[:, column]
    ax = style.axes(ax, 6.4, 4.2)
    many = len(x) > style.MAX_VECTOR_MARKS
    ax.vlines(x, table["lower"], table["upper"], colors=style.LIGHT, linewidth=0.8, rasterized=many, zorder=1)
    style.dots(ax, x, table["mean"].to_numpy(), data.group_counts[:, column])
    ax.axhline(summary(result).loc[cell, "mean"], color=style.RED, linewidth=1.2, label="All units")
    ax.legend(loc="best" if len(x) < 500 else "lower right", fontsize="small")
    ax.set(
        xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=style.text(f"{group}, as a share of the unit", 55, 2)
    )
    ax.set_ylabel(style.text(f"{outcome} among {group}", 36))
    style.percent(ax, "xy")
    mark_unconverged(ax, table.get("converged", True))
    return ax


def against_truth(
    result: Any, truth: pd.Series | pd.DataFrame, *, ci_prob: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Estimates and their intervals against the true rates. Intervals that miss are drawn apart.

    ``truth`` is a Series indexed like :func:`ei_bayes.summary`, with or without a unit or region level, or
    a (group, outcome) frame of true counts or rates.
    """
    if isinstance(truth, pd.DataFrame):
        shares = truth.div(truth.sum(axis=1), axis=0).rename(index=str, columns=str)
        truth = shares.rename_axis(index="group", columns="outcome").stack()
    if not isinstance(truth, pd.Series):
        raise InputError(f"The truth is a labelled Series or DataFrame; got {type(truth).__name__}.")
    by = cast(By, truth.index.names[0] if truth.index.nlevels == 3 else None)
    table = table_of(result, ci_prob, by)
    missing = table.index.difference(truth.index)
    if len(missing):
        raise InputError(f"The truth has no value for {missing[0]}. Index it like ei.summary's table.")
    table = table.assign(truth=truth).dropna(subset=["truth", "mean"])
    missed = (table["truth"] < table["lower"]) | (table["truth"] > table["upper"])
    ax = style.axes(ax, 5.2, 5.0)
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
    size, faint = (5, 0.9) if len(table) <= 100 else (2.5, 0.25)
    for part, colour, mark, name in (
        (table[~missed], style.BLUE, "o", "Interval holds the truth"),
        (table[missed], style.RED, "s", "Interval misses"),
    ):
        look: dict[str, Any] = {"color": colour, "rasterized": len(table) > style.MAX_VECTOR_MARKS}
        ax.vlines(part["truth"], part["lower"], part["upper"], linewidth=1, alpha=faint, **look)
        ax.plot(part["truth"], part["mean"], mark, ms=size, label=f"{name} ({len(part):,})", **look)
    ax.legend(loc="upper left", fontsize="small")
    ax.set(xlabel="True rate", ylabel="Estimate")
    style.percent(ax, "xy")
    mark_unconverged(ax, table.get("converged", True))
    return ax
