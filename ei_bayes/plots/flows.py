"""Voter transitions: a heat map and a Sankey diagram."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from ei_bayes.data.labels import label
from ei_bayes.errors import InputError
from ei_bayes.plots import style
from ei_bayes.plots.tables import mark_unconverged
from ei_bayes.results.flows import Scale, transitions

_NODE = 0.025  # a node's width, where the two columns are 1 apart
_PEOPLE_INCHES, _LABEL_INCHES, _GAP_INCHES = 3.8, 0.28, 0.06  # heights: of everyone, a label, and a gap


def heatmap(result: Any, scale: Scale = "origin", *, ax: Axes | None = None) -> Axes:
    """The table of :func:`ei_bayes.transitions` as shaded cells, each with its mean."""
    table = transitions(result, scale)
    means = _matrix(table)
    rows, columns = means.shape
    ax = style.axes(ax, 3.6 + max(0.55 * columns, 3), 2.0 + max(0.34 * rows, 1.6))
    top = means.max().max() if scale == "count" else 1
    image = ax.pcolormesh(
        np.arange(columns),
        np.arange(rows),
        means,
        cmap=style.SEQUENTIAL,
        vmin=0,
        vmax=top,
        edgecolors="white",
    )
    for (row, column), value in np.ndenumerate(means.to_numpy()):
        if np.isfinite(value):
            shown = f"{value:,.0f}" if scale == "count" else f"{value:.0%}"
            ink = "white" if value > 0.6 * top else style.GREY if shown in ("0", "0%") else style.INK
            ax.text(column, row, shown, ha="center", va="center", color=ink, size=8, in_layout=False)
    style.table_ticks(ax, means.index, means.columns)
    digits = "{x:,.0f}" if scale == "count" else "{x:.0%}"
    ax.figure.colorbar(image, ax=ax, label=table.attrs["quantity"], format=digits, shrink=0.7)
    mark_unconverged(ax, table.get("converged", True))
    return ax


def sankey(result: Any, *, colours: Mapping[str, str] | None = None, ax: Axes | None = None) -> Axes:
    """Bands from each group to each outcome, as wide as the mean number of people who went that way.

    Groups are ordered by size, and outcomes so that few bands cross. The diagram shows no uncertainty; the
    intervals are in :func:`ei_bayes.transitions`. ``colours`` gives some groups their own, such as a party's.
    """
    table = transitions(result)
    counts = _matrix(table)
    own = {label("group", group, list(counts.index)): colour for group, colour in (colours or {}).items()}
    if not (counts >= 0).all(axis=None):
        raise InputError("Some estimated flows are negative or missing, so they cannot be drawn as bands.")
    counts = _arranged(counts.loc[counts.sum(axis=1) > 0, counts.sum() > 0])
    spare = cycle([colour for colour in style.PALETTE if colour not in own.values()] or style.PALETTE)
    shades = [own.get(group) or next(spare) for group in counts.index]
    flows = counts.to_numpy() * _PEOPLE_INCHES / counts.to_numpy().sum()
    sizes = [flows.sum(axis=1), flows.sum(axis=0)]
    tops = [_stack(side) for side in sizes]
    ends = [top[-1] + side[-1] for top, side in zip(tops, sizes, strict=True)]
    tops = [top + (max(ends) - end) / 2 for top, end in zip(tops, ends, strict=True)]
    ax = style.axes(ax, 9.5, max(ends) + _LABEL_INCHES + 0.4)

    start = tops[0][:, None] + flows.cumsum(axis=1) - flows
    finish = tops[1] + flows.cumsum(axis=0) - flows
    x = np.linspace(0, 1, 40)
    cells = sorted(np.ndindex(flows.shape), key=lambda cell: flows[cell])
    bands = []
    for cell in cells:
        edge = start[cell] + (finish[cell] - start[cell]) * x**2 * (3 - 2 * x)
        bands.append(np.column_stack([np.r_[x, x[::-1]], np.r_[edge, edge[::-1] + flows[cell]]]))
    ax.add_collection(PolyCollection(bands, color=[shades[row] for row, _ in cells], alpha=0.5, lw=0))

    _nodes(ax, counts.sum(axis=1), tops[0], shades, left=True)
    _nodes(ax, counts.sum(), tops[1], [style.GREY] * counts.shape[1], left=False)
    ax.set(xlim=(-1.5 * _NODE, 1 + 1.5 * _NODE), ylim=(max(ends) + _LABEL_INCHES / 2, -_LABEL_INCHES / 2))
    ax.set_axis_off()
    mark_unconverged(ax, table.get("converged", True))
    return ax


def _matrix(table: pd.DataFrame) -> pd.DataFrame:
    groups, outcomes = (table.index.unique(level) for level in ("group", "outcome"))
    return table["mean"].unstack("outcome").loc[groups, outcomes]


def _arranged(counts: pd.DataFrame) -> pd.DataFrame:
    """Groups by size, and outcomes by the mean position of the groups that they come from."""
    counts = counts.iloc[np.argsort(-counts.sum(axis=1).to_numpy(), kind="stable")]
    centres = np.arange(len(counts)) @ counts.to_numpy() / counts.sum().to_numpy()
    return counts.iloc[:, np.argsort(centres, kind="stable")]


def _stack(sizes: np.ndarray) -> np.ndarray:
    """The nodes' tops, with their centres far enough apart that labels do not collide."""
    steps = np.maximum((sizes[1:] + sizes[:-1]) / 2 + _GAP_INCHES, _LABEL_INCHES)
    return sizes[0] / 2 + np.r_[0, steps.cumsum()] - sizes / 2


def _nodes(ax: Axes, people: pd.Series, tops: np.ndarray, colours: list[str], *, left: bool) -> None:
    sizes = people.to_numpy() * _PEOPLE_INCHES / people.sum()
    ax.bar(-_NODE if left else 1, sizes, _NODE, tops, align="edge", color=colours, edgecolor=colours, lw=0.4)
    x, side = (-1.6 * _NODE, "right") if left else (1 + 1.6 * _NODE, "left")
    for (name, count), middle in zip(people.items(), tops + sizes / 2, strict=True):
        ax.text(x, middle, style.text(f"{name} ({count:,.0f})", 36, 2), ha=side, va="center", size=8)
