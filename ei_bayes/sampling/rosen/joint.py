"""The joint move: Hamiltonian dynamics on the hyperparameters, which carry every unit's rates with them."""

import math
from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.elementary import dot, exp, log
from ei_bayes.numerics.jit import kernel, lane_kernel, lane_routine
from ei_bayes.numerics.lanes import as_lanes, filled, total, uniform
from ei_bayes.sampling.rosen.blocks import Space, State, Units, refresh_alpha
from ei_bayes.sampling.rosen.transport import ALPHA, DROP, Block, carry, describe, mix, scores
from ei_bayes.sampling.rosen.within import log_gamma_draws, normalise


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

    weights: np.ndarray  # (block, group): how much of a tilt each group takes
    softness: np.ndarray  # (block, outcome): how loosely the counts pin each outcome share
    boost: np.ndarray  # (group, outcome), without lanes: one where the cell is boosted, else zero
    basis: np.ndarray  # (entries of eta, directions): a step of one along each is about a standard deviation
    step_size: float
    steps: int


class Cloud(NamedTuple):
    """All units' log Gamma variables, and what follows from them, as :mod:`.transport` names them."""

    ell: np.ndarray
    depth: np.ndarray
    rates: np.ndarray
    theta: np.ndarray
    score: np.ndarray


@lane_routine
def _log_prior(eta: np.ndarray, prior: Prior, gradient: np.ndarray) -> float:
    """The log prior density. Writes its gradient."""
    terms, groups, outcomes = eta.shape
    density, excess = 0.0, prior.shape - outcomes * prior.weight
    for r in range(groups):
        concentration = 0.0
        for c in range(outcomes):
            concentration += exp(eta[0, r, c])
        density += excess * math.log(concentration) - prior.rate * concentration
        for c in range(outcomes):
            density += prior.weight * eta[0, r, c]
            gradient[0, r, c] = prior.weight + (excess / concentration - prior.rate) * exp(eta[0, r, c])
            for k in range(1, terms):
                density -= 0.5 * (eta[k, r, c] / prior.slope_sd) ** 2
                gradient[k, r, c] = -eta[k, r, c] / prior.slope_sd**2
    return density


@lane_kernel
def lift(state: State, cloud: Cloud, units: Units, boost: np.ndarray, stream: np.ndarray) -> None:
    """Fill in ``ell`` and ``depth`` by drawing what the rates leave open.

    A group's Gamma total is independent of its rates, and boosting a Gamma variable adds an exponential.
    """
    logs, alphas, design = as_lanes(state.logs), as_lanes(state.alpha), as_lanes(units.design)
    ell, depth = as_lanes(cloud.ell), as_lanes(cloud.depth)
    blocks, groups, outcomes = logs.shape
    for b in range(blocks):
        alpha = alphas[min(b, len(alphas) - 1)]
        for r in range(groups):
            concentration = filled(0.0)
            for c in range(outcomes):
                concentration += alpha[r, c]
            log_total = log_gamma_draws(concentration, stream)
            for c in range(outcomes):
                whole = design[b, 0] * (logs[b, r, c] + log_total)
                ell[b, r, c] = log(exp(whole) - log(uniform(stream))) if boost[r, c] else whole
                depth[b, r, c] = alpha[r, c] * (ell[b, r, c] - whole)


@lane_kernel
def _lower(state: State, cloud: Cloud) -> None:
    """The inverse of :func:`lift`: take the log rates from the cloud."""
    logs, alpha = as_lanes(state.logs), as_lanes(state.alpha)
    ell, depth = as_lanes(cloud.ell), as_lanes(cloud.depth)
    blocks, groups, outcomes = logs.shape
    for b in range(blocks):
        for r in range(groups):
            for c in range(outcomes):
                logs[b, r, c] = ell[b, r, c] - depth[b, r, c] / alpha[min(b, len(alpha) - 1), r, c]
        normalise(logs[b])


@lane_kernel
def visit(
    cloud: Cloud,
    old: np.ndarray,
    eta: np.ndarray,
    gradient: np.ndarray,
    units: Units,
    prior: Prior,
    tuning: Tuning,
    space: Space,
) -> tuple[float, float]:
    """Carry the units from ``old`` to ``eta``, or, if the two are equal, fill in the rest of a lifted cloud.

    Returns the log density and the log Jacobian, and writes the gradient.
    """
    terms, groups, outcomes = eta.shape
    cell, design, patterns = as_lanes(space.by_cell), as_lanes(units.design), as_lanes(units.patterns)
    density, jacobian, stretched, moving = _log_prior(eta, prior, gradient), 0.0, filled(0.0), False
    for i in range(eta.size):
        moving |= eta.flat[i] != old.flat[i]
    for b in range(len(design)):
        block = Block(
            as_lanes(cloud.ell[b]),
            cell[DROP],
            as_lanes(cloud.rates[b]),
            as_lanes(cloud.theta[b]),
            as_lanes(units.shares[b]),
            as_lanes(units.counts[b]),
            as_lanes(tuning.weights[b]),
            as_lanes(tuning.softness[b]),
        )
        depth, score = as_lanes(cloud.depth[b]), as_lanes(cloud.score[b])
        if b < len(patterns):
            stretched = describe(patterns[b], old, eta, tuning.boost, space)
        for r in range(groups):
            for c in range(outcomes):
                block.drop[r, c] = depth[r, c] / cell[ALPHA, r, c]
        if moving:
            jacobian += total(design[b, 0] * (stretched + carry(block, space)))
            if math.isnan(jacobian):
                break
        else:
            mix(block)
        density += total(design[b, 0] * scores(block, space, score))
        for k in range(terms):
            for r in range(groups):
                for c in range(outcomes):
                    gradient[k, r, c] += total(score[r, c] * design[b, k])
    return density, jacobian


@kernel
def _kick(momentum: np.ndarray, basis: np.ndarray, gradient: np.ndarray, time: float) -> None:
    flat = gradient.ravel()
    for i in range(len(flat)):
        for j in range(len(momentum)):
            momentum[j] += time * flat[i] * basis[i, j]


@kernel
def joint_move(
    state: State,
    cloud: Cloud,
    units: Units,
    prior: Prior,
    tuning: Tuning,
    space: Space,
    stream: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """One leapfrog trajectory, which may update the state. Returns its chance of acceptance."""
    basis, position, gradient = tuning.basis, state.eta.copy(), state.eta.copy()
    flat, momentum = position.ravel(), np.empty(basis.shape[1])
    lift(state, cloud, units, tuning.boost, stream)
    density, _ = visit(cloud, position, position, gradient, units, prior, tuning, space)
    for j in range(len(momentum)):
        momentum[j] = rng.standard_normal()
    log_ratio = 0.5 * dot(momentum, momentum) - density
    step_size = tuning.step_size * (0.6 + 0.6 * rng.random())
    for _ in range(tuning.steps):
        _kick(momentum, basis, gradient, 0.5 * step_size)
        old = position.copy()
        for i in range(len(flat)):
            flat[i] += step_size * dot(basis[i], momentum)
            if not abs(flat[i]) < 60.0:  # beyond this, the special functions overflow
                return 0.0
        density, jacobian = visit(cloud, old, position, gradient, units, prior, tuning, space)
        if not math.isfinite(density + jacobian):
            return 0.0
        log_ratio += jacobian
        _kick(momentum, basis, gradient, 0.5 * step_size)
    log_ratio += density - 0.5 * dot(momentum, momentum)
    acceptance = math.exp(min(0.0, log_ratio)) if math.isfinite(log_ratio) else 0.0
    if rng.random() < acceptance:
        for i in range(len(flat)):
            state.eta.flat[i] = flat[i]
        refresh_alpha(state, units)
        _lower(state, cloud)
    return acceptance
