"""From voters' probabilities to people by group in each unit: the expected counts, and draws of them."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from ei_bayes.data.frame import read
from ei_bayes.data.joining import match_units
from ei_bayes.data.labels import Labels, as_labels, joined
from ei_bayes.data.margins import Adjustment, Margins, check_margins
from ei_bayes.data.rounding import scaled
from ei_bayes.data.tables import Source
from ei_bayes.errors import InputError, check_count, first_few
from ei_bayes.names.probabilities import RECORD, check_rows, unpack

IMPUTATIONS = 20
SHARED_ERROR = 0.3
_ATTEMPTS = 100
_UNIT = "voters' unit"


def margins(
    probabilities: pd.DataFrame,
    units: ArrayLike,
    results: Source,
    outcomes: Labels,
    unit: Labels,
    **keywords: Any,
) -> Margins:
    """Sum voters' probabilities in each unit, and set them beside the unit's outcomes.

    The sums are rounded so that each unit keeps its total and no group gains or loses overall.
    :func:`ei_bayes.fit` takes them for exact; :func:`ei_bayes.names.fit` does not.

    Parameters
    ----------
    probabilities
        A row per voter, from :func:`bisg` or another predictor.
    units
        Each voter's unit: a column, or a frame of several. They are joined to ``results`` as
        :func:`ei_bayes.read` joins demographics, with a record of what does not match.
    results, outcomes, unit
        A table with a row per unit, its outcomes' columns, and the columns that name the unit.
    **keywords
        Those of :func:`ei_bayes.read`. Unless each voter cast one counted vote, give a ``mismatch`` rule.
    """
    groups, values = unpack(probabilities)
    codes, labels = _units(units, probabilities.index)
    inside = codes >= 0
    counts = pd.DataFrame(round_fairly(_sums(codes[inside], values[inside], len(labels))), columns=groups)
    counts[_UNIT] = labels
    data = read(results, groups, outcomes, unit, demographics=counts, demographics_unit=_UNIT, **keywords)

    source = probabilities.attrs.get(RECORD, {})
    sentence = f"The groups are estimates: sums of {inside.sum():,} voters' probabilities."
    changes = [Adjustment("estimated_groups", sentence, people=int(inside.sum()), details=source)]
    if lost := int((~inside).sum()):
        sentence = f"Left out {lost:,} voter(s) whose unit is missing."
        changes.append(Adjustment("voters_without_unit", sentence, people=lost))
    return data.replace(adjustments=[*changes, *data.adjustments])


def draw_margins(
    data: Margins,
    probabilities: pd.DataFrame,
    units: ArrayLike,
    *,
    imputations: int = IMPUTATIONS,
    shared_error: float = SHARED_ERROR,
    random_seed: int | np.random.Generator | None = None,
) -> Iterator[Margins]:
    """Draws of the margins that the voters could really have. Each keeps the units' totals and outcomes.

        error[group]  ~ Normal(0, shared_error), the same for all voters
        group[i]      ~ Categorical(proportional to probabilities[i] x exp(error))

    The errors are a Latin hypercube, so that few draws reach into the tails. Each unit's counts are then
    conditioned on its outcomes under a linear working model. Counts drawn blind to the outcomes would be
    noisy covariates, and would shrink the differences between groups.

    ``data`` is what :func:`margins` made of the same ``probabilities`` and ``units``.
    """
    check_margins(data)
    check_count("imputations", imputations, least=2)
    if not 0 <= shared_error <= 5:
        raise InputError(f"shared_error must lie from 0 to 5; got {shared_error!r}.")
    voters = _Voters(data, probabilities, units)
    rng = np.random.default_rng(random_seed)
    strata = rng.permuted(np.tile(np.arange(imputations), (len(voters.columns), 1)), axis=1).T
    errors = shared_error * special.ndtri((strata + rng.uniform(0.001, 0.999, strata.shape)) / imputations)
    return (data.replace(group_counts=voters.draw(error, rng)) for error in errors)


class _Voters:
    """The voters in some margins' units. A mismatch rule may have scaled their counts, or added a group."""

    def __init__(self, data: Margins, probabilities: pd.DataFrame, units: ArrayLike) -> None:
        groups, values = unpack(probabilities)
        if absent := [group for group in groups if group not in data.groups]:
            raise InputError(
                f"The margins lack the probabilities' group(s) {first_few(absent)}. To merge groups, add up "
                "their probabilities before calling ei.names.margins."
            )
        codes, labels = _units(units, probabilities.index)
        positions, _ = match_units(np.array(data.units, dtype=object), labels)
        fitted = np.full(len(labels) + 1, -1)
        fitted[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
        rows = fitted[codes]
        self.data, self.rows, self.values = data, rows[rows >= 0], values[rows >= 0]
        self.columns = np.array([data.groups.index(group) for group in groups])
        own = data.group_counts[:, self.columns]
        self.scale = own.sum(axis=1) / np.maximum(1, np.bincount(self.rows, minlength=len(own)))
        gap = np.abs(self._people(self.values) - data.group_counts).max(axis=1)
        if (differ := gap > 1.01 * (1 + self.scale)).any():
            raise InputError(
                f"In unit(s) {first_few(np.array(data.units)[differ])}, the margins are not the sums of "
                "these probabilities. Make them with ei.names.margins, from the same probabilities and units."
            )

    def _people(self, values: np.ndarray) -> np.ndarray:
        people = self.data.group_counts.astype(float)
        people[:, self.columns] = self.scale[:, None] * _sums(self.rows, values, len(people))
        return people

    def draw(self, error: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One draw of the (unit, group) counts, given that every group has someone and so has a rate."""
        for _ in range(_ATTEMPTS):
            counts = self._attempt(error, rng)
            if counts.any(axis=0).all():
                return counts
        group = self.data.groups[counts.sum(axis=0).argmin()]
        raise InputError(f"Group {group!r} is too small to estimate. Add its probabilities to another's.")

    def _attempt(self, error: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        tilted = self.values * np.exp(error)
        tilted /= tilted.sum(axis=1, keepdims=True)
        expected = self._people(tilted)
        spread = np.zeros((*expected.shape, expected.shape[1]))
        for (j, row), (k, column) in combinations_with_replacement(enumerate(self.columns), 2):
            sums = np.bincount(self.rows, tilted[:, j] * ((j == k) - tilted[:, k]), len(expected))
            spread[:, row, column] = spread[:, column, row] = self.scale**2 * sums
        chosen = (tilted[:, :-1].cumsum(axis=1) <= rng.random((len(tilted), 1))).sum(axis=1)
        blind = self._people(np.eye(len(error))[chosen])
        moved = np.maximum(0, condition(blind, expected, spread, self.data.outcome_counts, rng))
        counts = self.data.group_counts.copy()
        totals = counts[:, self.columns].sum(axis=1)
        counts[:, self.columns] = round_fairly(scaled(moved[:, self.columns], totals))
        return counts


def condition(
    drawn: np.ndarray,
    expected: np.ndarray,
    spread: np.ndarray,
    outcomes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Turn a draw of group counts with this mean and covariance into a draw given the units' outcomes.

    The working model is outcomes = counts @ rates + noise, where the noise is Dirichlet-multinomial in each
    group. Rates and overdispersion come from the expected counts, whose errors do not bias a regression.
    The update is Matheron's rule for conditioning a Gaussian draw.
    """
    totals = outcomes.sum(axis=1, keepdims=True)
    rates = np.linalg.lstsq(expected / totals, outcomes / totals)[0]
    residual = (outcomes - expected @ rates) / totals
    rates = np.clip(rates, 1e-3, 1)
    rates /= rates.sum(axis=1, keepdims=True)
    one_vote = rates[:, :, None] * (np.eye(rates.shape[1]) - rates[:, None, :])
    from_names = rates.T @ spread @ rates
    independent = np.tensordot(expected, one_vote, 1)
    shared = np.tensordot(expected * np.maximum(0, expected - 1), one_vote, 1)

    def size(covariance: np.ndarray) -> float:
        return float(np.einsum("ucc,u->", covariance, totals[:, 0] ** -2.0))

    seen = (residual**2).sum() * len(totals) / max(1, len(totals) - len(rates))
    overdispersion = max(0, seen - size(from_names + independent)) / max(size(shared), 1e-12)
    # The last outcome follows from the others.
    noise = (independent + overdispersion * shared)[:, :-1, :-1]
    imagined = np.matvec(np.linalg.cholesky(noise), rng.normal(size=noise.shape[:2]))
    surprise = (outcomes - drawn @ rates)[:, :-1] - imagined
    pull = np.linalg.solve(noise + from_names[:, :-1, :-1], surprise[..., None])[..., 0]
    return drawn + np.matvec(spread, pull @ rates[:, :-1].T)


def round_fairly(counts: np.ndarray) -> np.ndarray:
    """Round (unit, group) counts up or down, keeping each unit's total.

    What a group gains or loses is carried to the next unit, so that a small group is not rounded away.
    """
    whole = np.floor(counts + 1e-9)
    owed = np.zeros(counts.shape[1])
    for row, fraction in zip(whole, counts - whole, strict=True):
        owed += fraction
        raised = np.argsort(np.where(fraction > 1e-9, -owed, np.inf), kind="stable")[: round(fraction.sum())]
        row[raised] += 1
        owed[raised] -= 1
    return whole.astype(np.int64)


def _units(units: ArrayLike, index: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """Each voter's position among the units' labels, or -1 if the unit is missing, and those labels."""
    check_rows("units", units, index)
    codes, labels = pd.factorize(joined(pd.DataFrame(units).apply(as_labels)), sort=True)
    if not len(labels):
        raise InputError("Every voter's unit is missing.")
    return codes, labels.to_numpy(dtype=object)


def _sums(rows: np.ndarray, values: np.ndarray, units: int) -> np.ndarray:
    return np.column_stack([np.bincount(rows, column, units) for column in values.T])
