"""Scaling exponents: the power of size that a count grows with."""

import numpy as np
import pandas as pd
from scipy import optimize

from ei_bayes.data.labels import Labels
from ei_bayes.data.margins import refuse
from ei_bayes.errors import InputError
from ei_bayes.popsize.columns import read_columns
from ei_bayes.popsize.inference import robust_errors

_EXPONENTS = np.linspace(-10, 10, 81)


def scaling_exponents(frame: pd.DataFrame, columns: Labels, size: str) -> pd.DataFrame:
    """Fit ``x = constant * size**exponent`` to each column, in two ways (Rohr and Martin, equations 3, 4).

    The ``log_linear`` fit regresses ``log x`` on ``log size``. It follows the many small units and cannot
    use those where ``x`` is zero, which ``zeros_left_out`` counts. The ``direct`` fit is least squares on
    the raw scale, uses every unit, and follows the largest. Where the two differ, no one power law holds.

    Returns ``exponent``, its robust ``se``, ``constant``, ``r_squared`` on the fit's own scale and
    ``zeros_left_out``, indexed by column and fit. The direct fit is NaN if its best exponent is beyond
    -10 to 10, as when the largest unit holds nearly all of the count.
    """
    sizes, named = read_columns(frame, columns, size)
    log_size, rows = np.log(sizes), []
    for name, values in named.items():
        refuse(name, "is negative", values < 0, frame.index, "A power law cannot hold that.")
        positive = values > 0
        if len(np.unique(log_size[positive])) < 3:
            raise InputError(f"Too few units: column {name!r} must be above zero at three or more sizes.")
        rows.append((*_log_linear(np.log(values[positive]), log_size[positive]), int(np.sum(~positive))))
        rows.append((*_direct(values, log_size), 0))
    index = pd.MultiIndex.from_product([list(named), ["log_linear", "direct"]], names=["column", "fit"])
    return pd.DataFrame(rows, index, ["exponent", "se", "constant", "r_squared", "zeros_left_out"])


def _log_linear(log_values: np.ndarray, log_size: np.ndarray) -> tuple[float, ...]:
    centred = log_size - log_size.mean()
    exponent = centred @ log_values / (centred @ centred)
    fitted = log_values.mean() + exponent * centred
    se, r_squared = _quality(log_values, fitted, np.ones(len(centred)), centred)
    return exponent, se, np.exp(log_values.mean() - exponent * log_size.mean()), r_squared


def _direct(values: np.ndarray, log_size: np.ndarray) -> tuple[float, ...]:
    """Given the exponent the constant is a ratio, so the search is over the exponent alone."""
    centred = log_size - log_size.mean()

    def curve(exponent: float) -> np.ndarray:
        power = np.exp(exponent * centred)
        return power * (power @ values / (power @ power))

    def loss(exponent: float) -> float:
        return float(np.sum((values - curve(exponent)) ** 2))

    best = int(np.argmin([loss(exponent) for exponent in _EXPONENTS]))
    if best in (0, len(_EXPONENTS) - 1):
        return (np.nan,) * 4
    bounds = _EXPONENTS[best - 1], _EXPONENTS[best + 1]
    exponent = optimize.minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-9}).x
    fitted = curve(exponent)
    se, r_squared = _quality(values, fitted, fitted, fitted * centred)
    return exponent, se, fitted[0] * np.exp(-exponent * log_size[0]), r_squared


def _quality(
    values: np.ndarray, fitted: np.ndarray, by_constant: np.ndarray, by_exponent: np.ndarray
) -> tuple[float, float]:
    """The exponent's standard error and R squared, given the curve's derivatives by its two parameters."""
    q, r = np.linalg.qr(np.column_stack([by_constant, by_exponent]))
    residuals = values - fitted
    se, _ = robust_errors(q[:, 1:] / r[1, 1], residuals, q[:, 0] ** 2)
    return se[0], 1 - np.mean(residuals**2) / values.var() if np.ptp(values) else np.nan
