"""Checks of what the margins can support, to run before any model. The thresholds are rules of thumb."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, check_choice, first_few
from ei_bayes.regression.averages import neighbourhood
from ei_bayes.regression.basis import Blocks, linear_blocks, side_by_side
from ei_bayes.regression.estimators import ridge
from ei_bayes.regression.means import Means
from ei_bayes.regression.positivity import check_shares, unexplained
from ei_bayes.results.check import Check


class Diagnosis(tuple[Check, ...]):
    """The checks, in order. ``diagnosis["bounds"]`` picks one by name."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        by_name = {check.name: check for check in self}
        check_choice("check", key, by_name)
        return by_name[key]

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self))

    def _repr_html_(self) -> str:
        return "".join(check._repr_html_() for check in self)


def diagnose(data: Margins | Means) -> Diagnosis:
    """Check how much the margins can say about each group. No check can detect aggregation bias.

    ``extrapolation``
        How far each group's share stays from 100%, where its rate is read off.
    ``influence``
        The units with the largest Cook's distance, in the regression with any covariates.
    ``positivity``
        How much of the variance of each group's share the covariates leave.
    ``bounds``
        The width of the Duncan-Davis bounds.

    A covariate that is collinear with the group shares raises an ``InputError``.
    """
    means = Means.of(data)
    people = means.people
    try:
        check_shares(people)
    except InputError as error:
        regression_checks = [
            Check(name, "fail", pd.DataFrame(), str(error)) for name in ("influence", "positivity")
        ]
    else:
        regression_checks = [_influence(means), _positivity(people, linear_blocks(people.covariates))]
    return Diagnosis([_extrapolation(people), *regression_checks, _bounds(means)])


def _verdict(value: float, caution: float, fail: float) -> Literal["pass", "caution", "fail"]:
    return "fail" if value > fail else "caution" if value > caution else "pass"


def _extrapolation(people: Margins) -> Check:
    shares, counts = people.group_shares, people.group_counts
    # Weighted by the group's people, so that one tiny unit cannot vouch for a group.
    high = np.quantile(shares, 0.95, axis=0, weights=counts, method="inverted_cdf")
    table = pd.DataFrame(
        {
            "overall_share": counts.sum(axis=0) / counts.sum(),
            "largest_share": shares.max(axis=0),
            "high_share": high,
            "distance": 1 - high,
        },
        index=pd.Index(people.groups, name="group"),
    )
    verdict = _verdict(table["distance"].max(), 0.25, 0.6)
    if verdict == "pass":
        sentence = "Every group makes up at least 75% of some units, so little extrapolation is needed."
    else:
        sentence = (
            f"Nearly all of {table['distance'].idxmax()!r} lives in units where it is {high.min():.0%} of "
            "the people or less. A model has to extrapolate from there to 100%."
        )
    return Check("extrapolation", verdict, table, sentence)


def _influence(means: Means) -> Check:
    table = ridge(means).influence.nlargest(10, "cooks_distance")
    distances = table["cooks_distance"]
    verdict = _verdict(distances.iloc[0], 0.5, 1.0)
    if verdict == "pass":
        sentence = (
            f"No single unit sways the regression: the largest Cook's distance is {distances.iloc[0]:.2g}."
        )
    else:
        sentence = (
            f"The regression leans on unit(s) {first_few(table.index[distances > 0.5])}, with Cook's "
            f"distance up to {distances.iloc[0]:,.1f}. Check the counts there, and look for a covariate that "
            "sets them apart."
        )
    return Check("influence", verdict, table, sentence)


def _positivity(people: Margins, blocks: Blocks) -> Check:
    units = len(people.units)
    shares = people.group_shares
    centred = shares - shares.mean(axis=0)
    squares, rank = unexplained(centred, side_by_side(list(blocks.values()), units))
    before = (centred**2).sum(axis=0) / (units - 1)
    after = np.minimum(squares.diagonal().clip(0) / max(units - 1 - rank, 1), before)
    left = np.divide(after, before, out=np.ones_like(before), where=before > 1e-24)
    table = pd.DataFrame(
        {"share_sd": np.sqrt(before), "share_sd_left": np.sqrt(after), "variance_left": left},
        index=pd.Index(people.groups, name="group"),
    )
    verdict = _verdict(1 - left.min(), 0.75, 0.95)
    sentence = "There are no covariates, so none of the variation in group shares is used up."
    if blocks:
        sentence = (
            f"The covariates leave {left.min():.0%} of the variance in the share of "
            f"{table['variance_left'].idxmin()!r}, the least of any group."
        )
    if verdict != "pass":
        sentence += " Units with the same covariates differ little in shares, so estimates will be unstable."
    return Check("positivity", verdict, table, sentence)


def _bounds(means: Means) -> Check:
    table = neighbourhood(means).summary()[["bound_lower", "bound_upper"]]
    table = table.assign(width=table["bound_upper"] - table["bound_lower"])
    span = means.limits[1] - means.limits[0]
    if np.isinf(span):
        return Check("bounds", "caution", table, "Without both limits on the outcomes, bounds say little.")
    widths = table["width"]
    group, outcome = table.index[widths.argmax()]
    verdict = _verdict(widths.max() / span, 0.5, 0.9)
    sentence = f"The bounds are from {widths.min():.2f} to {widths.max():.2f} wide."
    if verdict != "pass":
        sentence += (
            f" They say least about {outcome!r} among {group!r}, where any estimate rests on the model."
        )
    return Check("bounds", verdict, table, sentence)
