"""The monotone GAM as a PyMC model (Rohr and Martin, equation 9).

With the predictors and log size standardised, and a Gaussian response standardised too::

    link(E y)    = level + x beta + f(size)
    f            = cubic B-splines in log size, whose coefficients rise by gradient x spacing at each step
    log gradient = a random walk with steps Normal(0, roughness), so f never falls
    beta         ~ Normal(0, slope_sd)

    gaussian           y ~ Normal(E y, sigma * exp(sigma_growth * log size))
    poisson            y ~ Poisson(E y), with the log link
    negative_binomial  y ~ NegativeBinomial(E y, alpha), with the log link

A curve of free shape has the walk on the gradient itself. The walk is centred where the data fixes the
gradients more tightly than the prior does. A rising curve that the data cannot tell from a flat one follows
its prior, and is non-centred. The model is the same, but the wrong form costs NUTS several times the work.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from ei_bayes.data.labels import Labels
from ei_bayes.models.priors import merge_priors
from ei_bayes.popsize.columns import Columns, take
from ei_bayes.popsize.penalized import Family, Fit, Shape, fit_penalized
from ei_bayes.popsize.point import check_gam
from ei_bayes.popsize.splines import SizeBasis

PRIORS = {"slope_sd": 2.5, "level_sd": 2.5, "gradient_sd": 2.0, "roughness_median": 0.6}
FAMILY_PRIORS = {
    "gaussian": {"sigma_median": 0.3, "sigma_growth_sd": 1.0},
    "poisson": {},
    "negative_binomial": {"alpha_median": 3.0},
}
_SEGMENTS, _CURVE_POINTS = 12, 50
# A curve that rises by fewer standard errors than this counts as flat.
_FLAT = 5.0


def gam(
    frame: pd.DataFrame,
    y: str,
    x: Labels,
    size: str,
    *,
    family: Family = "gaussian",
    shape: Shape = "auto",
    priors: Mapping[str, float] | None = None,
) -> pm.Model:
    """Declare ``link(E y) = x b + f(size)`` with ``f`` monotone. Draw from it with :func:`ei_bayes.sample`.

    The arguments are those of :func:`penalized_gam`, whose fit settles ``shape="auto"``. ``priors`` is
    merged over ``PRIORS`` and the family's ``FAMILY_PRIORS``; the values used are in ``constant_data``.

    The posterior holds ``slope`` (term) in the data's own units, on the log scale for counts, and ``curve``
    (grid_size): the expected response by size, with every predictor at its mean.
    """
    data = take(frame, y, x, size)
    check_gam(data, SizeBasis.cubic(data.size), family, shape)
    settings = merge_priors(PRIORS | FAMILY_PRIORS[family], priors)
    basis = SizeBasis.cubic(data.size, min(_SEGMENTS, len(data.y) // 4))
    log_size = np.log(data.size)
    scaled_size = (log_size - log_size.mean()) / log_size.std()
    scaled_x = (data.x - data.x.mean(axis=0)) / data.x.std(axis=0)
    pilot = fit_penalized(basis, data.y, scaled_x, family, shape)

    grid = np.geomspace(data.size.min(), data.size.max(), _CURVE_POINTS)
    rises = np.tri(basis.count, basis.count - 1, -1) * basis.spacing / log_size.std()
    at_units = np.column_stack([scaled_x, basis.matrix @ rises])
    at_grid = np.column_stack([np.zeros((len(grid), len(data.terms))), basis.at(grid) @ rises])
    # Centring where the data is most precise leaves the level uncorrelated with the other parameters.
    weights = _precision(pilot.scores, scaled_size) if family == "gaussian" else pilot.weights
    middle = np.average(at_units, axis=0, weights=weights)
    location, spread = (data.y.mean(), data.y.std()) if family == "gaussian" else (np.log(data.y.mean()), 1.0)

    with pm.Model(coords=_coords(data, basis, grid)) as model:
        prior = {name: pm.Data(name, np.float64(value)) for name, value in settings.items()}
        design = pm.Data("design", at_units - middle, dims=("unit", "column"))
        curve_design = pm.Data("curve_design", at_grid - middle, dims=("grid_size", "column"))
        observed = pm.Data("observed", data.y, dims="unit")
        y_location, y_scale = pm.Data("y_location", location), pm.Data("y_scale", spread)

        level = pm.Normal("level", 0, prior["level_sd"])
        beta = pm.Normal("beta", 0, prior["slope_sd"], dims="term")
        # A wider prior makes a funnel, and NUTS diverges, when the data says little about the curve.
        roughness = pm.LogNormal("roughness", pt.log(prior["roughness_median"]), 0.25)
        name, start = ("log_gradient", -1) if pilot.increasing else ("gradient", 0)
        if pilot.increasing and _rise(pilot) < _FLAT:
            scales = pt.where(np.arange(basis.count - 1) == 0, prior["gradient_sd"], roughness)
            walk = pm.Deterministic(
                name, start + pt.cumsum(scales * pm.Normal("shock", dims="step")), dims="step"
            )
        else:
            first = pm.Normal.dist(start, prior["gradient_sd"])
            walk = pm.GaussianRandomWalk(
                name, sigma=roughness, init_dist=first, steps=basis.count - 2, dims="step"
            )
        coefficients = pt.concatenate([beta, pt.exp(walk) if pilot.increasing else walk])
        eta, curve = (y_location + y_scale * (level + at @ coefficients) for at in (design, curve_design))
        pm.Deterministic(
            "slope", beta * y_scale / pm.Data("x_scale", data.x.std(axis=0), dims="term"), dims="term"
        )
        pm.Deterministic("curve", curve if family == "gaussian" else pt.exp(curve), dims="grid_size")

        if family == "gaussian":
            sigma = pm.LogNormal("sigma", pt.log(prior["sigma_median"]), 2)
            growth = pm.Normal("sigma_growth", 0, prior["sigma_growth_sd"])
            noise = y_scale * sigma * pt.exp(growth * pm.Data("scaled_log_size", scaled_size, dims="unit"))
            pm.Normal("y", eta, noise, observed=observed, dims="unit")
        elif family == "poisson":
            pm.Poisson("y", pt.exp(eta), observed=observed, dims="unit")
        else:
            alpha = pm.LogNormal("alpha", pt.log(prior["alpha_median"]), 2)
            pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=alpha, observed=observed, dims="unit")
    return model


def _rise(pilot: Fit) -> float:
    """How far a fitted curve is from flat, in standard errors."""
    curve = pilot.basis.matrix @ pilot.coefficients[pilot.linear.shape[1] :]
    curve -= np.average(curve, weights=pilot.weights)
    return float(pilot.weights @ curve**2 / max(np.linalg.norm(curve * pilot.scores), np.finfo(float).tiny))


def _precision(residuals: np.ndarray, scaled_size: np.ndarray) -> np.ndarray:
    """Rough relative precisions of the units, from a power law for the residuals' variance."""
    log_squares = np.log(residuals**2 + np.finfo(float).tiny)
    return special.softmax(-np.mean(log_squares * scaled_size) * scaled_size)


def _coords(data: Columns, basis: SizeBasis, grid: np.ndarray) -> dict[str, list]:
    units, steps = [str(unit) for unit in data.units], list(range(basis.count - 1))
    return {
        "unit": units if len(set(units)) == len(units) else list(range(len(units))),
        "term": data.terms,
        "step": steps,
        "column": list(range(len(data.terms) + len(steps))),
        "grid_size": grid.tolist(),
    }
