"""King's model for two groups, where a unit's rates lie on a line and integrate out (King 1997, appendix D).

A *normal* here is the tuple (mean 1, mean 2, sd 1, sd 2, correlation), and its last three are its *spread*.
A *score* is a log probability followed by its five derivatives in that order. Units come a block of lanes at
a time, from :func:`lines_of`.
"""

import math

import numpy as np
from scipy import special

from ei_bayes.models.truncated import LOG_ROOT_2PI, NEGLIGIBLE, interval, quantile
from ei_bayes.numerics.elementary import exp, log
from ei_bayes.numerics.jit import kernel, lane_inlined, lane_kernel, lane_routine
from ei_bayes.numerics.lane_math import all_below, clip, maximum, minimum
from ei_bayes.numerics.lanes import WIDTH, Lanes, absolute, as_lanes, filled, pack, sqrt, total, where

type Normal = tuple[Lanes, Lanes, float, float, float]
type Spread = tuple[float, float, float]
type Score = tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]

_UNIT, _GROUP_SHARE, _SHARE, _LOWER, _UPPER, _DESIGN = range(6)
"""A block's fields: the unit (-1 in a spare lane), its x and t, the limits of its band, and its design."""


_ANGLES = np.array(special.roots_sh_legendre(16))
_FINE = np.array(special.roots_sh_legendre(64)).reshape(2, -1, WIDTH)
_MEANS, _SCORES, _SQUARES, _NODES = 0, 2, 8, 14
_WORK_ROWS = _NODES + 6 * _FINE.shape[1]
"""A work array holds a block's means, its scores, those of its unit squares, and those of a band's nodes."""


def lines_of(people: np.ndarray, votes: np.ndarray, design: np.ndarray) -> np.ndarray:
    """One comparison's units as (block, field, lane), from (unit, 2) people, votes and (unit, term) design.

    Each counts by the density of its share. But a unanimous unit's line is a corner, where the density is
    zero or unbounded, so it counts by the probability of the band of shares that round to unanimity.
    """
    totals = people.sum(axis=1)
    unanimous = (votes == 0) | (votes == totals)
    band = np.clip((votes + np.outer([-0.5, 0.5], unanimous)) / totals, 0, 1)
    rows = np.column_stack([np.arange(len(votes)), people[:, 0] / totals, votes / totals, *band, design])
    lines = pack(rows[np.argsort(unanimous, kind="stable")])  # bands cost more, so they share blocks
    lines[-1, _UNIT, (len(votes) - 1) % WIDTH + 1 :] = -1
    return lines


@lane_inlined
def _on_line(normal: Normal, x: Lanes, t: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]:
    """The untruncated distribution on the line x b1 + (1 - x) b2 = t.

    There b = (c1, c2) + z spread (1 - x, -x) for a standard normal z. Returns t's residual and precision,
    c1, c2, the spread, and the limits on z that keep b in the unit square.
    """
    mean1, mean2, sd1, sd2, rho = normal
    y = 1 - x
    pull1, pull2 = sd1 * (sd1 * x + rho * sd2 * y), sd2 * (sd2 * y + rho * sd1 * x)
    precision = 1 / (x * pull1 + y * pull2)
    residual = t - x * mean1 - y * mean2
    centre1, centre2 = mean1 + pull1 * residual * precision, mean2 + pull2 * residual * precision
    spread = sd1 * sd2 * sqrt((1 - rho * rho) * precision)
    step1, step2 = 1 / maximum(spread * y, 1e-150), 1 / maximum(spread * x, 1e-150)
    lower = maximum(0 - centre1 * step1, (centre2 - 1) * step2)
    return (
        residual,
        precision,
        centre1,
        centre2,
        spread,
        lower,
        minimum((1 - centre1) * step1, centre2 * step2),
    )


@lane_routine
def _line(normal: Normal, x: Lanes, t: Lanes) -> Score:
    """The normal density of the share t, times the mass of its tomography line inside the square.

    By Fisher's identity, the derivatives are those of the bivariate log density, averaged over the line.
    """
    mean1, mean2, sd1, sd2, rho = normal
    residual, precision, centre1, centre2, spread, lower, upper = _on_line(normal, x, t)
    log_mass, z, variance = interval(lower, upper)
    per_sd1, per_sd2, inflation = 1 / sd1, 1 / sd2, 1 / (1 - rho * rho)
    along1, along2 = spread * (1 - x) * per_sd1, spread * x * -per_sd2
    z1, z2 = (centre1 - mean1) * per_sd1 + z * along1, (centre2 - mean2) * per_sd2 + z * along2
    square1, square2 = z1 * z1 + variance * along1 * along1, z2 * z2 + variance * along2 * along2
    cross = z1 * z2 + variance * along1 * along2
    return (
        log_mass + 0.5 * (log(precision) - residual * residual * precision) - LOG_ROOT_2PI,
        (z1 - rho * z2) * inflation * per_sd1,
        (z2 - rho * z1) * inflation * per_sd2,
        ((square1 - rho * cross) * inflation - 1) * per_sd1,
        ((square2 - rho * cross) * inflation - 1) * per_sd2,
        inflation * (rho + inflation * (cross * (1 + rho * rho) - rho * (square1 + square2))),
    )


@lane_routine
def _band(normal: Normal, x: float, lower: float, upper: float, work: np.ndarray, lane: int) -> None:
    """:func:`_line` integrated over the shares from ``lower`` to ``upper``, as one lane's score.

    The integrand is log-concave, so the window can close in on the nodes near its peak until they fill it.
    """
    nodes, scores, count = as_lanes(_FINE), as_lanes(work)[_NODES:], _FINE[0].size
    for _ in range(12):
        start, width, peak = lower, upper - lower, -np.inf
        for part in range(nodes.shape[1]):
            score = _line(normal, filled(x), start + width * nodes[0, part])
            for k in range(6):
                scores[6 * part + k] = score[k]
        first, last = count, -1
        for node in range(count):
            peak = max(peak, work[_NODES + 6 * (node // WIDTH), node % WIDTH])
        for node in range(count):
            if work[_NODES + 6 * (node // WIDTH), node % WIDTH] >= peak - 25:
                first, last = min(first, node), node
        if 0 < first < count:
            lower = start + width * _FINE[0, (first - 1) // WIDTH, (first - 1) % WIDTH]
        if 0 <= last < count - 1:
            upper = start + width * _FINE[0, (last + 1) // WIDTH, (last + 1) % WIDTH]
        if upper - lower > 0.7 * width:
            break
    mass = 0.0
    for k in range(6):
        work[_SCORES + k, lane] = 0.0
    for part in range(nodes.shape[1]):
        weight = nodes[1, part] * exp(scores[6 * part] - peak)
        mass += total(weight)
        for k in range(1, 6):
            work[_SCORES + k, lane] += total(weight * scores[6 * part + k])
    for k in range(1, 6):
        work[_SCORES + k, lane] /= mass
    work[_SCORES, lane] = peak + math.log(mass * width)


@lane_inlined
def _alone(spread: Spread, work: np.ndarray, lane: int) -> Normal:
    """One lane's normal in all the lanes."""
    return filled(work[_MEANS, lane]), filled(work[_MEANS + 1, lane]), spread[0], spread[1], spread[2]


@lane_routine
def _score(normal: Normal, block: np.ndarray, work: np.ndarray) -> None:
    """Write each unit's score: of its line, or of its band, which must have no kink.

    Simpson's rule does for a band over which the integrand is nearly linear.
    """
    fields, scores = as_lanes(block), as_lanes(work)[_SCORES:]
    x, lower, upper = fields[_GROUP_SHARE], fields[_LOWER], fields[_UPPER]
    width = upper - lower
    b = _line(normal, x, lower + 0.5 * width)
    for k in range(6):
        scores[k] = b[k]
    if all_below(width, 0.0):
        return
    inset = 1e-5 * width  # a line at the very edge may be outside the square by rounding
    a, c = _line(normal, x, lower + inset), _line(normal, x, upper - inset)
    left, right = exp(a[0] - b[0]), exp(c[0] - b[0])
    # It slopes gently, or it grows from nothing, at a corner.
    slope = where(minimum(left, right) < 1e-3, 0.0, absolute(left - right))
    linear = (slope < 0.3) & (absolute(left + right - 2) < 0.003)
    mass = left + 4 + right
    for k in range(1, 6):
        scores[k] = (left * a[k] + 4 * b[k] + right * c[k]) / mass
    scores[0] = where(linear, b[0] + log(where(width > 0, mass * width / 6, 1.0)), np.inf)
    for lane in range(WIDTH):
        if work[_SCORES, lane] == np.inf and block[_UNIT, lane] >= 0:
            limits = block[_LOWER, lane], block[_UPPER, lane]
            _band(_alone(normal[2:], work, lane), block[_GROUP_SHARE, lane], *limits, work, lane)


@lane_inlined
def _density(z: float) -> float:
    return math.exp(-0.5 * z * z - LOG_ROOT_2PI)


@lane_inlined
def _between(lower: float, upper: float) -> float:
    """The standard normal mass between two limits."""
    return 0.5 * (math.erfc(lower * math.sqrt(0.5)) - math.erfc(upper * math.sqrt(0.5)))


@lane_routine
def _edge(at: float, lower: float, upper: float, rho: float, root: float) -> float:
    """The standard bivariate density integrated along one edge of a rectangle."""
    if abs(at) > NEGLIGIBLE + 1:
        return 0.0
    return _density(at) * _between((lower - rho * at) / root, (upper - rho * at) / root)


@kernel
def _angles(rho: float) -> np.ndarray:
    """Nodes for Sheppard's integral over the angles up to arcsin(rho): sine, 1 / cosine^2 and weight."""
    angles, widest = np.empty((3, _ANGLES.shape[1])), math.asin(rho)
    for node in range(_ANGLES.shape[1]):
        sine = angles[0, node] = math.sin(widest * _ANGLES[0, node])
        angles[1, node], angles[2, node] = 1 / (1 - sine * sine), _ANGLES[1, node] * widest / (2 * math.pi)
    return angles


@lane_routine
def _square_by_bands(spread: Spread, work: np.ndarray, lane: int) -> None:
    """:func:`_square` as a band of lines along the second rate.

    At an extreme correlation the lines' mass rises or falls in a step where their mean meets an edge, so the
    band is cut there.
    """
    (sd1, sd2, rho), normal, start, cuts = spread, _alone(spread, work, lane), 0.0, (0.0, 0.0, 1.0)
    if abs(rho) > 0.99:
        run = sd1 / (rho * sd2)
        bottom = work[_MEANS, lane] - run * work[_MEANS + 1, lane]
        cuts = (min(bottom, bottom + run), max(bottom, bottom + run), 1.0)
    for k in range(6):
        work[_SQUARES + k, lane] = 0.0 if k else -np.inf
    for cut in cuts:
        if start < min(cut, 1.0):
            _band(normal, 1.0, start, min(cut, 1.0), work, lane)
            log_mass = np.logaddexp(work[_SQUARES, lane], work[_SCORES, lane])
            share, work[_SQUARES, lane], start = math.exp(work[_SCORES, lane] - log_mass), log_mass, cut
            for k in range(1, 6):
                work[_SQUARES + k, lane] += share * (work[_SCORES + k, lane] - work[_SQUARES + k, lane])


@lane_routine
def _square(spread: Spread, angles: np.ndarray, work: np.ndarray, lane: int) -> None:
    """Write one lane's score of the whole unit square.

    Sheppard's formula (Drezner and Wesolowsky 1990) is quick, but cancels where the mass is tiny and is
    slow to converge for extreme correlations. There the integral is taken in log space.
    """
    mean1, mean2, (sd1, sd2, rho) = work[_MEANS, lane], work[_MEANS + 1, lane], spread
    low1, high1, low2, high2 = -mean1 / sd1, (1 - mean1) / sd1, -mean2 / sd2, (1 - mean2) / sd2
    mass, by_rho, root = _between(low1, high1) * _between(low2, high2), 0.0, math.sqrt(1 - rho * rho)
    for h, k, sign in ((low1, low2, 1.0), (low1, high2, -1.0), (high1, low2, -1.0), (high1, high2, 1.0)):
        if max(abs(h), abs(k)) < NEGLIGIBLE + 1:
            for node in range(angles.shape[1]):
                exponent = (angles[0, node] * h * k - (h * h + k * k) / 2) * angles[1, node]
                mass += sign * angles[2, node] * math.exp(exponent)
            by_rho += sign * _density(h) * _density((k - rho * h) / root) / root
    if not (mass > 1e-6 and abs(rho) < 0.95):
        _square_by_bands(spread, work, lane)
        return
    left, right = _edge(low1, low2, high2, rho, root), _edge(high1, low2, high2, rho, root)
    bottom, top = _edge(low2, low1, high1, rho, root), _edge(high2, low1, high1, rho, root)
    score = (
        math.log(mass),
        (left - right) / (sd1 * mass),
        (bottom - top) / (sd2 * mass),
        (low1 * left - high1 * right) / (sd1 * mass),
        (low2 * bottom - high2 * top) / (sd2 * mass),
        by_rho / mass,
    )
    for row in range(6):
        work[_SQUARES + row, lane] = score[row]


@kernel
def square_score(mean1: float, mean2: float, sd1: float, sd2: float, rho: float) -> np.ndarray:
    """The score of the unit square."""
    work = np.empty((_WORK_ROWS, WIDTH))
    work[_MEANS, 0], work[_MEANS + 1, 0] = mean1, mean2
    _square((sd1, sd2, rho), _angles(rho), work, 0)
    return work[_SQUARES:_NODES, 0]


@lane_inlined
def _normal(
    location: np.ndarray, slope: np.ndarray, scale: np.ndarray, rho: float, block: np.ndarray
) -> Normal:
    first, second, design = filled(location[0]), filled(location[1]), as_lanes(block)[_DESIGN:]
    for term in range(len(design)):
        first, second = first + slope[0, term] * design[term], second + slope[1, term] * design[term]
    return first, second, scale[0], scale[1], rho


@lane_routine
def _add_scores(
    parameters: tuple,
    angles: np.ndarray,
    lines: np.ndarray,
    work: np.ndarray,
    sums: np.ndarray,
    logp: np.ndarray,
) -> None:
    """Add the units' scores to ``sums``, with two more rows for each term, and write each one's ``logp``."""
    rows, terms = as_lanes(work), lines.shape[1] - _DESIGN
    for b in range(len(lines)):
        normal, fields = _normal(*parameters, lines[b]), as_lanes(lines[b])
        rows[_MEANS], rows[_MEANS + 1] = normal[0], normal[1]
        if terms:
            for lane in range(WIDTH):
                _square(normal[2:], angles, work, lane)
        elif b == 0:  # one square serves all the units
            _square(normal[2:], angles, work, 0)
            for k in range(6):
                rows[_SQUARES + k] = filled(work[_SQUARES + k, 0])
        _score(normal, lines[b], work)
        for k in range(6):
            score = where(fields[_UNIT] >= 0, rows[_SCORES + k] - rows[_SQUARES + k], 0.0)
            as_lanes(sums)[k] += score
            if k == 0:
                as_lanes(logp)[b] = score
            elif k <= 2:  # a derivative by a mean
                for term in range(terms):
                    as_lanes(sums)[6 + 2 * term + k - 1] += score * fields[_DESIGN + term]


@kernel
def line_scores(
    location: np.ndarray, slope: np.ndarray, scale: np.ndarray, rho: float, lines: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One comparison's score, its derivatives by the slopes, and the (block, lane) terms of its sum."""
    terms, logp = slope.shape[1], np.empty((len(lines), WIDTH))
    sums, score, by_slope = np.zeros((6 + 2 * terms, WIDTH)), np.empty(6), np.empty(slope.shape)
    _add_scores((location, slope, scale, rho), _angles(rho), lines, np.empty((_WORK_ROWS, WIDTH)), sums, logp)
    for row in range(6):
        score[row] = sums[row].sum()
    for row in range(2 * terms):
        by_slope[row % 2, row // 2] = sums[6 + row].sum()
    return score, by_slope, logp


@kernel
def line_logp(
    location: np.ndarray, slope: np.ndarray, scale: np.ndarray, rho: np.ndarray, lines: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each comparison's log likelihood, and its derivatives by the first four arguments."""
    scores, by_slope = np.empty((len(lines), 6)), np.empty(slope.shape)
    for c in range(len(lines)):
        given = location[c].copy(), slope[c].copy(), scale[c].copy(), rho[c], lines[c].copy()
        scores[c], by_slope[c], _ = line_scores(*given)
    return scores[:, 0].copy(), scores[:, 1:3].copy(), by_slope, scores[:, 3:5].copy(), scores[:, 5].copy()


def line_log_likelihood(
    parameters: list[tuple], people: np.ndarray, votes: np.ndarray, design: np.ndarray
) -> np.ndarray:
    """The (draw, unit) log probability that each share rounds to its count, for one comparison.

    ``parameters`` has the location, slopes, scales and correlation of each draw.
    """
    totals = people.sum(axis=1)
    lower, share, upper = np.clip((votes + np.c_[[-0.5, 0, 0.5]]) / totals, 0, 1)
    # Where the line passes through a corner of the square the density has a kink, so that band is split.
    split = np.flatnonzero((votes[:, None] == people).any(axis=1) & (share > 0) & (share < 1))
    rows = np.column_stack([np.zeros(len(votes)), people[:, 0] / totals, share, lower, upper, design])
    halves = rows[split]
    rows[split, _UPPER] = halves[:, _LOWER] = share[split]
    lines, logp = pack(np.vstack([rows, halves])), np.empty((len(parameters), len(votes)))
    for row, draw in zip(logp, parameters, strict=True):
        terms = line_scores(*draw, lines)[2].ravel()
        row[:] = terms[: len(row)]
        row[split] = np.logaddexp(row[split], terms[len(row) : len(row) + len(split)])
    return logp


@lane_kernel
def draw_on_lines(
    location: np.ndarray,
    slope: np.ndarray,
    scale: np.ndarray,
    rho: np.ndarray,
    lines: np.ndarray,
    levels: np.ndarray,
    rates: np.ndarray,
) -> None:
    """Write the (comparison, unit, 2) rates given each share, from (comparison, block, 2, lane) ``levels``.

    Only the first of the two levels is read, and both are overwritten.
    """
    for c in range(len(lines)):
        for b in range(lines.shape[1]):
            fields, drawn = as_lanes(lines[c, b]), as_lanes(levels[c, b])
            x, t = fields[_GROUP_SHARE], fields[_SHARE]
            normal = _normal(location[c], slope[c], scale[c], rho[c], lines[c, b])
            _, _, centre1, centre2, spread, lower, upper = _on_line(normal, x, t)
            step, mixed = spread * quantile(lower, upper, drawn[0])[0], (t > 0) & (t < 1)
            drawn[0] = where(mixed, clip(centre1 + step * (1 - x), 0.0, 1.0), t)
            drawn[1] = where(mixed, clip(centre2 - step * x, 0.0, 1.0), t)
            for lane in range(WIDTH):
                unit = int(lines[c, b, _UNIT, lane])
                if unit >= 0:
                    rates[c, unit, 0], rates[c, unit, 1] = levels[c, b, 0, lane], levels[c, b, 1, lane]
