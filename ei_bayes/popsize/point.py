"""The monotone GAM as a penalised point fit, and the plain regressions that it is compared with."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ei_bayes.data.labels import Labels
from ei_bayes.data.margins import refuse
from ei_bayes.errors import check_choice
from ei_bayes.popsize.columns import Columns, refuse_determined, take
from ei_bayes.popsize.inference import Errors, check_inference, coefficient_table, robust_errors
from ei_bayes.popsize.penalized import FAMILIES, SHAPES, Family, Fit, Shape, fit_penalized
from ei_bayes.popsize.splines import SizeBasis


def penalized_gam(
    frame: pd.DataFrame,
    y: str,
    x: Labels,
    size: str,
    *,
    family: Family = "gaussian",
    errors: Errors = "robust",
    shape: Shape = "auto",
    ci_prob: float = 0.95,
) -> pd.DataFrame:
    """Fit ``link(E y) = x b + f(size)`` with ``f`` a monotone penalised spline, in milliseconds.

    This is equation 9 of Rohr and Martin. ``"gaussian"`` has the identity link. ``"poisson"`` and
    ``"negative_binomial"`` have the log link, so a slope is a change in the log of the expected count.
    The other arguments and the result are as in :func:`double_residualize`. ``attrs["curve"]`` has the
    curve's shape and effective degrees of freedom, and ``attrs["alpha"]`` the negative binomial's shape.
    """
    check_inference(errors, ci_prob)
    data = take(frame, y, x, size)
    basis = SizeBasis.cubic(data.size)
    check_gam(data, basis, family, shape)
    table, fit = regress(data.y, data.x, data.terms, basis, family, errors, shape, ci_prob)
    table.attrs["curve"] = fit.describe_curve()
    if family == "negative_binomial":
        table.attrs["alpha"] = fit.alpha
    return table


def check_gam(data: Columns, basis: SizeBasis, family: Family, shape: Shape) -> None:
    """Refuse options, responses and predictors that a GAM cannot take."""
    check_choice("family", family, FAMILIES)
    check_choice("shape", shape, SHAPES)
    if family != "gaussian":
        way_out = f'The {family} family needs whole numbers from zero up; otherwise use family="gaussian".'
        refuse(data.response, "is not a count", data.not_counts, data.units, way_out)
    refuse_determined(data, basis)


def regress(
    y: np.ndarray,
    x: np.ndarray,
    terms: Sequence[str],
    basis: SizeBasis,
    family: Family,
    errors: Errors,
    shape: Shape,
    ci_prob: float,
) -> tuple[pd.DataFrame, Fit]:
    """Regress ``y`` on the columns of ``x`` and a curve on ``basis``: the slopes' table, and the fit."""
    spread, count = x.std(axis=0), len(terms)
    fit = fit_penalized(basis, y, (x - x.mean(axis=0)) / spread, family, shape)
    df: np.ndarray | float
    if errors == "robust":
        se, df = robust_errors(fit.influence(), fit.scores, fit.curve_leverage(), fit.weights)
    else:
        df = len(y) - fit.edf if family == "gaussian" else np.inf
        dispersion = fit.scores @ fit.scores / df if family == "gaussian" else 1.0
        se = np.sqrt(dispersion * np.diagonal(fit.inverse)[:count])
    return coefficient_table(terms, fit.coefficients[:count] / spread, se / spread, df, ci_prob), fit
