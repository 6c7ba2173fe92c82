"""Carrying one block of units along with a change in their Dirichlet parameters.

Here a unit's rates are normalised Gamma(alpha) variables. The log of each is ``ell - depth / alpha``, where
either ``ell`` is the log of a Gamma(alpha + 1) variable and ``depth`` is exponential, or the cell is not so
"boosted", and ``ell`` is the whole log. Boosting follows the prior better when alpha is small, but is stiff
if the data pin the cell. Arrays are (group, outcome, lane).

When alpha changes, ``depth`` stays, and ``ell`` is shifted and stretched to keep about its quantile under
its prior. That alone would change the unit's outcome shares, which the data pin. So ``ell`` is also tilted
by ``weight[group] * tilt[outcome]``, half before and half after, with the tilt solving

    shares(new) - shares(old) + softness * tilt = 0.

Reversing the change of alpha negates the tilt, so the map is reversible, and its Jacobian is a ratio of two
(outcome, outcome) determinants. Weights, softness and boosts affect only how fast the chain mixes.
"""

import numpy as np

from ei_bayes.numerics.elementary import exp, log
from ei_bayes.numerics.jit import inlined, kernel
from ei_bayes.sampling.rosen.blocks import LANES

_TOLERANCE = 1e-8
_MAX_NEWTON_STEPS = 40


@inlined
def drift(shape: float) -> tuple[float, float]:
    """(centre, pull) of the velocity 1 - pull * (ell - centre), per unit of log shape.

    Among straight lines, the one that best keeps the quantile of a log Gamma(a) variable has centre
    digamma(a + 1) and pull 1 / (1 + a trigamma(a + 1)). These are close to them.
    """
    shifted = shape + 0.5 + 1.0 / (24.0 * shape + 16.3)
    return log(shifted), shifted / (shifted + shape)


@kernel
def mix(ell: np.ndarray, drop: np.ndarray, shares: np.ndarray, rates: np.ndarray, theta: np.ndarray) -> None:
    """Fill in the rates and the outcome shares ``theta``. ``drop`` is depth / alpha."""
    groups, outcomes, _ = ell.shape
    top, scale = np.empty(LANES), np.empty(LANES)
    theta[:] = 0.0
    for r in range(groups):
        top[:], scale[:] = -np.inf, 0.0
        for c in range(outcomes):
            for u in range(LANES):
                top[u] = max(top[u], ell[r, c, u] - drop[r, c, u])
        for c in range(outcomes):
            for u in range(LANES):
                rates[r, c, u] = exp(ell[r, c, u] - drop[r, c, u] - top[u])
                scale[u] += rates[r, c, u]
        for u in range(LANES):
            scale[u] = 1.0 / scale[u]
        for c in range(outcomes):
            for u in range(LANES):
                rates[r, c, u] *= scale[u]
                theta[c, u] += shares[r, u] * rates[r, c, u]


@kernel
def response(
    rates: np.ndarray, shares: np.ndarray, lever: np.ndarray, softness: np.ndarray, matrix: np.ndarray
) -> None:
    """Fill ``matrix`` with the derivative of the equation in the tilt, if ``ell`` moves by lever * tilt."""
    groups, outcomes, _ = rates.shape
    matrix[:] = 0.0
    moved = np.empty(LANES)
    for j in range(outcomes):
        for u in range(LANES):
            matrix[j, j, u] = softness[j, u]
        for r in range(groups):
            for u in range(LANES):
                moved[u] = shares[r, u] * lever[r, j, u] * rates[r, j, u]
                matrix[j, j, u] += moved[u]
            for c in range(outcomes):
                for u in range(LANES):
                    matrix[c, j, u] -= moved[u] * rates[r, c, u]


@kernel
def invert(matrix: np.ndarray, pivots: np.ndarray) -> None:
    """Gauss-Jordan inversion in place, in every lane. Diagonal dominance means that no rows need swapping."""
    size = len(matrix)
    factor, row = np.empty(LANES), np.empty((size, LANES))
    for k in range(size):
        for u in range(LANES):
            pivots[k, u] = matrix[k, k, u]
            factor[u] = 1.0 / matrix[k, k, u]
            matrix[k, k, u] = 1.0
        for j in range(size):
            for u in range(LANES):
                row[j, u] = matrix[k, j, u] * factor[u]
                matrix[k, j, u] = row[j, u]
        for i in range(size):
            if i != k:
                for u in range(LANES):
                    factor[u] = matrix[i, k, u]
                    matrix[i, k, u] = 0.0
                for j in range(size):
                    for u in range(LANES):
                        matrix[i, j, u] -= factor[u] * row[j, u]


@kernel
def _times(matrix: np.ndarray, vector: np.ndarray, product: np.ndarray) -> None:
    product[:] = 0.0
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            for u in range(LANES):
                product[i, u] += matrix[i, j, u] * vector[j, u]


@kernel
def carry(
    ell: np.ndarray,
    drop: np.ndarray,
    rates: np.ndarray,
    theta: np.ndarray,
    shift: np.ndarray,
    stretch: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    softness: np.ndarray,
    log_jacobian: np.ndarray,
) -> bool:
    """Move ``ell``, and what :func:`mix` made of it, to shift + stretch * ell, tilted. False if that fails.

    Adds the tilt's part of each lane's log Jacobian to ``log_jacobian``.
    """
    groups, outcomes, _ = ell.shape
    lever, matrix = np.empty_like(ell), np.empty((outcomes, outcomes, LANES))
    before, after = np.empty_like(theta), np.empty_like(theta)
    target, gap, step = theta.copy(), np.empty_like(theta), np.empty_like(theta)
    reach, size = np.zeros(LANES), np.empty(LANES)
    for r in range(groups):
        for u in range(LANES):
            reach[u] = max(reach[u], weights[r, u])
        for c in range(outcomes):
            for u in range(LANES):
                lever[r, c, u] = 0.5 * weights[r, u] * (1.0 + 1.0 / stretch[r, c, u])
    response(rates, shares, lever, softness, matrix)
    invert(matrix, before)
    for r in range(groups):
        for c in range(outcomes):
            for u in range(LANES):
                lever[r, c, u] *= stretch[r, c, u]
                ell[r, c, u] = shift[r, c, u] + stretch[r, c, u] * ell[r, c, u]

    for _ in range(_MAX_NEWTON_STEPS):
        mix(ell, drop, shares, rates, theta)
        response(rates, shares, lever, softness, matrix)
        invert(matrix, after)
        for c in range(outcomes):
            for u in range(LANES):
                gap[c, u] = target[c, u] - theta[c, u]
        _times(matrix, gap, step)
        size[:] = 0.0
        for c in range(outcomes):
            for u in range(LANES):
                size[u] += reach[u] * abs(step[c, u])
        unsettled = 0
        for u in range(LANES):
            unsettled += not size[u] < _TOLERANCE
        if unsettled == 0:
            for c in range(outcomes):
                for u in range(LANES):
                    log_jacobian[u] += log(before[c, u] / after[c, u])
            return True
        for c in range(outcomes):
            for u in range(LANES):
                step[c, u] *= min(1.0, 3.0 / size[u])
                target[c, u] -= softness[c, u] * step[c, u]
            for r in range(groups):
                for u in range(LANES):
                    ell[r, c, u] += lever[r, c, u] * step[c, u]
    return False


@kernel
def scores(
    ell: np.ndarray,
    drop: np.ndarray,
    rates: np.ndarray,
    theta: np.ndarray,
    prior: np.ndarray,
    shares: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    softness: np.ndarray,
    score: np.ndarray,
    log_density: np.ndarray,
) -> None:
    """Add each lane's log density to ``log_density``, and fill ``score`` with its derivative in log alpha.

    The derivative follows the unit as :func:`carry` would move it, and includes that map's Jacobian.
    ``prior`` holds alpha, the shape of exp(ell), its log-gamma and digamma, and its drift's centre and pull.
    """
    groups, outcomes, _ = ell.shape
    alpha, shape, lgamma, digamma, centre, pull = prior[0], prior[1], prior[2], prior[3], prior[4], prior[5]
    inverse, force, own = np.empty((outcomes, outcomes, LANES)), np.empty_like(ell), np.empty_like(ell)
    slope, push, net, mean = np.empty_like(theta), np.empty_like(theta), np.zeros_like(theta), np.empty(LANES)
    for r in range(groups):
        for c in range(outcomes):
            for u in range(LANES):
                own[r, c, u] = weights[r, u]
    response(rates, shares, own, softness, inverse)
    invert(inverse, push)
    for c in range(outcomes):
        for u in range(LANES):
            slope[c, u] = counts[c, u] / theta[c, u]
            log_density[u] += counts[c, u] * log(theta[c, u])

    # force: the gradient in ell of the log likelihood less log det(response). own: how much of a cell's own
    # motion the tilt takes back.
    for r in range(groups):
        _times(inverse, rates[r], push)
        mean[:] = 0.0
        for c in range(outcomes):
            for u in range(LANES):
                own[r, c, u] *= shares[r, u] * rates[r, c, u] * (inverse[c, c, u] - push[c, u])
            for u in range(LANES):
                push[c, u] = slope[c, u] - weights[r, u] * (inverse[c, c, u] - 2.0 * push[c, u])
                mean[u] += rates[r, c, u] * push[c, u]
        for c in range(outcomes):
            for u in range(LANES):
                gamma = exp(ell[r, c, u])
                log_density[u] += shape[r, c, u] * ell[r, c, u] - gamma - lgamma[r, c, u]
                score[r, c, u] = shape[r, c, u] - gamma  # for now, the prior's force
            for u in range(LANES):
                force[r, c, u] = shares[r, u] * rates[r, c, u] * (push[c, u] - mean[u])
                net[c, u] += weights[r, u] * (force[r, c, u] + score[r, c, u])
    _times(inverse, net, push)
    for r in range(groups):
        mean[:] = 0.0
        for c in range(outcomes):
            for u in range(LANES):
                mean[u] += rates[r, c, u] * push[c, u]
        for c in range(outcomes):
            for u in range(LANES):
                force[r, c, u] -= shares[r, u] * rates[r, c, u] * (push[c, u] - mean[u])
            for u in range(LANES):
                velocity = 1.0 - pull[r, c, u] * (ell[r, c, u] - centre[r, c, u])
                carried = velocity * (force[r, c, u] + score[r, c, u]) - pull[r, c, u] * (1.0 - own[r, c, u])
                direct = ell[r, c, u] - digamma[r, c, u] + carried / shape[r, c, u]
                score[r, c, u] = alpha[r, c, u] * direct + drop[r, c, u] * force[r, c, u]
