"""The joint move: Hamiltonian dynamics on the hyperparameters, which carry every unit's rates with them.

``eta`` is (term, group, outcome): log alpha, then the covariates' slopes.
"""

import math
from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.elementary import dot, exp, lgamma_digamma, log, log_gamma_draw
from ei_bayes.numerics.jit import kernel
from ei_bayes.sampling.rosen.blocks import LANES, Units, alphas, log_alphas
from ei_bayes.sampling.rosen.transport import carry, drift, mix, scores
from ei_bayes.sampling.rosen.within import normalise


class Prior(NamedTuple):
    """Each group's alpha is a Gamma(shape, rate) total times a Dirichlet(weight) mean.

    Independent Gamma(weight, rate) entries are the case shape = outcomes * weight.
    """

    weight: float
    shape: float
    rate: float
    slope_sd: float


class Tuning(NamedTuple):
    """What warm-up adapts. None of it changes the distribution that the move keeps."""

    weights: np.ndarray  # (block, group, lane): how much of a tilt each group takes
    softness: np.ndarray  # (block, outcome, lane): how loosely the counts pin each outcome share
    boost: np.ndarray  # (group, outcome): one where the cell is boosted, else zero
    basis: np.ndarray  # (entries of eta, directions): a step of one along each is about a standard deviation
    step_size: float
    steps: int


class Cloud(NamedTuple):
    """All units' log Gamma variables, and what follows from them."""

    ell: np.ndarray
    depth: np.ndarray
    rates: np.ndarray
    theta: np.ndarray
    score: np.ndarray


@kernel
def _log_prior(eta: np.ndarray, prior: Prior, gradient: np.ndarray) -> float:
    terms, groups, outcomes = eta.shape
    density, excess = 0.0, prior.shape - outcomes * prior.weight
    for r in range(groups):
        total = 0.0
        for c in range(outcomes):
            total += exp(eta[0, r, c])
        density += excess * math.log(total) - prior.rate * total
        for c in range(outcomes):
            density += prior.weight * eta[0, r, c]
            gradient[0, r, c] = prior.weight + (excess / total - prior.rate) * exp(eta[0, r, c])
            for k in range(1, terms):
                density -= 0.5 * (eta[k, r, c] / prior.slope_sd) ** 2
                gradient[k, r, c] = -eta[k, r, c] / prior.slope_sd**2
    return density


@kernel
def _describe(alpha: np.ndarray, boost: np.ndarray, table: np.ndarray) -> None:
    """Fill in what ``scores`` needs to know of a block's alphas."""
    for r in range(len(boost)):
        for c in range(boost.shape[1]):
            extra = boost[r, c]
            for u in range(LANES):
                table[0, r, c, u], table[1, r, c, u] = alpha[r, c, u], alpha[r, c, u] + extra
            for u in range(LANES):
                table[2, r, c, u], table[3, r, c, u] = lgamma_digamma(alpha[r, c, u] + extra)
            for u in range(LANES):
                table[4, r, c, u], table[5, r, c, u] = drift(alpha[r, c, u] + extra)


@kernel
def _flow(midway: np.ndarray, change: np.ndarray, boost: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Fill in the shift and stretch of following the midpoint's drift through a change in log alpha.

    Returns their log Jacobian in each lane.
    """
    log_jacobian = np.zeros(LANES)
    for r in range(len(boost)):
        for c in range(boost.shape[1]):
            extra = boost[r, c]
            for u in range(LANES):
                shape = midway[r, c, u] + extra
                centre, pull = drift(shape)
                log_stretch = -pull * change[r, c, u] * midway[r, c, u] / shape
                stretch = exp(log_stretch)
                flow[0, r, c, u], flow[1, r, c, u] = (centre + 1.0 / pull) * (1.0 - stretch), stretch
                log_jacobian[u] += log_stretch
    return log_jacobian


@kernel
def _visit(
    cloud: Cloud, old: np.ndarray, eta: np.ndarray, moving: bool, units: Units, prior: Prior, tuning: Tuning
) -> tuple[float, float, np.ndarray]:
    """If moving, carry the units from ``old`` to ``eta``. Gives log density, log Jacobian and gradient."""
    terms, groups, outcomes = eta.shape
    gradient = np.empty_like(eta)
    density, jacobian = _log_prior(eta, prior, gradient), 0.0
    alpha = alphas(units.patterns, eta)
    midway, change = alphas(units.patterns, 0.5 * (old + eta)), log_alphas(units.patterns, eta - old)
    table, flow = np.empty((6, groups, outcomes, LANES)), np.empty((2, groups, outcomes, LANES))
    drop, stretched, lanes = np.empty((groups, outcomes, LANES)), np.empty(LANES), np.empty(LANES)
    for b in range(len(cloud.ell)):
        ell, depth, rates, theta = cloud.ell[b], cloud.depth[b], cloud.rates[b], cloud.theta[b]
        shares, weights, softness, real = (
            units.shares[b],
            tuning.weights[b],
            tuning.softness[b],
            units.design[b, 0],
        )
        if b < len(alpha):
            _describe(alpha[b], tuning.boost, table)
            stretched = _flow(midway[b], change[b], tuning.boost, flow)
        for r in range(groups):
            for c in range(outcomes):
                for u in range(LANES):
                    drop[r, c, u] = depth[r, c, u] / table[0, r, c, u]
        if moving:
            lanes[:] = 0.0
            if not carry(ell, drop, rates, theta, flow[0], flow[1], shares, weights, softness, lanes):
                return -np.inf, 0.0, gradient
            jacobian += dot(lanes, real) + dot(stretched, real)
        else:
            mix(ell, drop, shares, rates, theta)
        lanes[:] = 0.0
        score = cloud.score[b]
        scores(ell, drop, rates, theta, table, shares, units.counts[b], weights, softness, score, lanes)
        density += dot(lanes, real)
        for k in range(terms):
            for r in range(groups):
                for c in range(outcomes):
                    gradient[k, r, c] += dot(score[r, c], units.design[b, k])
    return density, jacobian, gradient


@kernel
def lift(
    logs: np.ndarray,
    eta: np.ndarray,
    cloud: Cloud,
    units: Units,
    prior: Prior,
    tuning: Tuning,
    rng: np.random.Generator,
) -> tuple[float, np.ndarray]:
    """Fill in the cloud by drawing what the rates leave open.

    A group's Gamma total is independent of its rates, and boosting a Gamma variable adds an exponential.
    Returns the log density and its gradient.
    """
    blocks, groups, outcomes, _ = logs.shape
    alpha, ell, depth = alphas(units.patterns, eta), cloud.ell, cloud.depth
    totals, excess = np.empty(LANES), np.empty(LANES)
    for b in range(blocks):
        pattern, real = min(b, len(alpha) - 1), min(LANES, units.size - b * LANES)
        for r in range(groups):
            totals[:] = 0.0
            for c in range(outcomes):
                for u in range(LANES):
                    totals[u] += alpha[pattern, r, c, u]
            for u in range(real):
                totals[u] = log_gamma_draw(totals[u], rng)
            for c in range(outcomes):
                for u in range(LANES):
                    ell[b, r, c, u] = logs[b, r, c, u] + totals[u] if u < real else 0.0
                    depth[b, r, c, u] = 0.0
                if tuning.boost[r, c]:
                    for u in range(LANES):
                        excess[u] = rng.standard_exponential()
                    for u in range(LANES):
                        boosted = log(exp(ell[b, r, c, u]) + excess[u])
                        depth[b, r, c, u] = alpha[pattern, r, c, u] * (boosted - ell[b, r, c, u])
                        ell[b, r, c, u] = boosted
    density, _, gradient = _visit(cloud, eta, eta, False, units, prior, tuning)
    return density, gradient


@kernel
def _kick(momentum: np.ndarray, basis: np.ndarray, gradient: np.ndarray, time: float) -> None:
    flat = gradient.ravel()
    for i in range(len(flat)):
        for j in range(len(momentum)):
            momentum[j] += time * flat[i] * basis[i, j]


@kernel
def joint_move(
    logs: np.ndarray,
    eta: np.ndarray,
    cloud: Cloud,
    units: Units,
    prior: Prior,
    tuning: Tuning,
    rng: np.random.Generator,
) -> float:
    """One leapfrog trajectory, which may update ``logs`` and ``eta``. Returns its chance of acceptance."""
    density, gradient = lift(logs, eta, cloud, units, prior, tuning, rng)
    basis, position = tuning.basis, eta.copy()
    momentum = np.empty(basis.shape[1])
    for j in range(len(momentum)):
        momentum[j] = rng.standard_normal()
    log_ratio = 0.5 * dot(momentum, momentum) - density
    step_size = tuning.step_size * (0.6 + 0.6 * rng.random())
    for _ in range(tuning.steps):
        _kick(momentum, basis, gradient, 0.5 * step_size)
        old, flat = position.copy(), position.reshape(-1)
        for i in range(len(flat)):
            flat[i] += step_size * dot(basis[i], momentum)
            if not abs(flat[i]) < 60.0:  # beyond this, the special functions overflow
                return 0.0
        density, jacobian, gradient = _visit(cloud, old, position, True, units, prior, tuning)
        if not math.isfinite(density + jacobian):
            return 0.0
        log_ratio += jacobian
        _kick(momentum, basis, gradient, 0.5 * step_size)
    log_ratio += density - 0.5 * dot(momentum, momentum)
    acceptance = math.exp(min(0.0, log_ratio)) if math.isfinite(log_ratio) else 0.0
    if rng.random() < acceptance:
        for index in np.ndindex(eta.shape):
            eta[index] = position[index]
        alpha = alphas(units.patterns, eta)
        for b in range(len(logs)):
            block, ell, depth = logs[b].reshape(-1), cloud.ell[b].ravel(), cloud.depth[b].ravel()
            shape = alpha[min(b, len(alpha) - 1)].ravel()
            for i in range(len(block)):
                block[i] = ell[i] - depth[i] / shape[i]
            normalise(logs[b])
    return acceptance
