"""What every estimator here returns: rates with errors, for all units, some units, or contrasts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ei_bayes.data.areas import By, cell_index, pool
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, check_choice, check_ci_prob, first_few
from ei_bayes.regression.means import Means, times
from ei_bayes.results.summaries import summary


class Moments(NamedTuple):
    """(group, outcome) estimates, and independent terms whose cross-products add up to their covariance."""

    mean: np.ndarray
    terms: np.ndarray
    dof: float | np.ndarray


class Axis(NamedTuple):
    """The groups or outcomes that are reported: labels, and a row of weights over the data's for each."""

    labels: tuple[str, ...]
    weights: np.ndarray

    @classmethod
    def of(cls, kind: str, known: tuple[str, ...], contrast: Mapping[str, float] | None) -> "Axis":
        if contrast is None:
            return cls(known, np.eye(len(known)))
        if not isinstance(contrast, Mapping):
            raise InputError(
                f"Give the {kind}s of a contrast as a dict of weights, such as {{'a': 1, 'b': -1}}."
            )
        for label in contrast:
            check_choice(kind, label, known)
        weights = np.array([[contrast.get(label, 0) for label in known]], dtype=float)
        if not (np.isfinite(weights).all() and weights.any()):
            raise InputError(f"A contrast of {kind}s needs finite weights, not all zero; got {contrast}.")
        parts = [
            f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):g} '}{label}"
            for label, weight in contrast.items()
            if weight
        ]
        return cls((" ".join(parts).removeprefix("+ "),), weights)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate(ABC):
    """Estimated rates with their errors. Pass it to :func:`ei_bayes.summary` for a table.

    ``data`` is what was fitted, and ``method`` names the estimator.
    """

    data: Margins | Means
    method: str
    rows: np.ndarray | None = None
    group_contrast: Mapping[str, float] | None = None
    outcome_contrast: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        _ = self.axes  # Data of the wrong kind, or a wrong label, is reported here and not at first use.

    @abstractmethod
    def _moments(self) -> Moments:
        """Every group's and outcome's estimate over the chosen units."""

    @abstractmethod
    def _local(self, by: By, ci_prob: float) -> tuple[np.ndarray, ...]:
        """The mean, sd, lower and upper limit by (region or unit, group, outcome)."""

    @cached_property
    def means(self) -> Means:
        """The data as unit means."""
        return Means.of(self.data)

    @cached_property
    def chosen(self) -> np.ndarray:
        """Which units the estimate describes, as a mask."""
        units = len(self.means.people.units)
        return np.ones(units, dtype=bool) if self.rows is None else np.isin(np.arange(units), self.rows)

    @cached_property
    def axes(self) -> tuple[Axis, Axis]:
        """The groups and the outcomes that are reported."""
        return (
            Axis.of("group", self.means.people.groups, self.group_contrast),
            Axis.of("outcome", self.means.outcomes, self.outcome_contrast),
        )

    @cached_property
    def index(self) -> pd.MultiIndex:
        """The (group, outcome) labels of the estimates."""
        return pd.MultiIndex.from_product([axis.labels for axis in self.axes], names=["group", "outcome"])

    @cached_property
    def moments(self) -> Moments:
        """The reported estimates and their error terms. NaN where the data gives no estimate."""
        mean, terms, dof = self._moments()
        if self.group_contrast is not None and np.ndim(dof):
            dof = np.asarray(dof)[self.axes[0].weights[0] != 0].min()
        return Moments(self._combine(mean), self._combine(terms), dof)

    def _combine(self, cells: np.ndarray, opposite: np.ndarray | None = None) -> np.ndarray:
        """Apply the contrasts to (..., group, outcome) cells. Negative weights fall on ``opposite``."""
        if self.group_contrast is None and self.outcome_contrast is None:
            return cells
        opposite = cells if opposite is None else opposite
        combined = np.empty((*cells.shape[:-2], *(len(axis.labels) for axis in self.axes)))
        for row, column in np.ndindex(combined.shape[-2:]):
            weights = np.outer(self.axes[0].weights[row], self.axes[1].weights[column])
            combined[..., row, column] = times(weights, np.where(weights > 0, cells, opposite)).sum((-2, -1))
        return combined

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates, indexed (group, outcome) both ways."""
        terms = self.moments.terms.reshape(-1, len(self.index))
        return pd.DataFrame(terms.T @ terms, index=self.index, columns=self.index)

    def within(self, units: ArrayLike) -> Self:
        """The estimate for the people of some units, given by label or as a mask. Nothing is refitted."""
        return replace(self, rows=self.means.people.positions(units))

    def contrast(
        self, groups: Mapping[str, float] | None = None, outcomes: Mapping[str, float] | None = None
    ) -> Self:
        """A weighted sum of groups' rates, of outcomes' rates, or of both, with its error.

        ``contrast(outcomes={"dem": 1, "rep": -1})`` is each group's margin. An argument that is left out
        keeps its current value.
        """
        return replace(
            self,
            group_contrast=self.group_contrast if groups is None else groups,
            outcome_contrast=self.outcome_contrast if outcomes is None else outcomes,
        )

    def polarization(self, first: str, second: str) -> Self:
        """The first group's rate minus the second's, for each outcome."""
        if first == second:
            raise InputError(f"Polarization needs two different groups; got {first!r} twice.")
        return self.contrast(groups={first: 1, second: -1})

    def _bounds(self, by: By) -> tuple[np.ndarray, np.ndarray]:
        people = self.means.people
        counts = people.group_counts[:, :, None]
        arrays = (counts, *self.means.extreme_sums())
        if self.rows is None:
            size, least, most = (pool(people, array, by) for array in arrays)
        else:
            size, least, most = (array[self.rows].sum(axis=0) for array in arrays)
        size = np.where(size > 0, size, np.nan)
        return self._combine(least / size, most / size), self._combine(most / size, least / size)

    def summary(self, ci_prob: float = 0.95, by: By = None) -> pd.DataFrame:
        """The table that :func:`ei_bayes.summary` returns.

        ``outside_bounds`` marks an estimate that the margins rule out. The estimate is left as it is.
        """
        check_ci_prob(ci_prob)
        if by is None:
            mean, terms, dof = self.moments
            sd = np.sqrt(np.einsum("ukc,ukc->kc", terms, terms))
            half = stdtrit(dof, (1 + ci_prob) / 2) * sd
            index, columns = self.index, (mean, sd, mean - half, mean + half)
        else:
            areas = cell_index(self.means.people, by).unique(level=by)
            if any(part is not None for part in (self.rows, self.group_contrast, self.outcome_contrast)):
                raise InputError(f"A subset or contrast has no table by {by}. Summarise the whole result.")
            labels = [areas, *(axis.labels for axis in self.axes)]
            index = pd.MultiIndex.from_product(labels, names=[by, "group", "outcome"])
            columns = self._local(by, ci_prob)  # type: ignore[assignment]
        least, most = self._bounds(by)
        slack = 1e-9 * np.maximum(1, np.abs(columns[0]))
        outside = (columns[0] < least - slack) | (columns[0] > most + slack)
        names = ("mean", "sd", "lower", "upper", "bound_lower", "bound_upper", "outside_bounds")
        arrays = (*columns, least, most, outside)
        return pd.DataFrame({name: array.ravel() for name, array in zip(names, arrays, strict=True)}, index)

    @property
    def notes(self) -> list[str]:
        """Sentences that a reader of the estimates needs."""
        table, notes = self.summary(), []
        if table["outside_bounds"].any():
            cells = first_few(" / ".join(cell) for cell in table.index[table["outside_bounds"]])
            notes.append(f"Outside the bounds, and so impossible: {cells}.")
        if table["mean"].isna().any():
            groups = first_few(table.index[table["mean"].isna()].unique("group"))
            notes.append(f"No estimate for {groups}: {self._why_missing()}.")
        return notes

    @abstractmethod
    def _why_missing(self) -> str:
        """Why a group can be without an estimate."""

    def _heading(self) -> str:
        return " ".join([f"{self.method} estimates for {self.chosen.sum():,} units.", *self.notes])

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self.summary().round(4)}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._heading())}</p>{self.summary().to_html(float_format='{:.3f}'.format)}"


def normalised(weights: np.ndarray) -> np.ndarray:
    """(unit, group) weights scaled to sum to one for each group, or left at zero."""
    totals = weights.sum(axis=0)
    return weights / np.where(totals > 0, totals, 1)


@summary.register
def _summary(result: Estimate, ci_prob: float = 0.95, by: By = None) -> pd.DataFrame:
    return result.summary(ci_prob, by)
