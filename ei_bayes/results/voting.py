"""What a voting-rights analysis asks of a fit: support, turnout, polarization and candidates of choice.

Each answer is worked out in every draw, among the people who voted. The outcome that a ``mismatch`` rule
added for non-voters is known from the fit's record. Name any column of your own with ``non_voting``.
"""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

from ei_bayes.data.labels import Labels, label
from ei_bayes.errors import ConvergenceWarning, InputError
from ei_bayes.results.ballot import ballot_of
from ei_bayes.results.rates import SAMPLE, Fit, Rates, chance, finish, limits, rates, share

SUPPORT = "Share of the group's votes"


def support_draws(fit: Fit, *, non_voting: Labels = ()) -> xr.DataArray:
    """Draws of support[g, c] = rate[g, c] / sum of rate[g, v] over the outcomes v that are votes."""
    found = rates(fit)
    votes = found.draws.sel(outcome=ballot_of(found.data, non_voting).votes)
    return share(votes, votes.sum("outcome")).rename("support")


def support(fit: Fit, *, ci_prob: float = 0.95, non_voting: Labels = ()) -> pd.DataFrame:
    """Each candidate's share of each group's votes, indexed (group, outcome), with its bounds."""
    found = rates(fit)
    table = found.describe(support_draws(found, non_voting=non_voting), ci_prob)
    lower, upper = support_bounds(found.group_counts, _votes(found, non_voting))
    return finish(table.assign(bound_lower=lower, bound_upper=upper), found, SUPPORT)


def support_bounds(group_counts: np.ndarray, votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest support that the margins allow, flattened from (group, candidate).

    The lower bound gives the candidate the fewest of the group that the margins allow, and the rivals the
    most: L / (L + U_rivals). Both can happen at once, so the bound is sharp. The upper one mirrors it.
    """
    fewest, most = limits(group_counts, votes)
    rivals_fewest, rivals_most = limits(group_counts, votes.sum(axis=1, keepdims=True) - votes)
    # Where one side can have had none of the group's votes, support is 1 or 0; where neither, it is NaN.
    with np.errstate(invalid="ignore"):
        lower = np.where(rivals_most > 0, fewest / (fewest + rivals_most), most / most)
        upper = np.where(most > 0, most / (most + rivals_fewest), 0 / rivals_most)
    return lower.ravel(), upper.ravel()


def turnout(fit: Fit, *, ci_prob: float = 0.95, non_voting: Labels = ()) -> pd.DataFrame:
    """The share of each group's people who voted, with its bounds."""
    found = rates(fit)
    votes = ballot_of(found.data, non_voting).votes
    if len(votes) == len(found.data.outcomes):
        raise InputError(
            'Turnout needs an outcome for non-voters. Read the data with mismatch="did_not_vote", '
            "or name your own column with non_voting."
        )
    table = found.describe(found.draws.sel(outcome=votes).sum("outcome", skipna=False), ci_prob)
    people = found.people.to_series()
    fewest, most = limits(found.group_counts, _votes(found, non_voting).sum(axis=1, keepdims=True))
    table = table.assign(bound_lower=fewest[:, 0] / people, bound_upper=most[:, 0] / people)
    return finish(table, found, "Turnout")


def polarization_draws(fit: Fit, group: str, other: str, *, non_voting: Labels = ()) -> xr.DataArray:
    """Draws of support[group, c] - support[other, c], for each candidate c."""
    return _difference(support_draws(fit, non_voting=non_voting), "group", group, other)


def polarization(
    fit: Fit,
    group: str,
    other: str,
    *,
    threshold: float = 0.0,
    ci_prob: float = 0.95,
    non_voting: Labels = (),
) -> pd.DataFrame:
    """How much more of ``group``'s votes than of ``other``'s went to each candidate, indexed by outcome.

    ``probability`` is the posterior probability that this gap exceeds ``threshold``; 0.1 is ten points.
    """
    found = rates(fit)
    gap = polarization_draws(found, group, other, non_voting=non_voting)
    return finish(
        _exceeding(found, gap, threshold, ci_prob), found, f"Support among {group} minus among {other}"
    )


def vote_margin(
    fit: Fit,
    outcome: str,
    other: str,
    *,
    threshold: float = 0.0,
    ci_prob: float = 0.95,
    non_voting: Labels = (),
) -> pd.DataFrame:
    """The lead of one candidate over another within each group: support[g, outcome] - support[g, other].

    ``probability`` is the posterior probability that the lead exceeds ``threshold``.
    """
    found = rates(fit)
    lead = _difference(support_draws(found, non_voting=non_voting), "outcome", outcome, other)
    return finish(_exceeding(found, lead, threshold, ci_prob), found, f"Lead of {outcome} over {other}")


def candidate_of_choice(
    fit: Fit, *, cohesion: float = 0.6, ci_prob: float = 0.95, non_voting: Labels = (), pooled: Labels = ()
) -> pd.DataFrame:
    """The candidate most likely to have led each group's vote, indexed by group.

    Columns: ``candidate``; ``probability`` that this candidate led; the candidate's support (``mean``,
    ``sd``, ``lower``, ``upper``); and ``probability_cohesive``, that the support exceeds ``cohesion``.
    In a contest for k seats each group has k rows, and cohesion is judged on k times the support, since
    a voter can give a candidate only one of k votes. A group with no voters has no row.

    ``pooled`` names outcomes such as "all others", which are votes but not one candidate's.
    """
    _check_threshold(cohesion, "cohesion")
    found = rates(fit)
    seats = ballot_of(found.data, non_voting, pooled).seats
    shares = support_draws(found, non_voting=non_voting)
    leading = _leading(found, non_voting, pooled).mean(SAMPLE).to_series().dropna()
    table = leading.to_frame("probability").join(found.describe(shares, ci_prob))
    table["probability_cohesive"] = chance(seats * shares > cohesion, shares).to_series()
    ranked = table.sort_values(["probability", "mean"], ascending=False).groupby(level="group").head(seats)
    chosen = ranked.reset_index("outcome").rename(columns={"outcome": "candidate"})
    return finish(chosen.loc[list(leading.index.unique("group"))], found, SUPPORT)


def choices_differ(
    fit: Fit, group: str, other: str, *, non_voting: Labels = (), pooled: Labels = ()
) -> float:
    """The posterior probability that two groups have different candidates of choice.

    In a contest for k seats, that their k leading candidates are not all the same. A tie within a draw
    counts as if decided by lot.
    """
    found = rates(fit)
    if not found.convergence["converged"]:
        warnings.warn(found.convergence["sentence"], ConvergenceWarning, stacklevel=2)
    first, second = _pair(_leading(found, non_voting, pooled), "group", group, other)
    shared = (first * second).sum("outcome", skipna=False)
    return float((ballot_of(found.data, non_voting, pooled).seats - shared).clip(0, 1).mean())


def _leading(found: Rates, non_voting: Labels, pooled: Labels) -> xr.DataArray:
    """In each draw, 1 for the candidates who lead a group's vote and 0 for the rest. Ties share."""
    ballot = ballot_of(found.data, non_voting, pooled)
    shares = support_draws(found, non_voting=non_voting).sel(outcome=ballot.candidates)
    last_seat = shares.isel(outcome=0, drop=True).copy(data=np.sort(shares, axis=-1)[..., -ballot.seats])
    above, tied = shares > last_seat, shares == last_seat
    return above + tied * share(ballot.seats - above.sum("outcome"), tied.sum("outcome"))


def _votes(found: Rates, non_voting: Labels) -> np.ndarray:
    return found.outcome_counts[:, np.isin(found.data.outcomes, ballot_of(found.data, non_voting).votes)]


def _pair(draws: xr.DataArray, dim: str, first: str, second: str) -> tuple[xr.DataArray, xr.DataArray]:
    one, two = (label(dim, name, draws[dim].values.tolist()) for name in (first, second))
    if one == two:
        raise InputError(f"Name two different {dim}s; got {one!r} twice.")
    return draws.sel({dim: one}, drop=True), draws.sel({dim: two}, drop=True)


def _difference(draws: xr.DataArray, dim: str, first: str, second: str) -> xr.DataArray:
    one, two = _pair(draws, dim, first, second)
    return (one - two).rename("difference")


def _exceeding(found: Rates, draws: xr.DataArray, threshold: float, ci_prob: float) -> pd.DataFrame:
    _check_threshold(threshold, "threshold")
    return found.describe(draws, ci_prob).assign(probability=chance(draws > threshold, draws).to_series())


def _check_threshold(value: float, name: str) -> None:
    if not -1 <= value <= 1:
        raise InputError(f"{name} is a share, such as 0.1 for ten points; got {value!r}.")
