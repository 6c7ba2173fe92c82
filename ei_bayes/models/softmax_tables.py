"""Tables with both of a unit's margins, from the softmax model's probabilities: drawn, or the nearest."""

import math

import numpy as np

from ei_bayes.data.margins import Margins
from ei_bayes.numerics.jit import kernel

_RAKINGS = 12
_REACH = 2048


def rates_given_margins(data: Margins, p: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw (unit, group, outcome) rates that agree with both margins, for a :class:`Family`'s ``complete``.

    ``p`` is each person's chance of each outcome, (group, outcome) or (unit, group, outcome). Only its odds
    ratios matter.
    """
    arrays = (np.broadcast_to(p, data.shape), data.group_counts, data.outcome_counts)
    return draw_rates(*(np.moveaxis(array, 0, -1).astype(float, order="C") for array in arrays), rng)


@kernel
def _draw_corner(a: float, b: float, c: float, d: float, odds: float, u: float, work: np.ndarray) -> float:
    """The u quantile of the change to a, in a two-by-two table [[a, b], [c, d]] with fixed margins and odds.

    The probabilities are summed outwards from the mode, which solves a quadratic.
    """
    lowest, highest = -min(a, d), min(b, c)
    linear, constant = odds * (b + c + 2) + a + d, odds * (b + 1) * (c + 1) - a * d
    root = 2 * constant / (linear + math.sqrt(max(linear * linear - 4 * (odds - 1) * constant, 0.0)))
    mode = min(max(np.floor(root), lowest), highest)
    a, b, c, d = a + mode, b - mode, c - mode, d + mode
    up = down = total = 1.0
    for step in range(_REACH):
        up *= odds * (b - step) * (c - step) / ((a + step + 1) * (d + step + 1))
        down *= (a - step) * (d - step) / (odds * (b + step + 1) * (c + step + 1))
        work[step, 0], work[step, 1] = up, down
        total += up + down
        if up + down < 1e-6 * total:
            break
    left = u * total - 1
    if left >= 0:
        for k in range(step + 1):
            if left < work[k, 0]:
                return mode + k + 1
            left -= work[k, 0] + work[k, 1]
            if left < 0:
                return mode - k - 1
    return mode


@kernel
def draw_rates(p: np.ndarray, people: np.ndarray, votes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each unit's (group, outcome) rates, given both margins: Fisher's noncentral hypergeometric.

    The arguments have the unit last and the result has it first. A table starts near its mode, from raking
    the probabilities to the margins, and then has Gibbs steps on two-by-two subtables, eight for each cell.
    With two groups and two outcomes one step is an exact draw.
    """
    groups, outcomes, units = p.shape
    rows, columns = np.ones((groups, units)), np.ones((outcomes, units))
    for _ in range(_RAKINGS if groups * outcomes > 4 else 0):
        _rescale(p, columns, people, rows)
        _rescale(p.transpose(1, 0, 2), rows, votes, columns)
    rates, table = np.empty((units, groups, outcomes)), np.empty((groups, outcomes))
    left, work = np.empty(outcomes), np.empty((_REACH, 2))
    row_pairs = _pairs(groups, rng)
    column_pairs = _pairs(outcomes, rng)
    turn, moves = 0, 2 * groups * outcomes if groups * outcomes > 4 else 1
    for unit in range(units):
        later = 0.0
        for c in range(outcomes):
            left[c] = votes[c, unit]
            later += left[c]
        for g in range(groups):
            wanted, room = people[g, unit], later
            for c in range(outcomes):
                room -= left[c]
                near = np.floor(rows[g, unit] * p[g, c, unit] * columns[c, unit] + rng.random())
                table[g, c] = min(max(near, wanted - room), wanted, left[c])
                wanted -= table[g, c]
                left[c] -= table[g, c]
            later -= people[g, unit]
        for _ in range(moves):
            g, h = row_pairs[turn % len(row_pairs)]
            c, d = column_pairs[(turn // len(row_pairs) + turn % len(row_pairs)) % len(column_pairs)]
            turn += 1
            if min(table[g, c], table[h, d]) + min(table[g, d], table[h, c]) > 0:
                odds = (p[g, c, unit] / p[g, d, unit]) * (p[h, d, unit] / p[h, c, unit])
                odds = min(odds, 1e40) if odds > 1e-40 else 1e-40
                corners = table[g, c], table[g, d], table[h, c], table[h, d]
                change = _draw_corner(*corners, odds, rng.random(), work)
                table[g, c] += change
                table[h, d] += change
                table[g, d] -= change
                table[h, c] -= change
        for g in range(groups):
            for c in range(outcomes):
                rates[unit, g, c] = table[g, c] / people[g, unit] if people[g, unit] else p[g, c, unit]
    return rates


@kernel
def _pairs(count: int, rng: np.random.Generator) -> np.ndarray:
    """Every pair of numbers below ``count``, in random order."""
    pairs, filled = np.empty((count * (count - 1) // 2, 2), dtype=np.int64), 0
    for first in range(count):
        for second in range(first):
            place = int(rng.random() * (filled + 1))
            pairs[filled, 0], pairs[filled, 1] = pairs[place, 0], pairs[place, 1]
            pairs[place, 0], pairs[place, 1] = first, second
            filled += 1
    return pairs


@kernel
def _rescale(p: np.ndarray, columns: np.ndarray, margin: np.ndarray, rows: np.ndarray) -> None:
    """Set ``rows`` so that rows[i] p[i, j] columns[j] adds up to the margin over j, in each unit."""
    for i in range(len(p)):
        rows[i, :] = 1e-100
        for j in range(len(columns)):
            p_row = p[i, j]
            for unit in range(p.shape[2]):
                rows[i, unit] += p_row[unit] * columns[j, unit]
        for unit in range(p.shape[2]):
            rows[i, unit] = margin[i, unit] / rows[i, unit]


@kernel
def nearest_tables(rates: np.ndarray, people: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """The (unit, group, outcome) counts with both margins, from (group, outcome, unit) rates that miss one.

    The rates are projected onto the margins by least squares. A cell that this makes negative is refilled
    from the largest cells of its row and its column, which moves the fewest people.
    """
    groups, outcomes, units = rates.shape
    cells = np.empty((units, groups, outcomes))
    for unit in range(units):
        table, squares = cells[unit], 0.0
        for g in range(groups):
            squares += people[g, unit] ** 2
        for c in range(outcomes):
            missing = votes[c, unit]
            for g in range(groups):
                missing -= people[g, unit] * rates[g, c, unit]
            for g in range(groups):
                table[g, c] = people[g, unit] * (rates[g, c, unit] + people[g, unit] * missing / squares)
        for g in range(groups):
            for c in range(outcomes):
                while table[g, c] < 0:
                    h, d = table[:, c].argmax(), table[g].argmax()
                    moved = min(-table[g, c], table[h, c], table[g, d])
                    if moved <= 0:  # only rounding error is left
                        table[g, c] = 0.0
                        break
                    table[g, c] += moved
                    table[h, d] += moved
                    table[g, d] -= moved
                    table[h, c] -= moved
    return cells
