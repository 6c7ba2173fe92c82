"""Unbiased estimates of the mass of each unit's slab, for King's model with three or more groups.

:func:`walk` maps a cube of uniform *levels* onto the slab one group at a time, as the GHK simulator does
(Geweke 1991; Hajivassiliou and McFadden 1998; Keane 1994). Its weight is the ratio of the model's density to
the map's, so the mean weight is the mass of the slab. Each unit takes last the groups whose votes vary
most, which leaves the weights nearly equal.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from ei_bayes.models.king_cube import truncate
from ei_bayes.models.king_plane import PEOPLE, VOTES, approximate, planes_of
from ei_bayes.models.truncated import EXTRA_ROWS, MEAN, PRECISION, SHIFT, factorise, level, product, quantile
from ei_bayes.numerics.elementary import exp, log
from ei_bayes.numerics.jit import kernel, lane_routine
from ei_bayes.numerics.lane_math import clip, maximum, minimum
from ei_bayes.numerics.lanes import (
    WIDTH,
    Lanes,
    absolute,
    as_lanes,
    filled,
    floor,
    new_stream,
    sqrt,
    uniform,
    where,
    zeros,
)

_SOFTENING = 0.3
"""The share of each site's precision that the map keeps. With all of it, the weights have a long tail."""


class Units(NamedTuple):
    """One comparison's planes, the order in which each unit takes the groups, and the design."""

    planes: np.ndarray
    order: np.ndarray
    design: np.ndarray


def in_order(planes: np.ndarray, design: np.ndarray, spread: np.ndarray) -> Units:
    """Units with their groups in order, given the rough ``spread`` of each group's rates."""
    votes = planes[:, PEOPLE : PEOPLE + len(spread)] * spread[:, None]
    return Units(planes, np.ascontiguousarray(votes.argsort(axis=1)), design)


class Route(NamedTuple):
    """A block's map, and room to walk it. Only ``normal`` and ``means`` keep the groups' own order."""

    normal: np.ndarray
    means: np.ndarray
    sorted: np.ndarray
    """One vector for each of the names below. A *gap* is a rate less its untruncated mean."""
    precision: np.ndarray
    steps: np.ndarray
    """Below the diagonal, each gap's regression on the earlier ones, and on it the spread about that."""
    log_spread: np.ndarray


_PEOPLE, _MEAN, _PRECISION, _SHIFT, _INTERCEPT, _GAP, LEVELS, RATES, _CHOSEN, OFFSETS = range(10)


def empty_route(size: int) -> Route:
    """Room for a block of units with so many groups."""
    return Route(
        normal=zeros(1 + size + EXTRA_ROWS, 1 + size),
        means=zeros(size),
        sorted=zeros(OFFSETS + 1, size),
        precision=zeros(size, size),
        steps=zeros(size, size),
        log_spread=zeros(1),
    )


@lane_routine
def plan(
    parameters: tuple, precision: np.ndarray, planes: np.ndarray, order: np.ndarray, route: Route
) -> None:
    """Fit the route to a block of units.

    Each rate is normal given the earlier rates and the count. Sites stand for the limits on the later rates,
    except where the count settles the only one left. The last rate has the model's own distribution.
    """
    size, fields, normal = len(precision), as_lanes(planes), as_lanes(route.normal)
    per_thickness = 1 / approximate(parameters, fields, as_lanes(route.means), normal)[1]
    for k in range(1, 1 + size):  # flatten each site about the mean
        normal[SHIFT, k] -= (1 - _SOFTENING) * normal[PRECISION, k] * normal[MEAN, k]
        normal[PRECISION, k] *= _SOFTENING
    for i in range(size):
        for lane in range(WIDTH):
            group = order[i, lane]
            route.sorted[_PEOPLE, i, lane] = planes[PEOPLE + group, lane]
            route.sorted[_MEAN, i, lane] = route.means[group, lane]
            route.sorted[_PRECISION, i, lane] = route.normal[PRECISION, 1 + group, lane]
            route.sorted[_SHIFT, i, lane] = route.normal[SHIFT, 1 + group, lane]
            for j in range(i + 1):
                route.precision[i, j, lane] = precision[group, order[j, lane]]
    _regress(route, fields[VOTES], per_thickness)


@lane_routine
def _regress(route: Route, votes: Lanes, per_thickness: Lanes) -> None:
    """Write each rate's intercept, slopes and spread, from the sorted sites and precision."""
    rows, plain, steps = as_lanes(route.sorted), as_lanes(route.precision), as_lanes(route.steps)
    size, normal = len(steps), as_lanes(route.normal)
    people, linear, residual, last = rows[_PEOPLE], rows[_INTERCEPT], votes, size - 1
    for i in range(size):
        residual -= people[i] * rows[_MEAN, i]
    slab_pull = (normal[SHIFT, 0] + normal[PRECISION, 0] * (residual * per_thickness - 0.5)) * per_thickness
    slab_site = normal[PRECISION, 0] * per_thickness * per_thickness
    for i in range(size):
        linear[i] = people[i] * slab_pull
        for j in range(i + 1):
            steps[i, j] = plain[i, j] + people[i] * people[j] * slab_site
    # Integrate the rates out of this quadratic form from the last backwards, each with its site.
    for k in range(last, 0, -1):
        site, pull = rows[_PRECISION, k], rows[_SHIFT, k] - rows[_PRECISION, k] * rows[_MEAN, k]
        per_sited = 1 / (steps[k, k] + site)
        for i in range(k):
            linear[i] -= steps[k, i] * per_sited * (linear[k] + pull)
            for j in range(i + 1):
                steps[i, j] -= steps[k, i] * per_sited * steps[k, j]
        if k == last - 1:
            # This rate is truncated for the last one's limits, so that one's site is taken out again, unless
            # its votes vary by less than the slab is thick.
            site = rows[_PRECISION, last]
            pull = rows[_SHIFT, last] - site * rows[_MEAN, last]
            kept = 1 / (1 + people[last] * people[last] / (plain[last, last] + site))
            per_own, per_sited = 1 / (steps[last, last] + kept * site), 1 / (steps[last, last] + site)
            linear[k] += steps[last, k] * (
                per_sited * (linear[last] + pull) - per_own * (linear[last] + kept * pull)
            )
            for j in range(last):
                steps[k, j] -= steps[last, k] * (per_own - per_sited) * steps[last, j]
    linear[last], spreads = filled(0.0), filled(1.0)
    for j in range(size):
        steps[last, j] = plain[last, j]
    for i in range(size):
        variance = 1 / maximum(steps[i, i], 1e-3)
        linear[i] *= variance
        for j in range(i):
            steps[i, j] *= 0 - variance
        steps[i, i] = sqrt(variance)
        spreads *= steps[i, i]
    as_lanes(route.log_spread)[0] = log(spreads)


@lane_routine
def walk(route: Route, votes: Lanes, back: bool) -> Lanes:
    """Write the route's rates from its levels, or with ``back`` the reverse. Returns the log weight.

    Each rate is truncated to the values that leave the count within reach. The weight lacks the covariance's
    determinant.
    """
    rows, plain, steps = as_lanes(route.sorted), as_lanes(route.precision), as_lanes(route.steps)
    log_weight, left, rest = as_lanes(route.log_spread)[0], votes, filled(0.0)
    for k in range(len(steps)):
        rest += rows[_PEOPLE, k]
    for k in range(len(steps)):
        count, sd = rows[_PEOPLE, k], steps[k, k]
        mean, pull = rows[_MEAN, k] + rows[_INTERCEPT, k], filled(0.0)
        for j in range(k):
            mean, pull = mean + steps[k, j] * rows[_GAP, j], pull + plain[k, j] * rows[_GAP, j]
        rest -= count
        per_person, per_sd = 1 / maximum(count, 1e-30), 1 / sd
        lower, upper = maximum((left - 0.5 - rest) * per_person, 0.0), minimum((left + 0.5) * per_person, 1.0)
        low, high = (lower - mean) * per_sd, (upper - mean) * per_sd
        if back:
            rows[LEVELS, k] = level(low, high, (rows[RATES, k] - mean) * per_sd)
        z, log_mass = quantile(low, high, rows[LEVELS, k])
        rows[RATES, k] = rate = clip(clip(mean + sd * z, lower, upper), 0.0, 1.0)
        rows[_GAP, k] = gap = rate - rows[_MEAN, k]
        left -= count * rate
        log_weight += log_mass + 0.5 * z * z - gap * (0.5 * plain[k, k] * gap + pull)
    return log_weight


@lane_routine
def average(route: Route, votes: Lanes, points: np.ndarray, stream: np.ndarray) -> Lanes:
    """The log of the mean weight over ``points``. One point's rates are chosen, in proportion to its weight.

    Each unit shifts the points by its own offsets and folds them, which suits a smooth integrand.
    """
    rows, peak, weights = as_lanes(route.sorted), filled(-np.inf), filled(0.0)
    for point in points:
        for k in range(len(point)):
            shifted = rows[OFFSETS, k] + point[k]
            rows[LEVELS, k] = absolute(2 * (shifted - floor(shifted)) - 1)
        log_weight = walk(route, votes, False)
        highest, ratio = log_weight > peak, exp(0 - absolute(log_weight - peak))
        weights, peak = where(highest, weights * ratio + 1, weights + ratio), maximum(log_weight, peak)
        chosen = uniform(stream) * weights < where(highest, 1.0, ratio)
        for k in range(len(point)):
            rows[_CHOSEN, k] = where(chosen, rows[RATES, k], rows[_CHOSEN, k])
    return peak + log(weights / len(points))


@lane_routine
def _weigh(
    parameters: tuple,
    precision: np.ndarray,
    units: Units,
    route: Route,
    points: np.ndarray,
    offsets: np.ndarray,
    stream: np.ndarray,
    rates: np.ndarray,
    logp: np.ndarray,
) -> None:
    for b in range(len(rates)):
        plan(parameters, precision, units.planes[b], units.order[b], route)
        for k in range(len(precision)):
            as_lanes(route.sorted)[OFFSETS, k] = as_lanes(offsets)[b, k]
        as_lanes(logp)[b] = average(route, as_lanes(units.planes)[b, VOTES], points, stream)
        for k in range(len(precision)):
            for lane in range(WIDTH):
                rates[b, units.order[b, k, lane], lane] = route.sorted[_CHOSEN, k, lane]


@kernel
def weigh(
    parameters: tuple, units: Units, route: Route, points: np.ndarray, offsets: np.ndarray, stream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log of an unbiased estimate of the probability of each unit's count, and its chosen rates.

    ``parameters`` are the location, slopes and covariance. Offsets and rates are (block, group, lane).
    """
    location, slope, covariance = parameters
    _, precision, log_root = factorise(covariance)
    rates, logp = np.empty(offsets.shape), np.empty((len(offsets), WIDTH))
    _weigh(parameters, precision, units, route, points, offsets, stream, rates, logp)
    means = product(units.design[: len(units.design) if slope.size else 1], slope.T.copy()) + location
    return logp.ravel()[: len(units.design)] - truncate(means, covariance)[0] - log_root, rates


def plane_log_likelihood(
    parameters: list[tuple],
    people: np.ndarray,
    votes: np.ndarray,
    design: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The (draw, unit) log probability of each count, for one comparison, by quasi-Monte Carlo.

    ``parameters`` has the location, slopes and covariance of each draw.
    """
    planes, size, stream = planes_of(people, votes, design), people.shape[1], new_stream(rng)
    power = int(np.clip(np.log2(2e7 / (len(parameters) * len(votes))), 4, 12))
    points, offsets = qmc.Sobol(size, rng=rng).random_base2(power), rng.random((len(planes), size, WIDTH))
    route, logp = empty_route(size), np.empty((len(parameters), len(votes)))
    for row, (location, slope, covariance) in zip(logp, parameters, strict=True):
        units = in_order(planes, design, abs(truncate(location[None], covariance)[2][0].diagonal()) ** 0.5)
        row[:] = weigh((location, slope, covariance), units, route, points, offsets, stream)[0]
    return logp
