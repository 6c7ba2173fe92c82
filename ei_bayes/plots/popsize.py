"""Figures for ``ei_bayes.popsize``: local slopes, the window curve, scaling, the comparison and the GAM."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from ei_bayes.errors import InputError, check_choice, check_ci_prob
from ei_bayes.layout import record_of
from ei_bayes.plots import style
from ei_bayes.popsize.columns import read_columns
from ei_bayes.results.check import Check


def local_slopes(slopes: pd.DataFrame, *, term: str | None = None, ax: Axes | None = None) -> Axes:
    """The slope in each window of ``popsize.local_slopes`` against size, for one term or for all."""
    terms = _chosen(term, slopes.columns)
    ax = style.axes(ax)
    lines = [ax.plot(slopes.index, slopes[t], color=style.colour(i), lw=0.8)[0] for i, t in enumerate(terms)]
    ax.axhline(0, color=style.INK, lw=0.8)
    ax.set(xscale="log", xlabel=f"Median {style.text(slopes.index.name)} in the window", ylabel="Local slope")
    style.legend(ax, lines, terms)
    return ax


def window_curve(
    curve: pd.DataFrame, *, show: str = "mean_slope", term: str | None = None, ax: Axes | None = None
) -> Axes:
    """``popsize.window_curve`` as the window shrinks: its ``"mean_slope"`` or its ``"share_positive"``."""
    labels = {"mean_slope": "Mean local slope", "share_positive": "Windows with a positive slope"}
    check_choice("value of show:", show, labels)
    if show not in curve.columns:
        raise InputError("This figure draws the table that popsize.window_curve returns.")
    terms = _chosen(term, curve.index.unique("term"))
    ax = style.axes(ax)
    lines = []
    for i, name in enumerate(terms):
        values = curve[show].xs(name, level="term")
        lines += ax.plot(values.index, values, color=style.colour(i), marker=style.marker(i), markersize=3)
    ax.axhline(0 if show == "mean_slope" else 0.5, color=style.INK, lw=0.8)
    ax.set(xscale="log", xlabel="Units in the window", ylabel=labels[show])
    ax.xaxis.set_inverted(True)
    if show == "share_positive":
        style.percent(ax, "y")
    style.legend(ax, lines, terms)
    return ax


def scaling(
    exponents: pd.DataFrame,
    frame: pd.DataFrame,
    column: str,
    size: str,
    *,
    log: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A column against size, with both power laws of ``popsize.scaling_exponents``.

    Log axes cannot show zeros, so the axis label counts them; ``log=False`` shows every unit.
    """
    check_choice("column", column, exponents.index.unique("column"))
    sizes, named = read_columns(frame, column, size)
    values = named[column]
    shown = (values > 0) | (not log)
    ax = style.axes(ax)
    ax.scatter(sizes[shown], values[shown], s=6, color=style.GREY, alpha=0.5, linewidths=0, rasterized=True)
    grid, fits = np.geomspace(sizes.min(), sizes.max(), 200), exponents.loc[column].dropna(subset="exponent")
    lines = []
    for i, fit in enumerate(fits.itertuples()):
        lines += ax.plot(grid, fit.constant * grid**fit.exponent, color=style.colour(i), ls=("-", "--")[i])
    hidden = "" if shown.all() else f" ({np.sum(~shown):,} zeros not shown)"
    scale = "log" if log else "linear"
    ax.set(xscale=scale, yscale=scale, xlabel=style.text(size), ylabel=style.text(column, 40) + hidden)
    style.legend(ax, lines, [f"{name.replace('_', '-')}: {a:.2f}" for name, a in fits["exponent"].items()])
    return ax


def method_comparison(
    comparison: Check, *, term: str | None = None, link: str = "identity", ax: Axes | None = None
) -> Axes:
    """The estimates and intervals of ``popsize.compare_methods`` for one term, by default the first.

    Slopes under the ``"identity"`` and ``"log"`` links are in different units, so a figure shows one kind.
    """
    name = _chosen(term, comparison.table.index.unique("term"))[0]
    rows = comparison.table.xs(name, level="term")
    check_choice("link", link, rows["link"].unique())
    rows = rows[rows["link"] == link]
    places = np.arange(len(rows))
    colours = [style.BLUE if method.endswith(("double", "gam")) else style.GREY for method in rows.index]
    ax = style.axes(ax, height=1.2 + 0.32 * len(rows))
    ax.hlines(places, rows["lower"], rows["upper"], colors=colours)
    ax.scatter(rows["estimate"], places, c=colours, zorder=3)
    ax.axvline(0, color=style.INK, lw=0.8)
    ax.set_yticks(places, rows.index)
    ax.yaxis.set_inverted(True)
    ax.set_xlabel(f"Slope of {style.text(name, 40)}" + (", on the log scale" if link == "log" else ""))
    return ax


def size_curve(fit: xr.DataTree, *, ci_prob: float = 0.95, ax: Axes | None = None) -> Axes:
    """The posterior of a ``popsize.gam``'s curve: the expected response by size, at the predictors' means."""
    check_ci_prob(ci_prob)
    verdict = record_of(fit)["convergence"]
    if "curve" not in fit["posterior"]:
        raise InputError("This figure draws a fit of popsize.gam, which has a curve in its posterior.")
    curve = fit["posterior"]["curve"]
    lower, median, upper = curve.quantile([(1 - ci_prob) / 2, 0.5, (1 + ci_prob) / 2], ("chain", "draw"))
    ax = style.axes(ax)
    ax.fill_between(curve["grid_size"], lower, upper, color=style.BLUE, alpha=0.25, linewidth=0)
    ax.plot(curve["grid_size"], median, color=style.BLUE)
    ax.set(xscale="log", xlabel="Size", ylabel=f"Expected response, with {100 * ci_prob:g}% interval")
    if not verdict["converged"]:
        ax.set_title(style.text(verdict["sentence"], 70), color=style.RED, fontsize="small")
    return ax


def _chosen(term: str | None, terms: Collection[str]) -> list[str]:
    if term is None:
        return list(terms)
    check_choice("term", term, terms)
    return [term]
