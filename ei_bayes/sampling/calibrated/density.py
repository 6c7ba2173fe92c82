"""The calibrated model's log posterior, on one unconstrained vector.

The vector holds, in order: a score for each cell of ``across_rate``; the log dispersion; the logs of the two
region scales, if there are regions; the bias scores, if there is a poll or loyalty; and a (group + 1,
outcome) block of effects for each covariate term and each region. A block's last row is the swing that all
groups share.

The data pins down linear combinations of the rates, which on a logit scale are thin, curved ridges. So a rate
is ``knee * softplus(score + shift)``: linear in its score except within ``knee`` of zero, with the shift that
makes the group's rates add up to one. That leaves the mean of a group's scores free, and it gets a standard
normal prior. So does the idle score of a cell that must be empty.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ei_bayes.data.margins import Margins
from ei_bayes.models.bias import score_count
from ei_bayes.models.family import Draw
from ei_bayes.models.outcome_pmf import log_pmf
from ei_bayes.numerics.jit import reordered
from ei_bayes.sampling.calibrated.poll import Poll, add_poll, poll_of

if TYPE_CHECKING:
    from ei_bayes.models._calibrated import Calibrated

_SCALES = ("region_sd", "region_swing_sd")


class Target(NamedTuple):
    """What the density needs of a family. A row of ``design`` or ``region`` stands for a pattern."""

    group_counts: np.ndarray
    outcome_counts: np.ndarray
    pattern: np.ndarray
    order: np.ndarray
    allowed: np.ndarray
    design: np.ndarray
    region: np.ndarray
    regions: int
    alpha: np.ndarray
    knee: np.ndarray
    log_scale_mean: np.ndarray
    log_scale_sd: np.ndarray
    slope_sd: np.ndarray
    poll: Poll | None
    scores: int


def _rough_sd(data: Margins) -> np.ndarray:
    """The order of size of each rate's posterior standard deviation, as in a weighted regression."""
    weights = 1 / (1 / data.totals + 0.002)
    shares = (data.outcome_counts.sum(axis=0) + 0.5) / data.totals.sum()
    leverage = weights @ (data.group_shares - np.average(data.group_shares, axis=0, weights=weights)) ** 2
    return np.sqrt(shares / (leverage[:, None] + 10))


def target_of(family: "Calibrated") -> Target:
    """The arrays for :func:`log_density`."""
    data, prior, regions = family.data, family.priors, len(family.data.regions)
    by_unit = bool(family.options["coding"])
    region = data.region_index if by_unit else np.arange(max(regions, 1))
    scales = _SCALES if regions else ()
    return Target(
        np.array(data.group_counts),
        np.array(data.outcome_counts),
        family.pattern,
        family.order,
        family.allowed,
        family.design if by_unit else np.empty((len(region), 0)),
        region,
        regions,
        family.alpha,
        _rough_sd(data) / 2 * family.allowed,
        np.log([prior[name] for name in ("dispersion", *scales)]),
        np.array([prior["dispersion_spread"], *(prior["region_spread"] for _ in scales)]),
        np.array([prior["slope_sd"], prior["slope_swing_sd"]]),
        poll_of(family),
        0 if family.statements is None else score_count(*family.allowed.shape),
    )


def unpack(target: Target, point: np.ndarray) -> dict[str, np.ndarray]:
    """The model's variables at a point."""
    (groups, outcomes), terms = target.allowed.shape, target.design.shape[1]
    cells = groups * outcomes
    scales = np.exp(point[cells : cells + len(target.log_scale_mean)])
    values = {"across_rate": _simplex(point, target.knee)[0]}
    values |= dict(zip(("dispersion", *_SCALES), scales, strict=False))
    bias_score, rest = np.split(point[cells + len(scales) :], [target.scores])
    effects = rest.reshape(-1, groups + 1, outcomes)
    if target.scores:
        values["bias_score"] = bias_score
    if terms:
        values |= {"slope": effects[:terms, :-1], "slope_swing": effects[:terms, -1]}
    if target.regions:
        values |= {"region_effect": effects[terms:, :-1], "region_swing": effects[terms:, -1]}
    return values


def scores_of(target: Target, rates: np.ndarray) -> np.ndarray:
    """The scores, of mean zero in each group, that give these rates among the allowed cells."""
    rates = rates * target.allowed
    heights = rates / rates.sum(axis=1, keepdims=True) / np.where(target.allowed, target.knee, 1)
    scores = heights + np.log(-np.expm1(-heights), where=target.allowed, out=np.zeros(heights.shape))
    return (scores - scores.mean(axis=1, keepdims=True, where=target.allowed)) * target.allowed


def pack(target: Target, values: Draw, rng: np.random.Generator) -> np.ndarray:
    """A point with these values of the model's variables. What they leave free is drawn from its prior."""
    means, idle = rng.standard_normal((len(target.knee), 1)), rng.standard_normal(target.knee.shape)
    parts = [np.where(target.allowed, scores_of(target, values["across_rate"]) + means, idle)]
    parts += [np.log(values[name]) for name in ("dispersion", *_SCALES) if name in values]
    parts += [values["bias_score"]] if target.scores else []
    for own, swing in (("slope", "slope_swing"), ("region_effect", "region_swing")):
        if own in values:
            parts.append(np.concatenate([values[own], values[swing][:, None]], axis=1))
    return np.concatenate([np.ravel(part) for part in parts])


@reordered
def _simplex(point: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """The rates, their slopes in the scores, and the slopes of their log slopes.

    Newton's method finds each shift from above, which is safe as the softplus is convex.
    """
    groups, outcomes = knee.shape
    found = np.empty((3, groups, outcomes))
    for r in range(groups):
        shift = np.inf
        for c in range(outcomes):
            if knee[r, c] > 0:
                shift = min(shift, 1 / knee[r, c] - point[r * outcomes + c])
        for _ in range(100):
            excess, steepness = -1.0, 0.0
            for c in range(outcomes):
                score = point[r * outcomes + c] + shift
                small = math.exp(-abs(score)) if score < 36 else 0.0
                sigmoid = (1.0 if score > 0 else small) / (1 + small)
                found[0, r, c] = knee[r, c] * (max(score, 0.0) + math.log1p(small))
                found[1, r, c], found[2, r, c] = knee[r, c] * sigmoid, 1 - sigmoid
                excess, steepness = excess + found[0, r, c], steepness + found[1, r, c]
            if not excess > 1e-12:
                break
            shift -= excess / steepness
    return found


@reordered
def _back_to_scores(target: Target, point: np.ndarray, simplex: np.ndarray, gradient: np.ndarray) -> float:
    """The log Dirichlet prior and Jacobian. Turns the gradient in the log rates into one in the scores."""
    rates, slopes, curves = simplex[0], simplex[1], simplex[2]
    groups, outcomes = rates.shape
    value = 0.0
    for r in range(groups):
        steepness, scores, count, total = 0.0, 0.0, 0, 0.0
        for c in range(outcomes):
            if target.allowed[r, c]:
                steepness += slopes[r, c]
                scores, count = scores + point[r * outcomes + c], count + 1
        mean = scores / count
        value -= math.log(steepness) + mean * mean / 2
        for c in range(outcomes):
            at, speed = r * outcomes + c, slopes[r, c]
            if target.allowed[r, c]:
                value += (target.alpha[c] - 1) * math.log(rates[r, c]) + math.log(speed)
                gradient[at] = (gradient[at] + target.alpha[c] - 1) * speed / rates[r, c]
                gradient[at] += curves[r, c] * (1 - speed / steepness)
                total += gradient[at]
        for c in range(outcomes):
            at = r * outcomes + c
            if target.allowed[r, c]:
                gradient[at] -= total * slopes[r, c] / steepness + mean / count
            else:
                value, gradient[at] = value - point[at] ** 2 / 2, -point[at]
    return value


@reordered
def _log_prior(target: Target, point: np.ndarray, gradient: np.ndarray) -> float:
    """The log prior density of the scales and effects, up to a constant. Writes its gradient."""
    groups, outcomes = target.allowed.shape
    cells, terms, value = groups * outcomes, target.design.shape[1], 0.0
    at = cells
    for k in range(len(target.log_scale_mean)):
        score = (point[at] - target.log_scale_mean[k]) / target.log_scale_sd[k]
        value, gradient[at] = value - score * score / 2, -score / target.log_scale_sd[k]
        at += 1
    at += target.scores
    for block in range(terms + target.regions):
        for r in range(groups + 1):
            swing = 1 if r == groups else 0
            sd = target.slope_sd[swing] if block < terms else math.exp(point[cells + 1 + swing])
            value -= outcomes * math.log(sd)
            for _ in range(outcomes):
                score = point[at] / sd
                value, gradient[at] = value - score * score / 2, -score / sd
                if block >= terms:
                    gradient[cells + 1 + swing] += score * score - 1
                at += 1
    return value


@reordered
def log_density(target: Target, point: np.ndarray) -> tuple[float, np.ndarray]:
    """The log posterior density, up to a constant, and its gradient."""
    groups, outcomes = target.allowed.shape
    cells, (patterns, terms) = groups * outcomes, target.design.shape
    gradient = np.zeros(len(point))
    value = _log_prior(target, point, gradient)
    first_score = cells + len(target.log_scale_mean)
    start, shape = first_score + target.scores, (terms + target.regions, groups + 1, outcomes)
    effects, d_effects = point[start:].reshape(shape), gradient[start:].reshape(shape)

    simplex = _simplex(point, target.knee)
    rates = np.empty((patterns, groups, outcomes))
    for p in range(patterns):
        region = terms + target.region[p]
        for r in range(groups):
            total = 0.0
            for c in range(outcomes):
                logit = 0.0
                for k in range(terms):
                    logit += target.design[p, k] * (effects[k, r, c] + effects[k, groups, c])
                if target.regions:
                    logit += effects[region, r, c] + effects[region, groups, c]
                rates[p, r, c] = simplex[0, r, c] * math.exp(logit)
                total += rates[p, r, c]
            for c in range(outcomes):
                rates[p, r, c] /= total

    dispersion = math.exp(point[cells])
    logp, d_rates, d_dispersion = log_pmf(
        rates, dispersion, target.pattern, target.order, target.group_counts, target.outcome_counts
    )
    scores, d_scores = point[first_score:start], gradient[first_score:start]
    polled, d_polled = add_poll(target.poll, rates, dispersion, scores, d_rates, d_scores)
    value += polled
    gradient[cells] += (d_dispersion + d_polled) * dispersion
    for p in range(patterns):
        region = terms + target.region[p]
        for r in range(groups):
            mean = 0.0
            for c in range(outcomes):
                mean += rates[p, r, c] * d_rates[p, r, c]
            for c in range(outcomes):
                d_logit = rates[p, r, c] * (d_rates[p, r, c] - mean)
                gradient[r * outcomes + c] += d_logit
                for k in range(terms):
                    d_effects[k, r, c] += target.design[p, k] * d_logit
                    d_effects[k, groups, c] += target.design[p, k] * d_logit
                if target.regions:
                    d_effects[region, r, c] += d_logit
                    d_effects[region, groups, c] += d_logit
    return value + logp.sum() + _back_to_scores(target, point, simplex, gradient), gradient
