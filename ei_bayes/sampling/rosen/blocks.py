"""The data and the state as the Rosen kernels hold them: in blocks of units, one unit to a lane.

Shapes are given without the last axis, which is the lane.
"""

from typing import NamedTuple

import numpy as np

from ei_bayes.data.margins import Margins
from ei_bayes.numerics.elementary import exp
from ei_bayes.numerics.jit import lane_inlined, lane_kernel
from ei_bayes.numerics.lanes import WIDTH, Lanes, as_lanes, filled, pack, zeros


class Units(NamedTuple):
    """The data. Lanes past the last unit have no counts and a design of zeros, so they carry no weight."""

    shares: np.ndarray  # (block, group)
    counts: np.ndarray  # (block, outcome)
    design: np.ndarray  # (block, term): the intercept, then covariates
    patterns: np.ndarray  # the design, or one block of ones if every unit has the same alpha


class State(NamedTuple):
    """Where the chain is."""

    logs: np.ndarray  # (block, group, outcome): log rates, as an outcome that a group shuns would underflow
    eta: np.ndarray  # (term, group, outcome), without lanes: log alpha, then the covariates' slopes
    alpha: np.ndarray  # (pattern, group, outcome): the Dirichlet parameters that follow from eta


class Space(NamedTuple):
    """Scratch space for one block. Functions that are in use together take different rows."""

    by_cell: np.ndarray  # (11, group, outcome)
    by_outcome: np.ndarray  # (5, outcome)
    matrix: np.ndarray  # (outcome, outcome)
    typical: np.ndarray  # (group, outcome), without lanes
    chances: np.ndarray  # one for each group or outcome, without lanes


def to_blocks(values: np.ndarray) -> np.ndarray:
    """A (unit, ...) array in blocks, with zeros in the spare lanes."""
    packed = pack(values)
    packed[-1, ..., (len(values) - 1) % WIDTH + 1 :] = 0
    return packed


def arrange(data: Margins, covariates: np.ndarray) -> Units:
    """Margins and coded covariates in blocks."""
    design = to_blocks(np.column_stack([np.ones(len(covariates)), covariates]))
    patterns = design if covariates.shape[1] else pack(np.ones((1, 1)))
    return Units(pack(data.group_shares), to_blocks(data.outcome_counts), design, patterns)


def new_space(groups: int, outcomes: int) -> Space:
    """Scratch space for tables of this shape."""
    lanes = zeros(11, groups, outcomes), zeros(5, outcomes), zeros(outcomes, outcomes)
    return Space(*lanes, np.zeros((groups, outcomes)), np.zeros(max(groups, outcomes)))


@lane_inlined
def log_alpha(pattern: np.ndarray, eta: np.ndarray, r: int, c: int) -> Lanes:
    """The log of one cell's Dirichlet parameter in a block with this design."""
    value = filled(0.0)
    for k in range(len(eta)):
        value += eta[k, r, c] * pattern[k]
    return value


@lane_kernel
def refresh_alpha(state: State, units: Units) -> None:
    """Bring ``state.alpha`` up to date with ``state.eta``."""
    alpha, patterns = as_lanes(state.alpha), as_lanes(units.patterns)
    for b in range(len(alpha)):
        for r in range(alpha.shape[1]):
            for c in range(alpha.shape[2]):
                alpha[b, r, c] = exp(log_alpha(patterns[b], state.eta, r, c))
