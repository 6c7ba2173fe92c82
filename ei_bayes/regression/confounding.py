"""Sensitivity analysis: how far a confounder that was not measured could move the estimates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, check_choice
from ei_bayes.regression.estimators import regress
from ei_bayes.regression.fitted import Regression
from ei_bayes.regression.means import Means
from ei_bayes.regression.positivity import check_shares


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """Bounds on the bias of a regression estimate. Made by :func:`sensitivity`."""

    result: Regression

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each estimate, its error, and the ``scale`` S = ``residual_sd`` x ``representer_rms``."""
        result, riesz = self.result, self.result.riesz
        groups, outcomes = result.axes
        residuals = result.residuals @ outcomes.weights.T * result.solver.root
        functionals = groups.weights @ riesz.functionals(result.people_weights)
        # E[alpha^2] as 2 m(alpha) - E[alpha^2], which the penalty disturbs only at second order.
        second_moment = len(residuals) * functionals**2 @ (2 * riesz.gains - riesz.sizes * riesz.gains**2)
        table = result.summary()[["mean", "sd"]].assign(
            residual_sd=np.tile(np.sqrt((residuals**2).mean(axis=0)), len(groups.labels)),
            representer_rms=np.repeat(np.sqrt(second_moment), len(outcomes.labels)),
        )
        return table.assign(
            scale=(table["residual_sd"] * table["representer_rms"]).where(table["mean"].notna())
        )

    def bias_bound(
        self, outcome_r2: float, share_r2: float, *, rho: float = 1.0, ci_prob: float = 0.95
    ) -> pd.DataFrame:
        """The most ``bias`` that a confounder of this strength causes, and the interval widened by it."""
        table = self.result.summary(ci_prob)
        bias = self.table["scale"] * strength(outcome_r2, share_r2, rho)
        return table[["mean"]].assign(bias=bias, lower=table["lower"] - bias, upper=table["upper"] + bias)

    def surface(self, group: str, outcome: str, outcome_r2: ArrayLike, share_r2: ArrayLike) -> np.ndarray:
        """One estimate's bias bound for arrays of strengths, which are broadcast together."""
        for kind, label, axis in zip(("group", "outcome"), (group, outcome), self.result.axes, strict=True):
            check_choice(kind, label, axis.labels)
        return self.table["scale"][group, outcome] * strength(outcome_r2, share_r2, 1.0)

    def robustness_value(self, bias: float | pd.Series | None = None, *, rho: float = 1.0) -> pd.Series:
        """The least value of both ``outcome_r2`` and ``share_r2`` at which the bound reaches ``bias``.

        It solves r^2 / (1 - r) = (bias / (rho S))^2. ``bias`` is a number, or a Series indexed like the
        estimates. By default it is the estimate itself: the bias that would erase a contrast.
        """
        _check_share("rho", rho)
        if isinstance(bias, pd.Series):
            bias = bias.reindex(self.table.index)
        if bias is not None and not np.isfinite(np.asarray(bias, dtype=float)).all():
            raise InputError("bias must be a number, or a Series with a number for every (group, outcome).")
        size = abs(self.table["mean"] if bias is None else bias)
        value = 2 / (1 + np.sqrt(1 + 4 * (rho * self.table["scale"] / size) ** 2))
        return pd.Series(value, name="robustness_value")

    def benchmark(self) -> pd.DataFrame:
        """Each observed covariate's strength, from a refit without it; indexed (covariate, group, outcome).

        ``outcome_r2`` is the fall in residual variance that the covariate brings, over the variance left,
        and ``share_r2`` the part of the representer's second moment that it adds: the strengths of a
        further confounder that added as much again. ``bias`` is the bound for that confounder. ``change``
        is how far the covariate itself moves the estimate, and ``rho`` that change over its own bound.
        """
        result, full = self.result, self.table
        names = [] if result.settings.basis is None else list(result.means.people.covariates.columns)
        if not names:
            raise InputError("Benchmarking needs a fit that uses covariates, such as dml on data with some.")
        settings, tables = result.settings, {}
        if result.riesz is result.solver:  # A new penalty would pass for an effect of the covariate.
            settings = replace(settings, penalty=result.penalty)
        for name in names:
            refit = replace(
                regress(result.data, result.method, settings, without=name),
                rows=result.rows,
                group_contrast=result.group_contrast,
                outcome_contrast=result.outcome_contrast,
            )
            short = Sensitivity(refit).table
            explained = (short["residual_sd"] ** 2 - full["residual_sd"] ** 2).clip(lower=0)
            added = (full["representer_rms"] ** 2 - short["representer_rms"] ** 2).clip(lower=0)
            outcome_r2 = (explained / full["residual_sd"] ** 2).clip(upper=1)
            share_r2 = added / full["representer_rms"] ** 2
            change, reach = full["mean"] - short["mean"], np.sqrt(explained * added)
            tables[name] = pd.DataFrame(
                {
                    "outcome_r2": outcome_r2,
                    "share_r2": share_r2,
                    "bias": full["scale"] * np.sqrt(outcome_r2 * share_r2 / (1 - share_r2)),
                    "change": change,
                    "rho": (change / reach).where(reach > 0).clip(-1, 1),
                }
            )
        return pd.concat(tables, names=["covariate"])

    def __repr__(self) -> str:
        return f"Sensitivity of {self.result.method} estimates\n{self.table.round(4)}"


def sensitivity(result: Regression) -> Sensitivity:
    """Bound the bias from an unobserved confounder, for a regression, a subset of it or a contrast.

    |bias| <= rho S sqrt(outcome_r2 share_r2 / (1 - share_r2)) (Chernozhukov, Cinelli, Newey, Sharma and
    Syrgkanis 2022), where S^2 is the residual variance times the second moment of the Riesz representer.

    ``outcome_r2`` is the part of the residual variance that the confounder would explain. ``share_r2`` is
    the part of the representer's second moment that it would add, roughly its partial R^2 with the group's
    share. ``rho`` is the correlation between the two changes, and 1 is the worst case.
    """
    if not isinstance(result, Regression):
        raise InputError("sensitivity needs the result of dml, ridge, interacted or goodman.")
    return Sensitivity(result)


def strength(outcome_r2: ArrayLike, share_r2: ArrayLike, rho: float) -> np.ndarray:
    """The bias bound as a multiple of its scale S."""
    outcome, share = _check_share("outcome_r2", outcome_r2), _check_share("share_r2", share_r2)
    if (share == 1).any():
        raise InputError("share_r2 must be below 1. At 1 the bias has no bound.")
    return _check_share("rho", rho) * np.sqrt(outcome * share / (1 - share))


def _check_share(name: str, given: ArrayLike) -> np.ndarray:
    values = np.asarray(given, dtype=float)
    if not ((values >= 0) & (values <= 1)).all():
        raise InputError(f"{name} must lie from 0 to 1; got {given!r}.")
    return values


def goodman_bias(data: Margins | Means, slopes: Mapping[str, float]) -> pd.Series:
    """The error of ``goodman(data, weights="people")`` for two groups, if their rates follow the mix.

    ``slopes`` gives, for either group or both, the slope of its rate of one outcome on the *first* group's
    share x, across units and weighted by the group's people. With m the first group's overall share,

        d = (m slope_1 Var_1(x) + (1 - m) slope_2 Var_2(x)) / Var(x),

    and the errors are (1 - m) d and -m d. Var_k is over group k's people, and Var over everyone. Given the
    true slopes this is exact in the sample, not only on average (Ansolabehere and Rivers 1995).
    """
    people = Means.of(data).people
    if len(people.groups) != 2:
        raise InputError(
            f"goodman_bias needs two groups; got {len(people.groups)}. Use sensitivity for more."
        )
    check_shares(people)
    if not isinstance(slopes, Mapping | pd.Series):
        raise InputError(f"Give the slopes by group, such as {{{people.groups[1]!r}: 0.1}}; got {slopes!r}.")
    for group, slope in slopes.items():
        check_choice("group", group, people.groups)
        if not np.isfinite(slope):
            raise InputError(f"The slope for {group!r} must be a finite number; got {slope!r}.")
    share = people.group_shares[:, 0]

    def squares(weights: np.ndarray) -> float:
        return float(weights @ (share - np.average(share, weights=weights)) ** 2)

    pairs = zip(people.groups, people.group_counts.T, strict=True)
    tilt = sum(slopes.get(group, 0.0) * squares(counts) for group, counts in pairs) / squares(people.totals)
    overall = np.average(share, weights=people.totals)
    return pd.Series(
        [(1 - overall) * tilt, -overall * tilt], pd.Index(people.groups, name="group"), name="bias"
    )
