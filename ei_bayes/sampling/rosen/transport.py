"""Carrying one block of units along with a change in their Dirichlet parameters.

Here a unit's rates are normalised Gamma(alpha) variables. The log of each is ``ell - depth / alpha``, where
either ``ell`` is the log of a Gamma(alpha + 1) variable and ``depth`` is exponential, or the cell is not so
"boosted", and ``ell`` is the whole log. Boosting follows the prior better when alpha is small, but is stiff
if the data pin the cell. Arrays hold lanes.

When alpha changes, ``depth`` stays, and ``ell`` is shifted and stretched to keep about its quantile under
its prior. That alone would change the unit's outcome shares, which the data pin. So ``ell`` is also tilted
by ``weight[group] * tilt[outcome]``, half before and half after, with the tilt solving

    shares(new) - shares(old) + softness * tilt = 0.

Reversing the change of alpha negates the tilt, so the map is reversible, and its Jacobian is a ratio of two
(outcome, outcome) determinants. Weights, softness and boosts affect only how fast the chain mixes.
"""

from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.elementary import exp, lgamma_digamma, log
from ei_bayes.numerics.jit import lane_inlined, lane_routine
from ei_bayes.numerics.lane_math import maximum, minimum
from ei_bayes.numerics.lanes import Lanes, absolute, as_lanes, filled, total, where
from ei_bayes.sampling.rosen.blocks import Space, log_alpha

_TOLERANCE = 1e-8
_MAX_NEWTON_STEPS = 40
# Rows of the scratch space. The first eight describe the cells' priors, and serve all blocks that share them.
ALPHA, _SHAPE, _LGAMMA, _DIGAMMA, _CENTRE, _PULL, _SHIFT, _STRETCH, DROP, _LEVER, _FORCE = range(11)


class Block(NamedTuple):
    """One block of units. Arrays are (group, outcome) unless noted."""

    ell: np.ndarray
    drop: np.ndarray  # depth / alpha
    rates: np.ndarray
    theta: np.ndarray  # (outcome): the outcome shares that the rates imply
    shares: np.ndarray  # (group)
    counts: np.ndarray  # (outcome)
    weights: np.ndarray  # (group)
    softness: np.ndarray  # (outcome)


@lane_inlined
def _drift(shape: Lanes) -> tuple[Lanes, Lanes]:
    """(centre, pull) of the velocity 1 - pull * (ell - centre), per unit of log shape.

    Among straight lines, the one that best keeps the quantile of a log Gamma(a) variable has centre
    digamma(a + 1) and pull 1 / (1 + a trigamma(a + 1)). These are close to them.
    """
    shifted = shape + 0.5 + 1.0 / (24.0 * shape + 16.3)
    return log(shifted), shifted / (shifted + shape)


@lane_routine
def describe(pattern: np.ndarray, old: np.ndarray, eta: np.ndarray, boost: np.ndarray, space: Space) -> Lanes:
    """Note each cell's prior at ``eta``, and the shift and stretch of following the drift there from ``old``.

    The drift is that of the midpoint. Returns the stretches' log Jacobian.
    """
    cell, log_jacobian = as_lanes(space.by_cell), filled(0.0)
    for r in range(len(boost)):
        for c in range(boost.shape[1]):
            start, end = log_alpha(pattern, old, r, c), log_alpha(pattern, eta, r, c)
            cell[ALPHA, r, c] = alpha = exp(end)
            cell[_SHAPE, r, c] = shape = alpha + boost[r, c]
            cell[_LGAMMA, r, c], cell[_DIGAMMA, r, c] = lgamma_digamma(shape)
            cell[_CENTRE, r, c], cell[_PULL, r, c] = _drift(shape)
            midway = exp(0.5 * (start + end))
            centre, pull = _drift(midway + boost[r, c])
            log_stretch = pull * (start - end) * midway / (midway + boost[r, c])
            cell[_STRETCH, r, c] = stretch = exp(log_stretch)
            cell[_SHIFT, r, c] = (centre + 1.0 / pull) * (1.0 - stretch)
            log_jacobian += log_stretch
    return log_jacobian


@lane_routine
def mix(block: Block) -> None:
    """Fill in the rates and the outcome shares."""
    ell, drop, rates, theta = block.ell, block.drop, block.rates, block.theta
    groups, outcomes = ell.shape
    for c in range(outcomes):
        theta[c] = filled(0.0)
    for r in range(groups):
        top, size = filled(-np.inf), filled(0.0)
        for c in range(outcomes):
            top = maximum(top, ell[r, c] - drop[r, c])
        for c in range(outcomes):
            rates[r, c] = exp(ell[r, c] - drop[r, c] - top)
            size += rates[r, c]
        scale = 1.0 / size
        for c in range(outcomes):
            rates[r, c] *= scale
            theta[c] += block.shares[r] * rates[r, c]


@lane_routine
def _invert_response(block: Block, lever: np.ndarray, matrix: np.ndarray, pivots: np.ndarray) -> None:
    """Invert the derivative of the equation in the tilt, if ``ell`` moves by lever * tilt.

    It is diagonally dominant, so Gauss-Jordan elimination needs no swaps.
    """
    groups, outcomes = lever.shape
    for j in range(outcomes):
        for c in range(outcomes):
            matrix[c, j] = block.softness[j] if c == j else filled(0.0)
        for r in range(groups):
            moved = block.shares[r] * lever[r, j] * block.rates[r, j]
            matrix[j, j] += moved
            for c in range(outcomes):
                matrix[c, j] -= moved * block.rates[r, c]
    for k in range(outcomes):
        pivots[k], matrix[k, k] = matrix[k, k], filled(1.0)
        scale = 1.0 / pivots[k]
        for j in range(outcomes):
            matrix[k, j] *= scale
        for i in range(outcomes):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], filled(0.0)
                for j in range(outcomes):
                    matrix[i, j] -= factor * matrix[k, j]


@lane_inlined
def _dot(first: np.ndarray, second: np.ndarray) -> Lanes:
    product = filled(0.0)
    for i in range(len(first)):
        product += first[i] * second[i]
    return product


@lane_routine
def carry(block: Block, space: Space) -> Lanes:
    """Shift, stretch and tilt ``ell``, and update what :func:`mix` made of it.

    Returns the tilt's part of the log Jacobian, which is NaN if no tilt was found.
    """
    cell, rows, inverse = as_lanes(space.by_cell), as_lanes(space.by_outcome), as_lanes(space.matrix)
    before, after, target, gap, step = rows[0], rows[1], rows[2], rows[3], rows[4]
    ell, lever, reach = block.ell, cell[_LEVER], filled(0.0)
    groups, outcomes = ell.shape
    for r in range(groups):
        reach = maximum(reach, block.weights[r])
        for c in range(outcomes):
            lever[r, c] = 0.5 * block.weights[r] * (1.0 + 1.0 / cell[_STRETCH, r, c])
    _invert_response(block, lever, inverse, before)
    for c in range(outcomes):
        target[c] = block.theta[c]
        for r in range(groups):
            lever[r, c] *= cell[_STRETCH, r, c]
            ell[r, c] = cell[_SHIFT, r, c] + cell[_STRETCH, r, c] * ell[r, c]

    for _ in range(_MAX_NEWTON_STEPS):
        mix(block)
        _invert_response(block, lever, inverse, after)
        size = log_jacobian = filled(0.0)
        for c in range(outcomes):
            gap[c] = target[c] - block.theta[c]
        for c in range(outcomes):
            step[c] = _dot(inverse[c], gap)
            size += reach * absolute(step[c])
        if total(where(size < _TOLERANCE, 0.0, 1.0)) == 0:
            for c in range(outcomes):
                log_jacobian += log(before[c] / after[c])
            return log_jacobian
        share = minimum(3.0 / size, 1.0)
        for c in range(outcomes):
            tilt = share * step[c]
            target[c] -= block.softness[c] * tilt
            for r in range(groups):
                ell[r, c] += lever[r, c] * tilt
    return filled(np.nan)


@lane_routine
def scores(block: Block, space: Space, score: np.ndarray) -> Lanes:
    """Return the log density, and fill ``score`` with its derivative in log alpha.

    The derivative follows the unit as :func:`carry` would move it, and includes that map's Jacobian.
    """
    cell, rows, inverse = as_lanes(space.by_cell), as_lanes(space.by_outcome), as_lanes(space.matrix)
    slope, push, net, own, force = rows[0], rows[1], rows[2], cell[_LEVER], cell[_FORCE]
    ell, rates, shares, weights = block.ell, block.rates, block.shares, block.weights
    (groups, outcomes), log_density = ell.shape, filled(0.0)
    for c in range(outcomes):
        slope[c], net[c] = block.counts[c] / block.theta[c], filled(0.0)
        log_density += block.counts[c] * log(block.theta[c])
        for r in range(groups):
            own[r, c] = weights[r]
    _invert_response(block, own, inverse, push)

    # force: the gradient in ell of the log likelihood less log det(response). own: how much of a cell's own
    # motion the tilt takes back.
    for r in range(groups):
        for c in range(outcomes):
            shared = _dot(inverse[c], rates[r])
            own[r, c] *= shares[r] * rates[r, c] * (inverse[c, c] - shared)
            push[c] = slope[c] - weights[r] * (inverse[c, c] - 2.0 * shared)
        mean = _dot(rates[r], push)
        for c in range(outcomes):
            gamma = exp(ell[r, c])
            log_density += cell[_SHAPE, r, c] * ell[r, c] - gamma - cell[_LGAMMA, r, c]
            score[r, c] = cell[_SHAPE, r, c] - gamma  # for now, the prior's force
            force[r, c] = shares[r] * rates[r, c] * (push[c] - mean)
            net[c] += weights[r] * (force[r, c] + score[r, c])
    for c in range(outcomes):
        push[c] = _dot(inverse[c], net)
    for r in range(groups):
        mean = _dot(rates[r], push)
        for c in range(outcomes):
            left, pull = force[r, c] - shares[r] * rates[r, c] * (push[c] - mean), cell[_PULL, r, c]
            velocity = 1.0 - pull * (ell[r, c] - cell[_CENTRE, r, c])
            carried = velocity * (left + score[r, c]) - pull * (1.0 - own[r, c])
            direct = ell[r, c] - cell[_DIGAMMA, r, c] + carried / cell[_SHAPE, r, c]
            score[r, c] = cell[ALPHA, r, c] * direct + block.drop[r, c] * left
    return log_density
