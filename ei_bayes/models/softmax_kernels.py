"""The softmax model's probabilities, likelihood and E-step.

``coefficients`` is (group, outcome, term), with the intercept first. Data has the unit as its last
axis, so that the inner loops vectorise: ``design`` is (term, unit), ``people`` (group, unit) and ``votes``
(outcome, unit). Units are taken a block at a time, which keeps the work in the processor's cache.
"""

import numpy as np

from ei_bayes.data.margins import Margins
from ei_bayes.numerics.elementary import dot, exp, log
from ei_bayes.numerics.jit import kernel

_BLOCK = 256


def arrays_of(data: Margins, design: np.ndarray) -> tuple[np.ndarray, ...]:
    """The kernels' ``design``, ``people`` and ``votes``, from margins and their (unit, term) design."""
    by_unit = (np.column_stack([np.ones(len(design)), design]), data.group_counts, data.outcome_counts)
    return tuple(np.ascontiguousarray(array.T, dtype=float) for array in by_unit)


@kernel
def _normalise(weights: np.ndarray, total: np.ndarray) -> None:
    """Scale each unit's column of (outcome, unit) weights to add up to one. ``total`` is room to work in."""
    total[:] = 1e-300
    for c in range(len(weights)):
        for u in range(len(total)):
            total[u] += weights[c, u]
    for u in range(len(total)):
        total[u] = 1 / total[u]
    for c in range(len(weights)):
        for u in range(len(total)):
            weights[c, u] *= total[u]


@kernel
def probabilities(coefficients: np.ndarray, design: np.ndarray) -> np.ndarray:
    """The (group, outcome, unit) softmax of the coefficients times the design."""
    groups, outcomes, terms = coefficients.shape
    units = design.shape[1]
    p, peak, total = np.zeros((groups, outcomes, units)), np.empty(units), np.empty(units)
    for g in range(groups):
        if terms == 1:
            weights = np.exp(coefficients[g, :, 0] - coefficients[g, :, 0].max())
            for c in range(outcomes):
                p[g, c] = weights[c] / weights.sum()
            continue
        peak[:] = -np.inf
        for c in range(outcomes):
            for k in range(terms):
                coefficient = coefficients[g, c, k]
                for u in range(units):
                    p[g, c, u] += coefficient * design[k, u]
            for u in range(units):
                peak[u] = p[g, c, u] if p[g, c, u] > peak[u] else peak[u]
        for c in range(outcomes):
            for u in range(units):
                p[g, c, u] = exp(p[g, c, u] - peak[u])
        _normalise(p[g], total)
    return p


@kernel
def _block(array: np.ndarray, start: int) -> np.ndarray:
    """A contiguous copy of the block of units that begins at ``start``."""
    block = np.empty((len(array), min(_BLOCK, array.shape[1] - start)))
    for row in range(len(array)):
        source = array[row, start:]
        for u in range(block.shape[1]):
            block[row, u] = source[u]
    return block


@kernel
def expected_votes(p: np.ndarray, people: np.ndarray) -> np.ndarray:
    """The (outcome, unit) mean counts."""
    expected = np.full(p.shape[1:], 1e-300)
    for g in range(len(p)):
        for c in range(p.shape[1]):
            for u in range(p.shape[2]):
                expected[c, u] += people[g, u] * p[g, c, u]
    return expected


@kernel
def softmax_logp(
    coefficients: np.ndarray, design: np.ndarray, people: np.ndarray, votes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of votes times log expected votes (the log likelihood less a constant), and its gradient."""
    groups, outcomes, terms = coefficients.shape
    logp, gradient = 0.0, np.zeros(coefficients.shape)
    for start in range(0, design.shape[1], _BLOCK):
        z, n, m = _block(design, start), _block(people, start), _block(votes, start)
        p, units = probabilities(coefficients, z), z.shape[1]
        ratio, work, mean = expected_votes(p, n), np.empty(units), np.empty(units)
        for c in range(outcomes):
            for u in range(units):
                work[u] = log(ratio[c, u])
                ratio[c, u] = m[c, u] / ratio[c, u]
            logp += dot(work, m[c])
        for g in range(groups):
            mean[:] = 0.0
            for c in range(outcomes):
                for u in range(units):
                    mean[u] += p[g, c, u] * ratio[c, u]
            for c in range(outcomes):
                for u in range(units):
                    work[u] = n[g, u] * p[g, c, u] * (ratio[c, u] - mean[u])
                for k in range(terms):
                    gradient[g, c, k] += dot(work, z[k])
    return np.asarray(logp), gradient


@kernel
def conditional_rates(p: np.ndarray, people: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """The E-step: the chance of each outcome for one person of a group, given the unit's votes.

    The others' votes are taken as one multinomial, which makes it proportional to
    p[g, c] votes[c] / (expected[c] - p[g, c]). This is fastei's "mult" method.
    """
    groups, outcomes, units = p.shape
    expected, q, total = expected_votes(p, people), np.empty(p.shape), np.empty(units)
    for g in range(groups):
        for c in range(outcomes):
            for u in range(units):
                q[g, c, u] = p[g, c, u] * votes[c, u] / (abs(expected[c, u] - p[g, c, u]) + 1e-200)
        _normalise(q[g], total)
    return q


@kernel
def expectations(
    coefficients: np.ndarray, design: np.ndarray, people: np.ndarray, votes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The expected (group, outcome) counts, and the M-step's gradient and information.

    The information is (group, outcome, term, outcome, term). Without covariates the M-step needs neither, and
    they are left at zero.
    """
    groups, outcomes, terms = coefficients.shape
    cells, gradient = np.zeros((groups, outcomes)), np.zeros(coefficients.shape)
    information = np.zeros((groups, outcomes, terms, outcomes, terms))
    for start in range(0, design.shape[1], _BLOCK):
        z, n, w = _block(design, start), _block(people, start), weights[start : start + _BLOCK]
        p, units = probabilities(coefficients, z), z.shape[1]
        q, work, scaled = conditional_rates(p, n, _block(votes, start)), np.empty(units), np.empty(units)
        for g in range(groups):
            size = n[g] * w
            for c in range(outcomes):
                cells[g, c] += dot(size, q[g, c])
                if terms == 1:
                    continue
                for u in range(units):
                    work[u] = size[u] * (q[g, c, u] - p[g, c, u])
                for k in range(terms):
                    gradient[g, c, k] += dot(work, z[k])
                    for d in range(c):
                        for u in range(units):
                            scaled[u] = size[u] * p[g, c, u] * p[g, d, u] * z[k, u]
                        for j in range(terms):
                            pair = dot(scaled, z[j])
                            information[g, c, k, d, j] -= pair
                            information[g, d, k, c, j] -= pair
                            information[g, c, k, c, j] += pair
                            information[g, d, k, d, j] += pair
    return cells, gradient, information
