"""Comparing models by how well they predict a unit that they have not seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ei_bayes.errors import InputError, first_few
from ei_bayes.layout import margins_of, record_of
from ei_bayes.results.draws import family_of, generator, per_draw, select_draws, stacked


def compute_log_likelihood(
    fit: xr.DataTree,
    *,
    draws: int | None = None,
    random_seed: int | np.random.Generator | None = None,
    allow_modified: bool = False,
) -> xr.DataTree:
    """Add ``log_likelihood["outcome_counts"]`` (chain, draw, unit) to a fit, in place, and return the fit.

    Each value is the log probability of the unit's outcome counts given its group counts and the parameters
    that all units share. The unit's own latent rates are integrated out and every constant is kept, so
    ``az.loo`` is valid and all models are on one scale.

    Parameters
    ----------
    draws
        Draws per chain to use, evenly spaced. By default from 1,000 to 4,000 in all, fewer for more units.
        The ``draw`` coordinate says which they are.
    random_seed
        For a model that integrates by simulation. By default it comes from the fit's seed.
    allow_modified
        Accept a model that had terms added after its factory returned it. That is right only if they leave
        the distribution of a unit, given the shared parameters, as it was.
    """
    family = family_of(fit, allow_modified=allow_modified)
    units = list(family.data.units)
    posterior = select_draws(fit, draws, len(units), like="posterior_predictive")
    values = family.log_likelihood(stacked(posterior), generator(fit, random_seed))
    shape = (posterior.sizes["chain"] * posterior.sizes["draw"], len(units))
    if np.shape(values) != shape:
        raise InputError(f"log_likelihood must return (draw, unit) values, {shape}; got {np.shape(values)}.")
    if not (finite := np.isfinite(values).all(axis=0)).all():
        where = first_few(np.array(units)[~finite])
        raise InputError(f"The log likelihood of model {family.name!r} is not finite in unit(s) {where}.")
    fit["log_likelihood"] = xr.Dataset({"outcome_counts": per_draw(values, posterior, {"unit": units})})
    return fit


def compare(fits: Mapping[str, xr.DataTree], **keywords: Any) -> pd.DataFrame:
    """Rank fits of the same margins by PSIS leave-one-unit-out cross-validation (Vehtari et al. 2017).

    Fits without a log likelihood get one, in place. They may differ in covariates and regions, but not in
    units or counts. LOO scores the fit to the margins: it cannot see aggregation bias, so the best model by
    this table need not have the best rates.

    Parameters
    ----------
    fits
        Two or more fits, by name.
    **keywords
        For ``az.compare``, such as ``method`` or ``reference``.

    Returns
    -------
    ``az.compare``'s table, unrounded and best first, with two more columns: ``high_pareto_k``, the share of
    units whose estimate is unreliable, and ``converged``, each fit's verdict.
    """
    import arviz as az  # slow to import

    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError('compare needs two or more fits by name, such as {"rosen": a, "king": b}.')
    hashes = {name: margins_of(fit).hash(counts_only=True) for name, fit in fits.items()}
    first = next(iter(fits))
    if others := [name for name in fits if hashes[name] != hashes[first]]:
        raise InputError(
            f"{first_few(others)} and {first!r} were fitted to different data, so their scores cannot be "
            "compared. Fit every model to the same units, groups and outcomes."
        )
    scores = {}
    for name, fit in fits.items():
        if "log_likelihood" not in fit.children:
            compute_log_likelihood(fit)
        # ArviZ would average the effective sample sizes of all variables, and some may be constant or NaN.
        count = fit["log_likelihood"].sizes["chain"] * fit["log_likelihood"].sizes["draw"]
        efficiency = min((record_of(fit)["convergence"]["ess_bulk"] or count) / count, 1.0)
        scores[name] = az.loo(fit, pointwise=True, var_name="outcome_counts", reff=efficiency)
    return az.compare(scores, **{"round_to": "none"} | keywords).assign(
        high_pareto_k=pd.Series({name: float((s.pareto_k > s.good_k).mean()) for name, s in scores.items()}),
        converged=pd.Series({name: record_of(fit)["convergence"]["converged"] for name, fit in fits.items()}),
    )
