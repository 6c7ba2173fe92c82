"""The moves of the parameters of King's model, on the density of ``king_density``."""

import math
from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.jit import kernel
from ei_bayes.sampling.king_density import Planes, Prior, log_likelihood, log_prior

_DIVERGENCE = 1000.0
_PARTS = 4
_DEGREES = 5.0


class State(NamedTuple):
    """Each comparison's parameters, its log likelihood there, and the gradient of that."""

    theta: np.ndarray
    likelihood: np.ndarray
    gradient: np.ndarray


class Modes(NamedTuple):
    """For each comparison, a mixture of Student t distributions. Its spare components have no weight."""

    weight: np.ndarray
    centre: np.ndarray
    factor: np.ndarray
    """The symmetric root of the scale matrix."""
    inverse: np.ndarray
    log_height: np.ndarray
    """The log of the weight over the factor's determinant."""


@kernel
def _add(total: np.ndarray, times: float, matrix: np.ndarray, vector: np.ndarray) -> None:
    """Add a multiple of vector @ matrix."""
    for i in range(len(vector)):
        weight = times * vector[i]
        for j in range(len(total)):
            total[j] += weight * matrix[i, j]


@kernel
def _move_to(state: State, c: int, theta: np.ndarray, likelihood: float, gradient: np.ndarray) -> None:
    state.likelihood[c] = likelihood
    for i in range(len(theta)):
        state.theta[c, i], state.gradient[c, i] = theta[i], gradient[i]


@kernel
def _hamiltonian(
    state: State,
    c: int,
    metric: np.ndarray,
    step: float,
    leaps: int,
    prior: Prior,
    lines: np.ndarray | None,
    planes: Planes | None,
    rng: np.random.Generator,
) -> float:
    """Leapfrog steps and a Metropolis test (Neal 2011). Returns the chance of acceptance.

    ``metric`` holds a map from standard coordinates and its transpose. With three groups or more the prior is
    often stiffer than the likelihood, and costs far less, so each step is split into parts that follow the
    prior alone (Sexton and Weingarten 1992).
    """
    theta, likelihood, gradient = state.theta[c].copy(), state.likelihood[c], state.gradient[c]
    logp, pull = log_prior(theta, prior)
    parts = 1 if planes is None else _PARTS
    momentum, small = rng.standard_normal(len(theta)), step / parts
    start = 0.5 * (momentum * momentum).sum() - logp - likelihood
    for _ in range(leaps):
        _add(momentum, step / 2, metric[0], gradient)
        for part in range(parts):
            _add(momentum, small if part else small / 2, metric[0], pull)
            _add(theta, small, metric[1], momentum)
            logp, pull = log_prior(theta, prior)
            if not math.isfinite(logp):
                return 0.0
        _add(momentum, small / 2, metric[0], pull)
        likelihood, gradient = log_likelihood(theta, prior.size, lines, planes, c)
        _add(momentum, step / 2, metric[0], gradient)
        gain = 0.5 * (momentum * momentum).sum() - logp - likelihood - start
        if not abs(gain) < _DIVERGENCE:
            return 0.0
    chance = math.exp(min(-gain, 0.0))
    if rng.random() < chance:
        _move_to(state, c, theta, likelihood, gradient)
    return chance


@kernel
def _log_mixture(modes: Modes, c: int, theta: np.ndarray) -> float:
    found = -np.inf
    for m in range(modes.weight.shape[1]):
        standard = np.zeros(len(theta))
        _add(standard, 1.0, modes.inverse[c, m], theta - modes.centre[c, m])
        drop = (_DEGREES + len(theta)) / 2 * math.log1p((standard * standard).sum() / _DEGREES)
        found = np.logaddexp(found, modes.log_height[c, m] - drop)
    return found


@kernel
def _jump(
    state: State,
    c: int,
    modes: Modes,
    prior: Prior,
    lines: np.ndarray | None,
    planes: Planes | None,
    rng: np.random.Generator,
) -> None:
    """An independence Metropolis step from the mixture, which can cross between modes."""
    m, left = 0, rng.random() - modes.weight[c, 0]
    while left > 0 and m + 1 < modes.weight.shape[1]:
        m += 1
        left -= modes.weight[c, m]
    theta, stretch = modes.centre[c, m].copy(), math.sqrt(_DEGREES / (2 * rng.standard_gamma(_DEGREES / 2)))
    _add(theta, stretch, modes.factor[c, m], rng.standard_normal(len(theta)))
    gain = log_prior(theta, prior)[0] - log_prior(state.theta[c], prior)[0]
    if abs(gain) < _DIVERGENCE:  # further out in the prior's tails, the likelihood's arithmetic can fail
        likelihood, gradient = log_likelihood(theta, prior.size, lines, planes, c)
        gain += (
            likelihood
            - state.likelihood[c]
            + _log_mixture(modes, c, state.theta[c])
            - _log_mixture(modes, c, theta)
        )
        if gain > -rng.standard_exponential():
            _move_to(state, c, theta, likelihood, gradient)


@kernel
def move(
    state: State,
    metric: np.ndarray,
    step: np.ndarray,
    leaps: np.ndarray,
    modes: Modes,
    prior: Prior,
    lines: np.ndarray | None,
    planes: Planes | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each comparison, a Hamiltonian step between two jumps, so that the whole is reversible. In place.

    Returns the Hamiltonian steps' chances of acceptance.
    """
    chances = np.empty(len(step))
    for c in range(len(step)):
        _jump(state, c, modes, prior, lines, planes, rng)
        chances[c] = _hamiltonian(state, c, metric[c], step[c], leaps[c], prior, lines, planes, rng)
        _jump(state, c, modes, prior, lines, planes, rng)
    return chances
