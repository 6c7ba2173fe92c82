"""Coordinates in which the posterior is nearly a standard normal, from its curvature at the mode.

Regions touch each other only through the shared parameters, so the Hessian is a head of shared parameters, a
block for each region, and the borders between the two. Its factor keeps that shape, and costs time and memory
in proportion to the number of regions.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ei_bayes.numerics.jit import reordered
from ei_bayes.sampling.calibrated.density import Target, log_density, scores_of

_MOST_SHARED, _MOST_ENTRIES = 2_000, 20_000_000
_NUDGE = 1e-5
_NEWTON_STEPS = 8


class Metric(NamedTuple):
    """A linear map from standard coordinates to the posterior's. With no ``head``, only ``scale``."""

    scale: np.ndarray
    head: np.ndarray
    blocks: np.ndarray
    borders: np.ndarray


@reordered
def _multiply(matrix: np.ndarray, vector: np.ndarray, total: np.ndarray, transposed: bool) -> None:
    """Add the product to the start of ``total``, without a temporary array for each region."""
    for row in range(len(matrix)):
        if transposed:
            for column in range(matrix.shape[1]):
                total[column] += matrix[row, column] * vector[row]
        else:
            product = 0.0
            for column in range(matrix.shape[1]):
                product += matrix[row, column] * vector[column]
            total[row] += product


@reordered
def push(metric: Metric, standard: np.ndarray) -> np.ndarray:
    """A move in standard coordinates as a move of the parameters."""
    scaled, shared, size = metric.scale * standard, len(metric.head), metric.blocks.shape[1]
    if shared == 0:
        return scaled
    move = np.zeros(len(scaled))
    _multiply(metric.head, scaled, move, False)
    for region in range(len(metric.blocks)):
        start = shared + region * size
        _multiply(metric.blocks[region], scaled[start:], move[start:], False)
        _multiply(metric.borders[region], move, move[start:], False)
    return move


@reordered
def pull(metric: Metric, gradient: np.ndarray) -> np.ndarray:
    """A gradient in the parameters as one in standard coordinates: the transpose of :func:`push`."""
    shared, size = len(metric.head), metric.blocks.shape[1]
    if shared == 0:
        return metric.scale * gradient
    standard, through_regions = np.zeros(len(gradient)), gradient[:shared].copy()
    for region in range(len(metric.blocks)):
        start = shared + region * size
        _multiply(metric.blocks[region], gradient[start:], standard[start:], True)
        _multiply(metric.borders[region], gradient[start:], through_regions, True)
    _multiply(metric.head, through_regions, standard, True)
    return metric.scale * standard


def laplace(target: Target) -> tuple[np.ndarray, Metric]:
    """The mode, with the region scales held at their prior medians, and the metric there."""
    point, rough = _rough_guess(target)
    cells = target.allowed.size
    free = np.ones(len(point))
    free[cells + 1 : cells + len(target.log_scale_mean)] = 0

    def objective(standard: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = log_density(target, point + rough * standard)
        return (-value, -gradient * rough * free) if np.isfinite(value) else (np.inf, 0 * standard)

    options = {"maxiter": 150, "ftol": 1e-13, "gtol": 0.05}
    point = point + rough * minimize(objective, 0 * rough, jac=True, method="L-BFGS-B", options=options).x
    size = cells + target.allowed.shape[1] if target.regions else 0
    shared = len(point) - target.regions * size
    if shared > _MOST_SHARED or target.regions * size * (size + shared) > _MOST_ENTRIES:
        return point, Metric(rough, np.empty((0, 0)), np.empty((0, 0, 0)), np.empty((0, 0, 0)))

    for _ in range(_NEWTON_STEPS):
        value, gradient = log_density(target, point)
        metric = _factor(target, point, gradient, free, size)
        slope = pull(metric, gradient * free)
        if slope @ slope < 1:
            break
        steps = (point + push(metric, slope) * free / 2**k for k in range(12))
        point = next((step for step in steps if log_density(target, step)[0] > value), point)
    return point, metric


def _rough_guess(target: Target) -> tuple[np.ndarray, np.ndarray]:
    """The point where all groups vote alike, and the order of size of each parameter's posterior spread."""
    units = len(target.group_counts)
    people = target.group_counts.sum(axis=0) / target.group_counts.sum()
    shares = (target.outcome_counts.sum(axis=0) + 0.5) / target.group_counts.sum()
    information = 3 * units * np.outer([*people, 1], shares)
    terms, scales = target.design.shape[1], len(target.log_scale_mean)
    in_scores = 1 + shares / np.where(target.allowed, target.knee, np.inf)
    spreads = [
        (1 + information[:-1]) ** -0.5 * in_scores,
        np.full(scales, 0.2),
        np.full(target.scores, 0.5),
    ]
    spreads += [(100 + information) ** -0.5] * terms
    spreads += [(20 + information / max(target.regions, 1)) ** -0.5] * target.regions
    rough = np.concatenate([spread.ravel() for spread in spreads])
    # A large dispersion at first, as the groups' differences are not yet explained.
    start = [*scores_of(target, shares / shares.sum()).ravel(), -3.0, *target.log_scale_mean[1:]]
    return np.pad(start, (0, len(rough) - len(start))), rough


def _factor(target: Target, point: np.ndarray, gradient: np.ndarray, free: np.ndarray, size: int) -> Metric:
    """Factor the inverse Hessian, found by differences of gradients. One difference serves all regions."""
    regions, shared = target.regions, len(point) - target.regions * size

    def curvature(where: slice) -> np.ndarray:
        nudged = point.copy()
        nudged[where] += _NUDGE
        return (gradient - log_density(target, nudged)[1]) / _NUDGE

    columns = np.array([curvature(slice(k, k + 1)) * free * free[k] for k in range(shared)])
    held = np.flatnonzero(free == 0)
    columns[held, held] = 2 * regions * np.array([size, target.allowed.shape[1]])[: len(held)] + 4
    own = np.array([curvature(slice(shared + k, None, size))[shared:] for k in range(size)])
    blocks = _inverse_root(own.reshape(size, regions, size).transpose(1, 0, 2))
    crossed = columns[:, shared:].T.reshape(regions, size, shared)
    borders = -blocks @ (blocks.mT @ crossed)
    head = _inverse_root(columns[:, :shared] + np.tensordot(crossed, borders, axes=([0, 1], [0, 1])))
    return Metric(np.ones(len(point)), *map(np.ascontiguousarray, (head, blocks, borders)))


def _inverse_root(hessian: np.ndarray) -> np.ndarray:
    """The symmetric inverse square root, with flat and negative curvatures made positive."""
    values, vectors = np.linalg.eigh((hessian + hessian.mT) / 2)
    return (vectors / np.sqrt(np.maximum(np.abs(values), 0.003))[..., None, :]) @ vectors.mT
