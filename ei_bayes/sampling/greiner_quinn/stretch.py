"""A partly non-centred update of one cell's prior mean and spread, with the tables fixed.

Where a count is small, its log mean says far more of the population than the count does, so Gibbs updates
crawl. Given the other cells, the log mean's prior is normal with some centre and precision ``P``. Taking the
count ``T`` as a normal observation ``log T`` of precision ``T`` gives it an approximate posterior. This move
shifts the centre, rescales ``P``, and keeps each log mean's standard score in that approximate posterior
(Papaspiliopoulos, Roberts and Sköld 2007). Proposals are over-relaxed Newton steps.
"""

import numpy as np

from ei_bayes.numerics.elementary import exp, log
from ei_bayes.numerics.jit import lane_routine
from ei_bayes.numerics.lanes import as_lanes, filled, sqrt, total, where
from ei_bayes.sampling.greiner_quinn.state import (
    LOG_MEAN,
    MEAN,
    POLLED,
    UNPOLLED,
    Population,
    Prior,
    Units,
    expand,
    prior_slope,
    pull_on,
)

CENTRE, GAP, SCORE, NEW_LOG_MEAN, NEW_MEAN = range(5)
SLOTS = 5
_MEMORY = -0.8

type Newton = tuple[float, float, float, float, float, float]


@lane_routine
def _evaluate(
    units: Units, cell: int, slots: np.ndarray, shift: float, precision: float, prior: tuple[float, ...]
) -> Newton:
    """The log density, and its Newton step in the shift and log precision, with the curvature's factor.

    ``prior`` holds the log prior's slope and curvature in the shift, and its gamma shape and rate in ``P``.
    """
    blocks, design = as_lanes(units.blocks), as_lanes(units.design)
    density = by_shift = by_scale = shift_shift = shift_scale = scale_scale = filled(0.0)
    for b in range(len(blocks)):
        count, weight = blocks[b, UNPOLLED, cell] + blocks[b, POLLED, cell], design[b, 0]
        variance = 1 / (precision + count)
        free, pinned = precision * variance, count * variance
        drawn, noise = pinned * (slots[b, GAP] - shift), slots[b, SCORE] * sqrt(variance)
        residual = drawn + noise
        slots[b, NEW_LOG_MEAN] = log_mean = slots[b, CENTRE] + shift + residual
        slots[b, NEW_MEAN] = mean = where(blocks[b, MEAN, cell] > 0, exp(log_mean), 0.0)
        # The residual's first and second derivatives in the log precision.
        spread = 0 - free * (drawn + 0.5 * noise)
        bend = pinned * spread + free * free * (drawn + 0.25 * noise)
        force = precision * residual
        net, moved = count - mean - force, log_mean - blocks[b, LOG_MEAN, cell]
        density += weight * (
            count * moved - (mean - blocks[b, MEAN, cell]) - 0.5 * (force * residual - log(free))
        )
        by_shift += weight * (net * free + force)
        by_scale += weight * (net * spread - 0.5 * (force * residual - pinned))
        shift_shift += weight * (mean * free * free + precision * pinned * pinned)
        shift_scale += weight * (mean * free * spread - pinned * (net * free + force + precision * spread))
        curved = (mean + precision) * spread * spread + force * (2 * spread + 0.5 * residual)
        scale_scale += weight * (curved - net * bend + 0.5 * free * pinned)
    slope, curvature, shape, rate = prior
    log_prior = (slope - 0.5 * curvature * shift) * shift + shape * np.log(precision) - rate * precision
    first = np.sqrt(total(shift_shift) + curvature + 0.5)
    cross = total(shift_scale) / first
    second = np.sqrt(max(total(scale_scale) + rate * precision - cross * cross, shape))
    along_first = (total(by_shift) + slope - curvature * shift) / first
    along_second = (total(by_scale) + shape - rate * precision - cross * along_first) / second
    return total(density) + log_prior, along_first, along_second, first, cross, second


@lane_routine
def _log_proposal(at: Newton, shift: float, scale: float) -> float:
    _, along_first, along_second, first, cross, second = at
    miss = (first * shift + cross * scale - (1 - _MEMORY) * along_first) ** 2
    miss += (second * scale - (1 - _MEMORY) * along_second) ** 2
    return np.log(first * second) - 0.5 * miss / (1 - _MEMORY**2)


@lane_routine
def stretch(
    units: Units, population: Population, prior: Prior, cell: int, slots: np.ndarray, rng: np.random.Generator
) -> None:
    """Update one cell's prior mean and conditional precision together with its log means."""
    blocks, design, slots = as_lanes(units.blocks), as_lanes(units.design), as_lanes(slots)
    mu, cell_precision = population.coefficients[0], population.cell_precision
    logits, free, precision = len(mu), len(mu) // units.by_group.shape[1], cell_precision[cell, cell]
    for b in range(len(blocks)):
        count, log_mean = blocks[b, UNPOLLED, cell] + blocks[b, POLLED, cell], blocks[b, LOG_MEAN, cell]
        pull = pull_on(design[b], population.cell_pull, cell)
        residual = prior_slope(blocks[b], pull, cell_precision, cell) * (1 / precision)
        slots[b, CENTRE] = log_mean - residual
        slots[b, GAP] = gap = log(count + 0.01) - (log_mean - residual)
        slots[b, SCORE] = (residual - count * gap / (precision + count)) * sqrt(precision + count)

    # Raising a row's last cell lowers all of the row's logits.
    row, column = divmod(cell, free + 1)
    start, stop, sign = (cell - row, cell - row + 1, 1) if column < free else (row * free, cell - row, -1)
    slope = length = 0.0
    for i in range(start, stop):
        slope -= sign * prior.precision[0] * (mu[i] - prior.mean[0, i])
    for i in range(logits):
        length += (cell_precision[cell, i + i // free] / precision) ** 2
    own = (slope, prior.precision[0] * (stop - start), (prior.nu + logits - 1) / 2, prior.psi * length / 2)

    here = _evaluate(units, cell, slots, 0.0, precision, own)
    _, along_first, along_second, first, cross, second = here
    noise = np.sqrt(1 - _MEMORY**2)
    scale = ((1 - _MEMORY) * along_second + noise * rng.standard_normal()) / second
    shift = ((1 - _MEMORY) * along_first + noise * rng.standard_normal() - cross * scale) / first
    there = _evaluate(units, cell, slots, shift, precision * np.exp(scale), own)
    hastings = _log_proposal(there, -shift, -scale) - _log_proposal(here, shift, scale)
    if not there[0] - here[0] + hastings + rng.standard_exponential() > 0:
        return
    for b in range(len(blocks)):
        blocks[b, LOG_MEAN, cell], blocks[b, MEAN, cell] = slots[b, NEW_LOG_MEAN], slots[b, NEW_MEAN]
    for i in range(start, stop):
        mu[i] += sign * shift
    growth = np.expm1(scale) / precision
    for r in range(logits // free):
        for i in range(r * free, (r + 1) * free):
            for s in range(logits // free):
                for j in range(s * free, (s + 1) * free):
                    population.precision[i, j] += growth * (
                        cell_precision[cell, i + r] * cell_precision[cell, j + s]
                    )
    expand(population)
