"""Sums over the areas that results are reported for, and the Duncan-Davis bounds within them."""

from typing import Literal

import numpy as np
import pandas as pd

from ei_bayes.data.margins import Margins, check_margins
from ei_bayes.errors import InputError, unknown

type By = Literal["region", "unit"] | None


def cell_index(data: Margins, by: By = None) -> pd.MultiIndex:
    """The index of every table of results: (group, outcome), after the region or unit if ``by`` is given."""
    if by not in (None, "region", "unit"):
        raise unknown("value of by:", by, ["region", "unit"])
    if by == "region" and data.region is None:
        raise InputError("The data has no regions. Name their column with region= when you read it.")
    dims = ["group", "outcome"] if by is None else [by, "group", "outcome"]
    coords = data.coords
    return pd.MultiIndex.from_product([coords[dim] for dim in dims], names=dims)


def pool(data: Margins, values: np.ndarray, by: By = None) -> np.ndarray:
    """Add up an array whose first axis is the unit, over all units, within regions, or not at all."""
    if by is None:
        return values.sum(axis=0)
    if by == "unit":
        return values
    sums = np.zeros((len(data.regions), *values.shape[1:]), dtype=values.dtype)
    np.add.at(sums, data.region_index, values)
    return sums


def rates_of(data: Margins, cells: np.ndarray, by: By = None) -> np.ndarray:
    """Rates from (unit, group, outcome) counts of people. NaN where an area has nobody of a group."""
    people = pool(data, data.group_counts, by)[..., None]
    return pool(data, cells, by) / np.where(people > 0, people, np.nan)


def cell_bounds(group_counts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fewest and most people by (unit, group, column) that (unit, column) ``counts`` allow."""
    in_group, in_column = group_counts[:, :, None], counts[:, None, :]
    elsewhere = in_group.sum(axis=1, keepdims=True) - in_column
    return np.maximum(0, in_group - elsewhere), np.minimum(in_group, in_column)


def bounds(data: Margins, by: By = None) -> pd.DataFrame:
    """The lowest and highest value of each rate that the margins allow, whatever the model.

    In a unit of N people, n of them in a group and m with an outcome, between max(0, n + m - N) and
    min(n, m) have both (Duncan and Davis 1953). An area's bounds add these up over its units and divide
    by the group's people. They are sharp for each cell. A group absent from an area gets NaN.

    Returns a frame with ``lower`` and ``upper``, indexed (group, outcome), after the region or unit if
    ``by`` is given.
    """
    check_margins(data)
    index = cell_index(data, by)
    fewest, most = cell_bounds(data.group_counts, data.outcome_counts)
    return pd.DataFrame(
        {"lower": rates_of(data, fewest, by).ravel(), "upper": rates_of(data, most, by).ravel()}, index=index
    )
