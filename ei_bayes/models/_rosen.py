"""The Multinomial-Dirichlet model of Rosen, Jiang, King and Tanner (2001)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ei_bayes.data.design import code_covariates
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, check_choice
from ei_bayes.models.family import Draw, Family, declare
from ei_bayes.models.priors import merge_priors
from ei_bayes.models.rosen_likelihood import marginal_log_likelihood

PRIORS: dict[str, dict[str, Any]] = {
    "gamma": {"kind": "gamma", "shape": 4.0, "rate": 2.0, "slope_sd": 1.0},
    "mean_concentration": {
        "kind": "mean_concentration",
        "mean_weight": 1.0,
        "concentration_shape": 2.0,
        "concentration_rate": 0.05,
        "slope_sd": 1.0,
    },
}


def rosen(data: Margins, priors: Mapping[str, Any] | None = None) -> pm.Model:
    """The Multinomial-Dirichlet model (Rosen, Jiang, King and Tanner 2001, Statistica Neerlandica 55).

    ::

        alpha[group, outcome]   ~ Gamma(shape, rate)
        unit_rate[unit, group]  ~ Dirichlet(alpha[group] * exp(covariates[unit] @ slope[:, group]))
        outcome_counts[unit]    ~ Multinomial(total[unit], group_shares[unit] @ unit_rate[unit])

    The default prior is eiPack's, Gamma(shape 4, rate 2). With ``priors={"kind": "mean_concentration"}``,
    ``alpha[group] = concentration[group] * mean[group]``, with a Dirichlet(``mean_weight``) mean. The
    concentration is Gamma(``concentration_shape``, ``concentration_rate``). Slopes on the standardised
    covariates are Normal(0, ``slope_sd``), and zero for the last outcome.
    """
    kind = priors.get("kind", "gamma") if isinstance(priors, Mapping) else "gamma"
    check_choice("kind of prior", kind, PRIORS)
    prior = merge_priors(PRIORS[kind], priors)
    coding = code_covariates(data.covariates)
    family = Rosen(data, prior, {"coding": coding})
    coords = data.coords | {"term": [term["name"] for term in coding], "contrast": list(data.outcomes[:-1])}

    with pm.Model(coords=coords) as model:
        people = pm.Data("group_counts", data.group_counts, dims=("unit", "group"))
        counts = pm.Data("observed_counts", data.outcome_counts, dims=("unit", "outcome"))
        if kind == "gamma":
            alpha = pm.Gamma("alpha", prior["shape"], prior["rate"], dims=("group", "outcome"))
        else:
            mean = pm.Dirichlet(
                "mean", np.full(data.shape[2], prior["mean_weight"]), dims=("group", "outcome")
            )
            concentration = pm.Gamma(
                "concentration", prior["concentration_shape"], prior["concentration_rate"], dims="group"
            )
            alpha = pm.Deterministic("alpha", concentration[:, None] * mean, dims=("group", "outcome"))
        if coding:
            design = pm.Data("design", family.design, dims=("unit", "term"))
            slope = pm.Normal("slope", 0, prior["slope_sd"], dims=("term", "group", "contrast"))
            with_last = pt.concatenate([slope, pt.zeros_like(slope[:, :, :1])], axis=2)
            alpha = alpha * pt.exp(pt.tensordot(design, with_last, axes=1))
        unit_rate = pm.Dirichlet("unit_rate", alpha, dims=("unit", "group", "outcome"))
        cells, totals = people[:, :, None] * unit_rate, people.sum(axis=1)
        shares = cells.sum(axis=1) / totals[:, None]
        pm.Multinomial("outcome_counts", totals, shares, observed=counts, dims=("unit", "outcome"))
        pm.Deterministic("rate", cells.sum(axis=0) / people.sum(axis=0)[:, None], dims=("group", "outcome"))
    return declare(model, family)


def binomial_beta(data: Margins, priors: Mapping[str, Any] | None = None) -> pm.Model:
    """The 2x2 model of King, Rosen and Tanner (1999): :func:`rosen` with exponential priors of mean 2."""
    if data.shape[1:] != (2, 2):
        raise InputError("The binomial-beta model is for two groups and two outcomes. Use rosen for more.")
    return rosen(data, {"shape": 1.0, "rate": 0.5, **(priors or {})})


class Rosen(Family):
    """A fresh unit draws its rates from the Dirichlet, and its counts from one multinomial of their mix."""

    name = "rosen"

    def unit_alpha(self, draws: Draw, units: int | slice) -> np.ndarray:
        """Dirichlet parameters, (..., group, outcome): one unit's in many draws, or many units' in one."""
        alpha = draws["alpha"]
        if "slope" not in draws:
            return alpha
        shift = np.einsum("...k,...krc->...rc", self.design[units], draws["slope"])
        return alpha * np.exp(np.concatenate([shift, np.zeros_like(shift[..., :1])], axis=-1))

    def log_likelihood(self, draws: Draw, rng: np.random.Generator) -> np.ndarray:
        return marginal_log_likelihood(self.data, lambda unit: self.unit_alpha(draws, unit), rng)

    def new_rates(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        alpha = np.broadcast_to(self.unit_alpha(draw, slice(None)), self.data.shape)
        # In logs, because a Gamma draw with a small shape underflows.
        logs = np.log(rng.gamma(alpha + 1)) - rng.exponential(size=alpha.shape) / alpha
        weights = np.exp(logs - logs.max(axis=2, keepdims=True))
        return weights / weights.sum(axis=2, keepdims=True)

    def new_counts(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        shares = np.einsum("ur,urc->uc", self.data.group_shares, self.new_rates(draw, rng))
        return rng.multinomial(self.data.totals, shares / shares.sum(axis=1, keepdims=True))
