"""What the kernels work on.

Each group's row of logits is given a free level with a flat prior, which turns its multinomial into
independent Poisson counts. A cell with count ``t``, of whom ``k`` were polled, and log mean ``h`` then adds

    t h - exp(h) - log (t - k)!

to the log density, without ``exp(h)`` if the unit has nobody of the group. The normal prior sees only the
contrasts within rows. Cells are numbered row by row, and units are in blocks of lanes.
"""

from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.jit import lane_inlined, lane_routine
from ei_bayes.numerics.lanes import Lanes, filled

# A block is an array (field, cell). STEP and FRACTION serve the cycle that starts at the cell.
UNPOLLED, POLLED, LOG_MEAN, MEAN, LOG_FACTORIAL, MOMENTUM, STEP, FRACTION, ENERGY = range(9)
FIELDS = 9
# Scratch space for a block. PULL has an entry per cell, and the others one per place in a cycle.
PULL, CHANGE, SHIFT, RATIO, NEW_FACTORIAL = range(5)
SCRATCH = 5


class Units(NamedTuple):
    """Arrays of (block, ..., lane)."""

    blocks: np.ndarray
    by_group: np.ndarray
    design: np.ndarray
    """Ones, then the covariates. All are zero in spare lanes, so the first is each lane's weight."""


class Population(NamedTuple):
    """The normal distribution of the logits."""

    coefficients: np.ndarray
    """(term, logit): ``mu``, then the slopes."""
    precision: np.ndarray
    cell_precision: np.ndarray
    """The same quadratic form in the cells' log means, which makes it singular."""
    cell_pull: np.ndarray
    """(term, cell): ``cell_precision`` times the coefficients."""


class Prior(NamedTuple):
    """Independent normal coefficients, and a Wishart precision."""

    mean: np.ndarray
    """(term, logit)."""
    precision: np.ndarray
    """One per term."""
    nu: float
    psi: float


@lane_routine
def expand(population: Population) -> None:
    """Bring the cells' precision and pull into line with the logits' parameters."""
    precision, cell_precision = population.precision, population.cell_precision
    cells, logits = len(cell_precision), len(precision)
    groups = cells - logits
    free = logits // groups
    for r in range(groups):
        last = r * (free + 1) + free
        for cell in range(cells):
            cell_precision[last, cell] = 0.0
        for i in range(r * free, (r + 1) * free):
            for s in range(groups):
                row_sum = 0.0
                for j in range(s * free, (s + 1) * free):
                    cell_precision[i + r, j + s] = precision[i, j]
                    row_sum += precision[i, j]
                cell_precision[i + r, s * (free + 1) + free] = -row_sum
            for cell in range(cells):
                cell_precision[last, cell] -= cell_precision[i + r, cell]
    expand_pull(population)


@lane_routine
def expand_pull(population: Population) -> None:
    """Bring the cells' pull into line with the coefficients."""
    coefficients, precision, cell_precision, cell_pull = population
    cells, groups = len(cell_precision), len(cell_precision) - len(precision)
    free = len(precision) // groups
    for term in range(len(coefficients)):
        for cell in range(cells):
            cell_pull[term, cell] = 0.0
        for r in range(groups):
            for i in range(r * free, (r + 1) * free):
                for cell in range(cells):
                    cell_pull[term, cell] += coefficients[term, i] * cell_precision[i + r, cell]


@lane_inlined
def pull_on(design: np.ndarray, cell_pull: np.ndarray, cell: int) -> Lanes:
    """The part of :func:`prior_slope` that comes from the prior mean, given one block's design."""
    pull = filled(cell_pull[0, cell])
    for term in range(1, len(design)):
        pull += cell_pull[term, cell] * design[term]
    return pull


@lane_inlined
def prior_slope(block: np.ndarray, pull: Lanes, cell_precision: np.ndarray, cell: int) -> Lanes:
    """The slope of minus the log prior in one cell's log mean."""
    slope = 0 - pull
    for other in range(len(cell_precision)):
        slope += cell_precision[cell, other] * block[LOG_MEAN, other]
    return slope
