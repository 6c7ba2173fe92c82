"""The regression estimators: Goodman's, its interacted form, the ridge, and double machine learning.

The framework is that of McCartan and Kuriwaki (arXiv 2509.20194). If a unit's rates are unrelated to its
group shares x and its size once its covariates z are known, then E[y | x, z] = sum over k of x_k f_k(z),
and group k's rate is f_k(z) averaged over the group's people.
"""

from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, check_choice, first_few
from ei_bayes.regression.basis import Basis, expand, linear_blocks
from ei_bayes.regression.fitted import Regression, Settings
from ei_bayes.regression.means import Means
from ei_bayes.regression.positivity import check_positivity, check_shares
from ei_bayes.regression.solver import Solver

type Weights = Literal["people"] | ArrayLike | None
type Cluster = Literal["region"] | ArrayLike | None


def goodman(data: Margins | Means, *, weights: Weights = None, cluster: Cluster = None) -> Regression:
    """Goodman's (1953) regression: least squares of unit outcomes on group shares, with no covariates.

    The coefficients (X'WX)^-1 X'Wy are the groups' rates if unit rates are unrelated to the shares.

    Parameters
    ----------
    weights
        None for equal weights, ``"people"`` for unit totals, or a positive number for each unit.
    cluster
        None for heteroskedasticity-robust errors (HC2). ``"region"``, or a label for each unit, gives
        cluster-robust errors (CR1), with intervals on one fewer degrees of freedom than there are clusters.
    """
    return regress(data, "goodman", _settings(data, weights, cluster))


def interacted(data: Margins | Means, *, weights: Weights = None, cluster: Cluster = None) -> Regression:
    """Goodman's regression with every covariate interacted with every group's share, unpenalised.

    It fits f_k(z) = a_k + b_k . z by least squares, and averages f_k(z) over group k's people. The
    arguments are those of :func:`goodman`.
    """
    return regress(data, "interacted", _settings(data, weights, cluster, basis="linear"))


def ridge(
    data: Margins | Means,
    *,
    basis: Basis = "linear",
    penalty: float | None = None,
    bounded: bool = False,
    weights: Weights = None,
    cluster: Cluster = None,
    random_seed: int | None = 0,
) -> Regression:
    """The plug-in estimate from :func:`dml`'s regression: f_k(z) averaged over group k's people.

    With ``bounded=True`` its rates lie in [0, 1] and sum to one. Its errors leave out the bias that the
    penalty and the limits cause. The arguments are those of :func:`dml`.
    """
    choices = {"basis": basis, "penalty": penalty, "bounded": bounded, "random_seed": random_seed}
    return regress(data, "ridge", _settings(data, weights, cluster, **choices))


def dml(
    data: Margins | Means,
    *,
    basis: Basis = "linear",
    riesz_basis: Basis | None = None,
    penalty: float | None = None,
    bounded: bool = False,
    centred: bool | None = None,
    weights: Weights = None,
    cluster: Cluster = None,
    random_seed: int | None = 0,
) -> Regression:
    """Double machine learning: a ridge regression on the covariates, debiased by the Riesz representer.

    Group k's rate is the mean over units of the score w_k f_k(z) + alpha_k (y - sum of x_j f_j(z)), where
    w_k is the unit's count of the group over the mean count, and alpha_k is the representer. It is
    consistent if either f or alpha is modelled well (McCartan and Kuriwaki, arXiv 2509.20194).

    Parameters
    ----------
    basis
        ``"linear"``, ``"splines"``, ``"interactions"``, ``"trees"``, a list of these, or a function from
        the frame of covariates to a matrix with a row per unit.
    riesz_basis
        Another basis for the representer. By default it shares the regression's basis and penalty.
    penalty
        The ridge penalty. By default, the one with the least leave-one-out error.
    bounded
        Hold the regression's rates within the limits in every unit; rates of counts also sum to one.
        The debiased estimate can still leave the bounds.
    centred
        If False, errors come from the spread of the score, as published. That also counts the spread of
        w_k, which cancels from a ratio, so the errors are too large for a high rate when units differ in
        their counts. If True, w_k multiplies f_k(z) minus the estimate, which removes the excess. The
        default is False for counts, and True for continuous outcomes, whose origin is arbitrary.
    weights, cluster
        As in :func:`goodman`.
    random_seed
        Fixes the random trees of ``basis="trees"``.
    """
    settings = _settings(
        data,
        weights,
        cluster,
        basis=basis,
        riesz_basis=riesz_basis,
        penalty=penalty,
        bounded=bounded,
        debiased=True,
        centred=not Means.of(data).exclusive if centred is None else centred,
        random_seed=random_seed,
    )
    return regress(data, "dml", settings)


def regress(data: Margins | Means, method: str, settings: Settings, without: str | None = None) -> Regression:
    """Fit the regression that ``settings`` describes, on every covariate but ``without``."""
    means = Means.of(data)
    people, values = means.people, means.values
    penalty = settings.penalty
    if penalty is not None and not (isinstance(penalty, Real) and 0 <= penalty < np.inf):
        raise InputError(f"penalty must be zero or more, or None to choose it; got {penalty!r}.")
    if settings.bounded and np.isinf(means.limits).all():
        raise InputError("bounded=True needs limits. Give them to Means.from_frame, such as (0, np.inf).")
    check_shares(people)
    shares, covariates = people.group_shares, people.covariates
    if without is not None:
        covariates = covariates.drop(columns=without)
    blocks = {} if settings.basis is None else linear_blocks(covariates)
    check_positivity(people, blocks)
    # One penalty serves all outcomes. Continuous ones have an equal say in it, whatever their units.
    scaled = values if means.exclusive else values / np.where(np.ptp(values, axis=0), values.std(axis=0), 1)

    def solver_for(basis: Basis) -> Solver:
        matrix = expand(covariates, blocks, basis, settings.random_seed)
        return Solver(shares, matrix, settings.weights, scaled, penalty)

    solver = solver_for(settings.basis or "linear")
    riesz = solver if settings.riesz_basis is None else solver_for(settings.riesz_basis)
    if solver.leverage.sum() > len(shares) - 0.5 and penalty == 0:
        raise InputError(
            f"With {len(solver.gains):,} coefficients for {len(shares):,} units the regression fits exactly, "
            "and its errors are unknown. Use fewer covariates, or dml with its default penalty."
        )
    if settings.bounded:
        rates = solver.rates(solver.solve_within(values, means.limits, means.exclusive)).clip(*means.limits)
    else:
        rates = solver.rates(solver.solve(values))
    residuals = values - np.einsum("uk,ukc->uc", shares, rates)
    return Regression(
        data=data,
        method=method,
        settings=settings,
        solver=solver,
        riesz=riesz,
        rates=rates,
        residuals=residuals,
    )


def _settings(data: Margins | Means, weights: Weights, cluster: Cluster, **choices: Any) -> Settings:
    people = Means.of(data).people
    return Settings(weights=_weights(people, weights), clusters=_clusters(people, cluster), **choices)


def _weights(people: Margins, weights: Weights) -> np.ndarray:
    if weights is None:
        return np.ones(len(people.units))
    if isinstance(weights, str):
        check_choice("weights", weights, ["people"])
        return people.totals.astype(float)
    numbers = pd.to_numeric(_per_unit(people, "weights", weights), errors="coerce").astype(float)
    if (bad := ~(np.isfinite(numbers) & (numbers > 0))).any():
        where = first_few(np.array(people.units)[bad])
        raise InputError(f"weights must be positive numbers, and are not in unit(s) {where}.")
    return numbers


def _clusters(people: Margins, cluster: Cluster) -> np.ndarray | None:
    if cluster is None:
        return None
    if isinstance(cluster, str):
        check_choice("cluster", cluster, ["region"])
        if people.region is None:
            raise InputError("cluster='region' needs regions. Name their column with region= when you read.")
        codes = people.region_index
    else:
        codes = pd.factorize(_per_unit(people, "cluster", cluster))[0]
    if (codes < 0).any():
        raise InputError(f"cluster is missing in unit(s) {first_few(np.array(people.units)[codes < 0])}.")
    if codes.max() == 0:
        raise InputError("Cluster-robust errors need at least two clusters; all units are in one.")
    return codes


def _per_unit(people: Margins, name: str, given: ArrayLike) -> np.ndarray:
    """A value for each unit: by label from a Series indexed by the units' labels, otherwise in order."""
    if isinstance(given, pd.Series) and given.index.is_unique and people.indexed_by(given.index):
        given = given.set_axis(given.index.map(str)).loc[list(people.units)]
    values = np.asarray(given)
    if values.shape != (len(people.units),):
        raise InputError(
            f"{name} needs one value for each of the {len(people.units):,} units in data.units, which "
            f"leaves out empty ones; got shape {values.shape}."
        )
    return values
