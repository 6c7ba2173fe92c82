"""Estimators that credit a group with the outcomes of the units where it lives."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ei_bayes.data.areas import By, pool
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError
from ei_bayes.regression.estimate import Estimate, Moments
from ei_bayes.regression.means import Means


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Average(Estimate):
    """Unit outcomes averaged over a group's people, in units where its share reaches ``threshold``."""

    threshold: float

    def _average(self, by: By) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each area's means, the units' terms in the errors of those ratios, and the degrees of freedom."""
        people, values = self.means.people, self.means.values[:, None, :]
        used = (people.group_shares >= self.threshold) & self.chosen[:, None]
        counts = (people.group_counts * used)[:, :, None]
        size, units = pool(people, counts, by), pool(people, np.sign(counts), by)
        size, dof = np.where(size > 0, size, np.nan), np.where(units > 1, units - 1, np.nan)
        mean = pool(people, counts * values, by) / size
        area = people.region_index if by == "region" else ...
        return mean, counts * (values - mean[area]) * (np.sqrt(units / dof) / size)[area], dof

    def _moments(self) -> Moments:
        return Moments(*self._average(None))

    def _local(self, by: By, ci_prob: float) -> tuple[np.ndarray, ...]:
        mean, terms, dof = self._average(by)
        sd = np.sqrt(pool(self.means.people, terms**2, by))
        half = stdtrit(dof, (1 + ci_prob) / 2) * sd
        return mean, sd, mean - half, mean + half

    def _why_missing(self) -> str:
        return (
            f"no unit is at least {self.threshold:.0%} that group" if self.threshold else "it has nobody here"
        )


def homogeneous(data: Margins | Means, *, threshold: float = 0.9) -> Estimate:
    """Homogeneous-precinct analysis: a group's rates are those of the units that it all but fills.

    rate_k = sum of N_gk y_g / sum of N_gk, over the units g where group k's share is at least
    ``threshold``. A group with no such unit gets NaN, and one with a single unit gets no error. The error
    measures how those units differ from each other, not how they differ from mixed units.
    """
    if not 0.5 < threshold <= 1:
        raise InputError(f"threshold is a share above 0.5 and at most 1, such as 0.9; got {threshold!r}.")
    return Average(data=data, method="homogeneous", threshold=threshold)


def neighbourhood(data: Margins | Means) -> Estimate:
    """The neighbourhood model (Freedman et al. 1991): within a unit, all groups behave alike.

    rate_k = sum of N_gk y_g / sum of N_gk, over all units. It fits any margins exactly and puts every
    difference down to place, where Goodman's regression puts it down to the group.
    """
    return Average(data=data, method="neighbourhood", threshold=0.0)
