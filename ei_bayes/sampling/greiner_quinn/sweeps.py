"""The order of the local moves. Each leaves the exact posterior invariant."""

from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.elementary import exp
from ei_bayes.numerics.jit import lane_kernel, lane_routine
from ei_bayes.numerics.lane_math import log_factorial
from ei_bayes.numerics.lanes import as_lanes, where
from ei_bayes.sampling.greiner_quinn.cycles import Forest, choose_cycles
from ei_bayes.sampling.greiner_quinn.gibbs import Sums, add_up, update_coefficients, update_precision
from ei_bayes.sampling.greiner_quinn.local import draw_momenta, move_log_means, move_tables
from ei_bayes.sampling.greiner_quinn.state import (
    LOG_FACTORIAL,
    LOG_MEAN,
    MEAN,
    PULL,
    UNPOLLED,
    Population,
    Prior,
    Units,
    expand,
    expand_pull,
    pull_on,
)
from ei_bayes.sampling.greiner_quinn.stretch import stretch

SWEEPS_PER_ROUND = 8


class Plan(NamedTuple):
    """How often each move is made. Warm-up settles it."""

    stretched: np.ndarray
    """The cells that are stretched."""
    stretch_every: int
    precision_every: int
    """Sweeps between stretches, and between updates of the precision."""


class Space(NamedTuple):
    """Scratch space."""

    cycles: np.ndarray
    work: np.ndarray
    slots: np.ndarray


@lane_routine
def _fill_caches(units: Units) -> None:
    blocks, by_group = as_lanes(units.blocks), as_lanes(units.by_group)
    outcomes = blocks.shape[2] // by_group.shape[1]
    for b in range(len(blocks)):
        for cell in range(blocks.shape[2]):
            present = by_group[b, cell // outcomes] > 0
            blocks[b, MEAN, cell] = where(present, exp(blocks[b, LOG_MEAN, cell]), 0.0)
            blocks[b, LOG_FACTORIAL, cell] = log_factorial(blocks[b, UNPOLLED, cell])


@lane_routine
def _sweep(
    units: Units, population: Population, space: Space, fresh: bool, carry: bool, stream: np.ndarray
) -> None:
    """Move every table, and with ``carry`` every log mean. A fresh sweep draws momenta."""
    blocks, design, work = as_lanes(units.blocks), as_lanes(units.design), as_lanes(space.work)
    moves = space.cycles.shape[1] if fresh else space.cycles.shape[1] - 1
    for b in range(len(blocks)):
        if fresh:
            draw_momenta(blocks[b], stream)
        for cell in range(blocks.shape[2]):
            work[PULL, cell] = pull_on(design[b], population.cell_pull, cell)
        move_tables(blocks[b], work, population.cell_precision, space.cycles[b], moves, carry)
        if carry:
            move_log_means(blocks[b], work, population.cell_precision)


@lane_kernel
def run(
    units: Units,
    population: Population,
    prior: Prior,
    sums: Sums,
    forest: Forest,
    space: Space,
    plan: Plan,
    rounds: int,
    everything: bool,
    stream: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Run some rounds, on ``everything`` or on the tables alone."""
    _fill_caches(units)
    expand(population)
    for sweep in range(rounds * SWEEPS_PER_ROUND):
        fresh = sweep % SWEEPS_PER_ROUND == 0
        if fresh:
            choose_cycles(space.cycles, forest, rng)
        _sweep(units, population, space, fresh, everything, stream)
        if not everything:
            continue
        memory, with_precision = -1.0 if sweep else 0.0, sweep % plan.precision_every == 0
        add_up(sums, units, with_precision)
        update_coefficients(population, prior, sums, memory, rng)
        if with_precision:
            update_precision(population, prior, sums, memory, rng)
            expand(population)
        else:
            expand_pull(population)
        if sweep % plan.stretch_every == 0:
            for cell in plan.stretched:
                stretch(units, population, prior, cell, space.slots, rng)
