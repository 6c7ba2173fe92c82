"""The default model: rates across units, a calibrated gap to the rates within them, and tables that fit."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from ei_bayes.data.design import code_covariates
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, unknown
from ei_bayes.models import bias, knowledge
from ei_bayes.models.family import Draw, Family, declare, each_draw
from ei_bayes.models.kernel_op import KernelOp
from ei_bayes.models.outcome_pmf import draw_counts, log_pmf, total_log_pmf
from ei_bayes.models.priors import merge_priors
from ei_bayes.models.unit_tables import UnitTables

PRIORS = {
    "weight": 0.15,
    "share_weight": 2.0,
    "dispersion": 0.0025,
    "dispersion_spread": 2.0,
    "slope_sd": 0.05,
    "slope_swing_sd": 0.05,
    "region_sd": 0.2,
    "region_swing_sd": 0.2,
    "region_spread": 0.5,
    "poll_design_effect": 1.0,
    "loyalty_weight": 10.0,
}
_CELL = ("group", "outcome")


def calibrated(
    data: Margins,
    priors: Mapping[str, Any] | None = None,
    aggregation_bias: str | Mapping[str, float] = "empirical",
    *,
    poll: knowledge.Poll | None = None,
    loyalty: knowledge.Loyalty | None = None,
    zeros: Iterable[tuple[str, str]] | None = None,
) -> pm.Model:
    """A regression across units, and a prior, fitted to known tables, on how far it misleads within them.

    ::

        across_rate[group]    ~ Dirichlet(weight + share_weight * sqrt(overall outcome shares))
        B[unit, group]        = softmax(log across_rate[group] + covariates' and region's effects)
        outcome_counts[unit]  ~ a multinomial(B[unit, group]) for each group, added up, and overdispersed
        log odds[unit]        = kappa * gate * log B[unit] + delta
        table[unit]           ~ whole people, with the unit's margins, scattered around those odds ratios

    The margins say nothing of kappa and delta. So the graph holds them only if there is a poll or loyalty,
    and otherwise each draw takes them straight from their prior. :mod:`ei_bayes.models.bias` states that
    prior, and :mod:`ei_bayes.models.outcome_pmf` the likelihood. The result has ``rate_unadjusted`` beside
    ``rate``.

    Parameters
    ----------
    priors
        Settings merged over ``PRIORS``. models/calibrated.md describes them.
    aggregation_bias
        ``"empirical"``, ``"none"``, or your own, such as ``{"kappa": 0.9, "delta_sd": 0.2}``.
    poll
        Numbers of respondents, with a row per group and a column per outcome. Groups may be left out. So may
        outcomes, such as not voting in an exit poll: the poll then speaks only of shares among the rest.
    loyalty
        ``{group: outcome}`` if about 80% of the group keeps to that outcome, or ``{group: (outcome,
        share)}``. It counts as ``priors["loyalty_weight"]`` respondents.
    zeros
        The (group, outcome) pairs that nobody can have.
    """
    prior = merge_priors(PRIORS, priors, signed=["share_weight"])
    if prior["share_weight"] < 0:
        raise InputError(f"Prior 'share_weight' must be zero or more; got {prior['share_weight']!r}.")
    options: dict[str, Any] = {
        "aggregation_bias": bias.bias_prior(aggregation_bias),
        "poll": knowledge.read_poll(poll, data),
        "loyalty": knowledge.read_loyalty(loyalty, data),
        "zeros": knowledge.read_zeros(zeros, data),
        "coding": code_covariates(data.covariates),
        "regions": list(data.regions),
        "group_shares": (data.group_counts.sum(axis=0) / data.totals.sum()).tolist(),
        "order": np.argsort(data.outcome_counts.sum(axis=0)).tolist(),
    }
    family = Calibrated(data, prior, options)

    with pm.Model(coords=data.coords | {"term": [term["name"] for term in options["coding"]]}) as model:
        people = pm.Data("group_counts", data.group_counts, dims=("unit", "group"))
        counts = pm.Data("observed_counts", data.outcome_counts, dims=("unit", "outcome"))
        pattern, order = pm.Data("pattern", family.pattern, dims="unit"), pm.Data("order", family.order)
        inputs = {name: pm.Data(name, value) for name, value in family.inputs.items()}

        alpha = pm.Data("alpha", family.alpha, dims="outcome")
        draw = {"across_rate": pm.Dirichlet("across_rate", alpha, dims=_CELL, shape=data.shape[1:])}
        dispersion = pm.LogNormal("dispersion", np.log(prior["dispersion"]), prior["dispersion_spread"])
        if options["coding"]:
            draw["slope"] = pm.Normal("slope", 0, prior["slope_sd"], dims=("term", *_CELL))
            draw["slope_swing"] = pm.Normal(
                "slope_swing", 0, prior["slope_swing_sd"], dims=("term", "outcome")
            )
        if options["regions"]:
            own = pm.LogNormal("region_sd", np.log(prior["region_sd"]), prior["region_spread"])
            shared = pm.LogNormal("region_swing_sd", np.log(prior["region_swing_sd"]), prior["region_spread"])
            draw["region_effect"] = pm.Normal("region_effect", 0, own, dims=("region", *_CELL))
            draw["region_swing"] = pm.Normal("region_swing", 0, shared, dims=("region", "outcome"))
        rates = _pattern_rates(draw, inputs, pt)
        pm.CustomDist(
            "outcome_counts",
            *(rates, dispersion, pattern, order, people),
            logp=_logp,
            random=_random,
            signature="(p,r,c),(),(u),(c),(u,r)->(u,c)",
            dtype="int64",
            observed=counts,
            dims=("unit", "outcome"),
        )
        if family.statements is not None:
            scores = pm.Normal("bias_score", shape=bias.score_count(*data.shape[1:]))
            _, cell_kappa, delta = family.realise(rates, dispersion, scores, pt)
            weights = family.within_weights(rates, cell_kappa, delta, pt) * family.allowed
            likelihood = KernelOp(knowledge.log_statements, 1, ndim=0)
            pm.Potential(
                "poll_and_loyalty", likelihood(weights, pattern, people, counts, *family.statements)[0]
            )
    return declare(model, family)


def _pattern_rates(draw: Mapping[str, Any], inputs: Mapping[str, Any], xp: ModuleType) -> Any:
    """The (pattern, group, outcome) rates across units. ``xp`` is NumPy or ``pytensor.tensor``."""
    rates = draw["across_rate"][None]
    if not inputs:
        return rates
    if "regions" in inputs:
        rates = rates * xp.exp(draw["region_effect"] + draw["region_swing"][:, None])[inputs["regions"]]
    if "design" in inputs:
        slopes = draw["slope"] + draw["slope_swing"][:, None]
        rates = rates * xp.exp(xp.tensordot(inputs["design"], slopes, axes=1))
    if "allowed" in inputs:
        rates = rates * inputs["allowed"]
    return rates / rates.sum(axis=2, keepdims=True)


def _logp(counts: Any, *parameters: Any) -> Any:
    return KernelOp(total_log_pmf, 2, ndim=0)(*parameters, counts)[0]


def _random(*parameters: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
    rates, dispersion, pattern, order, people = parameters
    return draw_counts(rates[pattern], float(dispersion), order, people, rng)


class Calibrated(Family):
    """Units that share their rates across units share a *pattern*: all, those of a region, or each alone."""

    name = "calibrated"
    dims: ClassVar = {"rate_unadjusted": _CELL, "kappa": (), "cell_kappa": _CELL, "delta": _CELL}
    nuts: ClassVar = {"target_accept": 0.9}

    @cached_property
    def alpha(self) -> np.ndarray:
        """The Dirichlet prior's weight on each outcome."""
        shares = self.data.outcome_counts.sum(axis=0) / self.data.totals.sum()
        return self.priors["weight"] + self.priors["share_weight"] * np.sqrt(shares)

    @cached_property
    def order(self) -> np.ndarray:
        """The order in which the likelihood takes the outcomes: from the smallest in the fitted data."""
        return np.array(self.options["order"], dtype=np.int64)

    @cached_property
    def allowed(self) -> np.ndarray:
        """The (group, outcome) cells that may hold people."""
        return knowledge.allowed_cells(self.options["zeros"], self.data)

    @cached_property
    def pattern(self) -> np.ndarray:
        """Each unit's pattern."""
        if self.options["coding"]:
            return np.arange(len(self.data.units))
        return self.data.region_index if self.options["regions"] else np.zeros_like(self.data.totals)

    @cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        """Each pattern's covariates and fitted region, and the allowed cells, where the model has them."""
        inputs = {"allowed": self.allowed.astype(float)} if self.options["zeros"] else {}
        if self.options["coding"]:
            inputs["design"] = self.design
        if fitted := self.options["regions"]:
            if self.data.region is None:
                raise InputError("The fit has regions, so these units need a region too.")
            if unseen := sorted(set(self.data.regions) - set(fitted)):
                raise unknown("region", unseen[0], fitted)
            own = self.data.region if self.options["coding"] else self.data.regions
            inputs["regions"] = pd.Index(fitted).get_indexer(pd.Index(own)).astype(np.int64)
        return inputs

    @cached_property
    def terms(self) -> bias.Terms:
        """The aggregation-bias prior for these margins."""
        return bias.terms_of(self.options["aggregation_bias"], bias.Signs.of(self.data))

    @cached_property
    def statements(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The poll and loyalty as factors of a likelihood, if there are any."""
        if not self.options["poll"] and not self.options["loyalty"]:
            return None
        weights = (self.priors["poll_design_effect"], self.priors["loyalty_weight"])
        return knowledge.statements(self.data, self.options, *weights)

    @cached_property
    def _tables(self) -> UnitTables:
        return UnitTables(self.data.group_counts, self.data.outcome_counts, self.pattern, self.allowed)

    def rates(self, draw: Draw) -> np.ndarray:
        """The (pattern, group, outcome) rates across units."""
        return _pattern_rates(draw, self.inputs, np)

    def realise(self, rates: Any, dispersion: Any, scores: Any, xp: ModuleType = np) -> tuple[Any, Any, Any]:
        """kappa, each cell's kappa, and delta."""
        return bias.realise(self.terms, rates.mean(axis=0), dispersion, scores, xp)

    def within_weights(self, rates: Any, cell_kappa: Any, delta: Any, xp: ModuleType = np) -> Any:
        """Weights with each pattern's odds ratios within units."""
        return bias.within_weights(rates, np.array(self.options["group_shares"]), cell_kappa, delta, xp)

    def _draw_bias(self, draw: Draw, rates: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any, Any]:
        size = bias.score_count(*self.allowed.shape)
        scores = draw["bias_score"] if "bias_score" in draw else rng.standard_normal(size)
        return self.realise(rates, draw["dispersion"], scores)

    def _scatter(self, draw: Draw) -> float:
        return float(draw["dispersion"]) * self.options["aggregation_bias"]["unit_spread"]

    def complete(self, draw: Draw, rng: np.random.Generator) -> dict[str, np.ndarray]:
        rates, dispersion = self.rates(draw), float(draw["dispersion"])
        kappa, cell_kappa, delta = self._draw_bias(draw, rates, rng)
        weights = self.within_weights(rates, cell_kappa, delta)
        unit_rate = self._tables.draw_rates(weights, self._scatter(draw), rng)
        if self.options["aggregation_bias"] == bias.NONE:
            unadjusted = np.einsum("urc,ur->rc", unit_rate, self.data.group_counts) / self._tables.people
        else:
            unadjusted = self._tables.draw_overall(rates, dispersion, rng)
        across = draw["across_rate"] * self.allowed
        found = {
            "across_rate": across / across.sum(axis=1, keepdims=True),
            "kappa": kappa,
            "cell_kappa": cell_kappa,
            "delta": delta,
        }
        return found | {"unit_rate": unit_rate, "rate_unadjusted": unadjusted}

    def rates_at(self, kappa: float, draws: Draw, rng: np.random.Generator) -> np.ndarray:
        """The (draw, group, outcome) rates if every cell had this kappa, and there were no delta."""
        return np.array(
            [
                self._tables.draw_overall(
                    self.within_weights(self.rates(draw), kappa, 0), float(draw["dispersion"]), rng
                )
                for draw in each_draw(draws)
            ]
        )

    def log_likelihood(self, draws: Draw, rng: np.random.Generator) -> np.ndarray:
        margins = (
            self.pattern,
            self.order,
            np.array(self.data.group_counts),
            np.array(self.data.outcome_counts),
        )
        return np.array(
            [log_pmf(self.rates(draw), float(draw["dispersion"]), *margins)[0] for draw in each_draw(draws)]
        )

    def new_counts(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        rates = self.rates(draw)[self.pattern]
        return draw_counts(rates, float(draw["dispersion"]), self.order, self.data.group_counts, rng)

    def new_rates(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        """Draws new outcome counts, and then tables for them. An absent group gets its rates across units."""
        people, rates = self.data.group_counts, self.rates(draw)
        gap = (
            (draw["cell_kappa"], draw["delta"]) if "delta" in draw else self._draw_bias(draw, rates, rng)[1:]
        )
        tables = UnitTables(people, self.new_counts(draw, rng), self.pattern, self.allowed)
        unit_rate = tables.draw_rates(self.within_weights(rates, *gap), self._scatter(draw), rng)
        return np.where(people[:, :, None] > 0, unit_rate, rates[self.pattern])
