"""A move of everything at once: a Hamiltonian trajectory on the smooth surface, then new shifts and tables.

The Metropolis test is on the exact posterior, so the surface's errors cost only refusals. The shifts and the
tables are drawn by importance sampling, whose mean weights estimate those errors without bias. With the
present state among the first candidates, the test is then exact (Andrieu, Doucet and Holenstein 2010).
"""

from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.jit import lane_kernel, lane_routine
from ei_bayes.numerics.lane_math import normal_pair
from ei_bayes.numerics.lanes import WIDTH, as_lanes, filled, total
from ei_bayes.sampling.greiner_quinn.laplace import COUNT, PEOPLE, block_of, redraw_shift
from ei_bayes.sampling.greiner_quinn.redraw import CHOSEN, KEPT, LOGIT, MEAN, Network, redraw_table
from ei_bayes.sampling.greiner_quinn.smooth import (
    FREE_LOGIT,
    Point,
    Surface,
    forget_peaks,
    log_density,
    log_table_sum,
    set_gradient,
)
from ei_bayes.sampling.greiner_quinn.state import LOG_MEAN, UNPOLLED

HOPELESS = 8.0
"""A trajectory whose energy changes by more, either way, is refused before any table is drawn."""


class Trajectory(NamedTuple):
    """Where a trajectory is, and space to work in."""

    point: Point
    gradient: Point
    momentum: Point
    speed: Point
    """Each coordinate's velocity per unit of momentum. Zero for the coefficients, which have ``root``."""
    root: np.ndarray
    """(term, logit, logit): a square root of the coefficients' inverse mass."""
    start: np.ndarray
    """The point and the gradient where the trajectory began."""
    heights: np.ndarray
    """The surface's log density at the point, and the estimate of its error. NaN until they are found."""
    shift: np.ndarray
    proposal: np.ndarray
    """Blocks that hold only the tables and the log means."""
    network: Network


@lane_routine
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@lane_routine
def _step(path: Trajectory, time: float, kick: bool) -> None:
    """Add the gradient to the momentum (a kick), or else the momentum to the point."""
    source, target = (path.gradient, path.momentum) if kick else (path.momentum, path.point)
    moving, moved, speed = as_lanes(source.flat), as_lanes(target.flat), as_lanes(path.speed.flat)
    for i in range(len(moved)):
        moved[i] += time * speed[i] * moving[i]
    root, (terms, logits) = path.root, target.coefficients.shape
    for term in range(terms):
        for i in range(logits):
            value = 0.0
            for j in range(logits):
                value += (root[term, j, i] if kick else root[term, i, j]) * source.coefficients[term, j]
            target.coefficients[term, i] += time * value


@lane_routine
def _kinetic_energy(path: Trajectory) -> float:
    momentum, lanes = as_lanes(path.momentum.flat), filled(0.0)
    for i in range(len(momentum)):
        lanes += momentum[i] * momentum[i]
    return 0.5 * total(lanes)


@lane_routine
def _leapfrog(path: Trajectory, surface: Surface, step: float, steps: int, stream: np.ndarray) -> float:
    """Follow a trajectory from a fresh momentum, and return the kinetic energy lost."""
    momentum = as_lanes(path.momentum.flat)
    for i in range(0, len(momentum), 2):
        momentum[i], momentum[min(i + 1, len(momentum) - 1)] = normal_pair(stream)
    before = _kinetic_energy(path)
    for taken in range(steps):
        _step(path, step if taken else step / 2, True)
        _step(path, step, False)
        if not set_gradient(surface, path.point, path.gradient, taken > 0):
            return -np.inf
    _step(path, step / 2, True)
    return before - _kinetic_energy(path)


@lane_routine
def _describe(network: Network, surface: Surface, blocks: np.ndarray, b: int, lane: int) -> None:
    """Put one unit in the network."""
    groups, free, vectors = network.groups, len(surface.precision), surface.saddles.vectors
    for c in range(free + 1):
        network.margins[groups + c] = vectors[b, COUNT, c, lane]
    for r in range(groups):
        network.margins[r] = vectors[b, PEOPLE, r, lane]
        for c in range(free + 1):
            cell = r * (free + 1) + c
            network.cells[MEAN, cell] = network.margins[r] * surface.saddles.rates[b, r, c, lane]
            network.cells[KEPT, cell] = blocks[b, UNPOLLED, cell, lane]
            if c < free:
                network.cells[LOGIT, cell] = surface.fields[b, FREE_LOGIT, r * free + c, lane]


@lane_routine
def _complete(
    path: Trajectory,
    surface: Surface,
    blocks: np.ndarray,
    with_kept: bool,
    stream: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Propose shifts and tables at the point last evaluated, and estimate the surface's error there."""
    fields, odds, design = as_lanes(surface.fields), as_lanes(surface.odds), as_lanes(surface.design)
    state, proposal, shift = as_lanes(blocks), as_lanes(path.proposal), as_lanes(path.shift)
    network, free, error = path.network, len(surface.precision), 0.0
    for b in range(len(blocks)):
        for c in range(free):
            shift[c] = state[b, LOG_MEAN, c] - state[b, LOG_MEAN, free] - fields[b, FREE_LOGIT, c]
        lanes = redraw_shift(
            block_of(surface.shifts, b), odds[b], surface.precision, shift, with_kept, stream
        )
        error += total((lanes - log_table_sum(surface, b)) * design[b, 0])
        for r in range(network.groups):
            for c in range(free):
                proposal[b, LOG_MEAN, r * (free + 1) + c] = fields[b, FREE_LOGIT, r * free + c] + shift[c]
        for lane in range(WIDTH):
            if surface.design[b, 0, lane]:
                _describe(network, surface, blocks, b, lane)
                error += redraw_table(network, with_kept, stream, rng)
            for cell in range(blocks.shape[2]):
                path.proposal[b, UNPOLLED, cell, lane] = network.cells[CHOSEN, cell]
    return error


@lane_routine
def _accept(path: Trajectory, blocks: np.ndarray) -> None:
    state, proposal = as_lanes(blocks), as_lanes(path.proposal)
    for b in range(len(blocks)):
        _copy(proposal[b, UNPOLLED], state[b, UNPOLLED])
        _copy(proposal[b, LOG_MEAN], state[b, LOG_MEAN])


@lane_routine
def _begin(
    path: Trajectory, surface: Surface, blocks: np.ndarray, stream: np.ndarray, rng: np.random.Generator
) -> bool:
    """Find the heights of the present state. False if no trajectory could have led to it."""
    forget_peaks(surface)
    if not set_gradient(surface, path.point, path.gradient, False):
        return False
    smooth, error = log_density(surface, path.point), _complete(path, surface, blocks, True, stream, rng)
    if not abs(error) < np.inf:
        return False
    path.heights[0], path.heights[1] = smooth, error
    _accept(path, blocks)
    return True


@lane_kernel
def travel(
    path: Trajectory,
    surface: Surface,
    blocks: np.ndarray,
    step_sizes: np.ndarray,
    steps: np.ndarray,
    gains: np.ndarray,
    stream: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Try a trajectory for each step size, moving the path's point and the blocks.

    A row of ``gains`` gets the log acceptance ratio on the surface, then the exact one, if they are found.
    """
    point, gradient, start = as_lanes(path.point.flat), as_lanes(path.gradient.flat), as_lanes(path.start)
    if np.isnan(path.heights[0]) and not _begin(path, surface, blocks, stream, rng):
        return
    for turn in range(len(steps)):
        smooth, error = path.heights[0], path.heights[1]
        _copy(point, start[0])
        _copy(gradient, start[1])
        lost = _leapfrog(path, surface, step_sizes[turn], steps[turn], stream)
        new_smooth = log_density(surface, path.point)
        gains[turn, 0] = gain = lost + new_smooth - smooth
        if abs(gain) < HOPELESS:
            new_error = _complete(path, surface, blocks, False, stream, rng)
            gains[turn, 1] = gain = gain + new_error - error
            if gain + rng.standard_exponential() > 0:
                path.heights[0], path.heights[1] = new_smooth, new_error
                _accept(path, blocks)
                continue
        _copy(start[0], point)
        _copy(start[1], gradient)
        forget_peaks(surface)
