"""For each rate, whether the data or the prior decides it."""

import numpy as np
import pandas as pd
import xarray as xr

from ei_bayes.layout import margins_of, record_of
from ei_bayes.models.bias import segregation
from ei_bayes.results.summaries import summary

FIXED_WIDTH, NARROW_BOUNDS, WIDE_BOUNDS = 0.001, 0.10, 0.50
SMALL_GROUP, EVEN_SPREAD = 0.20, 0.02
WIDE_INTERVAL, CLOSE = 0.50, 0.05


def verdicts(fit: xr.DataTree) -> pd.DataFrame:
    """What decides each rate of a fit. The first rule that applies gives the verdict.

    ``fixed``
        The margins leave under 0.1 point of room, or the cell was declared empty.
    ``data decide``
        The bounds, which assume nothing, are at most 10 points apart.
    ``cannot tell``
        The 95% interval spans over 50 points. Or the bounds do, and the group is small (under 20% of the
        people) and evenly spread (its segregation is under 0.02), and no poll covers it.
    ``data decide``
        The 95% interval lies within 5 points of the estimate, and so does the estimate without the
        aggregation-bias adjustment. A model with no such prior cannot pass this rule, as it assumes the bias
        away.
    ``prior decides``
        The adjustment moves the estimate by over 10 points, or the 95% interval covers over half of the room
        between the bounds and is over 20 points wide.
    ``data and prior``
        Any other rate.

    Returns a frame indexed (group, outcome), with the ``verdict``, a ``sentence``, and the figures that the
    rules use: ``bounds_width``, ``interval_width``, ``adjustment``, ``group_share`` and ``segregation``.
    """
    data, record, table = margins_of(fit), record_of(fit), summary(fit, 0.95)
    options, outcomes = record["options"], len(data.outcomes)
    bias = options.get("aggregation_bias", {})
    allows_bias = any(bias.get(name, 0) > 0 for name in ("kappa_sd", "delta_sd"))
    posterior = fit["posterior"].to_dataset()
    unadjusted = posterior["rate_unadjusted" if "rate_unadjusted" in posterior else "rate"]
    figures = pd.DataFrame(
        {
            "bounds_width": table["bound_upper"] - table["bound_lower"],
            "interval_width": table["upper"] - table["lower"],
            "adjustment": table["mean"] - unadjusted.values.mean(axis=(0, 1)).ravel(),
            "group_share": np.repeat(data.group_counts.sum(axis=0) / data.totals.sum(), outcomes),
            "segregation": np.repeat(segregation(data.group_counts), outcomes),
        }
    )
    zeros, polled = set(map(tuple, options.get("zeros", []))), options.get("poll", {})
    found = [
        ("fixed", "You declared this cell empty.")
        if cell in zeros
        else _judge(row, sum(polled.get(cell[0], {}).values()) > 0, allows_bias)
        for cell, (_, row) in zip(table.index, table.join(figures).iterrows(), strict=True)
    ]
    result = pd.DataFrame(found, index=table.index, columns=["verdict", "sentence"])
    if not record["convergence"]["converged"]:
        result["sentence"] += " The chains have not converged, so this may change."
    return result.join(figures)


def _judge(row: pd.Series, polled: bool, allows_bias: bool) -> tuple[str, str]:
    ends = f"{row['bound_lower']:.0%} and {row['bound_upper']:.0%}"
    bounds = f"between {ends}"
    interval = f"{row['lower']:.0%} to {row['upper']:.0%}"
    moved = abs(row["adjustment"])
    shift = f"allowing for aggregation bias moves the estimate by {100 * moved:.1f} points"
    evidence = "The margins and the poll" if polled else "The margins"
    if row["bounds_width"] < FIXED_WIDTH:
        return "fixed", f"The margins alone fix this rate at {row['mean']:.1%}."
    if row["bounds_width"] <= NARROW_BOUNDS:
        return "data decide", f"The margins alone put this rate {bounds}, whatever the model."
    scattered = row["group_share"] < SMALL_GROUP and row["segregation"] < EVEN_SPREAD
    if scattered and row["bounds_width"] > WIDE_BOUNDS and not polled:
        return "cannot tell", (
            f"These data cannot tell: the group is {row['group_share']:.1%} of the people and is spread "
            f"evenly over the units. The margins allow anything {bounds}, so the estimate rests on priors."
        )
    if row["interval_width"] > WIDE_INTERVAL:
        return "cannot tell", f"These data cannot tell: the 95% interval runs from {interval}."
    if allows_bias and max(row["upper"] - row["mean"], row["mean"] - row["lower"], moved) <= CLOSE:
        return "data decide", f"{evidence} decide this rate: its 95% interval is {interval}, and {shift}."
    if moved > 2 * CLOSE:
        return (
            "prior decides",
            f"The prior decides this rate: {shift}, and the margins allow anything {bounds}.",
        )
    if row["interval_width"] > max(4 * CLOSE, row["bounds_width"] / 2):
        return "prior decides", (
            f"The prior decides this rate: its 95% interval, {interval}, rules out little of what the "
            f"margins allow, {bounds}."
        )
    caveat = shift if allows_bias else "the interval leaves out any doubt about aggregation bias"
    return (
        "data and prior",
        f"{evidence} and the prior both matter: the bounds are {ends}, and {caveat}.",
    )
