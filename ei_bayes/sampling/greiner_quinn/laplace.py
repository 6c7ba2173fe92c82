"""Laplace's method for the shift that all of a unit's groups share, on one block of units.

With ``h`` the (group, outcome) logits, ``n`` the people by group and ``y`` the counts by outcome, let

    F(s) = y . s - sum_r n[r] log sum_c exp(h[r, c] + s[c])

for a shift ``s`` that is zero in the last outcome. ``V`` is minus its Hessian, the covariance of the counts.
For a precision ``P``, the routines find the peak of ``F(s) - s' P s / 2``, and its slopes in ``h`` and ``P``.
"""

from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.elementary import exp, log
from ei_bayes.numerics.jit import lane_inlined, lane_routine
from ei_bayes.numerics.lane_math import all_below, backward, cholesky, forward, normal_pair, shortening
from ei_bayes.numerics.lanes import Lanes, as_lanes, filled, pack, uniform, where, zeros

# A peak's vectors. All but the first two have an entry per outcome.
PEOPLE, ROW, COUNT, PRESENT, HELD, SHIFT, EARLIER, STEP, SCALE, PULL = range(10)
SHARP, BLURRED = range(2)
_TOLERANCE = 1e-4
"""On the squared distance to the peak, in standard deviations, before a last Newton step."""
_MOST_STEPS = 60
_CANDIDATES = 8


class Peaks(NamedTuple):
    """Arrays of (block, ..., lane)."""

    vectors: np.ndarray
    rates: np.ndarray
    """(group, outcome), at the peak."""
    factors: np.ndarray
    """Cholesky factors: of ``V + P``, and of that with the blur on its diagonal."""


def new_peaks(people: np.ndarray, counts: np.ndarray, *, without_empty: bool) -> Peaks:
    """Space for the peaks of some margins. ``without_empty`` takes out the outcomes that nobody chose."""
    (units, groups), outcomes = people.shape, counts.shape[1]
    vectors = np.zeros((units, PULL + 1, max(groups, outcomes)))
    vectors[:, PEOPLE, :groups], vectors[:, COUNT, :outcomes] = people, counts
    present = vectors[:, PRESENT, :outcomes]
    present[:] = (counts > 0) | (not without_empty)
    reference = np.arange(units), outcomes - 1 - present[:, ::-1].argmax(axis=1)
    present[reference] = 1
    # A huge curvature holds still the shifts of the absent outcomes, and of the last one present.
    vectors[:, HELD, :outcomes] = 1e30 * (1 - present)
    vectors[:, HELD][reference] = 1e30
    packed = pack(vectors)
    return Peaks(
        packed, zeros(len(packed), groups, outcomes), zeros(len(packed), 2, outcomes - 1, outcomes - 1)
    )


@lane_inlined
def block_of(peaks: Peaks, block: int) -> Peaks:
    """One block's part, as lanes."""
    return Peaks(as_lanes(peaks.vectors)[block], as_lanes(peaks.rates)[block], as_lanes(peaks.factors)[block])


@lane_inlined
def _set_rates(peak: Peaks, odds: np.ndarray, shift: np.ndarray) -> None:
    vectors, rates, (groups, outcomes) = peak.vectors, peak.rates, odds.shape
    for c in range(outcomes - 1):
        vectors[SCALE, c] = exp(shift[c]) * vectors[PRESENT, c]
    vectors[SCALE, outcomes - 1] = vectors[PRESENT, outcomes - 1]
    for r in range(groups):
        row = filled(0.0)
        for c in range(outcomes):
            row += odds[r, c] * vectors[SCALE, c]
        vectors[ROW, r], inverse = row, 1 / row
        for c in range(outcomes):
            rates[r, c] = odds[r, c] * vectors[SCALE, c] * inverse


@lane_routine
def climb(peak: Peaks, odds: np.ndarray, precision: np.ndarray, blur: float, onward: bool) -> bool:
    """Move SHIFT to the peak, but for a last STEP, by Newton's method. False if that fails.

    With ``onward``, start by repeating the move from the EARLIER peak to the last one.
    """
    vectors, rates, factors = peak
    (groups, outcomes), shift, step = odds.shape, vectors[SHIFT], vectors[STEP]
    free, factor = outcomes - 1, factors[SHARP]
    for c in range(free):
        shift[c], vectors[EARLIER, c] = shift[c] + int(onward) * (shift[c] - vectors[EARLIER, c]), shift[c]
    for _ in range(_MOST_STEPS):
        _set_rates(peak, odds, shift)
        for c in range(free):
            expected, slope = filled(0.0), vectors[COUNT, c]
            for r in range(groups):
                expected += vectors[PEOPLE, r] * rates[r, c]
            for d in range(free):
                slope -= precision[c, d] * shift[d]
            step[c] = slope - expected
            for d in range(c + 1):
                value = (expected + vectors[HELD, c] if c == d else filled(0.0)) + precision[c, d]
                for r in range(groups):
                    value -= vectors[PEOPLE, r] * rates[r, c] * rates[r, d]
                factor[c, d], factors[BLURRED, c, d] = value, value + blur * (c == d)
        cholesky(factor, free)
        close = all_below(forward(factor, step, free), _TOLERANCE)
        backward(factor, step, free)
        if close:
            cholesky(factors[BLURRED], free)
            return True
        share = shortening(step, free, 1.0)
        for c in range(free):
            shift[c] += share * step[c]
    return False


@lane_routine
def height(peak: Peaks, odds: np.ndarray, precision: np.ndarray, shift: np.ndarray) -> Lanes:
    """``F(s) - s' P s / 2`` at a shift. The peak's rates move there."""
    _set_rates(peak, odds, shift)
    vectors, value = peak.vectors, filled(0.0)
    for r in range(len(odds)):
        value -= vectors[PEOPLE, r] * log(vectors[ROW, r])
    for c in range(len(precision)):
        value += vectors[COUNT, c] * shift[c]
        for d in range(len(precision)):
            value -= 0.5 * precision[c, d] * shift[c] * shift[d]
    return value


@lane_inlined
def log_width(peak: Peaks) -> Lanes:
    """Minus half the log determinant of ``V + P``, with the blur."""
    value = filled(0.0)
    for c in range(peak.factors.shape[1]):
        value += log(peak.factors[BLURRED, c, c])
    return value


@lane_routine
def add_slopes(peak: Peaks, sign: float, by_logit: np.ndarray, work: np.ndarray) -> None:
    """Add the slopes in ``h`` of ``sign`` times the peak's height, plus its :func:`log_width`.

    ``work`` is (outcome + 1, outcome), and is left holding the slopes in ``P``. SHIFT takes its last STEP.
    """
    vectors, rates, factors = peak
    (groups, outcomes), pull, shift = rates.shape, vectors[PULL], vectors[SHIFT]
    free, spread = outcomes - 1, work[-1]
    for c in range(free):
        for d in range(free):
            work[c, d] = filled(c == d)
        forward(factors[BLURRED], work[c], free)
        backward(factors[BLURRED], work[c], free)
        pull[c] = filled(0.0)
    # First with the shift held still. PULL gathers the log width's slope in the shift.
    for r in range(groups):
        average = filled(0.0)
        for c in range(free):
            value = -0.5 * work[c, c]
            for d in range(free):
                value += work[c, d] * rates[r, d]
            spread[c] = value
            average += rates[r, c] * value
        for c in range(free):
            mean = vectors[PEOPLE, r] * rates[r, c]
            slope = mean * (spread[c] - average)
            pull[c] += slope
            by_logit[r * free + c] += slope - sign * mean
    # Then as the peak follows. The last STEP corrects the height's slopes in the same way.
    forward(factors[SHARP], pull, free)
    backward(factors[SHARP], pull, free)
    for r in range(groups):
        average = filled(0.0)
        for c in range(free):
            spread[c] = pull[c] + sign * vectors[STEP, c]
            average += rates[r, c] * spread[c]
        for c in range(free):
            by_logit[r * free + c] -= vectors[PEOPLE, r] * rates[r, c] * (spread[c] - average)
    for c in range(free):
        shift[c] += vectors[STEP, c]
    for c in range(free):
        for d in range(free):
            work[c, d] = -0.5 * (work[c, d] + (sign * shift[c] + pull[c]) * shift[d] + shift[c] * pull[d])


@lane_routine
def redraw_shift(
    peak: Peaks,
    odds: np.ndarray,
    precision: np.ndarray,
    shift: np.ndarray,
    with_kept: bool,
    stream: np.ndarray,
) -> Lanes:
    """Replace ``shift`` by one of some normal draws about the peak, by importance weight.

    ``with_kept`` makes the present shift the first candidate. Returns the log of the summed weights, which
    estimates the error of Laplace's method, up to a constant.
    """
    vectors, factor, free = peak.vectors, peak.factors[SHARP], len(precision)
    centre, candidate, spare = vectors[SHIFT], vectors[PULL], vectors[STEP]
    top, summed = height(peak, odds, precision, centre), filled(0.0)
    for turn in range(_CANDIDATES):
        weight = filled(0.0)
        for c in range(free):
            if turn % 2:
                candidate[c] = spare[c]
            else:
                candidate[c], spare[c] = normal_pair(stream)
            if with_kept and turn == 0:
                candidate[c] = (shift[c] - centre[c]) / factor[c, c]
                for d in range(c + 1, free):
                    candidate[c] += factor[d, c] * (shift[d] - centre[d])
            weight += 0.5 * candidate[c] * candidate[c]
        backward(factor, candidate, free)
        for c in range(free):
            candidate[c] += centre[c]
        weight = exp(weight + height(peak, odds, precision, candidate) - top)
        summed += weight
        chosen = uniform(stream) * summed <= weight
        for c in range(free):
            shift[c] = where(chosen, candidate[c], shift[c])
    return log(summed)
