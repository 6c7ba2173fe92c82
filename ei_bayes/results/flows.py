"""Voter transitions. Groups are where people came from, and outcomes are where they went."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from ei_bayes.data.labels import label
from ei_bayes.errors import InputError, check_choice
from ei_bayes.results.methods import ESTIMATES, counts_of
from ei_bayes.results.rates import PEOPLE, RATE, Fit, chance, finish, rates
from ei_bayes.results.summaries import summary

type Scale = Literal["count", "origin", "destination"]

_QUANTITIES = {"count": PEOPLE, "origin": RATE, "destination": "Share of the outcome"}


def transitions(result: Any, scale: Scale = "count", *, ci_prob: float = 0.95) -> pd.DataFrame:
    """The flow from each group to each outcome, indexed (group, outcome), with its bounds.

    ``scale="count"`` gives people, n[g] rate[g, o]. ``"origin"`` gives the share of each group that went
    to each outcome, which is the rate. ``"destination"`` gives the share of each outcome's people that came
    from each group, n[g] rate[g, o] / m[o]. ``result`` is anything that :func:`ei_bayes.summary` takes.
    """
    check_choice("scale", scale, _QUANTITIES)
    if getattr(result, "group_contrast", None) or getattr(result, "outcome_contrast", None):
        raise InputError("Transitions need the rates themselves, not a contrast between them.")
    table = summary(result, ci_prob)
    by_group, by_outcome = (counts.sum(axis=0) for counts in counts_of(result))
    factor = np.ones((len(by_group), len(by_outcome)))
    if scale != "origin":
        factor *= by_group[:, None]
    if scale == "destination":
        factor /= np.where(by_outcome > 0, by_outcome, np.nan)
    flows = table[ESTIMATES].mul(factor.ravel(), axis=0)
    flows[factor.ravel() == 0] = 0.0
    flows = flows.assign(converged=table.get("converged", True))
    flows.attrs = {"quantity": _QUANTITIES[scale]}
    return flows


def net_flows(fit: Fit, same: Mapping[str, str] | None = None, *, ci_prob: float = 0.95) -> pd.DataFrame:
    """For each two parties a and b, count[a to b] - count[b to a], indexed (origin, destination).

    Each pair appears once, in the direction of its mean net flow, largest first. ``probability`` is the
    posterior probability that the flow does run that way.

    ``same`` maps a group to the outcome that is the same party, such as ``{"left_2019": "left_2023"}``.
    By default, groups and outcomes with the same label are the same party. Rows use the groups' labels.
    """
    found = rates(fit)
    groups, outcomes = found.data.groups, found.data.outcomes
    if same is None:
        same = {group: group for group in groups if group in outcomes}
    origins = [label("group", group, groups) for group in same]
    ends = [label("outcome", outcome, outcomes) for outcome in same.values()]
    if len(origins) < 2 or len(set(ends)) < len(ends):
        raise InputError(
            "Net flows need two or more parties that stand on both sides. Pair each group with its own "
            f"outcome, as in same={{{groups[0]!r}: {outcomes[0]!r}, {groups[1]!r}: {outcomes[1]!r}}}."
        )
    moved = (found.draws.fillna(0) * found.people).sel(group=origins, outcome=ends)
    moved = moved.rename(group="origin", outcome="destination")
    moved = moved.assign_coords(destination=origins)
    net = moved - moved.rename(origin="destination", destination="origin")
    table = found.describe(net, ci_prob).assign(probability=chance(net > 0, net).to_series())
    means = table["mean"].to_numpy().reshape(len(origins), -1)
    forward = (means > 0) | np.triu(means == 0, 1)
    return finish(table[forward.ravel()].sort_values("mean", ascending=False), found, PEOPLE)
