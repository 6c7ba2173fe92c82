"""The probability of a unit's outcome counts, given its groups' counts and rates.

With ``x[r]`` people of group ``r``, ``n`` in all, and rates ``B[r]``, the outcome counts have

    mean        sum_r x[r] B[r]
    covariance  (1 + dispersion * n) * sum_r x[r] (diag(B[r]) - B[r] B[r]')

which is a sum of multinomials, one a group, with a design effect (Brown and Payne 1986). A single
multinomial would have the same mean, but would waste what the residuals say: the more loyal the groups,
the less the counts scatter.

The outcomes are taken one at a time. Each count is a Student t with 8 degrees of freedom, located and scaled
by its linear prediction from the counts before it, then rounded and clipped to the people who are left. The
last outcome takes the rest. So the probabilities of all possible counts add up to exactly one.

The kernels work on blocks of units, with the unit as the last axis, so that their inner loops vectorise.
"""

import math

import numpy as np

from ei_bayes.numerics.jit import reordered

BLOCK = 64
DEGREES = 8
"""The Student t's degrees of freedom. :func:`_tail_and_density` is the closed form for this value."""
_JITTER = 0.02  # Added to each variance, so that a count stays possible where its rate is zero.
_FAR = 1e9


@reordered
def _tail_and_density(t: float) -> tuple[float, float]:
    """P(T > |t|), in a form without cancellation, and the density at t."""
    root = 1 / math.sqrt(8 + t * t)
    sine, cosine2 = abs(t) * root, 8 * root * root
    gap = cosine2 / (1 + sine)
    tail = (gap * gap) * (gap * gap) * (16 + sine * (29 + sine * (20 + 5 * sine))) / 32
    return tail, 35 / 32 * (cosine2 * cosine2) * (cosine2 * cosine2) * root


@reordered
def _moments(rates: np.ndarray, people: np.ndarray, mean: np.ndarray, cov: np.ndarray) -> None:
    """Fill in the mean, and the lower triangle of the multinomials' covariance, for all outcomes but one."""
    groups, free, width = rates.shape
    for c in range(free):
        for i in range(width):
            mean[c, i] = 0.0
        for r in range(groups):
            for i in range(width):
                mean[c, i] += people[r, i] * rates[r, c, i]
        for d in range(c + 1):
            for i in range(width):
                cov[c, d, i] = mean[c, i] if c == d else 0.0
            for r in range(groups):
                for i in range(width):
                    cov[c, d, i] -= people[r, i] * rates[r, c, i] * rates[r, d, i]


@reordered
def _eliminate(plain: np.ndarray, effect: np.ndarray, cov: np.ndarray, slope: np.ndarray) -> None:
    """Gaussian elimination on ``plain * effect``, into ``cov``.

    ``slope[c, k]`` becomes outcome c's slope on outcome k's surprise, and ``slope[k, k]`` its precision.
    """
    free, _, width = cov.shape
    for c in range(free):
        for d in range(c + 1):
            for i in range(width):
                cov[c, d, i] = plain[c, d, i] * effect[i]
    for k in range(free):
        for i in range(width):
            slope[k, k, i] = 1 / (cov[k, k, i] + _JITTER)
        for c in range(k + 1, free):
            for i in range(width):
                slope[c, k, i] = cov[c, k, i] * slope[k, k, i]
            for d in range(k + 1, c + 1):
                for i in range(width):
                    cov[c, d, i] -= slope[c, k, i] * cov[d, k, i]


@reordered
def log_pmf(
    rates: np.ndarray,
    dispersion: float,
    pattern: np.ndarray,
    order: np.ndarray,
    group_counts: np.ndarray,
    outcome_counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each unit's log probability, and the gradients of their sum in ``rates`` and ``dispersion``.

    ``rates`` is (pattern, group, outcome), and unit ``i`` has ``rates[pattern[i]]``. Outcomes are taken in
    ``order``.
    """
    units, groups = group_counts.shape
    free, shared = len(order) - 1, len(rates) == 1
    blocks = -(-units // BLOCK)
    width = 8 * -(-units // (8 * blocks))
    logp, d_rates, d_dispersion = np.zeros(units + width), np.zeros(rates.shape), 0.0
    own, d_own = np.zeros((groups, free, width)), np.zeros((groups, free, width))
    people, counts = np.zeros((groups, width)), np.zeros((free, width))
    size, effect, left, chance = np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width)
    work = np.zeros(width)
    mean, d_mean = np.zeros((free, width)), np.zeros((free, width))
    cov, d_cov = np.zeros((free, free, width)), np.zeros((free, free, width))
    plain, slope = np.zeros((free, free, width)), np.zeros((free, free, width))

    for start in range(0, units, width):
        filled = min(width, units - start)
        for i in range(width):
            present = 1 if i < filled else 0  # The last block is padded with empty units.
            unit, total = start + i * present, 0.0
            for r in range(groups):
                people[r, i] = group_counts[unit, r] * present
                total += people[r, i]
            for c in range(free):
                counts[c, i] = outcome_counts[unit, order[c]] * present
            size[i], left[i], effect[i], chance[i] = total, total, 1 + dispersion * total, 1.0
            if start == 0 or not shared:
                for r in range(groups):
                    for c in range(free):
                        own[r, c, i] = rates[pattern[unit], r, order[c]]
        _moments(own, people, mean, plain)
        _eliminate(plain, effect, cov, slope)

        for k in range(free):
            for i in range(width):
                count, precision = counts[k, i], math.sqrt(slope[k, k, i])
                miss = count - mean[k, i]
                low = (miss - 0.5) * precision if count > 0 else -_FAR
                high = (miss + 0.5) * precision if count < left[i] else _FAR
                tail_low, density_low = _tail_and_density(low)
                tail_high, density_high = _tail_and_density(high)
                mass = abs(tail_low - tail_high) if low * high > 0 else 1 - tail_low - tail_high
                mass += 1e-100
                d_mean[k, i] = (density_low - density_high) * precision / mass
                d_cov[k, k, i] = (density_low * low - density_high * high) * slope[k, k, i] / (2 * mass)
                chance[i] *= mass
            for i in range(width):
                left[i] -= counts[k, i]
            for c in range(k + 1, free):
                for i in range(width):
                    mean[c, i] += slope[c, k, i] * (counts[k, i] - mean[k, i])
            for i in range(width):
                if k == free - 1 or chance[i] < 1e-200:
                    logp[start + i] += math.log(chance[i])
                    chance[i] = 1.0

        # Back through the elimination.
        for k in range(free - 1, -1, -1):
            for c in range(k + 1, free):
                for i in range(width):
                    d_cov[c, k, i] = 0.0
            for c in range(k + 1, free):
                for i in range(width):
                    work[i] = d_mean[c, i] * (counts[k, i] - mean[k, i])
                    d_mean[k, i] -= slope[c, k, i] * d_mean[c, i]
                for d in range(k + 1, c + 1):
                    for i in range(width):
                        work[i] -= d_cov[c, d, i] * cov[d, k, i]
                        d_cov[d, k, i] -= slope[c, k, i] * d_cov[c, d, i]
                for i in range(width):
                    d_cov[c, k, i] += work[i] * slope[k, k, i]
                    d_cov[k, k, i] -= work[i] * slope[k, k, i] * slope[c, k, i]
        for c in range(free):
            for d in range(c + 1):
                for i in range(width):
                    d_dispersion += d_cov[c, d, i] * plain[c, d, i] * size[i]

        # Back through the moments.
        for r in range(groups):
            for c in range(free):
                for i in range(width):
                    work[i] = d_cov[c, c, i] * (1 - own[r, c, i])
                for d in range(free):
                    row, column = max(c, d), min(c, d)
                    for i in range(width):
                        work[i] -= d_cov[row, column, i] * own[r, d, i]
                for i in range(width):
                    d_own[r, c, i] += people[r, i] * (d_mean[c, i] + effect[i] * work[i])
                if not shared or start + width >= units:
                    for i in range(width):
                        d_rates[pattern[min(start + i, units - 1)], r, order[c]] += d_own[r, c, i]
                        d_own[r, c, i] = 0.0
    return logp[:units], d_rates, d_dispersion


def draw_counts(
    rates: np.ndarray,
    dispersion: float,
    order: np.ndarray,
    group_counts: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw (unit, outcome) counts from :func:`log_pmf`'s distribution, given (unit, group, outcome) rates."""
    units, free = len(group_counts), len(order) - 1
    left = group_counts.sum(axis=1)
    mean, (plain, cov, slope) = np.empty((free, units)), np.zeros((3, free, free, units))
    own = np.ascontiguousarray(rates[:, :, order[:-1]].transpose(1, 2, 0))
    _moments(own, np.ascontiguousarray(group_counts.T, dtype=float), mean, plain)
    _eliminate(plain, 1 + dispersion * left, cov, slope)
    counts = np.empty((units, free + 1), dtype=np.int64)
    for k, outcome in enumerate(order[:-1]):
        latent = mean[k] + rng.standard_t(DEGREES, units) / np.sqrt(slope[k, k])
        counts[:, outcome] = np.clip(np.rint(latent), 0, left)
        left = left - counts[:, outcome]
        mean[k + 1 :] += slope[k + 1 :, k] * (counts[:, outcome] - mean[k])
    counts[:, order[-1]] = left
    return counts


@reordered
def total_log_pmf(
    rates: np.ndarray,
    dispersion: np.ndarray,
    pattern: np.ndarray,
    order: np.ndarray,
    group_counts: np.ndarray,
    outcome_counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """:func:`log_pmf` summed over the units, with scalars as the arrays that PyTensor passes."""
    logp, d_rates, d_dispersion = log_pmf(
        rates, dispersion.item(), pattern, order, group_counts, outcome_counts
    )
    return np.array(logp.sum()), d_rates, np.array(d_dispersion)
