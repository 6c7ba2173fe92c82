"""What the margins show before any model: one group against everyone else, for one outcome."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ei_bayes.data.areas import bounds
from ei_bayes.data.labels import label
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError
from ei_bayes.plots import style
from ei_bayes.plots.tables import mark_unconverged
from ei_bayes.regression.estimators import goodman
from ei_bayes.results.methods import counts_of, data_of
from ei_bayes.results.summaries import summary


def scatter(data: Any, group: str, outcome: str, *, ax: Axes | None = None) -> Axes:
    """Each unit's share with an outcome against its share in a group, with Goodman's regression line.

    ``data`` is Margins, or a result made from them. A dot's area shows the unit's people. The line is
    dashed where it runs beyond the data; its ends are Goodman's rates for everyone else and for the group.
    """
    pair = _two_by_two(data, group, outcome)
    x, y = pair.group_shares[:, 0], pair.outcome_shares[:, 0]
    ax = style.axes(ax, 5.6, 4.2)
    style.dots(ax, x, y, pair.totals)
    try:
        inside, outside = summary(goodman(pair))["mean"].to_numpy()[::2]
    except InputError:
        ax.set_title("Too few distinct units for a regression line", fontsize="small", loc="left")
    else:
        for ends, dashes in ((np.array([0, 1]), "--"), (np.array([x.min(), x.max()]), "-")):
            ax.plot(ends, outside + (inside - outside) * ends, dashes, color=style.RED, linewidth=1.4)
    ax.set(xlim=(-0.02, 1.02), xlabel=style.text(f"{group}, as a share of the unit", 50, 2))
    ax.set_ylabel(style.text(f"{outcome}, as a share of the unit", 36, 2))
    style.percent(ax, "xy")
    return ax


def tomography(data: Any, group: str, outcome: str, *, ax: Axes | None = None) -> Axes:
    """For each unit, the line of rates that its margins allow: the group's against everyone else's.

    ``data`` is Margins, or a result, whose estimate for all units is then marked. A unit with one group
    only gives a vertical or horizontal line (King 1997, chapter 5).
    """
    groups, pair = data_of(data).groups, _two_by_two(data, group, outcome)
    others = [name for name in groups if name != str(group)]
    limits = bounds(pair, "unit").fillna({"lower": 0, "upper": 1}).to_numpy().reshape(-1, 2, 2, 2)[:, :, 0]
    segments = np.stack([limits[:, 0], limits[:, 1, ::-1]], axis=-1)
    ax = style.axes(ax, 5.0, 4.8)
    faint = float(np.clip(6 / len(segments) ** 0.6, 0.02, 0.7))
    lines = LineCollection(list(segments), colors=style.BLUE, linewidths=0.7, alpha=faint)
    lines.set_rasterized(len(segments) > style.MAX_VECTOR_MARKS)
    ax.add_collection(lines)
    if not isinstance(data, Margins):
        table = summary(data).xs(str(outcome), level="outcome")
        rates, people = table["mean"], pd.Series(counts_of(data)[0].sum(axis=0), groups)
        present = [name for name in others if people[name] > 0]
        rest = np.average(rates[present], weights=people[present])
        ax.plot(rates[str(group)], rest, "o", color=style.ORANGE, mec=style.INK, ms=9, label="Estimate")
        ax.legend(loc="upper right", fontsize="small")
        mark_unconverged(ax, table.get("converged", True))
    rest_label = "everyone else" if len(others) > 1 else others[0]
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", xlabel=style.text(f"{outcome} among {group}", 45, 3))
    ax.set_ylabel(style.text(f"{outcome} among {rest_label}", 45, 3))
    style.percent(ax, "xy")
    return ax


def _two_by_two(result: Any, group: str, outcome: str) -> Margins:
    """The units that a result describes, with one group and one outcome each set against the rest."""
    data, (by_group, by_outcome) = data_of(result), counts_of(result)
    inside = by_group[:, data.groups.index(label("group", group, data.groups))]
    chose = by_outcome[:, data.outcomes.index(label("outcome", outcome, data.outcomes))]
    totals = by_group.sum(axis=1)
    if not 0 < inside.sum() < totals.sum():
        raise InputError(f"These units need people both in the group {group!r} and outside it.")
    sides = [np.column_stack([counts, totals - counts]) for counts in (inside, chose)]
    return Margins(*sides, groups=["in", "out"], outcomes=["yes", "no"])
