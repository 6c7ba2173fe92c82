"""Bases: the functions of the covariates on which each group's rates may depend."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ei_bayes.data.design import code_covariates, design_matrix
from ei_bayes.errors import InputError, check_choice, first_few, require

type Basis = str | Sequence[str] | Callable[[pd.DataFrame], ArrayLike]
type Blocks = dict[str, np.ndarray]

MAX_COLUMNS = 6_000
MAX_ENTRIES = 750_000_000
TREES = 40
TREE_DEPTH = 3


def check_design(units: int, columns: int) -> None:
    """Refuse a regression past the stated limits."""
    if columns > MAX_COLUMNS or units * columns > MAX_ENTRIES:
        raise InputError(
            f"A regression of {units:,} units on {columns:,} or more columns passes the limit of "
            f"{MAX_COLUMNS:,} columns or {MAX_ENTRIES:,} entries. Use fewer covariates or a smaller basis."
        )


def linear_blocks(covariates: pd.DataFrame) -> Blocks:
    """Each covariate's columns: one if numeric, standardised; otherwise a centred indicator per level.

    No level is left out, so that a ridge penalty treats them all alike whatever their names.
    """
    coding = code_covariates(covariates)
    check_design(len(covariates), len(coding))
    matrix = design_matrix(covariates, coding)
    blocks, start = {}, 0
    for name in covariates.columns:
        terms = [term for term in coding if term["column"] == name]
        block = matrix[:, start : start + len(terms)]
        blocks[name] = block if terms[0]["level"] is None else np.column_stack([-block.sum(axis=1), block])
        start += len(terms)
    return blocks


def side_by_side(columns: Sequence[np.ndarray], units: int) -> np.ndarray:
    """Blocks of columns as one matrix, which has no columns if there are no blocks."""
    return np.hstack([np.empty((units, 0)), *columns])


def expand(covariates: pd.DataFrame, blocks: Blocks, basis: Basis, random_seed: int | None) -> np.ndarray:
    """The (unit, column) basis matrix, without a constant. A named basis includes the linear terms."""
    units = len(covariates)
    if callable(basis):
        return _custom(basis, covariates) if blocks else np.empty((units, 0))
    builders: dict[str, Callable[[], list[np.ndarray]]] = {
        "linear": list,
        "splines": lambda: _splines(blocks, units),
        "interactions": lambda: _products(blocks, units),
        "trees": lambda: _leaves(blocks, units, random_seed),
    }
    columns = list(blocks.values())
    for name in dict.fromkeys([basis] if isinstance(basis, str) else basis):
        check_choice("basis", name, builders)
        if blocks:
            columns += builders[name]()
    return side_by_side(columns, units)


def _splines(blocks: Blocks, units: int) -> list[np.ndarray]:
    """Cubic splines of each numeric covariate, with about units^(1/4) knots at its quantiles.

    The B-splines are summed into smooth steps, so the penalty falls on the differences between
    neighbouring coefficients and favours smooth curves.
    """
    from scipy.interpolate import BSpline

    pieces = round(units**0.25) + 1
    numeric = [block[:, 0] for block in blocks.values() if block.shape[1] == 1]
    curved = [values for values in numeric if len(np.unique(values)) > 2]
    check_design(units, len(curved) * (pieces + 2))
    columns = []
    for values in curved:
        knots = np.unique(np.quantile(values, np.linspace(0, 1, pieces + 1), method="nearest"))
        bumps = BSpline.design_matrix(values, np.pad(knots, 3, mode="edge"), 3).toarray()
        steps = bumps.cumsum(axis=1)[:, :-1]
        columns.append(steps - steps.mean(axis=0))
    return columns


def _products(blocks: Blocks, units: int) -> list[np.ndarray]:
    """The products of every pair of covariates."""
    pairs = list(combinations(blocks.values(), 2))
    check_design(units, sum(first.shape[1] * second.shape[1] for first, second in pairs))
    products = [(first[:, :, None] * second[:, None, :]).reshape(units, -1) for first, second in pairs]
    return [product - product.mean(axis=0) for product in products]


def _leaves(blocks: Blocks, units: int, random_seed: int | None) -> list[np.ndarray]:
    """Leaf indicators of random trees. The splits ignore the outcome, so leave-one-out stays honest."""
    ensemble = require("sklearn.ensemble", "trees")
    check_design(units, TREES * 2**TREE_DEPTH)
    ranks = pd.DataFrame(side_by_side(list(blocks.values()), units)).rank().to_numpy()
    forest = ensemble.RandomTreesEmbedding(
        TREES, max_depth=TREE_DEPTH, sparse_output=False, random_state=random_seed
    )
    leaves = forest.fit_transform(ranks)
    # Scaled so that the forest as a whole carries as much variance as a few covariates do.
    return [(leaves - leaves.mean(axis=0)) * np.sqrt(TREE_DEPTH / TREES)]


def _custom(basis: Callable[[pd.DataFrame], ArrayLike], covariates: pd.DataFrame) -> np.ndarray:
    try:
        matrix = np.asarray(basis(covariates), dtype=float)
    except KeyError as error:
        raise InputError(
            f"The basis function asks for {error}, but was given {first_few(covariates.columns, 20)}. For a "
            "benchmark, which leaves out each covariate in turn, it must work on whichever columns it gets."
        ) from error
    if matrix.ndim not in (1, 2) or len(matrix) != len(covariates) or not np.isfinite(matrix).all():
        raise InputError(
            f"A basis function must return finite numbers, with a row for each of the {len(covariates):,} "
            f"units; it returned shape {matrix.shape}."
        )
    matrix = matrix.reshape(len(covariates), -1)
    matrix = matrix[:, np.ptp(matrix, axis=0) > 0]
    return (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
