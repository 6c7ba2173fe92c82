"""Moves of each unit's rates, with the Dirichlet parameters fixed.

The state is ``logs``, the (block, group, outcome, lane) log rates. Rates themselves would underflow, since an
outcome that a group shuns has a Dirichlet parameter near zero.
"""

import math

import numpy as np

from ei_bayes.numerics.elementary import exp, log, log_gamma_draw
from ei_bayes.numerics.jit import inlined, kernel
from ei_bayes.sampling.rosen.blocks import LANES, Units

_SWEEPS = 2
_TINY = 1e-140  # a move along the plane neither starts from nor reaches a smaller cell


@kernel
def across_planes(logs: np.ndarray, alpha: np.ndarray, units: Units, rng: np.random.Generator) -> None:
    """A Gibbs step: split each outcome's count among the groups, then draw the rates from their Dirichlet."""
    _, groups, outcomes, _ = logs.shape
    shares, counts = units.shares, units.counts
    shape, weights, rest = np.empty((groups, outcomes)), np.empty(groups), np.empty(groups)
    for unit in range(units.size):
        b, u = unit // LANES, unit % LANES
        pattern = min(b, len(alpha) - 1)
        for c in range(outcomes):
            total = 0.0
            for r in range(groups - 1, -1, -1):
                weights[r] = shares[b, r, u] * exp(logs[b, r, c, u])
                total += weights[r]
                rest[r] = total
            left = int(counts[b, c, u])
            for r in range(groups):
                taken = 0
                if left > 0 and weights[r] > 0.0:
                    taken = left if weights[r] >= rest[r] else rng.binomial(left, weights[r] / rest[r])
                left -= taken
                shape[r, c] = alpha[pattern, r, c, u] + taken
        for r in range(groups):
            for c in range(outcomes):
                logs[b, r, c, u] = log_gamma_draw(shape[r, c], rng)
    for b in range(len(logs)):
        normalise(logs[b])


@kernel
def normalise(logs: np.ndarray) -> None:
    """Shift a block's logs so that each group's rates add up to one."""
    groups, outcomes, _ = logs.shape
    top, total = np.empty(LANES), np.empty(LANES)
    for r in range(groups):
        top[:], total[:] = -np.inf, 0.0
        for c in range(outcomes):
            for u in range(LANES):
                top[u] = max(top[u], logs[r, c, u])
        for c in range(outcomes):
            for u in range(LANES):
                total[u] += exp(logs[r, c, u] - top[u])
        for u in range(LANES):
            top[u] += log(total[u])
        for c in range(outcomes):
            for u in range(LANES):
                logs[r, c, u] -= top[u]


@kernel
def _other(weights: np.ndarray, skip: int, rng: np.random.Generator) -> int:
    """An index other than ``skip``, with probability in proportion to its weight."""
    weights[skip] = 0.0
    left, chosen = rng.random() * weights.sum(), (skip + 1) % len(weights)
    for i in range(len(weights)):
        if weights[i] > 0.0 and left >= 0.0:
            left, chosen = left - weights[i], i
    return chosen


@inlined
def _spread(a: float, d: float, alpha_a: float, alpha_d: float, room: float) -> float:
    """About the variance that two cells which rise together give the logit. The move leaves it as it is."""
    closeness = room / (room + 2.0 * abs(a - d))
    near, far = (alpha_a, alpha_d) if a <= d else (alpha_d, alpha_a)
    shape = near + max(far - 1.0, 0.0) * closeness * closeness
    return (shape + 0.7) / (shape * shape)


@kernel
def _exchange(corner: np.ndarray, noise: np.ndarray) -> None:
    """One Metropolis move in every lane. Rows of ``corner``: four cells, their logs, and their alphas.

    Cells 0 and 3 rise as cells 1 and 2 fall. The proposal is a symmetric step in the logit of the position
    within the feasible range, whose Jacobian is the product of the distances to the two ends.
    """
    for u in range(LANES):
        a, b, c, d = corner[0, u], corner[1, u], corner[2, u], corner[3, u]
        up, down = min(a, d), min(b, c)
        room = up + down
        variance = _spread(a, d, corner[8, u], corner[11, u], room)
        variance += _spread(b, c, corner[9, u], corner[10, u], room)
        side = noise[u] - 0.5
        odds = exp(min(math.sqrt(variance), 50.0) * (3.6 * side + math.copysign(0.9, side)))
        scale = room / (up * odds + down)
        new_up, new_down = up * odds * scale, down * scale
        a2, d2, b2, c2 = a - up + new_up, d - up + new_up, b - down + new_down, c - down + new_down
        gain_a, gain_b = log(a2) - corner[4, u], log(b2) - corner[5, u]
        gain_c, gain_d = log(c2) - corner[6, u], log(d2) - corner[7, u]
        ratio = (corner[8, u] - 1.0) * gain_a + (corner[9, u] - 1.0) * gain_b
        ratio += (corner[10, u] - 1.0) * gain_c + (corner[11, u] - 1.0) * gain_d
        ratio += (gain_a if a <= d else gain_d) + (gain_b if b <= c else gain_c)
        accept = (noise[LANES + u] < exp(ratio)) & (min(min(up, down), min(new_up, new_down)) > _TINY)
        corner[0, u], corner[4, u] = (a2, gain_a) if accept else (a, 0.0)
        corner[1, u], corner[5, u] = (b2, gain_b) if accept else (b, 0.0)
        corner[2, u], corner[6, u] = (c2, gain_c) if accept else (c, 0.0)
        corner[3, u], corner[7, u] = (d2, gain_d) if accept else (d, 0.0)


@kernel
def along_planes(logs: np.ndarray, alpha: np.ndarray, units: Units, rng: np.random.Generator) -> None:
    """Metropolis moves that keep each unit's outcome shares, and so its likelihood.

    Each moves people around the four corners of a rectangle in the table. Every cell is a corner in turn. The
    opposite corner is drawn so that the other three tend to be large, judging by alpha and the data alone.
    """
    blocks, groups, outcomes, _ = logs.shape
    cells, log_shares = np.empty((groups, outcomes, LANES)), np.empty((groups, LANES))
    corner, noise = np.empty((12, LANES)), np.empty(2 * LANES)
    typical, by_group, by_outcome = np.empty((groups, outcomes)), np.empty(groups), np.empty(outcomes)
    for b in range(blocks):
        block, shape, shares = logs[b], alpha[min(b, len(alpha) - 1)], units.shares[b]
        for r in range(groups):
            per_alpha = shares[r].sum() / shape[r, :, 0].sum()
            for u in range(LANES):
                log_shares[r, u] = log(shares[r, u])
            for c in range(outcomes):
                typical[r, c] = per_alpha * shape[r, c, 0]
                for u in range(LANES):
                    cells[r, c, u] = shares[r, u] * exp(block[r, c, u])
        for move in range(_SWEEPS * groups * outcomes):
            r1, c1 = move // outcomes % groups, move % outcomes
            for r in range(groups):
                by_group[r] = typical[r, c1]
            r2 = _other(by_group, r1, rng)
            for c in range(outcomes):
                by_outcome[c] = min(typical[r1, c], typical[r2, c])
            c2 = _other(by_outcome, c1, rng)
            for i in range(4):
                r, c = (r1 if i < 2 else r2), (c2 if i % 2 else c1)
                for u in range(LANES):
                    corner[i, u] = cells[r, c, u]
                    corner[4 + i, u] = block[r, c, u] + log_shares[r, u]
                    corner[8 + i, u] = shape[r, c, u]
            for u in range(2 * LANES):
                noise[u] = rng.random()
            _exchange(corner, noise)
            for i in range(4):
                r, c = (r1 if i < 2 else r2), (c2 if i % 2 else c1)
                for u in range(LANES):
                    cells[r, c, u] = corner[i, u]
                    block[r, c, u] += corner[4 + i, u]
