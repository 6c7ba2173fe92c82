"""Several methods' estimates in one table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ei_bayes.data.labels import Labels
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError
from ei_bayes.layout import margins_of
from ei_bayes.results.ballot import ballot_of
from ei_bayes.results.rates import RATE, Rates
from ei_bayes.results.summaries import summary
from ei_bayes.results.voting import SUPPORT, support, support_bounds

ESTIMATES = ["mean", "sd", "lower", "upper", "bound_lower", "bound_upper"]


def data_of(result: Any) -> Margins:
    """The margins behind a fit or another method's result. Margins are returned as they are."""
    data = margins_of(result) if isinstance(result, xr.DataTree) else getattr(result, "data", result)
    if not isinstance(data, Margins):
        raise InputError(f"This needs Margins, or a result made from them; got {type(result).__name__}.")
    return data


def counts_of(result: Any) -> tuple[np.ndarray, np.ndarray]:
    """People by (unit, group) and by (unit, outcome) in the units that a result describes."""
    data, rows = data_of(result), getattr(result, "rows", None)
    chosen = slice(None) if rows is None else rows
    return data.group_counts[chosen], data.outcome_counts[chosen]


def side_by_side(
    results: Mapping[str, Any], *, ci_prob: float = 0.95, among_voters: bool = False, non_voting: Labels = ()
) -> pd.DataFrame:
    """The estimates of several methods on the same data, indexed (group, outcome, method).

    ``results`` maps a name to anything that :func:`ei_bayes.summary` takes. ``outside_bounds`` marks an
    estimate that the margins rule out. ``table["mean"].unstack("method")`` gives a column per method.

    With ``among_voters``, rates are shares of each group's votes. A method without draws then gives the
    ratio of its estimates, or nothing where its estimate of turnout is not positive. A regression's interval
    is then the delta method's, and the EM estimator has none.
    """
    if not isinstance(results, Mapping) or not results:
        raise InputError('Name each result, as in {"default": fit, "Goodman": ei.regression.goodman(data)}.')
    tables = {
        str(name): _among_voters(result, ci_prob, non_voting) if among_voters else summary(result, ci_prob)
        for name, result in results.items()
    }
    (first, reference), *others = tables.items()
    if reference.index.nlevels != 2:
        raise InputError(
            f"{first!r} is not one table of rates by group and outcome. Take one contest at a time."
        )
    for name, table in others:
        if not _bounds(table).equals(_bounds(reference)):
            raise InputError(
                f"{name!r} and {first!r} are not estimates from the same groups, outcomes and units."
            )
    parts = {
        name: table[ESTIMATES].assign(converged=table.get("converged", True))
        for name, table in tables.items()
    }
    joined = pd.concat(parts, names=["method"]).reorder_levels([1, 2, 0])
    joined = joined.loc[[(*cell, name) for cell in reference.index for name in tables]]
    excess = (joined["mean"] - joined["mean"].clip(joined["bound_lower"], joined["bound_upper"])).abs()
    joined.insert(len(ESTIMATES), "outside_bounds", excess > 1e-6)
    joined.attrs = {"quantity": SUPPORT if among_voters else RATE}
    return joined


def _bounds(table: pd.DataFrame) -> pd.DataFrame:
    return table[["bound_lower", "bound_upper"]].round(9).sort_index()


def _among_voters(result: Any, ci_prob: float, non_voting: Labels) -> pd.DataFrame:
    if isinstance(result, xr.DataTree | Rates):
        return support(result, ci_prob=ci_prob, non_voting=non_voting)
    table, data = summary(result, ci_prob), data_of(result)
    votes = ballot_of(data, non_voting).votes
    if len(votes) == len(data.outcomes):
        return table
    table = table[table.index.isin(votes, level="outcome")]
    voted = table["mean"].groupby(level="group").transform("sum")
    by_group, by_outcome = counts_of(result)
    lower, upper = support_bounds(by_group, by_outcome[:, np.isin(data.outcomes, votes)])
    ratio = table["mean"] / voted.where(voted > 0)
    sd = _ratio_sd(result.covariance, ratio) / voted if hasattr(result, "covariance") else np.nan
    # In as many standard errors as the method's own interval has, which allows for its degrees of freedom.
    reach = sd * (table["upper"] - table["mean"]) / table["sd"]
    return table.assign(
        mean=ratio, sd=sd, lower=ratio - reach, upper=ratio + reach, bound_lower=lower, bound_upper=upper
    )


def _ratio_sd(covariance: pd.DataFrame, ratio: pd.Series) -> pd.Series:
    """The sd of rate[g, c] - ratio[g, c] turnout[g]. Over turnout, it is the delta method's for the ratio."""
    parts = []
    for _, shares in ratio.groupby(level="group", sort=False):
        slopes = np.eye(len(shares)) - shares.to_numpy()[:, None]
        variance = np.diag(slopes @ covariance.loc[shares.index, shares.index].to_numpy() @ slopes.T)
        parts.append(pd.Series(np.sqrt(variance.clip(0)), shares.index))
    return pd.concat(parts)
