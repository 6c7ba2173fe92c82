"""The mass of the unit cube, which normalises King's model for three or more groups.

Expectation propagation alone is off by up to 0.2 in the log where two groups are strongly correlated, and
that counts once for each unit. So each pair of groups is also integrated exactly, with the other groups'
sites in place, and the pairs' corrections are added up.
"""

import math

import numpy as np

from ei_bayes.models.king_line import square_score
from ei_bayes.models.truncated import (
    EXTRA_ROWS,
    LOG_ROOT_2PI,
    MEAN,
    PRECISION,
    SHIFT,
    factorise,
    interval,
    product,
    propagate,
)
from ei_bayes.numerics.jit import kernel, lane_routine
from ei_bayes.numerics.lanes import WIDTH, as_lanes, filled, total

_WEAKEST = 0.02
"""A pair's correction is about its correlation inside the cube, cubed. Below this it is left out."""

type Coordinate = tuple[float, float, float, float]
"""A coordinate's mean and sd, and in standard units its site's precision and slope at the mean."""


@kernel
def _coordinate(normal: np.ndarray, k: int) -> Coordinate:
    mean, sd, precision = normal[MEAN, k], math.sqrt(normal[k, k]), normal[PRECISION, k]
    return mean, sd, precision * sd * sd, (normal[SHIFT, k] - precision * mean) * sd


@lane_routine
def _alone(coordinate: Coordinate) -> float:
    """The log of the coordinate's mean of the indicator of [0, 1] over its site."""
    mean, sd, site, pull = coordinate
    per_sd, outer = math.sqrt(1 - site) / sd, mean - sd * pull / (1 - site)
    log_mass = total(interval(filled(-outer * per_sd), filled((1 - outer) * per_sd))[0]) / WIDTH
    return log_mass + 0.5 * (pull * pull / (1 - site) - math.log(1 - site))


@kernel
def _together(first: Coordinate, second: Coordinate, r: float) -> tuple[float, ...]:
    """What changes when two coordinates with correlation r have their faces in place of their sites.

    Returns the change in the log mass, and in standard units those in E[x], E[y], E[xx], E[xy] and E[yy].
    """
    (mean_x, sd_x, site_x, pull_x), (mean_y, sd_y, site_y, pull_y) = first, second
    gain = (1 - site_x) * (1 - site_y) - r * r * site_x * site_y
    if not gain > 0:  # the sites are so strong that rounding has lost the rest
        return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    # The pair's normal without its sites has mean (x, y) and this covariance.
    xx, xy, yy = (1 - site_y * (1 - r * r)) / gain, r / gain, (1 - site_x * (1 - r * r)) / gain
    x, y = -xx * pull_x - xy * pull_y, -xy * pull_x - yy * pull_y
    wide_x, wide_y, rho = sd_x * math.sqrt(xx), sd_y * math.sqrt(yy), xy / math.sqrt(xx * yy)
    score = square_score(mean_x + sd_x * x, mean_y + sd_y * y, wide_x, wide_y, rho)
    log_factor = score[0] - 0.5 * (math.log(gain) + pull_x * x + pull_y * y) - _alone(first) - _alone(second)
    # Its moments inside the square follow from the log mass's derivatives by that mean and covariance.
    by_x, by_y, by_xy = score[1] * sd_x, score[2] * sd_y, score[5] / math.sqrt(xx * yy)
    by_xx, by_yy = (score[3] * wide_x - rho * score[5]) / xx, (score[4] * wide_y - rho * score[5]) / yy
    move_x, move_y = xx * by_x + xy * by_y, xy * by_x + yy * by_y
    crossed = xy * (1 + xx * by_xx + yy * by_yy) + (xx * yy + xy * xy) * by_xy
    return (
        log_factor,
        x + move_x,
        y + move_y,
        xx + xx * xx * by_xx + 2 * xx * xy * by_xy + xy * xy * by_yy + x * (x + 2 * move_x) - 1,
        crossed + x * y + x * move_y + y * move_x - r,
        yy + yy * yy * by_yy + 2 * yy * xy * by_xy + xy * xy * by_xx + y * (y + 2 * move_y) - 1,
    )


@kernel
def pair_corrections(normal: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """What to add to one propagated normal's log mass, its mean, and its second moments about that mean."""
    size, log_factor = normal.shape[1], 0.0
    move, squares, on_x, on_y = np.zeros(size), np.zeros((size, size)), np.empty(size), np.empty(size)
    for k in range(size):
        for j in range(k):
            first, second = _coordinate(normal, j), _coordinate(normal, k)
            r = normal[k, j] / (first[1] * second[1])
            if abs(r) < _WEAKEST or min(first[2], second[2]) < 1e-5:
                continue
            log_part, x, y, xx, xy, yy = _together(first, second, r)
            log_factor += log_part
            for i in range(size):  # each coordinate follows by its regression on the pair
                with_x, with_y = (
                    normal[max(i, j), min(i, j)] / first[1],
                    normal[max(i, k), min(i, k)] / second[1],
                )
                on_x[i], on_y[i] = (with_x - r * with_y) / (1 - r * r), (with_y - r * with_x) / (1 - r * r)
                move[i] += on_x[i] * x + on_y[i] * y
                for h in range(i + 1):
                    squares[i, h] += (on_x[i] * xx + on_y[i] * xy) * on_x[h] + (
                        on_x[i] * xy + on_y[i] * yy
                    ) * on_y[h]
                    squares[h, i] = squares[i, h]
    return log_factor, move, squares


@lane_routine
def _propagate_block(normal: np.ndarray, log_mass: np.ndarray) -> None:
    as_lanes(log_mass)[0] = propagate(as_lanes(normal), filled(1e-9))


@kernel
def truncate(means: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of ``means``, the log mass of the unit cube, and the mean and covariance inside it."""
    count, size = means.shape
    log_masses, new_means, spreads = np.empty(count), np.empty((count, size)), np.empty((count, size, size))
    normal, log_mass = np.empty((size + EXTRA_ROWS, size, WIDTH)), np.empty((1, WIDTH))
    for first in range(0, count, WIDTH):
        for i in range(size):
            for lane in range(WIDTH):
                normal[MEAN, i, lane] = means[min(first + lane, count - 1), i]
            for j in range(i + 1):
                normal[i, j] = covariance[i, j]
        _propagate_block(normal, log_mass)
        for lane in range(min(WIDTH, count - first)):
            log_factor, move, squares = pair_corrections(normal[:, :, lane])
            log_masses[first + lane] = log_mass[0, lane] + log_factor
            for i in range(size):
                new_means[first + lane, i] = normal[MEAN, i, lane] + move[i]
                for j in range(size):
                    spreads[first + lane, i, j] = (
                        normal[max(i, j), min(i, j), lane] + squares[i, j] - move[i] * move[j]
                    )
    return log_masses, new_means, spreads


@kernel
def cube_logp(
    means: np.ndarray, covariance: np.ndarray, rates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each comparison's truncated normal log density of all its units' rates, and its derivatives.

    ``means`` and ``rates`` are (comparison, unit, group). The derivatives of the log mass are moments of
    the truncated distribution.
    """
    count, units, size = rates.shape
    logp, by_covariance = np.empty(count), np.empty(covariance.shape)
    by_means, by_rates = np.empty(rates.shape), np.empty(rates.shape)
    for c in range(count):
        _, precision, log_root = factorise(covariance[c].copy())
        distinct = 1 if (means[c] == means[c, 0]).all() else units  # without covariates, one cube serves all
        log_masses, inside, spreads = truncate(means[c, :distinct].copy(), covariance[c].copy())
        gap, drift = rates[c] - means[c], inside - means[c]
        by_rates[c], by_means[c] = -product(gap, precision), product(gap - drift, precision)
        squares = product(gap.T, gap) - product(drift.T, drift) - spreads.sum(axis=0) * (units / distinct)
        by_covariance[c] = 0.5 * product(precision, product(squares, precision))
        logp[c] = 0.5 * (gap * by_rates[c]).sum() - units * (
            log_masses.mean() + log_root + size * LOG_ROOT_2PI
        )
    return logp, by_means, by_covariance, by_rates
