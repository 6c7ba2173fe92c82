"""The moves of the unit rates in King's model for three or more groups, and the test that keeps it exact."""

import math

import numpy as np

from ei_bayes.models.king_plane import PEOPLE, VOTES, planes_of
from ei_bayes.models.king_walk import (
    LEVELS,
    OFFSETS,
    RATES,
    Route,
    Units,
    empty_route,
    in_order,
    plan,
    walk,
    weigh,
)
from ei_bayes.models.truncated import MEAN, factorise
from ei_bayes.numerics import lanes
from ei_bayes.numerics.elementary import log
from ei_bayes.numerics.jit import kernel, lane_routine
from ei_bayes.numerics.lane_math import all_below, cos_sin, normal_pair
from ei_bayes.numerics.lanes import WIDTH, as_lanes, filled, uniform, where
from ei_bayes.sampling.king_density import unpack

_MOST_SHRINKS = 10
_MOST_POINTS, _MOST_NOISE = 64, 0.5
_MULTIPLIER = 1571  # its powers generate a fair lattice rule of any size that is a power of two


@lane_routine
def slice_on_plane(
    factor: np.ndarray,
    precision: np.ndarray,
    fields: np.ndarray,
    route: Route,
    rates: np.ndarray,
    stream: np.ndarray,
) -> None:
    """One elliptical slice step for each of a block's rates, within its tomography plane.

    The ellipse belongs to the normal given the unit's sum, moved to the truncated mean so that it crosses the
    cube even where the location is far outside. What is left for the slice (Murray, Adams and MacKay 2010) is
    the cube's indicator times an exponential that undoes the move.
    """
    size, means, middle = len(factor), as_lanes(route.means), as_lanes(route.normal)[MEAN, 1:]
    rows = as_lanes(route.normal)  # the route has been planned, so the covariance's rows are free
    people, loading, other, pull = fields[PEOPLE:], rows[0], rows[1], rows[2]
    variance = along = residual = filled(0.0)
    for k in range(size):
        loading[k], other[k], pull[k] = filled(0.0), normal_pair(stream)[0], filled(0.0)
        for j in range(size):
            loading[k] += people[j] * factor[j, k]
            pull[k] += precision[k, j] * (means[j] - middle[j])
        variance, along = variance + loading[k] * loading[k], along + loading[k] * other[k]
        residual += people[k] * (rates[k] - middle[k])
    along, residual = along / variance, residual / variance
    for k in range(size - 1, -1, -1):
        centre, noise = middle[k], filled(0.0)
        for j in range(k + 1):
            centre += factor[k, j] * loading[j] * residual
            noise += factor[k, j] * (other[j] - loading[j] * along)
        loading[k], other[k] = rates[k] - centre, noise
    own, threshold, angle = loading, log(uniform(stream)), 2 * math.pi * uniform(stream)
    lower, upper, waiting = angle - 2 * math.pi, angle, filled(1.0)
    for _ in range(_MOST_SHRINKS):
        (cosine, sine), height = cos_sin(angle), filled(0.0)
        for k in range(size):
            move = own[k] * (cosine - 1) + other[k] * sine
            height = where((rates[k] + move >= 0) & (rates[k] + move <= 1), height + move * pull[k], -np.inf)
        found = (height > threshold) & (waiting > 0)
        for k in range(size):
            rates[k] = where(found, rates[k] + (own[k] * (cosine - 1) + other[k] * sine), rates[k])
        waiting = where(found, 0.0, waiting)
        if all_below(waiting, 0.0):
            break
        lower, upper = where(angle < 0, angle, lower), where(angle < 0, upper, angle)
        angle = lower + (upper - lower) * uniform(stream)


@lane_routine
def _refresh(
    parameters: tuple,
    factors: tuple,
    units: Units,
    route: Route,
    rates: np.ndarray,
    offsets: np.ndarray,
    stream: np.ndarray,
) -> None:
    (factor, precision, _), rows = factors, as_lanes(route.sorted)
    for b in range(len(rates)):
        fields, size = as_lanes(units.planes)[b], len(factor)
        plan(parameters, precision, units.planes[b], units.order[b], route)
        slice_on_plane(factor, precision, fields, route, as_lanes(rates)[b], stream)
        for k in range(size):
            for lane in range(WIDTH):
                route.sorted[RATES, k, lane] = rates[b, units.order[b, k, lane], lane]
        old = walk(route, fields[VOTES], True)
        for k in range(size):
            rows[OFFSETS, k], rows[LEVELS, k] = rows[LEVELS, k], uniform(stream)
        accepted = walk(route, fields[VOTES], False) - old > log(uniform(stream))
        for k in range(size):
            half = 0.5 * where(accepted, rows[LEVELS, k], rows[OFFSETS, k])
            as_lanes(offsets)[b, k] = where(uniform(stream) < 0.5, 0.5 - half, 0.5 + half)


@kernel
def refresh(
    parameters: tuple, units: Units, route: Route, rates: np.ndarray, stream: np.ndarray
) -> np.ndarray:
    """Give each unit a slice step and an independence step. Returns offsets that fold to where it ends."""
    offsets = np.empty(rates.shape)
    _refresh(parameters, factorise(parameters[2]), units, route, rates, offsets, stream)
    return offsets


def _lattice(count: int, size: int) -> np.ndarray:
    return np.outer(np.arange(count), [pow(_MULTIPLIER, k, count) for k in range(size)]) % count / count


class UnitRates:
    """Each comparison's unit rates, in blocks, and their moves. ``people`` is (unit, group)."""

    def __init__(
        self,
        people: np.ndarray,
        votes: np.ndarray,
        design: np.ndarray,
        rng: np.random.Generator,
        points: int = 4,
    ) -> None:
        self.design, self.rng, self.size = design, rng, people.shape[1]
        self.planes = np.array([planes_of(people, row, design) for row in votes])
        self.rates = np.empty((*self.planes.shape[:2], self.size, WIDTH))
        self.route, self.stream = empty_route(self.size), lanes.new_stream(rng)
        self.points = [_lattice(points, self.size)] * len(votes)

    def _units(self, c: int, theta: np.ndarray) -> Units:
        """The comparison's units, in an order that suits all the rows of ``theta``."""
        centre, log_scale = theta[:, : self.size], theta[:, self.size : 2 * self.size]
        spread = (np.exp(-2 * log_scale) + 4 * np.cosh(centre) ** 2) ** -0.5
        return in_order(self.planes[c], self.design, spread.sum(axis=0))

    def estimate(self, c: int, theta: np.ndarray) -> np.ndarray:
        """Estimate the log likelihood at each row of ``theta``, and draw rates that suit the last."""
        given = (
            self._units(c, theta),
            self.route,
            self.points[c],
            self.rng.random(self.rates[c].shape),
            self.stream,
        )
        found = [weigh(parameters, *given) for parameters in zip(*unpack(theta, self.size), strict=True)]
        self.rates[c] = found[-1][1]
        return np.array([logp.sum() for logp, _ in found])

    def refine(self, c: int, theta: np.ndarray) -> np.ndarray:
        """:meth:`estimate`, after adding points until the differences between rows have little noise."""
        while True:
            estimates = np.array([self.estimate(c, theta) for _ in range(3)])
            noise = np.sqrt(np.var(estimates - estimates.mean(axis=1, keepdims=True), axis=0, ddof=1).mean())
            if noise < _MOST_NOISE or len(self.points[c]) == _MOST_POINTS:
                return estimates.mean(axis=0)
            self.points[c] = _lattice(2 * len(self.points[c]), self.size)

    def follow(self, c: int, old: np.ndarray, new: np.ndarray, gain: float) -> bool:
        """Move the rates, and say whether the parameters may go from ``old`` to ``new``.

        That move kept an approximate posterior, whose log likelihood rose by ``gain``. This second Metropolis
        test (Christen and Fox 2005) takes out the approximation. Each unit's rates become one point of a
        shifted lattice, whose mean weight is its likelihood without bias (Andrieu and Roberts 2009). Both
        ends use the same lattices, so that most of the noise cancels.
        """
        ends = np.array([old, new])
        units, (before, after) = self._units(c, ends), zip(*unpack(ends, self.size), strict=True)
        offsets = refresh(before, units, self.route, self.rates[c], self.stream)
        logp, self.rates[c] = weigh(before, units, self.route, self.points[c], offsets, self.stream)
        if np.array_equal(old, new):
            return True
        new_logp, rates = weigh(after, units, self.route, self.points[c], offsets, self.stream)
        accepted = (new_logp - logp).sum() - gain > -self.rng.standard_exponential()
        if accepted:
            self.rates[c] = rates
        return accepted

    def get(self) -> np.ndarray:
        """The (comparison, unit, group) rates."""
        return np.array([lanes.unpack(blocks, len(self.design)) for blocks in self.rates])

    def set(self, rates: np.ndarray) -> None:
        """The inverse of :meth:`get`."""
        self.rates = np.array([lanes.pack(comparison) for comparison in rates])
