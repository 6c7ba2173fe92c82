"""The posterior of the parameters of King's model, with the unit rates integrated out.

A comparison's parameters are one vector: the logit of each centre (see ``king_priors.Centred``), the log of
each scale, the Fisher z of each partial correlation, and the slopes. Its units are ``lines`` for two groups,
which give the exact posterior, or else ``planes``, which give an approximation. The other one is None.
"""

import math
from typing import NamedTuple

import numpy as np

from ei_bayes.models.king_line import line_scores
from ei_bayes.models.king_plane import plane_scores
from ei_bayes.models.truncated import factorise, product
from ei_bayes.numerics.jit import kernel

_LARGEST = 25.0  # beyond this a scale or a rate is under 1e-11, and the arithmetic loses its digits


class Prior(NamedTuple):
    """The constants of King's priors."""

    size: int
    location_tail_variance: float
    scale_sd: float
    fisher_z_sd: float
    slope_sd: float
    shapes: np.ndarray
    """From ``partial_shapes``. Two groups have a normal prior instead."""


class Planes(NamedTuple):
    """Each comparison's ``with_cubes``, and the slope of a linear term that offsets their error."""

    blocks: np.ndarray
    tilt: np.ndarray


@kernel
def _factor(theta: np.ndarray, size: int) -> np.ndarray:
    """The covariance's lower Cholesky factor."""
    factor, at = np.zeros((size, size)), 2 * size
    for row in range(size):
        left = math.exp(theta[size + row])
        for column in range(row):
            growth = math.exp(theta[at])
            left *= 2 / (growth + 1 / growth)
            factor[row, column] = left * (growth - 1 / growth) / 2
            at += 1
        factor[row, row] = left
    return factor


@kernel
def _unpack(theta: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = len(factor)
    location, covariance = np.zeros(size), product(factor, factor.T.copy())
    for k in range(size):
        odds = math.exp(theta[k])
        location[k] += odds / (1 + odds)
        for j in range(size):
            location[j] += covariance[j, k] * (odds - 1 / odds)
    slopes = theta[size * (size + 3) // 2 :]
    return location, slopes.copy().reshape(size, len(slopes) // size), covariance


@kernel
def unpack(theta: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of ``theta``, the location, the (group, term) slopes and the covariance."""
    count, first = len(theta), size * (size + 3) // 2
    location, covariance = np.empty((count, size)), np.empty((count, size, size))
    for c in range(count):
        means, _, spreads = _unpack(theta[c], _factor(theta[c], size))
        for k in range(size):
            location[c, k] = means[k]
            for j in range(size):
                covariance[c, k, j] = spreads[k, j]
    return (
        location,
        theta[:, first:].copy().reshape(count, size, (theta.shape[1] - first) // size),
        covariance,
    )


@kernel
def _pull_back(
    theta: np.ndarray,
    factor: np.ndarray,
    covariance: np.ndarray,
    by_location: np.ndarray,
    by_covariance: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add derivatives by the location and covariance to the gradient, by the chain rule."""
    size = len(factor)
    for k in range(size):
        odds = math.exp(theta[k])
        gradient[k] += by_location[k] * odds / (1 + odds) ** 2
        for j in range(size):
            gradient[k] += by_location[j] * covariance[j, k] * (odds + 1 / odds)
            by_covariance[j, k] += 0.5 * by_location[j] * (odds - 1 / odds)
            by_covariance[k, j] += 0.5 * by_location[j] * (odds - 1 / odds)
    by_factor = product(by_covariance, factor)
    for row in range(size):
        # Over the later entries of the factor's row: the derivative by their common scale, and their squares.
        later, squares = 2 * by_factor[row, row] * factor[row, row], factor[row, row] ** 2
        for column in range(row - 1, -1, -1):
            entry, by_entry = factor[row, column], 2 * by_factor[row, column]
            at = 2 * size + row * (row - 1) // 2 + column
            gradient[at] += (by_entry * squares - entry * later) / math.sqrt(squares + entry**2)
            later, squares = later + by_entry * entry, squares + entry**2
        gradient[size + row] += later


@kernel
def log_jacobian(
    theta: np.ndarray, covariance: np.ndarray, gradient: np.ndarray, by_covariance: np.ndarray
) -> float:
    """The log determinant of the locations and scales by their coordinates. Adds its derivatives."""
    size, total, matrix = len(covariance), 0.0, covariance.copy()
    for k in range(size):
        odds = math.exp(theta[k])
        bend = odds + 1 / odds
        matrix[k, k] += 1 / (bend * (bend + 2))
        total += math.log(bend) + theta[size + k]
    _, inverse, log_root = factorise(matrix)
    for k in range(size):
        odds = math.exp(theta[k])
        bend = odds + 1 / odds
        gradient[k] += (
            (odds - 1 / odds) / bend * (1 - inverse[k, k] * 2 * (bend + 1) / (bend * (bend + 2) ** 2))
        )
        gradient[size + k] += 1
        for j in range(size):
            by_covariance[k, j] += inverse[k, j]
    return total + 2 * log_root


@kernel
def _line_scores(
    location: np.ndarray, slope: np.ndarray, covariance: np.ndarray, lines: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """``line_scores``, with a covariance for the scales and the correlation."""
    scale, by_covariance = np.empty(2), np.empty((2, 2))
    scale[0], scale[1] = math.sqrt(covariance[0, 0]), math.sqrt(covariance[1, 1])
    rho = covariance[0, 1] / (scale[0] * scale[1])
    score, by_slope, _ = line_scores(location, slope, scale, rho, lines)
    for k in range(2):
        by_covariance[k, k] = (score[3 + k] - rho * score[5] / scale[k]) / (2 * scale[k])
        by_covariance[k, 1 - k] = score[5] / (2 * scale[0] * scale[1])
    return score[0], score[1:3], by_slope, by_covariance


@kernel
def log_likelihood(
    theta: np.ndarray, size: int, lines: np.ndarray | None, planes: Planes | None, c: int
) -> tuple[float, np.ndarray]:
    """Comparison c's log likelihood less a constant, and its gradient."""
    factor, gradient = _factor(theta, size), np.zeros(len(theta))
    location, slope, covariance = _unpack(theta, factor)
    if lines is not None:
        logp, by_location, by_slope, by_covariance = _line_scores(location, slope, covariance, lines[c])
    if planes is not None:
        logp, by_location, by_slope, by_covariance = plane_scores(
            location, slope, covariance, planes.blocks[c]
        )
        for at in range(len(theta)):
            logp, gradient[at] = logp + planes.tilt[c, at] * theta[at], planes.tilt[c, at]
    for at, value in enumerate(by_slope.flat):
        gradient[len(theta) - slope.size + at] += value
    _pull_back(theta, factor, covariance, by_location, by_covariance, gradient)
    return logp, gradient


@kernel
def log_prior(theta: np.ndarray, prior: Prior) -> tuple[float, np.ndarray]:
    """The log prior density of the vector less a constant, and its gradient."""
    size, gradient = prior.size, np.zeros(len(theta))
    for value in theta:
        if not abs(value) < _LARGEST:
            return -np.inf, gradient
    factor = _factor(theta, size)
    location, _, covariance = _unpack(theta, factor)
    by_location, by_covariance = np.empty(size), np.zeros((size, size))
    logp = log_jacobian(theta, covariance, gradient, by_covariance)
    for k in range(size):
        outside = location[k] - min(max(location[k], 0.0), 1.0)
        logp -= 0.5 * (outside**2 / prior.location_tail_variance + covariance[k, k] / prior.scale_sd**2)
        by_location[k] = -outside / prior.location_tail_variance
        by_covariance[k, k] -= 0.5 / prior.scale_sd**2
    for at in range(2 * size, len(theta)):
        value, pair = theta[at], at - 2 * size
        if size > 2 and pair < len(prior.shapes):
            growth = math.exp(2 * value)
            logp += 2 * prior.shapes[pair] * (value - math.log(1 + growth))
            gradient[at] = 2 * prior.shapes[pair] * (1 - growth) / (1 + growth)
        else:
            sd = prior.slope_sd if pair else prior.fisher_z_sd
            logp, gradient[at] = logp - 0.5 * (value / sd) ** 2, -value / sd**2
    _pull_back(theta, factor, covariance, by_location, by_covariance, gradient)
    return logp, gradient
