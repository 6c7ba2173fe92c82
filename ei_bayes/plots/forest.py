"""Estimates with their intervals and bounds, for one method or several."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from ei_bayes.data.labels import Labels
from ei_bayes.errors import InputError
from ei_bayes.plots import style
from ei_bayes.plots.tables import mark_unconverged, table_of
from ei_bayes.results import voting
from ei_bayes.results.export import probability_text
from ei_bayes.results.methods import side_by_side
from ei_bayes.results.rates import PEOPLE, RATE, Fit

MAX_ROWS = 30
_CELL = 0.84  # the part of a grid column that stands for 0 to 100%


def intervals(result: Any, *, ci_prob: float = 0.95, ax: Axes | None = None) -> Axes:
    """Each estimate and its interval, over a grey bar for its bounds.

    ``result`` is anything that :func:`ei_bayes.summary` takes, or a table with ``mean``, ``lower`` and
    ``upper``, such as that of :func:`ei_bayes.support`. Over 30 shares by group and outcome are laid out as a
    grid, with a scale from 0 to 100% in each cell.
    """
    table = table_of(result, ci_prob)
    if "candidate" in table:
        table = table.set_index("candidate", append=True)
    return _draw(table, {"Estimate and interval": table}, ax)


def methods(
    results: Mapping[str, Any] | pd.DataFrame, *, ci_prob: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Several methods' estimates of each rate: a dict of results, or the table of ``ei.side_by_side``."""
    table = results if isinstance(results, pd.DataFrame) else side_by_side(results, ci_prob=ci_prob)
    if "method" not in table_of(table, ci_prob).index.names:
        raise InputError(
            "This needs the table of ei.side_by_side, or results by name. For one, use intervals."
        )
    cells = table.index.droplevel("method").unique()
    series = {name: table.xs(name, level="method").reindex(cells) for name in table.index.unique("method")}
    return _draw(table, series, ax)


def polarization(
    fit: Fit,
    group: str,
    other: str,
    *,
    threshold: float = 0.0,
    ci_prob: float = 0.95,
    non_voting: Labels = (),
    ax: Axes | None = None,
) -> Axes:
    """The gap between two groups' support for each candidate, and its probability of passing a threshold."""
    table = voting.polarization(
        fit, group, other, threshold=threshold, ci_prob=ci_prob, non_voting=non_voting
    )
    ax = intervals(table, ax=ax)
    if threshold:
        ax.axvline(threshold, color=style.INK, linestyle="--", linewidth=0.8)
    side = ax.secondary_yaxis("right")
    side.set_ticks(range(len(table)), [probability_text(value) for value in table["probability"]])
    heading = f"P(gap > {100 * threshold:g} points)"
    ax.annotate(heading, (1, 1), (4, 2), "axes fraction", "offset points", va="bottom", fontsize="small")
    side.tick_params(length=0)
    side.spines["right"].set_visible(False)
    return ax


def _draw(table: pd.DataFrame, series: dict[str, pd.DataFrame], ax: Axes | None) -> Axes:
    first = next(iter(series.values()))
    quantity = table.attrs.get("quantity", RATE)
    as_grid = len(first) > MAX_ROWS and first.index.names == ["group", "outcome"] and quantity != PEOPLE
    ax, y, left = (_grid if as_grid else _rows)(first.index, len(series), ax)

    def x(part: pd.DataFrame, column: str) -> np.ndarray:
        return left + _CELL * part[column].to_numpy().clip(0, 1) if as_grid else part[column].to_numpy()

    handles: list[Artist] = []
    for position, part in enumerate(series.values()):
        height = y + 0.7 * ((position + 0.5) / len(series) - 0.5)
        colour, size = style.colour(position), 3 if as_grid else 5
        ax.hlines(height, x(part, "lower"), x(part, "upper"), colors=colour, linewidth=1.6, zorder=3)
        handles += ax.plot(x(part, "mean"), height, style.marker(position), color=colour, ms=size, zorder=4)
    labels = list(series)
    if "bound_lower" in first:
        limits = reduce(
            pd.DataFrame.fillna, (part[["bound_lower", "bound_upper"]] for part in series.values())
        )
        _bars(ax, y, x(limits, "bound_lower"), x(limits, "bound_upper"))
        handles, labels = [*handles, Patch(color=style.LIGHT)], [*labels, "Bounds"]
    if len(handles) > 1:
        style.legend(ax, handles, labels)
    if as_grid:
        quantity += " (each cell runs from 0 to 100%, and longer intervals are cut there)"
    else:
        _scale(ax, table, quantity)
    ax.set_xlabel(style.text(quantity, 90 if as_grid else 50))
    mark_unconverged(ax, table.get("converged", True))
    return ax


def _bars(ax: Axes, y: np.ndarray, start: np.ndarray, end: np.ndarray) -> None:
    corners = np.array([[start, y - 0.4], [end, y - 0.4], [end, y + 0.4], [start, y + 0.4]])
    ax.add_collection(PolyCollection(list(corners.transpose(2, 0, 1)), color=style.LIGHT, linewidth=0))


def _rows(index: pd.Index, series: int, ax: Axes | None) -> tuple[Axes, np.ndarray, np.ndarray]:
    """A row for each estimate, with a rule wherever the first index level changes."""
    parts = [part if isinstance(part, tuple) else (part,) for part in index]
    labels = [_row_label(part, " →" if index.names[0] == "origin" else ":") for part in parts]
    step = max(0.38 if any("\n" in label for label in labels) else 0.28, 0.11 * series)
    ax = style.axes(ax, 8.0, max(1.2 + step * len(index), 0.9 + 0.3 * series))
    y = np.arange(len(index), dtype=float)
    ax.set_yticks(y, labels, fontsize="small")
    ax.set_ylim(len(index) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    for row in range(1, len(parts)):
        if index.nlevels > 1 and parts[row][0] != parts[row - 1][0]:
            ax.axhline(row - 0.5, color=style.GREY, linewidth=0.5)
    return ax, y, np.zeros(len(index))


def _row_label(parts: tuple[object, ...], joint: str) -> str:
    """Long labels get a line each, so that shortening one cannot hide the other."""
    whole = f"{joint} ".join(map(str, parts))
    if len(parts) == 1 or len(whole) <= 36:
        return style.text(whole, 36, 2)
    return f"{joint}\n".join(style.text(part, 36, 1) for part in parts)


def _grid(index: pd.Index, series: int, ax: Axes | None) -> tuple[Axes, np.ndarray, np.ndarray]:
    """A row for each group and a column for each outcome."""
    (rows, groups), (columns, outcomes) = (pd.factorize(index.get_level_values(level)) for level in (0, 1))
    ax = style.axes(ax, 4.5 + max(0.6 * len(outcomes), 4), 2.4 + max(0.34, 0.1 * series) * len(groups))
    left = np.arange(len(outcomes)) - _CELL / 2
    ax.vlines(np.r_[left, left + _CELL], -0.5, len(groups) - 0.5, colors=style.GREY, linewidth=0.4)
    style.table_ticks(ax, groups, outcomes)
    return ax, rows.astype(float), left[columns]


def _scale(ax: Axes, table: pd.DataFrame, quantity: str) -> None:
    ax.grid(axis="x", color=style.LIGHT, linewidth=0.5)
    ax.set_axisbelow(True)
    if table["lower"].min() < 0 or "bound_lower" not in table:
        ax.axvline(0, color=style.GREY, linewidth=0.8)
    if quantity == PEOPLE:
        ax.xaxis.set_major_formatter("{x:,.0f}")
        return
    style.percent(ax, "x")
    if "bound_lower" in table:
        # A wild regression interval runs off the edge; it must not squeeze the rest into a sliver.
        values = table[["mean", "lower", "upper"]].clip(-0.25, 1.25)
        ax.set_xlim(min(0, values.min().min()) - 0.02, max(1, values.max().max()) + 0.02)
