"""Updates of one block's tables and logits, given the population.

Both keep their momentum from sweep to sweep, and pay for uphill moves from a store of energy with an
exponential distribution (Creutz 1983), which replaces Metropolis's fresh uniform. A refused move reverses its
momentum. With the reflections in :mod:`.gibbs`, shifts of all the units together then travel, not diffuse.
"""

import numpy as np

from ei_bayes.numerics.elementary import exp, log
from ei_bayes.numerics.jit import lane_inlined, lane_routine
from ei_bayes.numerics.lane_math import log_factorial, minimum, normal_pair
from ei_bayes.numerics.lanes import Lanes, filled, floor, sqrt, uniform, where
from ei_bayes.sampling.greiner_quinn.state import (
    CHANGE,
    ENERGY,
    FRACTION,
    LOG_FACTORIAL,
    LOG_MEAN,
    MEAN,
    MOMENTUM,
    NEW_FACTORIAL,
    POLLED,
    PULL,
    RATIO,
    SHIFT,
    STEP,
    UNPOLLED,
    prior_slope,
)

_STRIDE = 1.0
"""A table's typical step, in standard deviations."""
_ANGLE = 1.3


@lane_routine
def draw_momenta(block: np.ndarray, stream: np.ndarray) -> None:
    """Draw every cell's momenta, fraction of a person and energy."""
    cells = block.shape[1]
    for cell in range(cells):
        signed = uniform(stream) - 0.5
        block[STEP, cell], block[FRACTION, cell] = 2 * signed + where(signed < 0, -0.5, 0.5), uniform(stream)
        block[ENERGY, cell] = 0 - log(uniform(stream))
    for cell in range(0, cells, 2):
        block[MOMENTUM, cell], block[MOMENTUM, min(cell + 1, cells - 1)] = normal_pair(stream)


@lane_inlined
def _carried(block: np.ndarray, cell_precision: np.ndarray, cell: int, change: Lanes) -> Lanes:
    """The factor by which a cell's mean follows a change of its count. The opposite change undoes it."""
    cushioned = block[UNPOLLED, cell] + block[POLLED, cell] + (cell_precision[cell, cell] + 0.5)
    return (cushioned + change) / cushioned


@lane_inlined
def _cycle_gain(block: np.ndarray, work: np.ndarray, cell_precision: np.ndarray, cycle: np.ndarray) -> Lanes:
    """The gain in log density from the CHANGE of each count and the SHIFT of each log mean in a cycle."""
    gain = filled(0.0)
    for place in range(cycle[0]):
        cell, change, shift = cycle[1 + place], work[CHANGE, place], work[SHIFT, place]
        unpolled = block[UNPOLLED, cell] + change
        work[NEW_FACTORIAL, place] = factorial = log_factorial(unpolled)
        slope = prior_slope(block, work[PULL, cell], cell_precision, cell)
        slope += 0.5 * cell_precision[cell, cell] * shift
        for earlier in range(place):
            slope += cell_precision[cell, cycle[1 + earlier]] * work[SHIFT, earlier]
        gain += (
            change * block[LOG_MEAN, cell]
            + (unpolled + block[POLLED, cell] - slope) * shift
            - block[MEAN, cell] * (work[RATIO, place] - 1)
            - (factorial - block[LOG_FACTORIAL, cell])
        )
        gain = where(unpolled < 0, -np.inf, gain)
    return gain


@lane_inlined
def _take_cycle(block: np.ndarray, work: np.ndarray, cycle: np.ndarray, accept: Lanes) -> None:
    """Make the move that :func:`_cycle_gain` weighed, in the accepted lanes."""
    for place in range(cycle[0]):
        cell = cycle[1 + place]
        block[UNPOLLED, cell] += where(accept, work[CHANGE, place], 0.0)
        block[LOG_MEAN, cell] += where(accept, work[SHIFT, place], 0.0)
        block[MEAN, cell] *= where(accept, work[RATIO, place], 1.0)
        block[LOG_FACTORIAL, cell] = where(accept, work[NEW_FACTORIAL, place], block[LOG_FACTORIAL, cell])


@lane_inlined
def _room(block: np.ndarray, cycle: np.ndarray, side: int) -> Lanes:
    """The smallest count among a cycle's gaining (side 0) or losing (side 1) cells."""
    least = block[UNPOLLED, cycle[1 + side]]
    for place in range(side + 2, cycle[0], 2):
        count = block[UNPOLLED, cycle[1 + place]]
        least = minimum(count, least)
    return least


@lane_routine
def move_tables(
    block: np.ndarray,
    work: np.ndarray,
    cell_precision: np.ndarray,
    cycles: np.ndarray,
    moves: int,
    carry: bool,
) -> None:
    """Step each table around each cycle.

    Counts vary by factors, so a step multiplies the ratio of the room behind to the room ahead. A fraction of
    a person makes that position continuous, and a cushion at each end lets small counts move by whole people.

    With ``carry`` the log means follow the counts, so a table can jump across its whole marginal range and
    not only across the multinomial's. The shift does not depend on the log means, so its Jacobian is one.
    """
    for move in range(moves):
        cycle, cell = cycles[move], cycles[move, 1]
        fraction, cushion = block[FRACTION, cell], 0.1 + 0.5 * cell_precision[cell, cell]
        factor = exp(block[STEP, cell] * (_STRIDE / np.sqrt(0.25 + cell_precision[cell, cell])))
        behind = _room(block, cycle, 0) + fraction + cushion
        ahead = _room(block, cycle, 1) - fraction + (1 + cushion)
        shrink = (behind + ahead) / (behind * factor + ahead)
        position = fraction + ahead * (1 - shrink)
        step = floor(position)
        for place in range(cycle[0]):
            change = step if place % 2 == 0 else 0 - step
            ratio = _carried(block, cell_precision, cycle[1 + place], change) if carry else filled(1.0)
            work[CHANGE, place], work[RATIO, place], work[SHIFT, place] = change, ratio, log(ratio)
        jacobian = log(factor * shrink * shrink)
        energy = block[ENERGY, cell] + _cycle_gain(block, work, cell_precision, cycle) + jacobian
        _take_cycle(block, work, cycle, energy > 0)
        block[ENERGY, cell] = where(energy > 0, energy, block[ENERGY, cell])
        block[FRACTION, cell] = where(energy > 0, position - step, fraction)
        block[STEP, cell] *= where(energy > 0, 1.0, -1.0)


@lane_routine
def move_log_means(block: np.ndarray, work: np.ndarray, cell_precision: np.ndarray) -> None:
    """Take a leapfrog step in each log mean. For a normal density it is an exact rotation by ``_ANGLE``."""
    kick, drift, cells = np.tan(_ANGLE / 2), np.sin(_ANGLE), len(cell_precision)
    for cell in range(cells):
        curvature, mean, momentum = cell_precision[cell, cell], block[MEAN, cell], block[MOMENTUM, cell]
        count = block[UNPOLLED, cell] + block[POLLED, cell]
        scale = 1 / sqrt(count + curvature + 0.5)
        force = count - prior_slope(block, work[PULL, cell], cell_precision, cell)
        midway = momentum + kick * scale * (force - mean)
        shift = drift * scale * midway
        new_mean = mean * exp(shift)
        new_momentum = midway + kick * scale * (force - curvature * shift - new_mean)
        gain = (force - 0.5 * curvature * shift) * shift - (new_mean - mean)
        left = block[ENERGY, cell] + gain - 0.5 * (new_momentum * new_momentum - momentum * momentum)
        block[ENERGY, cell] = where(left > 0, left, block[ENERGY, cell])
        block[LOG_MEAN, cell] += where(left > 0, shift, 0.0)
        block[MEAN, cell] = where(left > 0, new_mean, mean)
        block[MOMENTUM, cell] = where(left > 0, new_momentum, 0 - momentum)
