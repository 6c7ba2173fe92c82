"""Each unit's table of people by group and outcome, given its margins and its odds ratios.

Iterative proportional fitting finds the one table with those margins and odds ratios. A table of whole people
is then drawn around it. Arrays here have the unit as their last axis, so that inner loops vectorise.
"""

import math

import numpy as np

from ei_bayes.numerics.jit import reordered

_BLOCK = 128
_MAX_SWEEPS = 300
_TINY = 1e-100


@reordered
def _rescale(
    weights: np.ndarray, other: np.ndarray, margin: np.ndarray, own: np.ndarray, sums: np.ndarray, bold: bool
) -> float:
    """Set one row's or column's factor ``own`` to meet its margin. Returns the people by which it missed."""
    width, missed = len(own), 0.0
    for i in range(width):
        sums[i] = _TINY
    for k in range(len(other)):
        for i in range(width):
            sums[i] += weights[k, i] * other[k, i]
    for i in range(width):
        missed += abs(own[i] * sums[i] - margin[i])
        exact = margin[i] / sums[i]
        # Over-relaxation. Overshooting by at most a factor of two keeps each step a descent step.
        own[i] = exact * math.sqrt(min(max(exact / (own[i] + _TINY), 0.25), 4.0)) if bold else exact
    return missed


@reordered
def _fit_block(
    table: np.ndarray, flipped: np.ndarray, rows: np.ndarray, columns: np.ndarray, tolerance: float
) -> None:
    """Scale (group, outcome, unit) weights in place to the margins. ``flipped`` is work space."""
    groups, outcomes, width = table.shape
    by_row, by_column, sums = np.ones((groups, width)), np.ones((outcomes, width)), np.empty(width)
    for r in range(groups):
        for c in range(outcomes):
            for i in range(width):
                flipped[c, r, i] = table[r, c, i]
    allowed, done = tolerance * rows.sum(), False
    for sweep in range(_MAX_SWEEPS):
        last = done or sweep == _MAX_SWEEPS - 1
        missed, bold = 0.0, sweep > 1 and not last
        for r in range(groups):
            missed += _rescale(table[r], by_column, rows[r], by_row[r], sums, bold)
        for c in range(outcomes):
            missed += _rescale(flipped[c], by_row, columns[c], by_column[c], sums, bold)
        if last:
            break
        done = missed < allowed
    for r in range(groups):
        for c in range(outcomes):
            for i in range(width):
                table[r, c, i] *= by_row[r, i] * by_column[c, i]


@reordered
def _scatter(mean: float, variance: float, low: float, high: float, normal: float, uniform: float) -> float:
    """A whole number in [low, high] with about this mean and variance.

    The distance to the nearer end is multiplied by a squared normal of mean one, which is close to a gamma
    variable and keeps the mean of a nearly empty cell. Rounding up or down at random supplies the rest.
    """
    mean = min(max(mean, low), high)
    near, far = min(mean - low, high - mean), max(mean - low, high - mean)
    rounding = near * (1 - near) if near < 0.8 else 1 / 6
    wanted = min(max(variance - rounding, 0.0), 0.5 * near * (far - 1 + near if far < 2 else far))
    kept = math.sqrt(1 - min(max(wanted, 0.0) / (2 * near * near + _TINY), 1.0))
    root = math.sqrt(kept) + math.sqrt(1 - kept) * normal
    value = low + near * root * root if mean - low <= high - mean else high - near * root * root
    return min(max(np.floor(value + uniform), low), high)


@reordered
def _draw_block(
    table: np.ndarray, rows: np.ndarray, columns: np.ndarray, effect: np.ndarray, noise: np.ndarray
) -> None:
    """Replace expected tables by whole ones, cell by cell. ``columns`` is used up.

    A group takes from what is left of each outcome as binomials would, given that they add up to the group's
    count, with their variance multiplied by ``effect``. The last group and outcome take the rest.
    """
    groups, outcomes, width = table.shape
    mean, variance = np.empty((outcomes, width)), np.empty((outcomes, width))
    below = np.zeros((groups, outcomes, width))
    gap, spread, room, left = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    for r in range(groups - 2, -1, -1):
        for c in range(outcomes):
            for i in range(width):
                below[r, c, i] = below[r + 1, c, i] + table[r + 1, c, i]
    for r in range(groups - 1):
        for i in range(width):
            gap[i], left[i], spread[i], room[i] = rows[r, i], rows[r, i], 0.0, 0.0
        for c in range(outcomes):
            for i in range(width):
                share = table[r, c, i] / (table[r, c, i] + below[r, c, i] + _TINY)
                mean[c, i] = columns[c, i] * share
                variance[c, i] = columns[c, i] * share * (1 - share)
            for i in range(width):
                gap[i] -= mean[c, i]
                spread[i] += variance[c, i]
                room[i] += columns[c, i]
        for c in range(outcomes - 1):
            for i in range(width):
                room[i] -= columns[c, i]
            for i in range(width):
                part = min(variance[c, i] / max(spread[i], 1e-9), 1.0)
                table[r, c, i] = _scatter(
                    mean[c, i] + part * gap[i],
                    effect[i] * variance[c, i] * (1 - part),
                    max(left[i] - room[i], 0.0),
                    min(left[i], columns[c, i]),
                    noise[0, r, c, i],
                    noise[1, r, c, i],
                )
            for i in range(width):
                left[i] -= table[r, c, i]
                columns[c, i] -= table[r, c, i]
            for i in range(width):
                gap[i] -= table[r, c, i] - mean[c, i]
                spread[i] -= variance[c, i]
        for i in range(width):
            table[r, outcomes - 1, i] = left[i]
            columns[outcomes - 1, i] -= left[i]
    for c in range(outcomes):
        for i in range(width):
            table[groups - 1, c, i] = columns[c, i]


@reordered
def _tables(
    weights: np.ndarray,
    pattern: np.ndarray,
    group_counts: np.ndarray,
    outcome_counts: np.ndarray,
    group_order: np.ndarray,
    outcome_order: np.ndarray,
    dispersion: float,
    tolerance: float,
    rng: np.random.Generator | None,
) -> np.ndarray:
    """Fit each block of units and, given a generator, draw whole tables around the fit."""
    (units, groups), outcomes = group_counts.shape, len(outcome_order)
    blocks = -(-units // _BLOCK)
    width = 8 * -(-units // (8 * blocks))
    cells = np.empty((units, groups, outcomes))
    table, flipped = np.empty((groups, outcomes, width)), np.empty((outcomes, groups, width))
    rows, columns, effect = np.empty((groups, width)), np.empty((outcomes, width)), np.empty(width)
    noise = np.empty((2, groups - 1, outcomes - 1, width))
    for start in range(0, units, width):
        for i in range(width):
            unit = min(start + i, units - 1)
            effect[i] = 1.0
            for c in range(outcomes):
                columns[c, i] = outcome_counts[unit, outcome_order[c]]
                effect[i] += dispersion * columns[c, i]
            for r in range(groups):
                rows[r, i] = group_counts[unit, group_order[r]]
                for c in range(outcomes):
                    table[r, c, i] = weights[pattern[unit], group_order[r], outcome_order[c]]
        _fit_block(table, flipped, rows, columns, tolerance)
        if rng is not None:
            normal, uniform = noise[0].ravel(), noise[1].ravel()
            for k in range(len(normal)):
                normal[k], uniform[k] = rng.standard_normal(), rng.random()
            _draw_block(table, rows, columns, effect, noise)
        for i in range(min(width, units - start)):
            for r in range(groups):
                for c in range(outcomes):
                    cells[start + i, group_order[r], outcome_order[c]] = table[r, c, i]
    return cells


@reordered
def expected_tables(
    weights: np.ndarray,
    pattern: np.ndarray,
    group_counts: np.ndarray,
    outcome_counts: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """The (unit, group, outcome) tables with the units' margins and the odds ratios of ``weights[pattern]``.

    Their margins miss by at most ``tolerance`` of the people.
    """
    groups, outcomes = np.arange(weights.shape[1]), np.arange(weights.shape[2])
    return _tables(weights, pattern, group_counts, outcome_counts, groups, outcomes, 0.0, tolerance, None)


class UnitTables:
    """Draws whole tables for some margins. Unit ``i`` takes the odds ratios of ``weights[pattern[i]]``.

    Cells that are not ``allowed`` stay empty wherever the margins let them.
    """

    def __init__(
        self, group_counts: np.ndarray, outcome_counts: np.ndarray, pattern: np.ndarray, allowed: np.ndarray
    ) -> None:
        self.margins = (pattern, np.array(group_counts), np.array(outcome_counts))
        # By size, so that the order of the user's columns does not matter.
        self.orders = (np.argsort(group_counts.sum(axis=0)), np.argsort(outcome_counts.sum(axis=0)))
        self.allowed, self.people = allowed, group_counts.sum(axis=0)[:, None]
        self.unit_people = np.maximum(group_counts, 1.0)[:, :, None]

    def draw(self, weights: np.ndarray, dispersion: float, rng: np.random.Generator) -> np.ndarray:
        """Tables with exact margins, and ``1 + dispersion * people`` times the multinomial variance."""
        cells = _tables((weights + 1e-12) * self.allowed, *self.margins, *self.orders, dispersion, 1e-3, rng)
        if not self.allowed.all():
            clear_cells(cells, self.allowed)
        return cells

    def draw_overall(self, weights: np.ndarray, dispersion: float, rng: np.random.Generator) -> np.ndarray:
        """The (group, outcome) rates over all units of such tables."""
        return self.draw(weights, dispersion, rng).sum(axis=0) / self.people

    def draw_rates(self, weights: np.ndarray, dispersion: float, rng: np.random.Generator) -> np.ndarray:
        """The (unit, group, outcome) rates of such tables. They are zero for an absent group."""
        cells = self.draw(weights, dispersion, rng)
        cells /= self.unit_people
        return cells


@reordered
def _reroute(table: np.ndarray, allowed: np.ndarray, group: int, outcome: int) -> bool:
    """Move people out of one cell along a cycle that keeps the margins and adds only to allowed cells."""
    groups, outcomes = table.shape
    # Breadth first. Each outcome reached notes the group that gains it, and each group the outcome it loses.
    gainer, lost = np.full(outcomes, -1), np.full(groups, -1)
    lost[group], queue = outcome, [group]
    while queue and gainer[outcome] < 0:
        r = queue.pop(0)
        for c in range(outcomes):
            if allowed[r, c] and gainer[c] < 0:
                gainer[c] = r
                for other in range(groups):
                    if lost[other] < 0 and table[other, c] > 0:
                        lost[other] = c
                        queue.append(other)
    if gainer[outcome] < 0:
        return False
    cycle = [outcome]
    while gainer[cycle[-1]] != group:
        cycle.append(lost[gainer[cycle[-1]]])
    moved = min([table[gainer[c], lost[gainer[c]]] for c in cycle])
    for c in cycle:
        table[gainer[c], c] += moved
        table[gainer[c], lost[gainer[c]]] -= moved
    return True


@reordered
def clear_cells(cells: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Empty the cells that are not ``allowed``, in place. Marks the units whose margins rule that out."""
    stuck = np.zeros(len(cells), dtype=np.bool_)
    for unit, table in enumerate(cells):
        for r in range(allowed.shape[0]):
            for c in range(allowed.shape[1]):
                while not allowed[r, c] and table[r, c] > 0 and not stuck[unit]:
                    stuck[unit] = not _reroute(table, allowed, r, c)
    return stuck
