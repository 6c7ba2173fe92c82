"""The softmax model's EM estimator, with a bootstrap. It needs no PyMC."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from ei_bayes.data.areas import By, cell_index, rates_of
from ei_bayes.data.design import Coding, code_covariates, design_matrix
from ei_bayes.data.margins import Margins, check_margins
from ei_bayes.errors import ConvergenceWarning, InputError, check_ci_prob, check_count
from ei_bayes.models.softmax_kernels import arrays_of, conditional_rates, expectations, probabilities
from ei_bayes.models.softmax_tables import nearest_tables
from ei_bayes.results.summaries import summary, with_bounds

MAX_COEFFICIENTS = 3_000
_FLOOR = 1e-13


@dataclass(frozen=True)
class EMResult:
    """What :func:`softmax_em` found. ``ei.summary`` tabulates it.

    ``coefficients`` is (group, outcome, term), with the intercept first and then the standardised covariates.
    It adds up to zero over outcomes. ``replicates`` holds one such array for each bootstrap sample, with NaN
    for a group that the sample missed. ``converged`` covers them too.
    """

    data: Margins = field(repr=False)
    coding: Coding = field(repr=False)
    coefficients: np.ndarray = field(repr=False)
    replicates: np.ndarray = field(repr=False)
    iterations: int
    converged: bool

    @property
    def expected_rate(self) -> pd.DataFrame:
        """The global (group, outcome) matrix: each unit's probabilities, weighted by the group's people."""
        p = self.predict().to_numpy().reshape(self.data.shape)
        rate = rates_of(self.data, self.data.group_counts[:, :, None] * p)
        groups = pd.Index(self.data.groups, name="group")
        return pd.DataFrame(rate, index=groups, columns=pd.Index(self.data.outcomes, name="outcome"))

    def predict(self, covariates: pd.DataFrame | None = None) -> pd.Series:
        """The model's probabilities by (unit, group, outcome): in the fitted units, or at new covariates."""
        covariates = self.data.covariates if covariates is None else covariates
        design = np.vstack([np.ones(len(covariates)), design_matrix(covariates, self.coding).T])
        p = probabilities(self.coefficients, np.ascontiguousarray(design)).transpose(2, 0, 1)
        labels = [covariates.index.to_flat_index(), self.data.groups, self.data.outcomes]
        return pd.Series(p.ravel(), pd.MultiIndex.from_product(labels, names=["unit", "group", "outcome"]))


def softmax_em(
    data: Margins,
    *,
    group_slopes: bool = False,
    bootstrap: int = 100,
    tolerance: float = 1e-7,
    max_iterations: int = 20_000,
    random_seed: int | np.random.Generator | None = None,
) -> EMResult:
    """Estimate p[unit, group] = softmax(intercept[group] + covariates[unit] @ slope) by EM.

    The E-step is fastei's multinomial one (Thraves, Ubilla and Hermosilla 2026). The M-step is exact without
    covariates, and one damped Newton step with them. Pairs of steps are extrapolated by SQUAREM (Varadhan and
    Roland 2008), which leaves the fixed point as it is.

    ``ei.summary`` reports, as fastei does, the rates of the last E-step's tables after they are moved to fit
    both margins. Its intervals are normal, from the bootstrap's standard errors.

    Parameters
    ----------
    group_slopes
        Give each group its own slopes.
    bootstrap
        How many resamples of the units to refit, for standard errors. With 0 there are none.
    tolerance
        Stop when an EM step moves no rate by more than this.
    max_iterations
        The budget of EM steps for each fit. If it ends first, there is a :class:`ConvergenceWarning`.
    """
    check_margins(data)
    check_count("bootstrap", bootstrap, least=2 if bootstrap else 0)
    if not (tolerance > 0 and max_iterations >= 1):
        raise InputError("tolerance and max_iterations must be positive.")
    coding = code_covariates(data.covariates)
    problem = _Problem(data, coding, group_slopes, tolerance, max_iterations)
    units = len(data.units)
    coefficients, iterations, converged = problem.solve(problem.start(), np.ones(units))

    rng, replicates = np.random.default_rng(random_seed), np.empty((bootstrap, *coefficients.shape))
    # Away from zero rates, which EM leaves so slowly that it would seem to have converged.
    warm = coefficients.copy()
    warm[..., 0] = np.log(special.softmax(warm[..., 0], axis=1) + 1e-3)
    for replicate in replicates:
        weights = np.bincount(rng.integers(units, size=units), minlength=units).astype(float)
        replicate[:], _, settled = problem.solve(warm, weights)
        replicate[problem.people @ weights == 0] = np.nan
        converged &= settled
    if not converged:
        message = (
            f"EM did not converge in {max_iterations:,} steps. Raise max_iterations or use fewer covariates."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return EMResult(data, coding, coefficients, replicates, iterations, converged)


class _Problem:
    """The data in the kernels' layout, and the iteration."""

    def __init__(
        self, data: Margins, coding: Coding, group_slopes: bool, tolerance: float, budget: int
    ) -> None:
        self.shape = (*data.shape[1:], 1 + len(coding))
        if coding and np.prod(self.shape) > MAX_COEFFICIENTS:
            raise InputError(
                f"Groups times outcomes times terms is {np.prod(self.shape):,}; the limit is "
                f"{MAX_COEFFICIENTS:,}. Reduce the covariates with ei.principal_components."
            )
        self.design, self.people, self.votes = arrays_of(data, design_matrix(data.covariates, coding))
        self.extent = np.abs(self.design).max(axis=1)
        self.tolerance, self.budget = tolerance, budget
        # The free parameter behind each coefficient.
        numbers = np.arange(np.prod(self.shape)).reshape(self.shape)
        if not group_slopes:
            numbers[:, :, 1:] = numbers[:1, :, 1:]
        self.free = np.unique(numbers, return_inverse=True)[1].reshape(self.shape[0], -1)

    def start(self) -> np.ndarray:
        """Each group votes like the units that it lives in."""
        shares = self.people @ (self.votes / self.votes.sum(axis=0)).T / self.people.sum(axis=1)[:, None]
        coefficients = np.zeros(self.shape)
        coefficients[..., 0] = np.log(shares + _FLOOR)
        return coefficients

    def step(self, coefficients: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """One EM step, the rates that its E-step expects (with an axis for the terms), and the gap it closes.

        The gap is the M-step's largest gradient per person. For an intercept, that is the change in a rate.
        """
        cells, gradient, information = expectations(
            coefficients, self.design, self.people, self.votes, weights
        )
        people = cells.sum(axis=1, keepdims=True)
        rates = (cells / (people + _FLOOR) + _FLOOR)[..., None]
        if self.shape[2] == 1:
            return np.log(rates), rates, np.abs(rates - np.exp(coefficients)).max()
        score = np.bincount(self.free.ravel(), gradient.ravel())
        behind = np.bincount(self.free.ravel(), np.broadcast_to(people, self.free.shape).ravel())
        matrix = np.zeros((len(score), len(score)))
        for free, block in zip(self.free, information, strict=True):
            matrix[np.ix_(free, free)] += block.reshape(len(free), -1)
        # The ridge settles the directions that change no probability. It does not move the fixed point.
        matrix[np.diag_indices_from(matrix)] += 1e-9 * matrix.diagonal() + _FLOOR * cells.sum()
        change = np.linalg.solve(matrix, score)[self.free].reshape(self.shape)
        change -= (rates * change).sum(axis=1, keepdims=True)
        # With this damping the step cannot lower a multinomial log likelihood (Sun and Tran-Dinh 2019).
        largest = 2 * (np.abs(change) @ self.extent).max() + _FLOOR
        return (
            coefficients + change * np.log1p(largest) / largest,
            rates,
            np.abs(score / (behind + _FLOOR)).max(),
        )

    def solve(self, coefficients: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, int, bool]:
        """Iterate to the fixed point. Returns it, the number of EM steps, and whether it was reached."""
        steps, limit = 0, 4.0
        first, rates, gap = self.step(coefficients, weights)
        while True:
            steps += 1
            converged = bool(gap < self.tolerance)
            if converged or steps + 3 > self.budget:
                return first - first.mean(axis=1, keepdims=True), steps, converged
            second, rates, _ = self.step(first, weights)
            move, bend = first - coefficients, second - 2 * first + coefficients
            size = (rates * move**2).sum()
            length = min(max(np.sqrt(size / ((rates * bend**2).sum() + 1e-300)), 1.0), limit)
            leap = coefficients + 2 * length * move + length**2 * bend - second
            coefficients = self.step(second + np.clip(leap, -1, 1), weights)[0]
            first, rates, gap = self.step(coefficients, weights)
            steps += 2
            limit = 4 * limit if length == limit else limit


@summary.register
def _(result: EMResult, ci_prob: float = 0.95, by: By = None) -> pd.DataFrame:
    check_ci_prob(ci_prob)
    data = result.data
    index = cell_index(data, by)
    design, people, votes = arrays_of(data, design_matrix(data.covariates, result.coding))

    def rates(coefficients: np.ndarray) -> np.ndarray:
        """The E-step's tables, made to fit both margins. NaN for a group that has no coefficients."""
        missing = np.isnan(coefficients)
        p = probabilities(np.where(missing, result.coefficients, coefficients), design)
        cells = nearest_tables(conditional_rates(p, people, votes), people, votes)
        return np.where(missing[..., 0], np.nan, rates_of(data, cells, by)).ravel()

    mean = rates(result.coefficients)
    moments = np.zeros((3, len(mean)))
    for replicate in result.replicates:
        gap = rates(replicate) - mean
        moments += np.isfinite(gap), np.nan_to_num(gap), np.nan_to_num(gap) ** 2
    count = np.where(moments[0] > 1, moments[0], np.nan)
    sd = np.sqrt(np.maximum(moments[2] - moments[1] ** 2 / count, 0) / (count - 1))
    reach = special.ndtri((1 + ci_prob) / 2) * sd
    columns = {
        "mean": mean,
        "sd": sd,
        "lower": np.clip(mean - reach, 0, 1),
        "upper": np.clip(mean + reach, 0, 1),
    }
    return with_bounds(pd.DataFrame(columns, index=index), data, by).assign(converged=result.converged)
