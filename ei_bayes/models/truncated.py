"""The normal distribution truncated to an interval or to the unit cube, accurate far into its tails.

The routines take lanes (see ``numerics/lanes.py``), and so handle a block of distributions at once.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from ei_bayes.numerics.elementary import exp, log, series
from ei_bayes.numerics.jit import kernel, lane_inlined, lane_routine
from ei_bayes.numerics.lane_math import all_below, clip, maximum, minimum
from ei_bayes.numerics.lanes import WIDTH, Lanes, absolute, as_lanes, filled, sqrt, where

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
NEGLIGIBLE = 7.5
"""The mass beyond this many standard deviations is 3e-14."""
MEAN, PRECISION, SHIFT, _ORIGIN, _COLUMN = -1, -2, -3, -4, -5
EXTRA_ROWS = 5
"""A *sited normal* is a covariance's lower triangle, and below it these rows: the mean, the two parameters of
each coordinate's site (see :func:`propagate`), and two to work in."""

_ROOT_2PI = math.sqrt(2 * math.pi)
_REACH = 9.0  # limits further than this from the densest point are moved in, which changes no digit
_FAR = 25.0
_PIVOT = 4.0


def _scaled_mills(t: np.ndarray) -> np.ndarray:
    """Mills' ratio times z + _PIVOT, which is smooth and bounded in t = (z - _PIVOT) / (z + _PIVOT)."""
    z = _PIVOT * (1 + t) / (1 - t)
    return (z + _PIVOT) * math.sqrt(math.pi / 2) * special.erfcx(z / math.sqrt(2))


_MILLS = tuple(Chebyshev.interpolate(_scaled_mills, 19).convert(kind=Polynomial).coef.tolist())
_MILLS_EVEN, _MILLS_ODD = _MILLS[::2], _MILLS[1::2]


@lane_routine
def _mills(z: Lanes) -> Lanes:
    """The standard normal mass above z over the density at z, for z >= 0, to 1e-13."""
    inverse = 1 / (z + _PIVOT)
    t = (z - _PIVOT) * inverse
    return (series(t * t, _MILLS_EVEN) + t * series(t * t, _MILLS_ODD)) * inverse  # two halves run at once


@lane_inlined
def _mirrored(lower: Lanes, upper: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The limits, mirrored if need be so that the lower is nearer 0, the densest point, and the sign."""
    sign, lower, upper = (
        where(lower + upper < 0, -1.0, 1.0),
        maximum(lower, 0 - upper),
        maximum(upper, 0 - lower),
    )
    peak = maximum(lower, 0.0)
    lower = maximum(lower, -_REACH)
    return lower, clip(upper, lower, peak + _REACH), peak, sign


@lane_routine
def _pieces(lower: Lanes, upper: Lanes, peak: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """For mirrored limits: the mass between them, and each one's density and mass on the side away from 0.

    All are divided by the density at the peak, so that nothing underflows.
    """
    at_lower = exp(0.5 * (peak - lower) * (peak + lower))
    beyond_lower, at_upper, beyond_upper = at_lower * _mills(absolute(lower)), filled(0.0), filled(0.0)
    fall = 0.5 * (peak - upper) * (peak + upper)
    if not all_below(fall, -32.0):
        at_upper = exp(maximum(fall, -100.0))
        beyond_upper = at_upper * _mills(upper)
    mass = where(lower > 0, beyond_lower, _ROOT_2PI - beyond_lower) - beyond_upper
    width = maximum(upper - lower, 1e-100)
    # Between limits this close the difference cancels, and the density is nearly linear.
    by_ends = width * (0.5 * (at_lower + at_upper) + width * (upper * at_upper - lower * at_lower) * (1 / 12))
    return where(width * (upper + 1) < 0.02, by_ends, mass), at_lower, beyond_lower, at_upper, beyond_upper


@lane_routine
def interval(lower: Lanes, upper: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The log mass of a standard normal between two limits, and its mean and variance there."""
    lower, upper, peak, sign = _mirrored(lower, upper)
    if all_below(lower, -NEGLIGIBLE):
        return filled(0.0), filled(0.0), filled(1.0)
    mass, at_lower, _, at_upper, _ = _pieces(lower, upper, peak)
    width, per_mass = maximum(upper - lower, 1e-100), 1 / mass
    mean = (at_lower - at_upper) * per_mass
    variance = 1 + mean * (lower - mean) - width * at_upper * per_mass
    if not all_below(lower, _FAR):  # that line has cancelled, and the distribution is nearly exponential
        rate, spread = lower + minimum(0.5 * width, 3 / lower), width / (1 - at_upper)
        variance = where(lower > _FAR, 1 / (rate * rate) - at_upper * spread * spread, variance)
    narrow, flat = width * (upper + 1) < 0.02, width * width * (1 / 12)
    mean = where(narrow, 0.5 * (lower + upper) * (1 - flat), mean)
    return log(mass) - 0.5 * peak * peak - LOG_ROOT_2PI, sign * mean, where(narrow, flat, variance)


@lane_inlined
def _inverse_tail(log_mass: Lanes) -> Lanes:
    """The z >= 0 with this log mass above it: Abramowitz and Stegun's 26.2.23, and a step of Halley's."""
    r = sqrt(-2 * log_mass)
    z = r - (2.515517 + r * (0.802853 + r * 0.010328)) / (1 + r * (1.432788 + r * (0.189269 + r * 0.001308)))
    ratio = _mills(z)
    excess = log(ratio) - 0.5 * z * z - LOG_ROOT_2PI - log_mass
    return z + excess * ratio / (1 + 0.5 * excess * (1 - z * ratio))


@lane_routine
def quantile(lower: Lanes, upper: Lanes, u: Lanes) -> tuple[Lanes, Lanes]:
    """The u quantile of a standard normal between two limits, and the log mass between them."""
    lower, upper, peak, sign = _mirrored(lower, upper)
    u = where(sign > 0, u, 1 - u)
    mass, _, beyond_lower, _, beyond_upper = _pieces(lower, upper, peak)
    above, below = beyond_upper + (1 - u) * mass, where(lower < 0, beyond_lower + u * mass, np.inf)
    log_density = -0.5 * peak * peak - LOG_ROOT_2PI
    z = _inverse_tail(log(maximum(minimum(above, below), 1e-50)) + log_density)
    z = where(above < below, z, 0 - z)
    z = where((upper - lower) * (upper + 1) < 1e-5, lower + u * (upper - lower), z)
    return sign * clip(z, lower, upper), log(mass) + log_density


@lane_inlined
def level(lower: Lanes, upper: Lanes, z: Lanes) -> Lanes:
    """The inverse of :func:`quantile`: the share of the mass between the limits that lies below z."""
    return clip(exp(interval(lower, z)[0] - interval(lower, upper)[0]), 1e-15, 1 - 1e-15)


@lane_routine
def propagate(normal: np.ndarray, tolerance: Lanes) -> Lanes:
    """The log mass of a sited normal on the unit cube, by expectation propagation.

    Each pair of faces is replaced by a *site*, a factor exp(shift x - precision x^2 / 2) that matches moments
    (Cunningham, Hennig and Lacoste-Julien 2011). The mean and covariance become those of the truncated
    distribution. It is exact for uncorrelated coordinates. Stopping early costs less than the ``tolerance``.
    """
    size = normal.shape[1]
    for k in range(size):  # measured from the cube's nearest point, a narrow coordinate loses no digits
        normal[_ORIGIN, k] = clip(normal[MEAN, k], 0.0, 1.0)
        normal[MEAN, k] -= normal[_ORIGIN, k]
        normal[PRECISION, k] = normal[SHIFT, k] = filled(0.0)
    absorbed = log_mass = first = filled(0.0)
    for sweep in range(30):
        change = log_mass = filled(0.0)
        shrinking = narrowings = filled(1.0)
        for k in range(size):
            mean, variance, per_variance = normal[MEAN, k], normal[k, k], 1 / normal[k, k]
            # The outer normal is this coordinate's without its own site.
            per_sd = sqrt(maximum(per_variance - normal[PRECISION, k], 1e-12 * per_variance))
            sd = 1 / per_sd
            outer = sd * (mean * per_variance - normal[SHIFT, k])
            origin = normal[_ORIGIN, k]
            log_part, z, narrowing = interval(0 - origin * per_sd - outer, (1 - origin) * per_sd - outer)
            new_mean, new_variance = sd * (outer + z), sd * sd * narrowing
            per_new = 1 / new_variance
            move, ratio = new_mean - mean, new_variance * per_variance
            change += move * move * per_new + (variance * per_new - 1) * (variance * per_new - 1)
            normal[PRECISION, k] = per_new * (1 - narrowing)
            normal[SHIFT, k] = per_new * sd * (outer * (1 - narrowing) + z)
            absorbed += 0.5 * (new_mean * new_mean * per_new - mean * mean * per_variance)
            log_mass += log_part - 0.5 * (new_mean * new_mean * per_new - outer * outer)
            shrinking, narrowings = shrinking * ratio, narrowings * narrowing
            for i in range(size):
                normal[_COLUMN, i] = normal[max(i, k), min(i, k)]
            move, loss = move * per_variance, (1 - ratio) * per_variance
            for i in range(size):
                normal[MEAN, i] += normal[_COLUMN, i] * move
                scaled = normal[_COLUMN, i] * loss
                for j in range(i + 1):
                    normal[i, j] -= scaled * normal[_COLUMN, j]
            for i in range(size):
                normal[max(i, k), min(i, k)] = normal[_COLUMN, i] * ratio
        absorbed += 0.5 * log(shrinking)
        log_mass += absorbed - 0.5 * log(narrowings)
        if sweep == 0:
            first = log_mass
        if all_below(change - tolerance, 0.0):
            break
    for k in range(size):
        normal[MEAN, k] += normal[_ORIGIN, k]
        normal[SHIFT, k] += normal[PRECISION, k] * normal[_ORIGIN, k]
    # Hundreds of standard deviations out, the sweeps can go round in a cycle. The first one is safe there.
    return where(change < tolerance + 1, log_mass, first)


@kernel
def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The product of two matrices that are too small to be worth a call to BLAS."""
    result = np.zeros((len(left), right.shape[1]))
    for i in range(len(left)):
        for k in range(len(right)):
            for j in range(right.shape[1]):
                result[i, j] += left[i, k] * right[k, j]
    return result


@kernel
def factorise(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """A small matrix's lower Cholesky factor, its inverse, and half its log determinant.

    Unlike LAPACK's, it gives NaN for a matrix that is not positive definite, so a sampler can reject it.
    """
    size, root = len(matrix), 0.0
    factor, undo, inverse = np.zeros((size, size)), np.zeros((size, size)), np.zeros((size, size))
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(rest) if i == j else rest * undo[j, j]
        root += math.log(factor[i, i])
        undo[i, i] = 1 / factor[i, i]
        for j in range(i):
            for k in range(j, i):
                undo[i, j] -= factor[i, k] * undo[k, j] * undo[i, i]
        for j in range(i + 1):
            for k in range(i + 1):
                inverse[j, k] += undo[i, j] * undo[i, k]
    return factor, inverse, root


@lane_routine
def _gibbs(means: np.ndarray, precision: np.ndarray, uniforms: np.ndarray, points: np.ndarray) -> None:
    """A Gibbs step for each row of ``uniforms``, through the coordinates in turn."""
    mean, levels, point = as_lanes(means), as_lanes(uniforms), as_lanes(points)
    for step in range(len(levels)):
        k = step % len(point)
        centre, sd = point[k], 1 / math.sqrt(precision[k, k])
        for j in range(len(point)):
            centre -= precision[k, j] / precision[k, k] * (point[j] - mean[j])
        z = quantile(centre / -sd, (1 - centre) / sd, levels[step])[0]
        point[k] = clip(centre + sd * z, 0.0, 1.0)


@kernel
def draw_in_cube(means: np.ndarray, covariance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row of ``means``, a draw from the normal distribution truncated to the unit cube.

    By rejection, or where the cube holds too little mass for that, by Gibbs sweeps.
    """
    size, (factor, precision, _) = len(covariance), factorise(covariance)
    draws, noise, missed = np.empty_like(means), np.empty(size), []
    for unit in range(len(means)):
        mean, point, inside = means[unit], draws[unit], False
        for _ in range(40):
            for k in range(size):
                noise[k] = rng.standard_normal()
                point[k] = mean[k]
                for j in range(k + 1):
                    point[k] += factor[k, j] * noise[j]
                inside = 0 <= point[k] <= 1
                if not inside:
                    break
            if inside:
                break
        if not inside:
            missed.append(unit)
    for first in range(0, len(missed), WIDTH):
        block, points = np.full((size, WIDTH), 0.5), np.full((size, WIDTH), 0.5)
        for lane, unit in enumerate(missed[first : first + WIDTH]):
            for k in range(size):
                block[k, lane] = means[unit, k]
        _gibbs(block, precision, rng.random((25 * size, WIDTH)), points)
        for lane, unit in enumerate(missed[first : first + WIDTH]):
            for k in range(size):
                draws[unit, k] = points[k, lane]
    return draws


@kernel
def centres_of(locations: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """For each normal distribution, the point m of the unit cube where its density times m (1 - m) peaks.

    The objective is self-concordant, so Newton steps damped by their own length stay inside the cube.
    """
    centres = np.full(locations.shape, 0.5)
    for row in range(len(locations)):
        m, precision = centres[row], np.linalg.inv(covariances[row].copy())
        for _ in range(10_000):
            gradient = 1 / m - 1 / (1 - m) - precision @ (m - locations[row])
            step = np.linalg.inv(precision + np.diag(1 / m**2 + 1 / (1 - m) ** 2)) @ gradient
            length = math.sqrt(abs(step @ gradient))
            m += step / (1 + length)
            if length < 1e-8:
                break
    return centres
