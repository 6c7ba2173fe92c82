"""A smooth approximation to the posterior, without the tables, in coordinates that suit Hamiltonian moves.

The logits are rotated, so that the first ``outcomes - 1`` are the part common to all groups. With ``B B'``
the rotated precision and ``B`` lower triangular, a unit's *scores* ``B' (logits - mean)`` are standard
normal. The counts pin the common scores and say little of the rest, which are the unit's coordinates. The
*free logits* ``h`` are those with common scores of zero, and differ from the true ones by a shift.

Given ``h``, the probability of the counts is ``Z(h) exp F(s)``, with ``F`` as in :mod:`.laplace` and
``Z(h)`` the sum of ``prod exp(h t) / t!`` over the tables ``t``. Laplace's method integrates over the shift,
and the saddlepoint approximation gives ``Z``: each takes one peak.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ei_bayes.numerics.elementary import exp
from ei_bayes.numerics.jit import lane_inlined, lane_routine
from ei_bayes.numerics.lanes import WIDTH, Lanes, as_lanes, filled, pack, total, zeros
from ei_bayes.sampling.greiner_quinn.laplace import (
    EARLIER,
    SHIFT,
    Peaks,
    add_slopes,
    block_of,
    climb,
    height,
    log_width,
    new_peaks,
)
from ei_bayes.sampling.greiner_quinn.state import Prior

# Each block's fields, with an entry per logit.
DEVIATION, FREE_LOGIT, POLLED, SLOPE, ADJOINT = range(5)
# Where the margins nearly fix part of a table, the saddlepoint is loose and its approximation has no bound.
_RIDGE = 0.003
"""A precision that holds the saddlepoint."""
_BLUR = 0.12
"""A variance added to the counts'. It is about that of the normal density whose top is one."""


class Point(NamedTuple):
    """A point, a gradient or a momentum."""

    flat: np.ndarray
    """(..., lane). The others are views of it."""
    scores: np.ndarray
    """(block, logit, lane). The common ones stay zero."""
    coefficients: np.ndarray
    """(term, logit), rotated."""
    bartlett: np.ndarray
    """``B``, with logarithms on its diagonal."""


class Surface(NamedTuple):
    """The data and the prior, and what the last evaluation found."""

    rotation: np.ndarray
    """(group, group), orthogonal, with a constant first column."""
    prior: Prior
    """With its mean rotated."""
    design: np.ndarray
    fields: np.ndarray
    odds: np.ndarray
    """(block, group, outcome, lane), of the free logits."""
    shifts: Peaks
    saddles: Peaks
    factor: np.ndarray
    """``B``, with reciprocals on its diagonal."""
    precision: np.ndarray
    """The shift's."""
    ridge: np.ndarray
    """What the saddlepoint has in its place."""
    by_precision: np.ndarray
    work: np.ndarray


def new_point(blocks: int, terms: int, logits: int) -> Point:
    """The origin."""
    scores, others = blocks * logits, (terms + logits) * logits
    flat = zeros(scores + math.ceil(others / WIDTH))
    rest = flat[scores:].reshape(-1)[:others].reshape(-1, logits)
    return Point(flat, flat[:scores].reshape(blocks, logits, WIDTH), rest[:terms], rest[terms:])


def new_surface(design: np.ndarray, prior: Prior, unpolled: np.ndarray, poll: np.ndarray) -> Surface:
    """The surface of the margins of ``unpolled + poll``, which are (unit, group, outcome) tables."""
    (units, groups, outcomes), everyone = poll.shape, unpolled + poll
    free, logits, rotation = outcomes - 1, groups * (outcomes - 1), linalg.helmert(groups, full=True).T.copy()
    surface = Surface(
        rotation=rotation,
        prior=prior._replace(mean=prior.mean @ np.kron(rotation, np.eye(free))),
        design=design,
        fields=zeros(len(design), ADJOINT + 1, logits),
        odds=pack(np.ones(poll.shape)),
        shifts=new_peaks(everyone.sum(axis=2), everyone.sum(axis=1), without_empty=False),
        saddles=new_peaks(unpolled.sum(axis=2), unpolled.sum(axis=1), without_empty=True),
        factor=np.zeros((logits, logits)),
        precision=np.zeros((free, free)),
        ridge=_RIDGE * np.eye(free),
        by_precision=np.zeros((free, free)),
        work=zeros(outcomes, outcomes),
    )
    surface.fields[:, POLLED] = pack(poll[:, :, :-1].reshape(units, logits))
    return surface


@lane_routine
def forget_peaks(surface: Surface) -> None:
    """Start the next searches from no shift. A failed one may have left anything."""
    for vectors in (as_lanes(surface.shifts.vectors), as_lanes(surface.saddles.vectors)):
        for b in range(len(vectors)):
            for c in range(vectors.shape[2]):
                vectors[b, SHIFT, c] = vectors[b, EARLIER, c] = filled(0.0)


@lane_inlined
def _rotate(rotation: np.ndarray, source: np.ndarray, target: np.ndarray, back: bool) -> None:
    groups, free = len(rotation), len(source) // len(rotation)
    for r in range(groups):
        for c in range(free):
            value = filled(0.0)
            for s in range(groups):
                value += (rotation[s, r] if back else rotation[r, s]) * source[s * free + c]
            target[r * free + c] = value


@lane_routine
def _set_factor(surface: Surface, bartlett: np.ndarray) -> None:
    factor, precision = surface.factor, surface.precision
    for i in range(len(factor)):
        for j in range(i):
            factor[i, j] = bartlett[i, j]
        factor[i, i] = np.exp(bartlett[i, i])
    for c in range(len(precision)):
        for d in range(len(precision)):
            precision[c, d] = 0.0
            for j in range(min(c, d) + 1):
                precision[c, d] += len(surface.rotation) * factor[c, j] * factor[d, j]
    for i in range(len(factor)):
        factor[i, i] = 1 / factor[i, i]


@lane_routine
def _visit(surface: Surface, point: Point, b: int, onward: bool) -> bool:
    """Find a block's peaks, and the slopes of its log likelihood in the rotated logits and in the scores."""
    fields, odds, work = as_lanes(surface.fields)[b], as_lanes(surface.odds)[b], as_lanes(surface.work)
    scores, design, factor = as_lanes(point.scores)[b], as_lanes(surface.design)[b], surface.factor
    logits, free = len(factor), len(surface.precision)
    for i in range(logits - 1, -1, -1):
        value = scores[i]
        for j in range(i + 1, logits):
            value -= factor[j, i] * fields[DEVIATION, j]
        fields[DEVIATION, i] = value = value * factor[i, i]
        value += point.coefficients[0, i]
        for term in range(1, len(design)):
            value += point.coefficients[term, i] * design[term]
        fields[SLOPE, i] = value
    _rotate(surface.rotation, fields[SLOPE], fields[FREE_LOGIT], False)
    for r in range(len(odds)):
        for c in range(free):
            odds[r, c] = exp(fields[FREE_LOGIT, r * free + c])
            fields[ADJOINT, r * free + c] = fields[POLLED, r * free + c]

    saddle, shift = block_of(surface.saddles, b), block_of(surface.shifts, b)
    if not (
        climb(saddle, odds, surface.ridge, _BLUR, onward)
        and climb(shift, odds, surface.precision, 0.0, onward)
    ):
        return False
    add_slopes(saddle, -1.0, fields[ADJOINT], work)
    add_slopes(shift, 1.0, fields[ADJOINT], work)
    for c in range(free):
        for d in range(free):
            surface.by_precision[c, d] += total(work[c, d] * design[0])

    _rotate(surface.rotation, fields[ADJOINT], fields[SLOPE], True)
    for i in range(logits):
        fields[SLOPE, i] = value = fields[SLOPE, i] * design[0]
        for j in range(i):
            value -= factor[i, j] * fields[ADJOINT, j]
        fields[ADJOINT, i] = value * factor[i, i]
    return True


@lane_routine
def set_gradient(surface: Surface, point: Point, gradient: Point, onward: bool) -> bool:
    """Evaluate the surface at a point. False if a peak was not found. ``onward`` is as in :func:`climb`."""
    fields, design = as_lanes(surface.fields), as_lanes(surface.design)
    scores, by_score = as_lanes(point.scores), as_lanes(gradient.scores)
    prior, factor, by_precision = surface.prior, surface.factor, surface.by_precision
    logits, free, units = len(factor), len(by_precision), 0.0
    _set_factor(surface, point.bartlett)
    for c in range(free):
        for d in range(free):
            by_precision[c, d] = 0.0
    for b in range(len(fields)):
        if not _visit(surface, point, b, onward):
            return False
        units += total(design[b, 0])
        for i in range(free, logits):
            by_score[b, i] = fields[b, ADJOINT, i] - scores[b, i] * design[b, 0]
    for i in range(logits):
        for term in range(design.shape[1]):
            lanes = filled(0.0)
            for b in range(len(fields)):
                lanes += fields[b, SLOPE, i] * design[b, term]
            gap = point.coefficients[term, i] - prior.mean[term, i]
            gradient.coefficients[term, i] = total(lanes) - prior.precision[term] * gap
        for j in range(i + 1):
            lanes = filled(0.0)
            for b in range(len(fields)):
                lanes += fields[b, DEVIATION, i] * fields[b, ADJOINT, j]
            entry = factor[i, j] if j < i else 1 / factor[i, i]
            slope = -total(lanes) - prior.psi * entry
            for d in range(j, free if i < free else j):
                below = factor[d, j] if j < d else 1 / factor[d, d]
                slope += 2 * len(surface.rotation) * by_precision[i, d] * below
            gradient.bartlett[i, j] = slope if j < i else slope * entry + prior.nu - i + units * (i < free)
    return True


@lane_routine
def log_table_sum(surface: Surface, b: int) -> Lanes:
    """A block's approximate ``log Z`` of those not polled, up to a constant."""
    saddle, odds = block_of(surface.saddles, b), as_lanes(surface.odds)[b]
    return log_width(saddle) - height(saddle, odds, surface.ridge, saddle.vectors[SHIFT])


@lane_routine
def log_density(surface: Surface, point: Point) -> float:
    """The approximate log posterior at the point last evaluated."""
    fields, odds, design = as_lanes(surface.fields), as_lanes(surface.odds), as_lanes(surface.design)
    scores, prior = as_lanes(point.scores), surface.prior
    logits, free, value, units = len(surface.factor), len(surface.precision), 0.0, 0.0
    for b in range(len(fields)):
        shift = block_of(surface.shifts, b)
        lanes = log_width(shift) + height(shift, odds[b], surface.precision, shift.vectors[SHIFT])
        lanes += log_table_sum(surface, b)
        for i in range(logits):
            lanes += fields[b, POLLED, i] * fields[b, FREE_LOGIT, i] - 0.5 * scores[b, i] * scores[b, i]
        value += total(lanes * design[b, 0])
        units += total(design[b, 0])
    for i in range(logits):
        for term in range(design.shape[1]):
            value -= 0.5 * prior.precision[term] * (point.coefficients[term, i] - prior.mean[term, i]) ** 2
        value += (prior.nu - i + units * (i < free)) * point.bartlett[i, i]
        for j in range(i + 1):
            value -= 0.5 * prior.psi * surface.factor[i, j] ** (2 if j < i else -2)
    return value
