"""The softmax model with covariates, as in the R package fastei."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from ei_bayes.data.design import code_covariates
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError
from ei_bayes.models.family import Draw, Family, declare, each_draw
from ei_bayes.models.kernel_op import KernelOp
from ei_bayes.models.priors import merge_priors
from ei_bayes.models.softmax_kernels import arrays_of, expected_votes, probabilities, softmax_logp
from ei_bayes.models.softmax_tables import draw_rates

PRIORS = {"intercept_sd": 2.0, "slope_sd": 1.0}


def softmax(
    data: Margins, priors: Mapping[str, Any] | None = None, *, group_slopes: bool = False
) -> pm.Model:
    """Each group has the same log odds in every unit, shifted by the unit's covariates.

    With z the unit's standardised covariates::

        intercept[group]     ~ ZeroSumNormal(intercept_sd)     over the outcomes
        slope[term]          ~ ZeroSumNormal(slope_sd)         over the outcomes
        p[unit, group]       = softmax(intercept[group] + z[unit] @ slope)
        outcome_counts[unit] ~ Multinomial(total[unit], group_shares[unit] @ p[unit])

    The posterior's ``expected_rate`` is p averaged over units, weighted by the group's people. ``rate`` comes
    from tables that also have each unit's observed counts. Nothing varies between units beyond the
    covariates, so on real elections the intervals are far too narrow. See models/softmax.md.

    Parameters
    ----------
    priors
        Overrides for ``intercept_sd`` (2) and ``slope_sd`` (1).
    group_slopes
        Give each group its own slopes.

    References
    ----------
    Thraves, Ubilla and Hermosilla (2026), "Using the covariate approach", a vignette of fastei.
    """
    if group_slopes not in (True, False):
        raise InputError(f"group_slopes must be True or False; got {group_slopes!r}.")
    coding = code_covariates(data.covariates)
    options = {"coding": coding, "group_slopes": bool(group_slopes)}
    family = Softmax(data, merge_priors(PRIORS, priors), options)
    terms = {"term": [term["name"] for term in coding]} if coding else {}

    with pm.Model(coords=data.coords | terms) as model:
        arrays = [pm.Data(*pair) for pair in zip(("design", "people", "votes"), family.arrays, strict=True)]
        intercept = pm.ZeroSumNormal("intercept", family.priors["intercept_sd"], dims=("group", "outcome"))
        coefficients = intercept[:, :, None]
        if coding:
            dims = ("group", "term", "outcome") if group_slopes else ("term", "outcome")
            slope = pm.ZeroSumNormal("slope", family.priors["slope_sd"], dims=dims)
            coefficients = pt.concatenate([coefficients, slope.mT + pt.zeros_like(coefficients)], axis=2)
        pm.Potential("likelihood", KernelOp(softmax_logp, 1, ndim=0)(coefficients, *arrays)[0])
    return declare(model, family)


class Softmax(Family):
    """The softmax model's probabilities, and the tables and counts that follow from them."""

    name = "softmax"
    dims: ClassVar = {"expected_rate": ("group", "outcome")}
    nuts: ClassVar = {"adaptation": "low_rank"}

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The kernels' ``design``, ``people`` and ``votes``."""
        return arrays_of(self.data, self.design)

    def _probabilities(self, draw: Draw) -> np.ndarray:
        coefficients = np.empty((*draw["intercept"].shape, 1 + self.design.shape[1]))
        coefficients[..., 0] = draw["intercept"]
        if self.options["coding"]:
            coefficients[..., 1:] = draw["slope"].mT
        return probabilities(coefficients, self.arrays[0])

    def complete(self, draw: Draw, rng: np.random.Generator) -> dict[str, np.ndarray]:
        p, (_, people, votes) = self._probabilities(draw), self.arrays
        expected = (p @ people[:, :, None])[..., 0] / people.sum(axis=1)[:, None]
        return {"unit_rate": draw_rates(p, people, votes, rng), "expected_rate": expected}

    def log_likelihood(self, draws: Draw, rng: np.random.Generator) -> np.ndarray:
        (_, people, votes), totals = self.arrays, self.data.totals
        constant = (
            special.gammaln(totals + 1) - special.gammaln(votes + 1).sum(axis=0) - totals * np.log(totals)
        )
        each = map(self._probabilities, each_draw(draws))
        return np.array([(votes * np.log(expected_votes(p, people))).sum(axis=0) for p in each]) + constant

    def new_rates(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        return self._probabilities(draw).transpose(2, 0, 1)

    def new_counts(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        expected = expected_votes(self._probabilities(draw), self.arrays[1])
        return rng.multinomial(self.data.totals, (expected / expected.sum(axis=0)).T)
