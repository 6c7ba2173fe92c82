"""King's truncated normal model."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ei_bayes.data.design import code_covariates
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError
from ei_bayes.models.family import Draw, Family, declare
from ei_bayes.models.kernel_op import KernelOp
from ei_bayes.models.king_cube import cube_logp
from ei_bayes.models.king_line import draw_on_lines, line_log_likelihood, line_logp, lines_of
from ei_bayes.models.king_priors import Centred, Location, correlation_from, partial_shapes
from ei_bayes.models.king_walk import plane_log_likelihood
from ei_bayes.models.priors import merge_priors
from ei_bayes.models.truncated import draw_in_cube
from ei_bayes.numerics.lanes import WIDTH

PRIORS = {"location_tail_variance": 0.5, "scale_sd": 0.5, "fisher_z_sd": 0.5, "slope_sd": 0.5}


def king(data: Margins, priors: Mapping[str, Any] | None = None, *, iterative: bool = False) -> pm.Model:
    """King's (1997) model: each unit's rates are normal, truncated to the unit cube.

    For one outcome, with x the unit's group shares and z its standardised covariates::

        location[group] ~ flat on [0, 1], with normal tails of variance location_tail_variance
        scale[group]    ~ HalfNormal(scale_sd)
        atanh(rho)      ~ Normal(0, fisher_z_sd)          (LKJ with that spread for more groups)
        slope[group]    ~ Normal(0, slope_sd)
        b[unit]         ~ Normal(location + slope @ z, covariance), truncated to [0, 1] for each group
        outcome share   = x @ b[unit]

    With more than two outcomes, each is a separate *comparison* against the rest, so a group's rates need
    not add up to one. The fit's notes say so. See models/king.md.

    Parameters
    ----------
    priors
        Overrides for the four constants above, which are all 0.5.
    iterative
        Also take each group against the rest, so that every cell has a two-by-two model of its own. This is
        the "iterative EI" of voting-rights cases.

    References
    ----------
    King (1997), *A Solution to the Ecological Inference Problem*.
    """
    if iterative not in (True, False):
        raise InputError(f"iterative must be True or False; got {iterative!r}.")
    options = {
        "coding": code_covariates(data.covariates),
        "iterative": bool(iterative) and len(data.groups) > 2,
        "outcomes_against_rest": len(data.outcomes) > 2,
    }
    family = King(data, merge_priors(PRIORS, priors), options)
    prior, size, terms = family.priors, len(family.parts), [term["name"] for term in family.options["coding"]]
    later, earlier = np.tril_indices(size, -1)
    pairs = [f"{family.parts[j]} and {family.parts[k]}" for j, k in zip(earlier, later, strict=True)]
    coords = {"comparison": family.comparisons, "part": family.parts, "pair": pairs}
    count = len(family.comparisons)

    with pm.Model(coords=data.coords | coords | ({"term": terms} if terms else {})) as model:
        scale = pm.HalfNormal("scale", prior["scale_sd"], dims=("comparison", "part"))
        if size == 2:
            rho = pt.tanh(pm.Normal("fisher_z", 0, prior["fisher_z_sd"], dims="comparison"))
            correlation = np.eye(2) + rho[:, None, None] * (1 - np.eye(2))
        else:
            shapes = partial_shapes(size, prior["fisher_z_sd"])
            partial = pm.Beta("partial", shapes, shapes, dims=("comparison", "pair"))
            correlation = correlation_from(2 * partial - 1, size)
        covariance = correlation * scale[:, :, None] * scale[:, None, :]
        pm.Deterministic("correlation", correlation[:, later, earlier], dims=("comparison", "pair"))
        location = Location(
            "location",
            prior["location_tail_variance"],
            covariance,
            default_transform=Centred() if size == 2 else None,
            dims=("comparison", "part"),
        )
        slope = pt.zeros((count, size, 0))
        if terms:
            slope = pm.Normal("slope", 0, prior["slope_sd"], dims=("comparison", "part", "term"))

        if size == 2:
            lines = pm.Data("lines", family.lines)
            logp = KernelOp(line_logp, 4)(location, slope, scale, rho, lines)[0].sum()
        else:
            people = pm.Data("people", family.people, dims=("comparison", "unit", "part"))
            votes = pm.Data("votes", family.votes, dims=("comparison", "unit"))
            design = pm.Data("design", family.design)
            position = pm.Uniform("position", 0, 1, dims=("comparison", "unit", "part"))
            rates, widths = rates_at(position, people, votes, size, pt)
            means = location[:, None, :] + (slope[:, None] * design[:, None, :]).sum(axis=-1)
            logp = KernelOp(cube_logp, 3)(means, covariance, rates)[0].sum() + pt.log(widths).sum()
        pm.Potential("likelihood", logp)
    return declare(model, family)


def reach(people: Any, left: Any, k: int, xp: Any = np) -> tuple[Any, Any]:
    """The limits on group k's rate, if it and the later groups cast ``left`` votes, give or take a half."""
    count, later = people[..., k], people[..., k + 1 :].sum(axis=-1)
    lower, upper = (left - 0.5 - later) / xp.maximum(count, 1), (left + 0.5) / xp.maximum(count, 1)
    return xp.where(count > 0, xp.clip(lower, 0, 1), 0), xp.where(count > 0, xp.clip(upper, 0, 1), 1)


def rates_at(position: Any, people: Any, votes: Any, size: int, xp: Any = np) -> tuple[Any, Any]:
    """Rates that give each unit its count, from each one's position between its limits, and their widths.

    ``xp`` is NumPy or ``pytensor.tensor``.
    """
    rates, widths, left = [], [], votes
    for k in range(size):
        lower, upper = reach(people, left, k, xp)
        widths.append(upper - lower)
        rates.append(lower + position[..., k] * widths[-1])
        left = left - people[..., k] * rates[-1]
    return xp.stack(rates, axis=-1), xp.stack(widths, axis=-1)


def _covariance_of(draw: Draw) -> np.ndarray:
    """The (..., part, part) covariances, from the scales and each pair's correlation."""
    scale = draw["scale"]
    later, earlier = np.tril_indices(scale.shape[-1], -1)
    correlation = np.ones((*scale.shape, scale.shape[-1]))
    correlation[..., later, earlier] = correlation[..., earlier, later] = draw["correlation"]
    return correlation * scale[..., :, None] * scale[..., None, :]


class King(Family):
    """The comparisons that make up a King fit. The *parts* are the groups, or one and the rest."""

    name = "king"
    nuts: ClassVar = {"target_accept": 0.9}

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.options["outcomes_against_rest"]:
            notes.append(
                "Each outcome was fitted against the rest, so a group's rates need not add up to one."
            )
        if self.options["iterative"]:
            notes.append(
                "Each group was fitted against the rest (iterative EI), so the groups' votes need not add up "
                "to an outcome's count."
            )
        return tuple(notes)

    @property
    def parts(self) -> list[str]:
        """The labels of each comparison's groups."""
        return ["group", "rest"] if self.options["iterative"] else list(self.data.groups)

    @property
    def comparisons(self) -> list[str]:
        """The label of each separate model of one outcome against the rest."""
        outcomes = self.data.outcomes[: None if self.options["outcomes_against_rest"] else 1]
        if self.options["iterative"]:
            return [f"{outcome} among {group}" for group in self.data.groups for outcome in outcomes]
        return list(outcomes)

    @cached_property
    def votes(self) -> np.ndarray:
        """The (comparison, unit) counts of each comparison's outcome."""
        votes = self.data.outcome_counts.T[: None if self.options["outcomes_against_rest"] else 1]
        return np.tile(votes, (len(self.comparisons) // len(votes), 1)).astype(float, order="C")

    @cached_property
    def people(self) -> np.ndarray:
        """The (comparison, unit, part) counts of people."""
        people = self.data.group_counts[None]
        if self.options["iterative"]:
            people = np.stack([people.T[..., 0], self.data.totals - people.T[..., 0]], axis=-1)
        return np.repeat(people, len(self.votes) // len(people), axis=0).astype(float, order="C")

    @cached_property
    def lines(self) -> np.ndarray:
        """With two parts, each comparison's units in blocks."""
        return np.array([lines_of(*pair, self.design) for pair in zip(self.people, self.votes, strict=True)])

    def slopes(self, draw: Draw) -> np.ndarray:
        """The (..., part, term) slopes, of which there may be none."""
        return draw["slope"] if self.options["coding"] else np.empty((*draw["location"].shape, 0))

    def normals(self, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
        """The untruncated (comparison, unit, part) means and (comparison, part, part) covariances."""
        return draw["location"][:, None, :] + self.design @ self.slopes(draw).mT, _covariance_of(draw)

    def table(self, rates: np.ndarray) -> np.ndarray:
        """The comparisons' (comparison, unit, part) rates as (unit, group, outcome)."""
        units, groups, _ = self.data.shape
        if self.options["iterative"]:
            rates = rates[..., 0].reshape(groups, -1, units).transpose(1, 2, 0)
        return np.stack([*rates] if len(rates) > 1 else [rates[0], 1 - rates[0]], axis=-1)

    def on_plane(self, rates: np.ndarray) -> np.ndarray:
        """Rates that are within half a person of each count, moved towards 0 or 1 until they meet it."""
        cast, totals = np.einsum("cup,cup->cu", rates, self.people), self.data.totals
        down = np.minimum(self.votes / np.maximum(cast, 1e-300), 1)[..., None]
        up = np.minimum((totals - self.votes) / np.maximum(totals - cast, 1e-15), 1)[..., None]
        return 1 - (1 - rates * down) * up

    def complete(self, draw: Draw, rng: np.random.Generator) -> dict[str, np.ndarray]:
        if len(self.parts) > 2:
            rates = self.on_plane(rates_at(draw["position"], self.people, self.votes, len(self.parts))[0])
        else:
            rates, levels = np.empty(self.people.shape), rng.random((*self.lines.shape[:2], 2, WIDTH))
            given = draw["location"], self.slopes(draw), draw["scale"], draw["correlation"].ravel()
            draw_on_lines(*given, self.lines, levels, rates)
        return {"unit_rate": self.table(rates)}

    def log_likelihood(self, draws: Draw, rng: np.random.Generator) -> np.ndarray:
        if len(self.comparisons) > 1:
            raise InputError(
                "This King fit is a set of separate comparisons, one outcome or group against the rest, so "
                "it gives no probability to a unit's counts as a whole. To compare it with other models, "
                "fit them all to two outcomes (one and the rest), without iterative=True."
            )
        units = self.people[0], self.votes[0], self.design
        means = draws["location"][:, 0], self.slopes(draws)[:, 0]
        if len(self.parts) == 2:
            spreads = draws["scale"][:, 0], draws["correlation"].ravel()
            return line_log_likelihood(list(zip(*means, *spreads, strict=True)), *units)
        return plane_log_likelihood(list(zip(*means, _covariance_of(draws)[:, 0], strict=True)), *units, rng)

    def _fresh(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        return np.array([draw_in_cube(*normal, rng) for normal in zip(*self.normals(draw), strict=True)])

    def new_rates(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        return self.table(self._fresh(draw, rng))

    def new_counts(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        if self.options["iterative"]:
            raise InputError(
                "Iterative EI has a separate model of each count for every group, so it predicts no single "
                "one. Fit King's model without iterative=True, or predict the rates."
            )
        votes = np.rint(np.einsum("cup,cup->uc", self._fresh(draw, rng), self.people)).astype(np.int64)
        return votes if votes.shape[1] > 1 else np.column_stack([votes, self.data.totals - votes[:, 0]])
