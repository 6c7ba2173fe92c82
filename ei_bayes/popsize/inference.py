"""Standard errors, tests and intervals for estimates that are linear in the units' errors."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from ei_bayes.errors import check_choice, check_ci_prob

type Errors = Literal["robust", "classical"]


def check_inference(errors: Errors, ci_prob: float) -> None:
    """Refuse an unknown kind of standard error or an impossible interval."""
    check_choice("errors", errors, ("robust", "classical"))
    check_ci_prob(ci_prob)


def robust_errors(
    influence: np.ndarray,
    residuals: np.ndarray,
    curve_leverage: np.ndarray | float,
    weights: np.ndarray | float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Sandwich standard errors and their degrees of freedom, for estimates with error ``influence' e``.

    The variance is the sum of ``(influence * residual)**2 / ((1 - c) * (1 - h)**2)``, with ``c`` a unit's
    leverage on the curve or intercept and ``h`` its leverage on the slopes: HC2 for the one, HC3 for the
    other. HC3 for both rejects too rarely, because the largest units all but fix the curve's end.

    The degrees of freedom are Satterthwaite's for that sum, were the errors' variances proportional to
    ``weights``: few when a few units carry the estimate.
    """
    scaled = influence * np.sqrt(np.reshape(weights, (-1, 1)))
    scaled /= np.linalg.norm(scaled, axis=0)
    leverage = np.einsum("ut,ut->u", scaled, scaled @ np.linalg.pinv(scaled.T @ scaled, hermitian=True))
    shrinkage = np.maximum(1 - curve_leverage, 1e-8) * np.maximum(1 - leverage, 1e-8) ** 2
    return np.sqrt(residuals**2 / shrinkage @ influence**2), 1 / np.sum((scaled**2) ** 2, axis=0)


def coefficient_table(
    terms: Sequence[str], estimate: np.ndarray, se: np.ndarray, df: np.ndarray | float, ci_prob: float
) -> pd.DataFrame:
    """Estimates with two-sided t tests and intervals, indexed by term."""
    margin = special.stdtrit(df, (1 + ci_prob) / 2) * se
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no error
        p_value = 2 * special.stdtr(df, -np.abs(estimate / se))
    columns = {"estimate": estimate, "se": se, "p_value": p_value}
    ends = {"lower": estimate - margin, "upper": estimate + margin}
    return pd.DataFrame(columns | ends, index=pd.Index(terms, name="term"))
