"""Moves of each unit's rates, with the Dirichlet parameters fixed."""

import numpy as np

from ei_bayes.numerics.elementary import exp, log
from ei_bayes.numerics.jit import lane_inlined, lane_kernel, lane_routine
from ei_bayes.numerics.lane_math import maximum, minimum, normal_pair
from ei_bayes.numerics.lanes import WIDTH, Lanes, absolute, as_lanes, filled, sqrt, total, uniform, where
from ei_bayes.sampling.rosen.blocks import Space, State, Units

_SWEEPS = 2
_TINY = 1e-140  # a move along the plane neither starts from nor reaches a smaller cell


@lane_routine
def log_gamma_draws(shape: Lanes, stream: np.ndarray) -> Lanes:
    """The logs of Gamma(shape) draws (Marsaglia and Tsang 2000), without underflow."""
    centre = where(shape < 1, shape + 1, shape) - 1 / 3
    scale, found, waiting = 1 / sqrt(9 * centre), filled(0.0), filled(1.0)
    while total(waiting) > 0:
        normal = normal_pair(stream)[0]
        root = maximum(1 + scale * normal, 0.0)
        cube = root * root * root
        log_cube = log(cube)
        refused = log(uniform(stream)) > 0.5 * normal * normal + centre * (1 - cube + log_cube)
        found, waiting = where(waiting > 0, log_cube, found), where(refused, waiting, 0.0)
    return log(centre) + found + where(shape < 1, log(uniform(stream)) / shape, 0.0)


@lane_routine
def normalise(logs: np.ndarray) -> None:
    """Shift a block's logs so that each group's rates add up to one."""
    groups, outcomes = logs.shape
    for r in range(groups):
        top, rates = filled(-np.inf), filled(0.0)
        for c in range(outcomes):
            top = maximum(top, logs[r, c])
        for c in range(outcomes):
            rates += exp(logs[r, c] - top)
        top += log(rates)
        for c in range(outcomes):
            logs[r, c] -= top


@lane_kernel
def across_planes(
    state: State, units: Units, space: Space, stream: np.ndarray, rng: np.random.Generator
) -> None:
    """A Gibbs step: split each outcome's count among the groups, then draw the rates from their Dirichlet."""
    logs, alpha, shares = as_lanes(state.logs), as_lanes(state.alpha), as_lanes(units.shares)
    blocks, groups, outcomes = logs.shape
    chance, taken = space.by_cell[0], space.by_cell[1]
    for b in range(blocks):
        for c in range(outcomes):
            rest = filled(0.0)
            for r in range(groups - 1, -1, -1):
                weight = shares[b, r] * exp(logs[b, r, c])
                rest += weight
                as_lanes(chance)[r, c] = where(weight > 0, weight / rest, 0.0)
            for lane in range(WIDTH):
                left = int(units.counts[b, c, lane])
                for r in range(groups):
                    people = left if chance[r, c, lane] >= 1 else rng.binomial(left, chance[r, c, lane])
                    taken[r, c, lane], left = people, left - people
            for r in range(groups):
                shape = alpha[min(b, len(alpha) - 1), r, c] + as_lanes(taken)[r, c]
                logs[b, r, c] = log_gamma_draws(shape, stream)
        normalise(logs[b])


@lane_routine
def _other(chances: np.ndarray, skip: int, rng: np.random.Generator) -> int:
    """An index other than ``skip``, with probability in proportion to its entry."""
    chances[skip] = 0.0
    left, chosen = rng.random() * chances.sum(), (skip + 1) % len(chances)
    for i in range(len(chances)):
        if chances[i] > 0.0 and left >= 0.0:
            left, chosen = left - chances[i], i
    return chosen


@lane_inlined
def _spread(a: Lanes, d: Lanes, alpha_a: Lanes, alpha_d: Lanes, room: Lanes) -> Lanes:
    """About the variance that two cells which rise together give the logit. The move leaves it as it is."""
    closeness = room / (room + 2.0 * absolute(a - d))
    near, far = where(a <= d, alpha_a, alpha_d), where(a <= d, alpha_d, alpha_a)
    shape = near + maximum(far - 1.0, 0.0) * closeness * closeness
    return (shape + 0.7) / (shape * shape)


@lane_routine
def _exchange(
    cells: np.ndarray, logs: np.ndarray, alpha: np.ndarray, corners: tuple, stream: np.ndarray
) -> None:
    """One Metropolis move of the cells' shares of the unit, and of their logs.

    Corners a and d rise as b and c fall. The proposal is a symmetric step in the logit of the position within
    the feasible range, whose Jacobian is the product of the distances to the two ends.
    """
    a, b, c, d = corners
    up, down = minimum(cells[a], cells[d]), minimum(cells[b], cells[c])
    room = up + down
    variance = _spread(cells[a], cells[d], alpha[a], alpha[d], room)
    variance += _spread(cells[b], cells[c], alpha[b], alpha[c], room)
    side = uniform(stream) - 0.5
    odds = exp(minimum(sqrt(variance), 50.0) * (3.6 * side + where(side < 0, -0.9, 0.9)))
    scale = room / (up * odds + down)
    new_up, new_down = up * odds * scale, down * scale
    new_a, new_d = cells[a] - up + new_up, cells[d] - up + new_up
    new_b, new_c = cells[b] - down + new_down, cells[c] - down + new_down
    gain_a, gain_b = log(new_a) - logs[a], log(new_b) - logs[b]
    gain_c, gain_d = log(new_c) - logs[c], log(new_d) - logs[d]
    ratio = (alpha[a] - 1.0) * gain_a + (alpha[b] - 1.0) * gain_b
    ratio += (alpha[c] - 1.0) * gain_c + (alpha[d] - 1.0) * gain_d
    ratio += where(cells[a] <= cells[d], gain_a, gain_d) + where(cells[b] <= cells[c], gain_b, gain_c)
    accept = (uniform(stream) < exp(ratio)) & (minimum(minimum(up, down), minimum(new_up, new_down)) > _TINY)
    cells[a], logs[a] = where(accept, new_a, cells[a]), logs[a] + where(accept, gain_a, 0.0)
    cells[b], logs[b] = where(accept, new_b, cells[b]), logs[b] + where(accept, gain_b, 0.0)
    cells[c], logs[c] = where(accept, new_c, cells[c]), logs[c] + where(accept, gain_c, 0.0)
    cells[d], logs[d] = where(accept, new_d, cells[d]), logs[d] + where(accept, gain_d, 0.0)


@lane_kernel
def along_planes(
    state: State, units: Units, space: Space, stream: np.ndarray, rng: np.random.Generator
) -> None:
    """Metropolis moves that keep each unit's outcome shares, and so its likelihood.

    Each moves people around the four corners of a rectangle in the table. Every cell is a corner in turn. The
    opposite corner is drawn so that the other three tend to be large, judging by alpha and the data alone.
    """
    logs, alphas, shares = as_lanes(state.logs), as_lanes(state.alpha), as_lanes(units.shares)
    blocks, groups, outcomes = logs.shape
    cells, log_cells, typical = as_lanes(space.by_cell[0]), as_lanes(space.by_cell[1]), space.typical
    by_group, by_outcome = space.chances[:groups], space.chances[:outcomes]
    for b in range(blocks):
        alpha = alphas[min(b, len(alphas) - 1)]
        for r in range(groups):
            log_share, concentration = log(shares[b, r]), filled(0.0)
            for c in range(outcomes):
                cells[r, c], log_cells[r, c] = shares[b, r] * exp(logs[b, r, c]), log_share + logs[b, r, c]
                concentration += alpha[r, c]
            for c in range(outcomes):
                typical[r, c] = total(shares[b, r] / concentration * alpha[r, c])
        for move in range(_SWEEPS * groups * outcomes):
            r1, c1 = move // outcomes % groups, move % outcomes
            for r in range(groups):
                by_group[r] = typical[r, c1]
            r2 = _other(by_group, r1, rng)
            for c in range(outcomes):
                by_outcome[c] = min(typical[r1, c], typical[r2, c])
            c2 = _other(by_outcome, c1, rng)
            _exchange(cells, log_cells, alpha, ((r1, c1), (r1, c2), (r2, c1), (r2, c2)), stream)
        for r in range(groups):
            log_share = log(shares[b, r])
            for c in range(outcomes):
                logs[b, r, c] = log_cells[r, c] - log_share
