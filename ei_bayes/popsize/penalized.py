"""The one fitting routine: link(E y) = linear terms + a penalised spline in size that need not fall.

Each step of iteratively reweighted least squares picks the penalty's weight by generalised
cross-validation, then solves under the constraint by non-negative least squares. The parameters are the
linear coefficients, the first spline coefficient, and the steps from each spline coefficient to the next.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import linalg, optimize, special

from ei_bayes.errors import InputError
from ei_bayes.popsize.splines import SizeBasis

type Family = Literal["gaussian", "poisson", "negative_binomial"]
type Shape = Literal["auto", "increasing", "free"]

FAMILIES = ("gaussian", "poisson", "negative_binomial")
SHAPES = ("auto", "increasing", "free")

# How many standard errors better the free curve must fit before "auto" gives up the constraint.
RELEASE = 3.0
_PENALTIES = np.logspace(-9, 5, 57)
# A standardised slope with a larger variance than this is on its way to infinity.
_SEPARATED = 1e4
_TUNING_STEPS, _MAX_STEPS = 12, 200


@dataclass(frozen=True)
class Fit:
    """A fitted model, with its linearisation around the fit.

    ``coefficients`` holds the linear terms and then the splines. ``inverse`` is the inverse of the
    penalised information in the same order, with the steps that the constraint holds at zero fixed.
    ``scores`` are the working residuals times ``weights``. ``alpha`` is the negative binomial's shape.
    """

    basis: SizeBasis
    linear: np.ndarray
    coefficients: np.ndarray
    inverse: np.ndarray
    mean: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    edf: float
    alpha: float
    increasing: bool

    def describe_curve(self) -> dict[str, str | float]:
        """The curve's shape and effective degrees of freedom."""
        return {"shape": "increasing" if self.increasing else "free", "edf": self.edf - self.linear.shape[1]}

    def influence(self) -> np.ndarray:
        """How far each unit's score moves each linear coefficient, (unit, term)."""
        return _predict(self.basis, self.linear, self.inverse[:, : self.linear.shape[1]])

    def curve_leverage(self) -> np.ndarray:
        """The diagonal of the curve's hat matrix, with the linear coefficients held fixed."""
        terms = self.linear.shape[1]
        cross = self.inverse[:terms, terms:]
        form = self.inverse[terms:, terms:] - cross.T @ np.linalg.solve(self.inverse[:terms, :terms], cross)
        return self.weights * self.basis.row_forms(form)


def fit_penalized(
    basis: SizeBasis,
    y: np.ndarray,
    linear: np.ndarray | None = None,
    family: Family = "gaussian",
    shape: Shape = "auto",
) -> Fit:
    """Fit the model. ``linear`` should be standardised. The count families use the log link."""
    linear = np.empty((len(y), 0)) if linear is None else linear
    fit = _iterate(basis, y, linear, family, increasing=shape != "free")
    if shape != "auto" or np.diff(fit.coefficients[linear.shape[1] :]).all():
        return fit
    free = _iterate(basis, y, linear, family, increasing=False)
    # A score test along the gap between the two fits, with each unit's own variance, less what the
    # free curve's extra degrees of freedom would gain from noise alone.
    gains = fit.scores * _predict(basis, linear, free.coefficients - fit.coefficients)
    chance = (fit.scores**2 / fit.weights) @ (free.curve_leverage() - fit.curve_leverage())
    return free if gains.sum() - chance > RELEASE * np.linalg.norm(gains) else fit


def _iterate(basis: SizeBasis, y: np.ndarray, linear: np.ndarray, family: Family, increasing: bool) -> Fit:
    alpha, terms = np.inf, linear.shape[1]
    if family == "gaussian":
        weights = np.ones(len(y))
        coefficients, inverse, edf, _ = _solve(basis, linear, weights, y - y.mean(), increasing, None, terms)
        coefficients[terms:] += y.mean()
        mean = _predict(basis, linear, coefficients)
        return Fit(basis, linear, coefficients, inverse, mean, weights, y - mean, edf, alpha, increasing)

    coefficients = np.concatenate([np.zeros(terms), np.full(basis.count, np.log(y.mean()))])
    eta = np.log(np.maximum(y, 0) + 0.1 * y.mean())
    penalty, previous = None, np.inf
    for step in range(_MAX_STEPS):
        mean = np.exp(eta)
        weights = mean / (1 + mean / alpha)
        # Choosing the penalty anew at every step can cycle, so after a while it is held.
        held = penalty if step >= _TUNING_STEPS else None
        proposal, inverse, edf, penalty = _solve(basis, linear, weights, eta + y / mean - 1, increasing, held)
        current = _loss(basis, linear, y, coefficients, alpha, penalty)
        for _ in range(40):
            if _loss(basis, linear, y, proposal, alpha, penalty) <= current:
                coefficients = proposal
                break
            proposal = (proposal + coefficients) / 2
        before, eta = eta, _log_mean(basis, linear, coefficients, y)
        mean = np.exp(eta)
        if family == "negative_binomial":
            previous, alpha = alpha, _best_alpha(y, mean)
        moved = weights @ (eta - before) ** 2 / weights.sum()
        if step > 1 and moved < 1e-11 and np.isclose(1 / alpha, 1 / previous, rtol=1e-3):
            if terms and np.diagonal(inverse)[:terms].max() > _SEPARATED:
                break
            scores = (y - mean) * weights / mean
            return Fit(basis, linear, coefficients, inverse, mean, weights, scores, edf, alpha, increasing)
    raise InputError(
        "The log-link fit has no finite solution. Check for a predictor that separates the zero counts "
        "from the rest, and leave it out."
    )


def _predict(basis: SizeBasis, linear: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    terms = linear.shape[1]
    return linear @ coefficients[:terms] + basis.matrix @ coefficients[terms:]


def _log_mean(basis: SizeBasis, linear: np.ndarray, coefficients: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The linear predictor, kept where its exponential neither vanishes nor overflows."""
    centre = np.log(y.mean())
    return np.clip(_predict(basis, linear, coefficients), centre - 60, centre + 60)


def _loss(
    basis: SizeBasis,
    linear: np.ndarray,
    y: np.ndarray,
    coefficients: np.ndarray,
    alpha: float,
    penalty: float,
) -> float:
    """Minus the penalised log likelihood, up to terms free of the coefficients."""
    eta, steps = _log_mean(basis, linear, coefficients, y), np.diff(coefficients[linear.shape[1] :])
    cumulant = np.exp(eta) if np.isinf(alpha) else (y + alpha) * np.log1p(np.exp(eta) / alpha)
    return float(np.sum(cumulant - y * eta) + penalty * (steps @ basis.penalty @ steps) / 2)


def _best_alpha(y: np.ndarray, mean: np.ndarray) -> float:
    """The maximum-likelihood shape of a negative binomial with variance ``mean + mean**2 / alpha``."""
    counts, repeats = np.unique(y, return_counts=True)

    def loss(log_alpha: float) -> float:
        alpha = np.exp(log_alpha)
        constant = repeats @ (special.betaln(counts + 1, alpha) + np.log(counts + alpha))
        return constant + (y + alpha) @ np.log1p(mean / alpha) + y.sum() * log_alpha

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-10, 20), method="bounded").x))


def _solve(
    basis: SizeBasis,
    linear: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    increasing: bool,
    penalty: float | None,
    followed: int = 0,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """One weighted least-squares fit: coefficients, inverse information, degrees of freedom, penalty.

    A chosen penalty is also light enough to follow the first ``followed`` linear terms' own curves. On the
    raw scale a count is nearly a function of size, so its slope would pick up any bend the curve missed.
    """
    terms, splines = linear.shape[1], basis.matrix
    free = terms + 1
    weighted = linear * weights[:, None]
    cross = splines.T @ weighted
    gram = np.block([[linear.T @ weighted, cross.T], [cross, basis.gram(weights)]])
    to_coefficients = np.tri(terms + basis.count)
    to_coefficients[:, :terms] = np.eye(len(gram), terms)
    gram = to_coefficients.T @ gram @ to_coefficients
    moment = to_coefficients.T @ np.concatenate([target @ weighted, splines.T @ (weights * target)])
    roughness = np.zeros_like(gram)
    roughness[free:, free:] = basis.penalty
    # Far too small to move an estimate; it keeps the system definite where weights vanish.
    ridge = 1e-14 * np.diagonal(gram).max() * np.eye(len(gram))
    if penalty is None:
        penalty = _cross_validate(gram + ridge, roughness, moment, weights @ target**2, len(target))
        curve = np.s_[terms:, terms:]
        for term in range(followed):
            own = gram[terms:, term], gram[term, term], len(target)
            penalty = min(penalty, _cross_validate((gram + ridge)[curve], roughness[curve], *own))
    information = gram + penalty * roughness + ridge
    root = linalg.cholesky(information)
    projected = linalg.solve_triangular(root, moment, trans="T")
    solution = linalg.solve_triangular(root, projected)
    moving = np.ones(len(gram), dtype=bool)
    if increasing and (solution[free:] < 0).any():
        steps = optimize.nnls(root[free:, free:], projected[free:], maxiter=30 * len(gram))[0]
        rest = linalg.solve_triangular(root[:free, :free], projected[:free] - root[:free, free:] @ steps)
        solution, moving[free:] = np.concatenate([rest, steps]), steps > 0
    block = np.ix_(moving, moving)
    inverse = np.linalg.inv(information[block])
    spread = to_coefficients[:, moving]
    coefficients = np.concatenate([solution[:terms], np.cumsum(solution[terms:])])
    return coefficients, spread @ inverse @ spread.T, float(np.sum(inverse * gram[block])), penalty


def _cross_validate(
    gram: np.ndarray, roughness: np.ndarray, moment: np.ndarray, total: float, units: int
) -> float:
    """The penalty that minimises RSS / (units - 1.4 edf)^2 for the unconstrained fit.

    One simultaneous diagonalisation gives the whole path. The factor of 1.4 is the usual guard against
    the criterion's occasional collapse onto a curve through every point.
    """
    if not roughness.any():
        return 0.0
    unit = np.trace(gram) / np.trace(roughness)
    rough, vectors = linalg.eigh(unit * roughness, gram + unit * roughness)
    rough = np.clip(rough, 0, 1)
    shrink = 1 / (1 - rough + _PENALTIES[:, None] * rough)
    explained = (2 * shrink - (1 - rough) * shrink**2) @ (moment @ vectors) ** 2
    spare = np.maximum(units - 1.4 * shrink @ (1 - rough), 1e-3)
    return float(unit * _PENALTIES[np.argmin(np.maximum(total - explained, 1e-14 * total) / spare**2)])
