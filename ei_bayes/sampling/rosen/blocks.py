"""The data as the Rosen kernels hold it: units in blocks, with the unit as the last axis, for SIMD."""

from typing import NamedTuple

import numpy as np

from ei_bayes.data.margins import Margins
from ei_bayes.numerics.elementary import exp
from ei_bayes.numerics.jit import kernel

LANES = 64


class Units(NamedTuple):
    """Arrays of shape (block, ..., lane). Lanes past the last unit hold harmless padding."""

    size: int
    shares: np.ndarray  # (block, group, lane)
    counts: np.ndarray  # (block, outcome, lane)
    design: np.ndarray  # (block, term, lane): the intercept, then covariates; zero in the padding
    patterns: np.ndarray  # the design, or one block of ones if every unit has the same alpha


def to_blocks(values: np.ndarray, padding: float = 0.0) -> np.ndarray:
    """(unit, ...) to (block, ..., lane)."""
    blocks = -(-len(values) // LANES)
    padded = np.full((blocks * LANES, *values.shape[1:]), padding)
    padded[: len(values)] = values
    return np.ascontiguousarray(np.moveaxis(padded.reshape(blocks, LANES, *values.shape[1:]), 1, -1))


def from_blocks(values: np.ndarray, count: int) -> np.ndarray:
    """(block, ..., lane) to (unit, ...)."""
    return np.moveaxis(values, -1, 1).reshape(-1, *values.shape[1:-1])[:count]


def arrange(data: Margins, covariates: np.ndarray) -> Units:
    """Margins and coded covariates in blocks."""
    count, groups, _ = data.shape
    design = to_blocks(np.column_stack([np.ones(count), covariates]))
    patterns = design if covariates.shape[1] else np.ones((1, 1, LANES))
    return Units(
        count, to_blocks(data.group_shares, 1 / groups), to_blocks(data.outcome_counts), design, patterns
    )


@kernel
def log_alphas(patterns: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """The logs of each unit's Dirichlet parameters, (pattern, group, outcome, lane), from coefficients."""
    terms, groups, outcomes = eta.shape
    logs = np.zeros((len(patterns), groups, outcomes, LANES))
    for b in range(len(patterns)):
        for r in range(groups):
            for c in range(outcomes):
                for k in range(terms):
                    coefficient = eta[k, r, c]
                    for u in range(LANES):
                        logs[b, r, c, u] += coefficient * patterns[b, k, u]
    return logs


@kernel
def alphas(patterns: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Each unit's Dirichlet parameters, (pattern, group, outcome, lane)."""
    alpha = log_alphas(patterns, eta)
    flat = alpha.reshape(-1)
    for i in range(len(flat)):
        flat[i] = exp(flat[i])
    return alpha


@kernel
def unit_rates(logs: np.ndarray, count: int) -> np.ndarray:
    """The (unit, group, outcome) rates, from their logs in blocks."""
    _, groups, outcomes, _ = logs.shape
    rates = np.empty((count, groups, outcomes))
    for unit in range(count):
        for r in range(groups):
            for c in range(outcomes):
                rates[unit, r, c] = exp(logs[unit // LANES, r, c, unit % LANES])
    return rates
