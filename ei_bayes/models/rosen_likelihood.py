"""The Rosen model's probability of a unit's outcome counts, with the unit's rates integrated out.

It is a sum over all tables with those column totals, estimated by importance sampling. Each table is drawn
cell by cell under one of the posterior draws, and serves every draw through the balance heuristic (Veach and
Guibas 1995). So the estimate is unbiased for the probability, and its error changes smoothly between draws.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count

import numpy as np

from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError
from ei_bayes.numerics.elementary import exp, lgamma_digamma, log_gamma_draw
from ei_bayes.numerics.jit import kernel, reordered

_FIRST_TABLES, _MOST_TABLES = 400_000, 4_000_000  # in all, but from 1,000 to 40,000 a unit
_AIM_ERROR, _MAX_ERROR = 0.03, 0.35


def marginal_log_likelihood(
    data: Margins, alpha_of: Callable[[int], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """The (draw, unit) log probabilities. ``alpha_of(unit)`` is that unit's (draw, group, outcome) alpha."""
    units = len(data.units)
    first, most = np.clip([_FIRST_TABLES // units, _MOST_TABLES // units], 1_000, 40_000).tolist()
    shares = data.group_shares

    def estimate(unit: int, generator: np.random.Generator) -> tuple[np.ndarray, float]:
        alpha, counts = alpha_of(unit), data.outcome_counts[unit]
        # The group with the most freedom, and the largest outcome, come last and take what is left.
        freedom = shares[unit] ** 2 / (1 + alpha.sum(axis=2).mean(axis=0))
        rows, columns = np.argsort(freedom)[(freedom == 0).sum() :], np.argsort(counts)
        ordered = np.ascontiguousarray(alpha[:, rows[:, None], columns].transpose(1, 2, 0))
        problem = ordered, shares[unit, rows], counts[columns]
        values, error = _estimate(*problem, first, generator)
        if error > _AIM_ERROR and most > first:
            return _estimate(*problem, min(most, int(1.3 * first * (error / _AIM_ERROR) ** 2)), generator)
        return values, error

    with ThreadPoolExecutor(cpu_count()) as threads:
        values, errors = zip(*threads.map(estimate, range(units), rng.spawn(units)), strict=True)
    if not np.mean(errors) <= _MAX_ERROR:
        raise InputError(
            f"The Rosen log likelihood of a {data.shape[1]} x {data.shape[2]} table is too noisy "
            f"here (Monte Carlo error {np.mean(errors):.2f} a unit). Merge small groups and outcomes."
        )
    return np.column_stack(values)


@kernel
def _log_multichoose(shape: float, count: float) -> float:
    """log Gamma(shape + count) / (Gamma(shape) count!), of which Dirichlet-multinomials are made."""
    if count == 0:
        return 0.0
    return lgamma_digamma(shape + count)[0] - lgamma_digamma(shape)[0] - lgamma_digamma(count + 1.0)[0]


@kernel
def _corner(
    row: int, column: int, total: int, shapes: tuple[float, float, float, float], rng: np.random.Generator
) -> tuple[int, float]:
    """Draw the first cell of a 2x2 table with these margins, and give its log probability.

    The aim is a density in proportion to each cell to the power of its shape less one. The draw is
    beta-binomial over the feasible range, with that mode and a little less than that curvature in the logit.
    """
    low = max(0, row + column - total)
    room = min(row, column) - low
    if room == 0:
        return low, 0.0
    up, far_up = (shapes[0], shapes[3]) if low == 0 else (shapes[3], shapes[0])
    down, far_down = (shapes[1], shapes[2]) if row <= column else (shapes[2], shapes[1])
    slack_up = (abs(total - row - column) + 0.5 * far_up + 0.5) / (room + 0.5 * (up + down))
    slack_down = (abs(row - column) + 0.5 * far_down + 0.5) / (room + 0.5 * (up + down))
    s = up / (up + down)
    for _ in range(4):
        slope = (far_up - 1.0) / (slack_up + s) - (far_down - 1.0) / (slack_down + 1.0 - s)
        bend = (
            max(far_up - 1.0, 0.0) / (slack_up + s) ** 2
            + max(far_down - 1.0, 0.0) / (slack_down + 1 - s) ** 2
        )
        # The mode solves up / s - down / (1 - s) + slope = 0, with the slope linear in s.
        p, q = up + max(slope, 0.0) * s + bend * s * s * (1 - s), down + bend * s * (1 - s) ** 2
        q += max(-slope, 0.0) * (1 - s)
        s = min(max(p / (p + q), 1e-9), 1 - 1e-9)
    weight = 0.85 * (up * (1 - s) / s + down * s / (1 - s) + bend * s * (1 - s))
    p, q = weight * s, weight * (1 - s)
    above = rng.binomial(room, 1.0 / (1.0 + exp(log_gamma_draw(q, rng) - log_gamma_draw(p, rng))))
    chance = _log_multichoose(p, above) + _log_multichoose(q, room - above) - _log_multichoose(p + q, room)
    return low + above, chance


@kernel
def _table(
    alpha: np.ndarray, shares: np.ndarray, counts: np.ndarray, table: np.ndarray, rng: np.random.Generator
) -> float:
    """Draw a table with these outcome counts, and return its log importance weight.

    Each cell sees the later outcomes as one, and the later groups as one with their mean and variance.
    """
    groups, outcomes = alpha.shape
    left, totals, weight = counts.copy(), alpha.sum(axis=1), 0.0
    for r in range(groups):
        total, others = left.sum(), shares[r + 1 :].sum()
        row = rng.binomial(total, shares[r] / (shares[r] + others)) if r < groups - 1 else total
        weight -= _log_multichoose(totals[r], row)
        for c in range(outcomes):
            cell = left[c] if r == groups - 1 else row
            if r < groups - 1 and c < outcomes - 1:
                mean, later, variance = 0.0, 0.0, 0.0
                for k in range(r + 1, groups):
                    part, rate = shares[k] / others, alpha[k, c] / totals[k]
                    mean += part * rate
                    later += part * alpha[k, c + 1 :].sum() / totals[k]
                    variance += part * part * rate * (1.0 - rate) / (totals[k] + 1.0)
                size = max(mean * (1.0 - mean) / max(variance, 1e-300) - 1.0, 1e-6)
                shapes = alpha[r, c], alpha[r, c + 1 :].sum(), size * mean, size * later
                cell, chance = _corner(row, left[c], total, shapes, rng)
                weight -= chance
            total, row = total - left[c], row - cell
            left[c] -= cell
            table[r, c] = cell
            weight += _log_multichoose(alpha[r, c], cell)
    return weight


@reordered
def _shares_of_mixture(densities: np.ndarray, own: float) -> float:
    """Turn log densities into densities relative to ``own``, and return their mean."""
    total = 0.0
    for s in range(len(densities)):
        densities[s] = exp(densities[s] - own)
        total += densities[s]
    return total / len(densities)


@kernel
def _estimate(
    alpha: np.ndarray, shares: np.ndarray, counts: np.ndarray, tables: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """A unit's log probability under each of the (group, outcome, draw) alphas, and its standard error."""
    groups, outcomes, draws = alpha.shape
    constants, densities = np.zeros(draws), np.empty(draws)
    for r in range(groups):
        totals = alpha[r].sum(axis=0)
        for s in range(draws):
            constants[s] += lgamma_digamma(totals[s])[0]
        for c in range(outcomes):
            for s in range(draws):
                constants[s] -= lgamma_digamma(alpha[r, c, s])[0]
    table, logs = np.empty((groups, outcomes)), np.empty(outcomes)
    sums, squares, scale = np.zeros(draws), np.zeros(draws), -np.inf
    order = rng.permutation(draws)
    for m in range(tables):
        own = order[m % draws]
        weight = _table(alpha[:, :, own].copy(), shares, counts, table, rng)
        for s in range(draws):
            densities[s] = constants[s]
        for r in range(groups):
            for c in range(outcomes):
                logs[c] = log_gamma_draw(alpha[r, c, own] + table[r, c], rng)
            top, total = logs.max(), 0.0
            for c in range(outcomes):
                total += exp(logs[c] - top)
            for c in range(outcomes):
                log_rate = logs[c] - top - math.log(total)
                for s in range(draws):
                    densities[s] += alpha[r, c, s] * log_rate
        if weight > scale:
            sums *= exp(scale - weight)
            squares *= exp(2 * (scale - weight))
            scale = weight
        factor = exp(weight - scale) / _shares_of_mixture(densities, densities[own])
        for s in range(draws):
            sums[s] += factor * densities[s]
            squares[s] += (factor * densities[s]) ** 2
    error = np.sqrt(np.maximum(squares / sums**2 - 1.0 / tables, 0.0)).mean()
    return np.log(sums / tables) + scale, error
