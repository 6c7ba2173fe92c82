"""A search for the modes of each comparison's posterior, from which King's chains start and jump.

There are often several, which differ in the group that accounts for the spread of the outcome. The search has
its own seed, so it depends on the model alone.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ei_bayes.models._king import King
from ei_bayes.models.king_plane import with_cubes
from ei_bayes.models.king_priors import partial_shapes
from ei_bayes.sampling.king_density import Planes, Prior, log_likelihood, log_prior
from ei_bayes.sampling.king_steps import Modes
from ei_bayes.sampling.king_units import UnitRates

type Target = tuple[Prior, np.ndarray | None, Planes | None]

_MOST_MODES = 4
_FAINTEST = 10.0
"""A mode is dropped if the log of its mass is this far below the best one's."""
_WALL = 5.0
"""The search is held back beyond this, where it would slide down a narrow funnel that has little mass."""
_NUDGE = 1e-4


class _Peak(NamedTuple):
    log_mass: float
    centre: np.ndarray
    root: np.ndarray
    """The symmetric root of the covariance."""


def survey(family: King) -> tuple[Target, Modes]:
    """The prior, lines and planes that ``king_density`` takes, and a mixture around the modes."""
    size, design, rng = len(family.parts), family.design, np.random.default_rng(0)
    prior = Prior(size=size, shapes=partial_shapes(size, family.priors["fisher_z_sd"]), **family.priors)
    each = list(zip(family.people, family.votes, strict=True))
    length = size * (size + 3) // 2 + size * design.shape[1]
    lines, planes = family.lines if size == 2 else None, None
    if size > 2:
        planes = Planes(np.array([with_cubes(*pair, design) for pair in each]), np.zeros((len(each), length)))
    target = (prior, lines, planes)
    found = [_search(partial(_loss, target, c), *pair, length, rng) for c, pair in enumerate(each)]
    if planes is None:
        return target, _mixture([_heaviest(peaks) for peaks in found])
    units = UnitRates(family.people[0], family.votes, design, rng, points=16)
    return target, _mixture([_corrected(peaks, units, target, c) for c, peaks in enumerate(found)])


def _search(
    loss: Callable, people: np.ndarray, votes: np.ndarray, length: int, rng: np.random.Generator
) -> list[_Peak]:
    """One comparison's peaks."""
    peaks = _peaks(loss, _starts(people, votes, length, rng))
    if people.shape[1] > 2 or (len(peaks) == 1 and abs(peaks[0].centre[4]) < 1.5):
        return peaks
    # Here the best mode may be one that few starts reach, at an extreme correlation, with the groups much
    # alike. The more units, the less likely a chain is to come upon it.
    shares = votes / people.sum(axis=1)
    alike = np.repeat(
        [special.logit(shares.mean().clip(0.01, 0.99)), np.log(shares.std() + 0.01), 0], [2, 2, length - 4]
    )
    spread = np.pad([0.1, 0.1, 0.5, 0.5, 2.5], (0, length - 5))
    starts = alike + spread * rng.standard_normal((np.clip(len(votes) // 4, 16, 128), length))
    return _peaks(loss, np.vstack([[peak.centre for peak in peaks], starts]))


def _starts(people: np.ndarray, votes: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Parameter vectors around a bounded regression of the outcome's share on the groups' shares."""
    totals, size = people.sum(axis=1), people.shape[1]
    fit = optimize.lsq_linear(people / totals[:, None], votes / totals, bounds=(0.01, 0.99))
    centre = [*special.logit(fit.x), *[np.log(np.sqrt(np.mean(fit.fun**2)) + 0.01)] * size]
    pairs = size * (size - 1) // 2
    # The rate of a small group is hardly known, and with more groups a wild start seldom finds a mode.
    spread = np.r_[np.clip(0.1 * totals.sum() / people.sum(axis=0), 0.3, 3 / pairs + 0.3), np.ones(size)]
    spread = np.pad(np.r_[spread, np.full(pairs, min(2.0, 6 / pairs))], (0, length - 2 * size - pairs))
    noise = rng.standard_normal((12 if size == 2 else max(100 // size, 8), length))
    return np.pad(centre, (0, length - 2 * size)) + spread * noise


def _loss(target: Target, c: int, theta: np.ndarray) -> tuple[float, np.ndarray]:
    """Minus the log posterior inside the wall, and its gradient. It stays finite, as the optimiser needs."""
    (prior, lines, planes), beyond = target, theta - theta.clip(-_WALL, _WALL)
    logp, gradient = log_prior(theta, prior)
    if np.isfinite(logp):
        likelihood, more = log_likelihood(theta, prior.size, lines, planes, c)
        logp, gradient = logp + likelihood - beyond @ beyond / 2, gradient + more - beyond
    return (-logp, -gradient) if np.isfinite(logp) and np.isfinite(gradient).all() else (1e15, 0 * theta)


def _peaks(loss: Callable, starts: np.ndarray) -> list[_Peak]:
    """The Laplace approximation at each of the highest modes."""
    options = {"ftol": 1e-9, "gtol": 0.05, "maxfun": 300, "maxcor": 20}
    ends = [optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options) for start in starts]
    peaks: list[_Peak] = []
    for end in sorted(ends, key=lambda end: end.fun):
        if len(peaks) < 2 * _MOST_MODES and all(
            np.linalg.norm(np.linalg.solve(peak.root, end.x - peak.centre)) > 2 for peak in peaks
        ):
            hessian = np.array([loss(x)[1] - end.jac for x in end.x + _NUDGE * np.eye(len(end.x))]) / _NUDGE
            values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
            spreads = np.maximum(abs(values), 0.5) ** -0.5
            peaks.append(_Peak(np.log(spreads).sum() - end.fun, end.x, vectors * spreads @ vectors.T))
    return peaks


def _heaviest(peaks: list[_Peak]) -> list[_Peak]:
    peaks = sorted(peaks, key=lambda peak: -peak.log_mass)[:_MOST_MODES]
    return [peak for peak in peaks if peak.log_mass >= peaks[0].log_mass - _FAINTEST]


def _corrected(peaks: list[_Peak], units: UnitRates, target: Target, c: int) -> list[_Peak]:
    """The heaviest peaks, allowing for the error in the approximate likelihood, which grows with the units.

    If one is left and that error has a steep slope across it, the planes are tilted to match. That moves
    the peak, so it is repeated.
    """
    planes = target[2]
    assert planes is not None

    def errors(estimate: Callable, points: np.ndarray) -> np.ndarray:
        return estimate(c, points) - [log_likelihood(x, units.size, None, planes, c)[0] for x in points]

    shifts = np.nan_to_num(errors(units.estimate, np.array([peak.centre for peak in peaks])), nan=-1e15)
    best, *others = _heaviest(
        [_Peak(p.log_mass + shift, *p[1:]) for p, shift in zip(peaks, shifts, strict=True)]
    )
    for steepest in () if others else (1.0, 0.5, 0.5, 0.5, 0.5):
        points = best.centre + np.vstack([best.root, -best.root]) / 2
        slope = np.subtract(*np.split(errors(units.refine, points), 2))
        if not steepest < np.linalg.norm(slope) < 20:
            break
        planes.tilt[c] += np.linalg.solve(best.root, slope)
        (best,) = _peaks(partial(_loss, target, c), best.centre[None])
    return [best, *others]


def _mixture(found: list[list[_Peak]]) -> Modes:
    """Each comparison's peaks as a mixture, with the weights evened out, as the masses are rough."""
    most = max(map(len, found))
    padded = [peaks + [peaks[0]._replace(log_mass=-np.inf)] * (most - len(peaks)) for peaks in found]
    log_mass, centre, root = (np.array([[peak[k] for peak in peaks] for peaks in padded]) for k in range(3))
    log_weight, log_volume = special.log_softmax(log_mass / 3, axis=1), np.linalg.slogdet(root)[1]
    return Modes(np.exp(log_weight), centre, root, np.linalg.inv(root), log_weight - log_volume)
