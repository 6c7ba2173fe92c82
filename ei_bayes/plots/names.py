"""Figures that judge group probabilities from names."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ei_bayes.errors import InputError, check_choice
from ei_bayes.names.evaluation import Evaluation
from ei_bayes.names.probabilities import label_codes, unpack
from ei_bayes.names.regressions import TRUTH
from ei_bayes.plots import style

MAX_POINTS = 20_000
# A regular tetrahedron, seen from slightly above and to the side, so that no corner hides another.
_CORNERS = np.array([[-0.55, -0.02], [0.17, -0.25], [0.55, 0.1], [0.02, 0.82]])


def roc_curves(scores: Evaluation, group: str | None = None, *, ax: Axes | None = None) -> Axes:
    """ROC curves with their AUC, from ``ei.names.evaluate``: for one ``group``, or for all."""
    ax = _unit_square(ax, "False positive rate", "True positive rate")
    lines, labels = [], []
    for position, (key, label, curve) in enumerate(_curves(scores, scores.roc, group)):
        x, y = curve["false_positive_rate"], curve["true_positive_rate"]
        lines += ax.plot(x, y, color=style.colour(position))
        labels.append(f"{label} (AUC {scores.by_group['auc'][key]:.3f})")
    style.legend(ax, lines, labels)
    return ax


def calibration_curves(scores: Evaluation, group: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The share of people in a group against their probability of it. Areas grow with the people in a bin."""
    ax = _unit_square(ax, "Probability", "Share in the group")
    lines, labels = [], []
    for position, (_, label, curve) in enumerate(_curves(scores, scores.calibration, group)):
        x, y, colour = curve["predicted"], curve["observed"], style.colour(position)
        lines += ax.plot(x, y, color=colour, linewidth=1)
        ax.scatter(x, y, 5 + 150 * curve["people"] / curve["people"].sum(), colour, clip_on=False)
        labels.append(label)
    style.legend(ax, lines, labels)
    return ax


def _unit_square(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = style.axes(ax)
    ax.axline((0, 0), slope=1, color=style.LIGHT, zorder=0)
    ax.set(xlim=(0, 1), ylim=(0, 1.005), xlabel=xlabel, ylabel=ylabel)
    style.percent(ax, "xy")
    return ax


def _curves(
    scores: Evaluation, table: pd.DataFrame, group: str | None
) -> Iterator[tuple[tuple[str, str], str, pd.DataFrame]]:
    if group is not None:
        check_choice("group", group, scores.by_group.index.unique("group"))
    for (predictor, own), curve in table.groupby(level=[0, 1], sort=False):
        if group in (None, own):
            label = own if len(scores.overall) == 1 else predictor if group else f"{predictor}: {own}"
            yield (predictor, own), label, curve


def tetrahedron(
    probabilities: pd.DataFrame,
    labels: ArrayLike | None = None,
    *,
    groups: Sequence[str] | None = None,
    show: Literal["all", "correct", "incorrect"] = "all",
    ax: Axes | None = None,
) -> Axes:
    """Each person's probabilities of four groups as a point in a tetrahedron, coloured by the largest.

    ``groups`` are the corners, by default the four largest, and probabilities are scaled to sum to one over
    them. With ``labels``, ``show`` picks the people whose likeliest group is right, or wrong. Past 20,000
    people, an evenly spaced selection is drawn, and the title says so.
    """
    own, values = unpack(probabilities)
    corners = (
        [own[i] for i in sorted(np.argsort(-values.sum(axis=0))[:4])] if groups is None else list(groups)
    )
    for corner in corners:
        check_choice("group", corner, own)
    if len(corners) != 4 or len(set(corners)) != 4:
        raise InputError(f"A tetrahedron needs four different groups; got {corners}.")
    check_choice("value of show:", show, ("all", "correct", "incorrect"))
    if show != "all":
        if labels is None:
            raise InputError(f"show={show!r} needs the true labels.")
        codes = label_codes(labels, own, probabilities.index)
        values = values[(codes >= 0) & ((values.argmax(axis=1) == codes) == (show == "correct"))]
    shares = values[:, [own.index(corner) for corner in corners]]
    shares = shares[shares.any(axis=1)][:: max(1, -(-len(shares) // MAX_POINTS))]
    shares = shares / shares.sum(axis=1, keepdims=True)

    ax = style.axes(ax, 5.6, 4.6)
    for edge in combinations(range(4), 2):
        ax.plot(*_CORNERS[list(edge)].T, "--" if edge == (0, 2) else "-", color=style.GREY, linewidth=0.8)
    x, y = (shares @ _CORNERS).T
    points = ax.scatter(
        x, y, 5, shares.max(axis=1), cmap="coolwarm", vmin=0.25, vmax=1, alpha=0.7, linewidths=0
    )
    sides = [("right", "center"), ("center", "top"), ("left", "center"), ("center", "bottom")]
    for corner, place, (across, up) in zip(corners, 1.05 * _CORNERS, sides, strict=True):
        ax.text(place[0], place[1], style.text(corner, 14), ha=across, va=up)
    ax.figure.colorbar(points, ax=ax, shrink=0.6, label="Largest probability")
    people = f"{len(shares):,}" + f" of {len(values):,}" * (len(shares) < len(values))
    ax.set(title=f"{people} people" + f", {show}" * (show != "all"), aspect="equal")
    ax.set(xlim=(-0.85, 0.85), ylim=(-0.38, 0.95))
    ax.set_axis_off()
    return ax


def downstream_bias(table: pd.DataFrame, group: str, term: str, *, ax: Axes | None = None) -> Axes:
    """One coefficient of ``ei.names.downstream`` by predictor and method, against that of the true labels."""
    for level, name in (("group", group), ("term", term)):
        check_choice(level, name, table.index.unique(level))
    rows = table.xs((group, term), level=["group", "term"])
    ax = style.axes(ax, 6.4, 1.2 + 0.3 * len(rows))
    predictors = list(rows.index.unique("predictor"))
    for height, ((predictor, _), row) in enumerate(rows.iterrows()):
        colour = style.INK if predictor == TRUTH else style.colour(predictors.index(predictor))
        ax.plot([row["lower"], row["upper"]], [height, height], color=colour)
        ax.plot(row["estimate"], height, "o", color=colour)
        if predictor == TRUTH:
            ax.axvspan(row["lower"], row["upper"], color=style.LIGHT, zorder=0)
    names = [
        style.text(TRUTH if predictor == TRUTH else f"{predictor}, {method}")
        for predictor, method in rows.index
    ]
    ax.set_yticks(range(len(rows)), names)
    ax.set(
        ylim=(len(rows) - 0.5, -0.5), xlabel=style.text(f"Coefficient of {term} in the log odds of {group}")
    )
    return ax
