"""Simulated elections, with the cells that real data hides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ei_bayes.data.areas import By, cell_index, rates_of
from ei_bayes.data.margins import Margins, check_size
from ei_bayes.errors import InputError, check_count


@dataclass(frozen=True)
class Election:
    """Margins together with their true (unit, group, outcome) counts."""

    data: Margins
    cells: np.ndarray

    def truth(self, by: By = None) -> pd.Series:
        """The true rates, indexed like :func:`ei_bayes.summary`."""
        index = cell_index(self.data, by)
        return pd.Series(rates_of(self.data, self.cells, by).ravel(), index=index, name="truth")


def simulate(
    units: int = 100,
    groups: int | Sequence[str] = 2,
    outcomes: int | Sequence[str] = 2,
    *,
    rates: ArrayLike | None = None,
    group_shares: ArrayLike | None = None,
    size: float = 800,
    concentration: float = 30.0,
    segregation: float = 0.3,
    context: float = 0.0,
    regions: int | None = None,
    random_seed: int | np.random.Generator | None = None,
) -> Election:
    """Simulate an election whose true cells are known.

    Parameters
    ----------
    units
        How many units.
    groups, outcomes
        How many, or their labels.
    rates
        Each group's typical rates, (group, outcome). Drawn at random by default.
    group_shares
        Each group's typical share of the people. Equal by default.
    size
        The median number of people in a unit.
    concentration
        Unit rates are Dirichlet around their typical values with this concentration.
    segregation
        From near 0 (all units have the same mix of groups) to near 1 (one group a unit).
    context
        Aggregation bias, from 0 (none) to 1: how far people vote like their unit's average person, not
        like their own group.
    regions
        Split the units into this many regions.
    """
    rng = np.random.default_rng(random_seed)
    group_labels, outcome_labels = _labels("group", groups), _labels("outcome", outcomes)
    rows, columns = len(group_labels), len(outcome_labels)
    check_count("units", units)
    check_count("regions", 1 if regions is None else regions)
    check_size(units, rows, columns)
    if not (size > 0 and concentration > 0 and 0 < segregation < 1 and 0 <= context <= 1):
        raise InputError("size and concentration must be positive; segregation and context in 0 to 1.")
    typical = rng.dirichlet(np.full(columns, 1.5), rows) if rates is None else np.asarray(rates, dtype=float)
    mix = np.full(rows, 1 / rows) if group_shares is None else np.asarray(group_shares, dtype=float)
    for name, shares, shape in (("rates", typical, (rows, columns)), ("group_shares", mix, (rows,))):
        if shares.shape != shape or (shares < 0).any() or not np.allclose(shares.sum(axis=-1), 1):
            raise InputError(f"{name} needs shape {shape}, with shares that add up to one.")

    totals = np.ceil(size * rng.lognormal(0, 0.4, units)).astype(np.int64)
    people = rng.multinomial(totals, rng.dirichlet(mix * (1 / segregation - 1), units))
    neighbours = (people / totals[:, None]) @ typical
    weights = rng.gamma(concentration * ((1 - context) * typical + context * neighbours[:, None, :]))
    cells = rng.multinomial(people, weights / weights.sum(axis=-1, keepdims=True))
    region = None if regions is None else [f"region_{1 + i * regions // units}" for i in range(units)]
    data = Margins(people, cells.sum(axis=1), groups=group_labels, outcomes=outcome_labels, region=region)
    return Election(data, cells)


def _labels(kind: str, given: int | Sequence[str]) -> list[str]:
    if isinstance(given, Iterable):
        return list(given)
    check_count(f"{kind}s", given, 2)
    return [f"{kind}_{i + 1}" for i in range(given)]
