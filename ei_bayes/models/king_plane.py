"""King's model for three or more groups, where a unit's rates lie on a tomography plane.

A unit's count fixes its people times its rates to within half a person, so the plane is a thin slab of the
unit cube. The slab's mass has no closed form. :func:`plane_scores` approximates it, to steer the sampler, and
``king_walk`` estimates it without bias. Units come a block of lanes at a time, from :func:`planes_of`.
"""

import numpy as np
from numpy.typing import ArrayLike

from ei_bayes.models.king_cube import pair_corrections
from ei_bayes.models.truncated import EXTRA_ROWS, MEAN, factorise, product, propagate
from ei_bayes.numerics.jit import kernel, lane_routine
from ei_bayes.numerics.lane_math import maximum
from ei_bayes.numerics.lanes import WIDTH, Lanes, absolute, as_lanes, filled, pack, total

POWER, VOTES, PEOPLE = range(3)
"""The fields of a block: the power to which a row's probability counts, its votes, and its people by group.
The design follows."""

_THINNEST = 1e-4
_TOLERANCE = 0.5


def planes_of(people: np.ndarray, votes: np.ndarray, design: np.ndarray, power: ArrayLike = 1) -> np.ndarray:
    """Rows as (block, field, lane), from (row, group) people, votes and (row, term) design."""
    planes = pack(np.column_stack([np.broadcast_to(power, len(votes)), votes, people, design]))
    planes[-1, POWER, (len(votes) - 1) % WIDTH + 1 :] = 0
    return planes


def with_cubes(people: np.ndarray, votes: np.ndarray, design: np.ndarray) -> np.ndarray:
    """The units' planes, and rows of nobody, whose slab is the whole cube, to divide by its mass.

    The last row is the cube at the mean of the covariates, which serves all the units if there are none.
    """
    units, cubes = len(votes), len(votes) if design.size else 0
    power, after = np.repeat([1, -1, cubes - units], [units, cubes, 1]), (0, cubes + 1)
    design = np.vstack([design, design[:cubes], 0 * design[:1]])
    return planes_of(np.pad(people, (after, (0, 0))), np.pad(votes, after), design, power)


@lane_routine
def approximate(
    parameters: tuple, fields: np.ndarray, means: np.ndarray, normal: np.ndarray
) -> tuple[Lanes, Lanes]:
    """Write a block's untruncated ``means``, and a sited ``normal`` that is like its rates given its votes.

    The normal's first coordinate is the place across the slab, from 0 to 1, and the rates follow. So the slab
    is a unit cube too, and expectation propagation gives its log mass. Returns that and the slab's thickness,
    which is one person unless the unit is so large that the arithmetic needs more.
    """
    location, slope, covariance = parameters
    size, people = len(location), fields[PEOPLE:]
    everyone, cast, variance = filled(0.0), filled(0.0), filled(0.0)
    for i in range(size):
        everyone += people[i]
    thickness = maximum(_THINNEST * everyone, 1.0)
    per_thickness = 1 / thickness
    for i in range(size):
        mean, pull = filled(location[i]), filled(0.0)
        for term in range(slope.shape[1]):
            mean += slope[i, term] * fields[PEOPLE + size + term]
        for j in range(size):
            pull += covariance[i, j] * people[j]
            normal[1 + i, 1 + j] = filled(covariance[i, j])
        means[i], normal[MEAN, 1 + i], normal[1 + i, 0] = mean, mean, pull * per_thickness
        cast, variance = cast + mean * people[i], variance + pull * people[i]
    normal[MEAN, 0] = 0.5 + (cast - fields[VOTES]) * per_thickness
    normal[0, 0] = variance * per_thickness * per_thickness + 1e-6  # a row of nobody needs a spread too
    return propagate(normal, _TOLERANCE / absolute(fields[POWER])), thickness


@lane_routine
def _add_moments(
    parameters: tuple, planes: np.ndarray, work: np.ndarray, sums: np.ndarray
) -> tuple[float, float]:
    """Add up the rates' departures from their means: times each other, times each term, and alone.

    Returns the log likelihood and the number of units. The last block's departures and normal stay in
    ``work``.
    """
    size, terms = parameters[1].shape
    gap, normal, moments = as_lanes(work)[0], as_lanes(work)[1:], as_lanes(sums)
    logp = units = filled(0.0)
    for b in range(len(planes)):
        fields = as_lanes(planes)[b]
        logp += fields[POWER] * approximate(parameters, fields, gap, normal)[0]
        units += maximum(fields[POWER], 0.0)
        for i in range(size):
            gap[i] = normal[MEAN, 1 + i] - gap[i]
            for j in range(i + 1):
                moments[i, j] += fields[POWER] * (normal[1 + i, 1 + j] + gap[i] * gap[j])
            for term in range(terms):
                moments[size + term, i] += fields[POWER] * gap[i] * fields[PEOPLE + size + term]
            moments[-1, i] += fields[POWER] * gap[i]
    return total(logp), total(units)


@kernel
def plane_scores(
    location: np.ndarray, slope: np.ndarray, covariance: np.ndarray, planes: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """One comparison's approximate log likelihood, from :func:`with_cubes`, and its three derivatives.

    By Fisher's identity the derivatives are moments of the rates, given the votes less not given them.
    """
    size, terms = slope.shape
    sums, work = np.zeros((size + terms + 1, size, WIDTH)), np.empty((2 + size + EXTRA_ROWS, 1 + size, WIDTH))
    logp, units = _add_moments((location, slope, covariance), planes, work, sums)
    log_factor, move, squares = pair_corrections(work[2:, 1:, -1])
    logp -= units * log_factor
    if logp > units:  # no probability is above 1, so the arithmetic has failed
        logp = np.nan
    precision, moments, gap = factorise(covariance)[1], np.empty(sums.shape[:2]), work[0, :, -1]
    for j in range(size):
        for i in range(j, size):
            correction = squares[i, j] + move[i] * gap[j] + gap[i] * move[j]
            moments[i, j] = moments[j, i] = sums[i, j].sum() - units * correction
        for term in range(terms):
            moments[size + term, j] = sums[size + term, j].sum()
        moments[-1, j] = sums[-1, j].sum() - units * move[j]
    by_means = product(moments, precision)
    return logp, by_means[-1], by_means[size:-1].T.copy(), 0.5 * product(precision, by_means[:size])
