"""Goodman's regression as a PyMC model."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import helmert

from ei_bayes.data.margins import Margins, check_margins
from ei_bayes.errors import check_choice
from ei_bayes.models.family import Draw, Family, declare
from ei_bayes.models.priors import merge_priors

PRIORS = {"concentration": 1.0, "residual_scale": 0.01}


def bayesian_goodman(
    data: Margins, priors: Mapping[str, Any] | None = None, weights: Literal["people"] | None = None
) -> pm.Model:
    """Goodman's regression with rates that lie in [0, 1] and sum to one. Fit it with ``ei.fit``.

    ::

        coefficient[group]    ~ Dirichlet(concentration)
        covariance            ~ InverseWishart(outcomes - 1, residual_scale^2 I)
        outcome_shares[unit]  ~ Normal(group_shares[unit] @ coefficient, covariance / weight[unit])

    Shares sum to one, so the last two lines hold for their ``outcomes - 1`` orthonormal contrasts. The
    covariance is integrated out, and the data enters through its cross-products alone. As in Goodman's
    regression, every unit has the same rates, and covariates are not used.
    """
    check_margins(data)
    if weights is not None:
        check_choice("weights", str(weights), ["people"])
    prior = merge_priors(PRIORS, priors)
    units, _, outcomes = data.shape
    contrasts, identity = helmert(outcomes).T, np.eye(outcomes - 1)
    columns = np.hstack([data.group_shares, data.outcome_shares @ contrasts])
    weight = data.totals[:, None] / data.totals.mean() if weights else 1.0

    with pm.Model(coords=data.coords) as model:
        products = pm.Data("cross_products", columns.T @ (weight * columns))
        dof = pm.Data("degrees_of_freedom", float(units + outcomes - 1))
        alpha = np.full(outcomes, prior["concentration"])
        coefficient = pm.Dirichlet("coefficient", alpha, dims=("group", "outcome"))
        to_residuals = pt.concatenate([-coefficient @ contrasts, identity])
        scatter = to_residuals.T @ products @ to_residuals + prior["residual_scale"] ** 2 * identity
        pm.Potential("likelihood", -dof * pt.log(pt.diagonal(pt.linalg.cholesky(scatter))).sum())
    return declare(model, Goodman(data, prior, {"weights": weights}))


class Goodman(Family):
    """Constant rates: each unit's are the regression's coefficients."""

    name = "bayesian_goodman"

    def complete(self, draw: Draw, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"unit_rate": np.broadcast_to(draw["coefficient"], self.data.shape).copy()}
