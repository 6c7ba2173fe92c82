"""Gibbs updates of the population given the logits, which can be over-relaxed (Adler 1981).

A ``memory`` of 0 gives a fresh draw, and -1 a reflection to the other side of the conditional distribution.
The matrices are small, so plain loops beat calls to LAPACK.
"""

from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.jit import lane_inlined, lane_routine
from ei_bayes.numerics.lanes import as_lanes, filled, total
from ei_bayes.sampling.greiner_quinn.state import LOG_MEAN, Population, Prior, Units


class Sums(NamedTuple):
    """Sums over units of products of terms and logits, and space to work in."""

    gram: np.ndarray
    """(term, term)."""
    cross: np.ndarray
    """(term, logit)."""
    squares: np.ndarray
    """(logit, logit), the lower triangle."""
    partial: np.ndarray
    """(term + logit + 1, logit, lane)."""
    work: np.ndarray
    """(3, logit, logit)."""


@lane_routine
def add_up(sums: Sums, units: Units, with_squares: bool) -> None:
    """Fill in ``cross``, and ``squares`` if asked."""
    blocks, design, partial = as_lanes(units.blocks), as_lanes(units.design), as_lanes(sums.partial)
    (terms, logits), groups = sums.cross.shape, units.by_group.shape[1]
    free, own = logits // groups, partial[-1]
    for row in range(terms + logits * with_squares):
        for i in range(logits):
            partial[row, i] = filled(0.0)
    for b in range(len(blocks)):
        for r in range(groups):
            last = blocks[b, LOG_MEAN, r * (free + 1) + free]
            for i in range(r * free, (r + 1) * free):
                own[i] = logit = (blocks[b, LOG_MEAN, i + r] - last) * design[b, 0]
                for term in range(terms):
                    partial[term, i] += logit * design[b, term]
                for j in range((i + 1) * with_squares):
                    partial[terms + i, j] += logit * own[j]
    for i in range(logits):
        for term in range(terms):
            sums.cross[term, i] = total(partial[term, i])
        for j in range((i + 1) * with_squares):
            sums.squares[i, j] = total(partial[terms + i, j])


@lane_routine
def _cholesky(matrix: np.ndarray) -> None:
    for j in range(len(matrix)):
        inverse = 1.0
        for i in range(j, len(matrix)):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k]
            if i == j:
                inverse = 1 / np.sqrt(value)
            matrix[i, j] = value * inverse


@lane_routine
def update_coefficients(
    population: Population, prior: Prior, sums: Sums, memory: float, rng: np.random.Generator
) -> None:
    """Update each term's coefficients from their normal conditional distribution."""
    coefficients, precision, gram = population.coefficients, population.precision, sums.gram
    terms, logits = coefficients.shape
    factor, residual, step = sums.work[0], sums.work[1, 0], sums.work[2, 0]
    for term in range(terms):
        for i in range(logits):
            residual[i] = sums.cross[term, i]
            for other in range(terms):
                residual[i] -= gram[term, other] * coefficients[other, i]
            for j in range(i + 1):
                factor[i, j] = gram[term, term] * precision[i, j]
            factor[i, i] += prior.precision[term]
        _cholesky(factor)
        for i in range(logits):
            value = prior.precision[term] * (prior.mean[term, i] - coefficients[term, i])
            for j in range(logits):
                value += precision[i, j] * residual[j]
            for j in range(i):
                value -= factor[i, j] * step[j]
            step[i] = value / factor[i, i]
        for i in range(logits):
            step[i] = (1 - memory) * step[i] + _noise(memory, rng)
        for i in range(logits - 1, -1, -1):
            step[i] /= factor[i, i]
            coefficients[term, i] += step[i]
            for k in range(i):
                step[k] -= factor[i, k] * step[i]


@lane_routine
def _noise(memory: float, rng: np.random.Generator) -> float:
    return np.sqrt(1 - memory * memory) * rng.standard_normal() if memory > -1 else 0.0


@lane_routine
def _next_chi(old: float, degrees: float, memory: float, rng: np.random.Generator) -> float:
    """A Metropolis-Hastings step for a chi variable, proposed as if it were normal with variance one half."""
    centre = np.sqrt(degrees - 0.5)
    new = centre + memory * (old - centre) + np.sqrt(0.5) * _noise(memory, rng)
    hastings = (new - centre) ** 2 - (old - centre) ** 2
    gain = (degrees - 1) * np.log(abs(new) / old) - 0.5 * (new * new - old * old) + hastings
    return new if new > 0 and gain + rng.standard_exponential() > 0 else old


@lane_routine
def update_precision(
    population: Population, prior: Prior, sums: Sums, memory: float, rng: np.random.Generator
) -> None:
    """Update the precision from its Wishart conditional distribution, through Bartlett's decomposition.

    With ``U U'`` the scatter matrix, the Cholesky factor of ``U' precision U`` has independent entries: chi
    on the diagonal and standard normal below it.
    """
    coefficients, precision, gram = population.coefficients, population.precision, sums.gram
    terms, logits = coefficients.shape
    scatter, product, bartlett = sums.work[0], sums.work[1], sums.work[2]
    for i in range(logits):
        for j in range(i + 1):
            scatter[i, j] = sums.squares[i, j]
        scatter[i, i] += prior.psi
    half = product[0]
    for term in range(terms):
        for i in range(logits):
            half[i] = sums.cross[term, i]
            for other in range(terms):
                half[i] -= 0.5 * gram[term, other] * coefficients[other, i]
            for j in range(i + 1):
                scatter[i, j] -= coefficients[term, i] * half[j] + half[i] * coefficients[term, j]
    _cholesky(scatter)
    for i in range(logits):
        for j in range(i):
            scatter[j, i] = scatter[i, j]
    for i in range(logits):
        for j in range(logits):
            product[i, j] = _dot(scatter[i], precision[j], i, logits)
        for j in range(i + 1):
            bartlett[i, j] = _dot(scatter[j], product[i], j, logits)
    _cholesky(bartlett)
    for i in range(logits - 1, -1, -1):
        inverse = 1 / scatter[i, i]
        for j in range(logits):
            entry = 0.0
            if j == i:
                entry = _next_chi(bartlett[i, i], prior.nu + gram[0, 0] - i, memory, rng)
            elif j < i:
                entry = memory * bartlett[i, j] + _noise(memory, rng)
            product[i, j] = bartlett[j, i] = (entry - _dot(scatter[i], bartlett[j], i + 1, logits)) * inverse
    for i in range(logits):
        for j in range(i + 1):
            precision[i, j] = precision[j, i] = _dot(product[i], product[j], 0, logits)


@lane_inlined
def _dot(first: np.ndarray, second: np.ndarray, start: int, stop: int) -> float:
    value = 0.0
    for k in range(np.uint64(start), np.uint64(stop)):
        value += first[k] * second[k]
    return value
