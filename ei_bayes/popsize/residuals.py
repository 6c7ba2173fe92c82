"""Double residualization: take a curve in size out of the response and of each predictor, then regress."""

from typing import Literal

import numpy as np
import pandas as pd

from ei_bayes.data.labels import Labels
from ei_bayes.data.margins import refuse
from ei_bayes.errors import check_choice
from ei_bayes.popsize.columns import Columns, read_columns, refuse_determined, take
from ei_bayes.popsize.inference import Errors, check_inference, coefficient_table, robust_errors
from ei_bayes.popsize.penalized import SHAPES, Fit, Shape, fit_penalized
from ei_bayes.popsize.splines import SizeBasis

type Scale = Literal["raw", "log"]


def double_residualize(
    frame: pd.DataFrame,
    y: str,
    x: Labels,
    size: str,
    *,
    scale: Scale | Literal["both"] = "raw",
    errors: Errors = "robust",
    shape: Shape = "auto",
    ci_prob: float = 0.95,
) -> pd.DataFrame:
    """The slope of ``y`` on each of ``x``, net of any smooth dependence of either on ``size``.

    With ``y* = y - f(n)`` and ``x* = x - g(n)``, it regresses ``y*`` on ``x*`` (Rohr and Martin, "A
    Two-stage Approach"). The curves are monotone cubic B-splines in log size, each as smooth as
    generalised cross-validation prefers. ``f`` is fitted a second time, to ``y - x* b``, so that it does
    not absorb part of the effect.

    Parameters
    ----------
    frame
        A row per unit.
    y, x, size
        The names of the response, the predictors and the population size.
    scale
        Whether the spline describes a column's mean (``"raw"``) or the log of its mean (``"log"``, for
        columns that are never negative). Slopes are in units of ``y`` per unit of ``x`` either way.
        ``"both"`` keeps, for each term, the result with the larger p-value.
    errors
        ``"robust"`` sandwich errors let the variance change with size. ``"classical"`` assumes it does not.
    shape
        ``"increasing"`` curves never fall; ``"free"`` ones may. ``"auto"`` is increasing except for a
        column that clearly falls with size somewhere.

    Returns
    -------
    A row per term: ``estimate``, ``se``, ``p_value``, ``lower`` and ``upper``, and with ``scale="both"``
    the ``scale`` that was kept. ``attrs["curves"]`` has the shape and the effective degrees of freedom of
    each curve, by scale and column.
    """
    check_choice("scale", scale, ("raw", "log", "both"))
    check_choice("shape", shape, SHAPES)
    check_inference(errors, ci_prob)
    data = take(frame, y, x, size)
    basis = SizeBasis.cubic(data.size)
    refuse_determined(data, basis)
    if scale != "both":
        return residual_regression(data, basis, scale, errors, shape, ci_prob)
    raw = residual_regression(data, basis, "raw", errors, shape, ci_prob)
    log = residual_regression(data, basis, "log", errors, shape, ci_prob)
    table = raw.assign(scale="raw").where(raw["p_value"] >= log["p_value"], log.assign(scale="log"), axis=0)
    table.attrs = {"curves": raw.attrs["curves"] | log.attrs["curves"]}
    return table


def residualize(
    frame: pd.DataFrame, columns: Labels, size: str, *, scale: Scale = "raw", shape: Shape = "auto"
) -> pd.DataFrame:
    """Each column less its curve in size, ``y - f(n)``, for plots or for a model of your own.

    The curves and the options are those of :func:`double_residualize`.
    """
    check_choice("scale", scale, ("raw", "log"))
    check_choice("shape", shape, SHAPES)
    sizes, named = read_columns(frame, columns, size)
    basis, residuals = SizeBasis.cubic(sizes), {}
    for name, values in named.items():
        _check_scale(name, values, frame.index, scale)
        residuals[name] = values - _smooth(basis, values, scale, shape).mean
    return pd.DataFrame(residuals, index=frame.index)


def residual_regression(
    data: Columns, basis: SizeBasis, scale: Scale, errors: Errors, shape: Shape, ci_prob: float
) -> pd.DataFrame:
    """Double residualization of checked columns on one scale."""
    for name, values in zip([data.response, *data.terms], [data.y, *data.x.T], strict=True):
        _check_scale(name, values, data.units, scale)
    x_star, curves = np.empty_like(data.x), {}
    for position, (term, values) in enumerate(zip(data.terms, data.x.T, strict=True)):
        fit = _smooth(basis, values, scale, shape)
        x_star[:, position], curves[term] = values - fit.mean, fit.describe_curve()
    spread = x_star.std(axis=0)
    x_star /= spread
    inverse = np.linalg.inv(x_star.T @ x_star)
    first = inverse @ (x_star.T @ (data.y - _smooth(basis, data.y, scale, shape).mean))

    target = data.y - x_star @ first
    fit = _smooth(basis, target, scale, shape)
    # With S the response's smoother, the slope solves x*'(I - S)(y - x* b) = 0. One Newton step gets there.
    carried = x_star - basis.matrix @ (fit.inverse @ (basis.matrix.T @ (fit.weights[:, None] * x_star)))
    bread = np.linalg.inv(carried.T @ x_star)
    step = bread @ (x_star.T @ (target - fit.mean))
    influence, residuals = carried @ bread.T, target - fit.mean - x_star @ step

    df: np.ndarray | float
    if errors == "robust":
        se, df = robust_errors(influence, residuals, fit.curve_leverage())
    else:
        df = len(residuals) - fit.edf - len(data.terms)
        se = np.sqrt(residuals @ residuals / df * np.sum(influence**2, axis=0))
    table = coefficient_table(data.terms, (first + step) / spread, se / spread, df, ci_prob)
    table.attrs["curves"] = {scale: {data.response: fit.describe_curve()} | curves}
    return table


def _check_scale(name: str, values: np.ndarray, units: pd.Index, scale: Scale) -> None:
    if scale == "log":
        refuse(name, "is negative", values < 0, units, 'The log scale cannot hold that; use scale="raw".')


def _smooth(basis: SizeBasis, values: np.ndarray, scale: Scale, shape: Shape) -> Fit:
    """A curve for the mean. On the log scale it is a quasi-Poisson fit, so zeros need no offset."""
    return fit_penalized(basis, values, None, "gaussian" if scale == "raw" else "poisson", shape)
