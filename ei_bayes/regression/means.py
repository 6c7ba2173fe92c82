"""Outcomes that are averages over a unit's people, such as mean income."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ei_bayes.data.frame import read
from ei_bayes.data.labels import Labels, listed
from ei_bayes.data.margins import Margins, attach, attached, refuse
from ei_bayes.data.numbers import is_number
from ei_bayes.data.tables import read_table
from ei_bayes.errors import InputError, first_few


@dataclass(frozen=True, eq=False, repr=False)
class Means:
    """People by group, and the mean of each continuous outcome, in each unit.

    Build one with :meth:`from_frame`. Every regression takes it in place of :class:`~ei_bayes.Margins`,
    and then estimates each group's mean outcome.

    Attributes
    ----------
    people
        The units, groups, covariates and regions. Its outcomes are not used.
    outcomes
        The outcomes' labels.
    sums
        Each outcome added up over each unit's people, (unit, outcome).
    limits
        The lowest and highest value that one person can have.
    exclusive
        Whether each person has exactly one of the outcomes, as with votes.
    """

    people: Margins
    outcomes: tuple[str, ...]
    sums: np.ndarray
    limits: tuple[float, float]
    exclusive: bool

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        groups: Labels,
        outcomes: Labels,
        *,
        limits: tuple[float, float] = (-np.inf, np.inf),
        covariates: Labels = (),
        **keywords: Any,
    ) -> "Means":
        """Build means from a data frame with a row per unit.

        ``outcomes`` names the columns of unit means. ``limits`` gives the range of one person's values,
        from which bounds follow. The other keywords, such as ``unit``, ``total``, ``region`` and
        ``decimal``, are those of :func:`ei_bayes.read` for a single table.
        """
        groups, outcomes, covariates = listed(groups), listed(outcomes), listed(covariates)
        if not outcomes:
            raise InputError("Name at least one column of unit means in outcomes.")
        if "demographics" in keywords:
            raise InputError("Means take one table. Merge the demographics into the frame first.")
        names = [*outcomes, *covariates]
        if repeated := [name for name in dict.fromkeys(outcomes) if names.count(name) > 1]:
            raise InputError(
                f"Column {first_few(repeated)} is named twice among the outcomes and covariates."
            )
        if len(limits) != 2 or None in limits or not limits[0] < limits[1]:
            raise InputError(f"limits must be (lowest, highest), such as (0, np.inf); got {limits!r}.")
        # The means travel as covariates, which keeps them in step when units are left out.
        people = _people(frame, groups, covariates=names, **keywords)
        means = people.covariates[outcomes].apply(pd.to_numeric, errors="coerce")
        for name in outcomes:
            fault = f"is not a number from {limits[0]:g} to {limits[1]:g}"
            outside = ~means[name].between(*limits).to_numpy()
            refuse(name, fault, outside, people.units, "Correct it, or the limits.")
        people = people.replace(covariates=people.covariates.drop(columns=outcomes))
        sums = means.to_numpy(dtype=float) * people.totals[:, None]
        return cls(people, tuple(outcomes), sums, (float(limits[0]), float(limits[1])), exclusive=False)

    @classmethod
    def of(cls, data: "Margins | Means") -> "Means":
        """Either kind of data as means. An outcome's share is the mean of an indicator."""
        if isinstance(data, Means):
            return data
        if not isinstance(data, Margins):
            raise InputError(
                f"Expected Margins or Means; got {type(data).__name__}. "
                "Build them with ei.read, ei.Margins.from_frame or ei.regression.Means.from_frame."
            )
        return cls(data, data.outcomes, data.outcome_counts, (0.0, 1.0), exclusive=True)

    @property
    def values(self) -> np.ndarray:
        """The (unit, outcome) means."""
        return self.sums / self.people.totals[:, None]

    def extreme_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most of each outcome that each group can hold, (unit, group, outcome).

        A group holds at least its people times the lower limit, and at least what is left of the unit's sum
        when everyone else is at the upper limit. With limits 0 and 1 these are the Duncan-Davis bounds.
        """
        inside = self.people.group_counts[:, :, None]
        outside = self.people.totals[:, None, None] - inside
        lowest, highest = self.limits
        sums = self.sums[:, None, :]
        least = np.maximum(times(inside, lowest), sums - times(outside, highest))
        most = np.minimum(times(inside, highest), sums - times(outside, lowest))
        return least, most

    def __repr__(self) -> str:
        people = self.people
        lines = [
            f"Means: {len(people.units):,} units, {people.totals.sum():,} people",
            f"groups: {first_few(people.groups, 20)}",
            f"outcomes: {first_few(self.outcomes, 20)}, from {self.limits[0]:g} to {self.limits[1]:g}",
            f"covariates: {first_few(people.covariates.columns, 20) or 'none'}",
        ]
        return "\n  ".join([*lines, *(change.description for change in people.adjustments)])


def _people(
    frame: pd.DataFrame,
    groups: list[str],
    total: str | None = None,
    given_as: str | None = None,
    **keywords: Any,
) -> Margins:
    """Margins of the groups alone. Counts that add up to each unit's people stand in for the outcomes."""
    table = read_table(frame, [*groups, *listed(total)], keep_all=True)
    if total is None:
        stand_ins = {f"{group} (people)": table[group] for group in groups}
    else:
        nobody = pd.Series(0, table.index).where(is_number(table[total]))
        stand_ins = {f"{total} (people)": table[total], "(nobody)": nobody}
    table = attach(table.assign(**stand_ins), attached(frame) if isinstance(frame, pd.DataFrame) else [])
    return read(
        table, groups, list(stand_ins), total=total, given_as=given_as and (given_as, "counts"), **keywords
    )


def times(weights: np.ndarray, limits: np.ndarray | float) -> np.ndarray:
    """A product in which a weight of zero cancels an infinite or missing limit."""
    return weights * np.where(weights != 0, limits, 0.0)
