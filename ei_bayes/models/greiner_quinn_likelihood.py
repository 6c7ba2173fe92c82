"""The Greiner-Quinn probability of a unit's outcome counts, with its table and its logits integrated out.

Given the rates, the counts are a sum of multinomials. For any tilt ``s`` their probability is

    (2 pi)^-k  int  prod_r (sum_c rate[r, c] exp(s[c] + i u[c]))^n[r]  exp(-(s + i u) . y)  du

over ``k`` angles, and at the saddlepoint the integrand hardly oscillates. That Fourier integral and the one
over the logits are estimated together, without bias, by importance sampling on randomly shifted Sobol points.

The logits are written as a part common to all groups, which is the first group's, and the others' differences
from it. The counts say little of the differences, which are drawn from a Laplace approximation. They pin the
common part to a thin, curved ridge, which is found afresh at each point. Lanes hold draws of the parameters.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from ei_bayes.numerics.elementary import exp, log
from ei_bayes.numerics.jit import lane_inlined, lane_kernel, lane_routine
from ei_bayes.numerics.lane_math import (
    all_below,
    angle_of,
    backward,
    cholesky,
    clip,
    cos_sin,
    forward,
    shortening,
)
from ei_bayes.numerics.lanes import (
    WIDTH,
    Lanes,
    absolute,
    as_lanes,
    filled,
    floor,
    new_stream,
    pack,
    sqrt,
    uniform,
    where,
    zeros,
)

# Rows of the vectors, and the square matrices, that the kernels work in.
MEAN, MODE, POINT, STEP, PULL, SLOPE, OFFSET, ODDS, RATE, ROW, SCALE, EXPECTED = range(12)
SPREAD, FACTOR, WHITENED = range(3)


class _Unit(NamedTuple):
    """One unit's data, or with a leading axis several units'."""

    people: np.ndarray
    """By group, without those polled."""
    counts: np.ndarray
    """By outcome, without those polled."""
    poll: np.ndarray
    all_people: np.ndarray
    all_counts: np.ndarray


def _units(people: np.ndarray, counts: np.ndarray, poll: np.ndarray) -> _Unit:
    parts = people - poll.sum(axis=2), counts - poll.sum(axis=1), poll, people, counts
    return _Unit(*(np.array(part, dtype=float, order="C") for part in parts))


def log_likelihood(
    coefficients: np.ndarray,
    sigma: np.ndarray,
    design: np.ndarray,
    people: np.ndarray,
    counts: np.ndarray,
    poll: np.ndarray,
    points: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The (draw, unit) log probability of the outcome counts, given the poll.

    ``coefficients`` is (draw, term, logit) and ``design`` (unit, term); ``points`` is a power of two.
    """
    (units, groups, outcomes), logits = poll.shape, sigma.shape[1]
    differences = np.eye(groups)
    differences[1:, 0] = -1
    basis = np.kron(differences, np.eye(outcomes - 1))
    nodes = qmc.Sobol(logits + outcomes - 1, rng=rng).random(points)
    space = zeros(EXPECTED + 1, (groups + 1) * outcomes), zeros(3, logits, logits), new_stream(rng)
    design = np.ascontiguousarray(design)
    polled = poll.any(axis=(1, 2))
    everyone = _units(people, counts, poll)
    poll_alone = _units(poll[polled].sum(axis=2), poll[polled].sum(axis=1), poll[polled])
    found = np.empty((len(sigma), units))
    for start in range(0, len(sigma), WIDTH):
        chosen = slice(start, start + WIDTH)
        precision = np.linalg.inv(basis @ sigma[chosen] @ basis.T)
        parameters = pack(coefficients[chosen] @ basis.T)[0], pack(precision)[0]
        joint, given = zeros(units), zeros(int(polled.sum()))
        _integrate(joint, *parameters, design, everyone, nodes, *space)
        _integrate(given, *parameters, design[polled], poll_alone, nodes, *space)
        joint[polled] -= given
        constant = 0.5 * np.linalg.slogdet(precision)[1] - 0.5 * logits * math.log(2 * math.pi)
        found[chosen] = joint.T[: len(precision)] + np.outer(constant, ~polled)
    return found


@lane_routine
def _set_odds(work: np.ndarray, logits: np.ndarray, groups: int, free: int) -> None:
    for r in range(groups):
        for c in range(free):
            work[ODDS, r * (free + 1) + c] = exp(logits[c] + logits[r * free + c] if r else logits[c])
        work[ODDS, r * (free + 1) + free] = filled(1.0)
    for c in range(free + 1):
        work[SCALE, c] = filled(1.0)


@lane_routine
def _moments(work: np.ndarray, spread: np.ndarray, people: np.ndarray, outcomes: int) -> None:
    """From ODDS with columns times SCALE: each ROW's sum, the RATEs, and the counts' mean and covariance."""
    for r in range(len(people)):
        row = filled(0.0)
        for c in range(outcomes):
            row += work[ODDS, r * outcomes + c] * work[SCALE, c]
        work[ROW, r], inverse = row, 1 / row
        for c in range(outcomes):
            work[RATE, r * outcomes + c] = work[ODDS, r * outcomes + c] * work[SCALE, c] * inverse
    for c in range(outcomes):
        expected = filled(0.0)
        for r in range(len(people)):
            expected += people[r] * work[RATE, r * outcomes + c]
        work[EXPECTED, c] = expected
        for d in range(c + 1 if c < outcomes - 1 else 0):
            value = expected if c == d else filled(0.0)
            for r in range(len(people)):
                value -= people[r] * work[RATE, r * outcomes + c] * work[RATE, r * outcomes + d]
            spread[c, d] = value


@lane_routine
def _laplace(work: np.ndarray, squares: np.ndarray, precision: np.ndarray, unit: _Unit) -> None:
    """Find the MODE of the logits by Fisher scoring, and the FACTOR of the information there."""
    people, counts, poll = unit[:3]
    (groups, outcomes), logits = poll.shape, len(precision)
    free, spread, factor, step = outcomes - 1, squares[SPREAD], squares[FACTOR], work[STEP]
    for i in range(logits):
        work[MODE, i] = work[MEAN, i]
    for _ in range(40):
        _set_odds(work, work[MODE], groups, free)
        _moments(work, spread, people, outcomes)
        cholesky(spread, free)
        for c in range(free):
            work[SLOPE, c] = counts[c] - work[EXPECTED, c]
        forward(spread, work[SLOPE], free)
        for i in range(logits):
            step[i] = filled(0.0)
            for j in range(logits):
                step[i] -= precision[i, j] * (work[MODE, j] - work[MEAN, j])
                factor[i, j] = precision[i, j]
        # How the counts' mean follows each logit, whitened.
        for i in range(logits):
            own, c = divmod(i, free)
            for d in range(free):
                work[PULL, d] = filled(0.0)
            for r in range(own, own + 1 if own else groups):
                rate, polled = work[RATE, r * outcomes + c], 0.0
                for d in range(outcomes):
                    polled += poll[r, d]
                step[i] += poll[r, c] - polled * rate
                for d in range(free):
                    covariance = rate * (int(c == d) - work[RATE, r * outcomes + d])
                    work[PULL, d] += people[r] * covariance
                    factor[i, d] += polled * covariance
                    if own:
                        factor[i, own * free + d] += polled * covariance
            forward(spread, work[PULL], free)
            for d in range(free):
                step[i] += work[PULL, d] * work[SLOPE, d]
                squares[WHITENED, i, d] = work[PULL, d]
                for j in range(i + 1):
                    factor[i, j] += work[PULL, d] * squares[WHITENED, j, d]
        cholesky(factor, logits)
        if all_below(forward(factor, step, logits), 0.01):
            break
        backward(factor, step, logits)
        share = shortening(step, logits, 1.5)
        for i in range(logits):
            work[MODE, i] += 0.75 * share * step[i]


@lane_inlined
def _shifted(node: float, offset: Lanes) -> Lanes:
    return clip(node + offset - floor(node + offset), 1e-15, 1 - 1e-15)


@lane_routine
def _nearly_normal(quantile: Lanes) -> tuple[Lanes, Lanes]:
    """A variable like a standard normal with heavier tails, and the log of its slope in the quantile."""
    logistic = log(quantile / (1 - quantile))
    bend = 0.015 * logistic * logistic
    gain = 0.66 / sqrt(sqrt(1 + bend))
    return logistic * gain, log(gain * (1 + 0.5 * bend) / ((1 + bend) * quantile * (1 - quantile)))


@lane_routine
def _draw_logits(
    work: np.ndarray, squares: np.ndarray, precision: np.ndarray, unit: _Unit, node: np.ndarray
) -> Lanes:
    """Put logits in POINT, and return the log of their prior's kernel over their proposal density."""
    groups, outcomes = unit.poll.shape
    logits, free, spread, factor = len(precision), outcomes - 1, squares[SPREAD], squares[FACTOR]
    point, step, weight = work[POINT], work[STEP], filled(0.0)
    for i in range(logits):
        point[i] = filled(0.0)
        if i >= free:
            point[i], slope = _nearly_normal(_shifted(node[i - free], work[OFFSET, i - free]))
            weight += slope
    backward(factor, point, logits)
    for i in range(logits):
        point[i] += work[MODE, i]
    _set_odds(work, point, groups, free)
    for _ in range(12):
        _moments(work, spread, unit.all_people, outcomes)
        for c in range(free):
            step[c] = unit.all_counts[c] - work[EXPECTED, c]
            for j in range(logits):
                step[c] -= precision[c, j] * (point[j] - work[MEAN, j])
            for d in range(c + 1):
                spread[c, d] += precision[c, d]
        cholesky(spread, free)
        close = all_below(forward(spread, step, free), 4.0)
        backward(spread, step, free)
        share = shortening(step, free, 1.0)
        for c in range(free):
            point[c] += share * step[c]
        if close:
            break
        for c in range(free):
            work[SCALE, c] *= exp(share * step[c])
    for c in range(free):
        place = logits - free + c
        step[c], slope = _nearly_normal(_shifted(node[place], work[OFFSET, place]))
        weight += slope + log(spread[c, c])
    backward(spread, step, free)
    for c in range(free):
        point[c] += step[c]
    for i in range(logits):
        step[i] = point[i] - work[MEAN, i]
        pull = 0.5 * precision[i, i] * step[i]
        for j in range(i):
            pull += precision[i, j] * step[j]
        weight -= pull * step[i]
    return weight


@lane_inlined
def _factor_spread(spread: np.ndarray, counts: np.ndarray, last: int) -> None:
    """Factor the counts' covariance, holding still the empty outcomes and the last of the others."""
    for c in range(len(counts) - 1):
        spread[c, c] += 0.02 if counts[c] > 0 and c != last else 1e30
    cholesky(spread, len(counts) - 1)


@lane_routine
def _given_logits(work: np.ndarray, spread: np.ndarray, unit: _Unit, node: np.ndarray) -> tuple[Lanes, Lanes]:
    """One term of the probability of the counts and the poll at POINT: its log modulus, and its cosine."""
    people, counts, poll = unit[:3]
    groups, outcomes = poll.shape
    free, step, weight = outcomes - 1, work[STEP], filled(0.0)
    _set_odds(work, work[POINT], groups, free)
    for r in range(groups):
        row = filled(0.0)
        for c in range(outcomes):
            row += work[ODDS, r * outcomes + c]
        for c in range(outcomes):
            work[ODDS, r * outcomes + c] *= 1 / row
            if poll[r, c] > 0:
                weight += poll[r, c] * log(work[ODDS, r * outcomes + c])
    last, size = -1, 0.0
    for c in range(outcomes):
        work[SCALE, c] = filled(1.0 if counts[c] > 0 else 0.0)
        last, size = c if counts[c] > 0 else last, size + counts[c]
    if last < 0:
        return weight, filled(1.0)

    # Newton's method for the saddlepoint, on residuals that make it exact for a single group.
    for turn in range(12):
        _moments(work, spread, people, outcomes)
        _factor_spread(spread, counts, last)
        average = filled(0.0)
        for c in range(outcomes):
            step[c] = work[EXPECTED, c] * log(counts[c] / work[EXPECTED, c]) if counts[c] > 0 else filled(0.0)
            average += step[c] * (1 / size)
        for c in range(free):
            step[c] -= work[EXPECTED, c] * average
        if all_below(forward(spread, step, free), 0.1) or turn == 11:
            break
        backward(spread, step, free)
        share = shortening(step, free, 3.0 / (1 + turn // 2))
        for c in range(free):
            work[SCALE, c] *= exp(share * step[c])

    # Each angle is logistic around its regression on the later ones, cut to one turn of the circle.
    phase, logits = filled(0.0), groups * free
    for c in range(free, -1, -1):
        step[c] = filled(0.0)
        if counts[c] > 0 and c != last:
            scale = 0.58 * spread[c, c]
            cut = 1 / (1 + exp(math.pi / scale))
            quantile = cut + (1 - 2 * cut) * _shifted(node[logits + c], work[OFFSET, logits + c])
            step[c] = scale * log(quantile / (1 - quantile))
            for d in range(c + 1, free):
                step[c] -= spread[c, c] * spread[d, c] * step[d]
            weight += log(scale * (1 - 2 * cut) / (2 * math.pi * quantile * (1 - quantile)))
            weight -= counts[c] * log(work[SCALE, c])
            phase -= counts[c] * step[c]
            work[PULL, c], work[SLOPE, c] = cos_sin(step[c])
        else:
            work[PULL, c], work[SLOPE, c] = filled(1.0), filled(0.0)
    for r in range(groups):
        if people[r] > 0:
            real = imaginary = filled(0.0)
            for c in range(outcomes):
                real += work[RATE, r * outcomes + c] * work[PULL, c]
                imaginary += work[RATE, r * outcomes + c] * work[SLOPE, c]
            weight += people[r] * log(work[ROW, r] * sqrt(real * real + imaginary * imaginary))
            phase += people[r] * angle_of(real, imaginary)
    return weight, cos_sin(phase)[0]


@lane_kernel
def _integrate(
    found: np.ndarray,
    coefficients: np.ndarray,
    precision: np.ndarray,
    design: np.ndarray,
    units: _Unit,
    nodes: np.ndarray,
    work: np.ndarray,
    squares: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Each unit's log probability of its counts and its poll, less the poll's and normal's constants."""
    found, coefficients, precision = as_lanes(found), as_lanes(coefficients), as_lanes(precision)
    work, squares = as_lanes(work), as_lanes(squares)
    for u in range(len(found)):
        unit = _Unit(
            units.people[u], units.counts[u], units.poll[u], units.all_people[u], units.all_counts[u]
        )
        for i in range(len(precision)):
            work[MEAN, i] = filled(0.0)
            for term in range(len(coefficients)):
                work[MEAN, i] += design[u, term] * coefficients[term, i]
        _laplace(work, squares, precision, unit)
        for i in range(nodes.shape[1]):
            work[OFFSET, i] = uniform(stream)
        top, signed = filled(-1e300), filled(0.0)
        for point in range(len(nodes)):
            weight = _draw_logits(work, squares, precision, unit, nodes[point])
            modulus, cosine = _given_logits(work, squares[SPREAD], unit, nodes[point])
            weight += modulus
            ratio = exp(0 - absolute(weight - top))
            signed = where(weight > top, signed * ratio + cosine, signed + ratio * cosine)
            top = where(weight > top, weight, top)
        # Terms can be negative. A sum that is lost in their noise is held at a hundredth of the largest.
        found[u] = top + log(where(signed > 0.01, signed, 0.01) * (1 / len(nodes)))
        for i in range(len(unit.counts) - 1, len(precision)):
            found[u] += log(squares[FACTOR, i, i])
