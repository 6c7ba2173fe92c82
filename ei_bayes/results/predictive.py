"""Prior and posterior predictive draws, and rates in new units."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ei_bayes.data.areas import rates_of
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, check_ci_prob, check_count, first_few, unknown
from ei_bayes.layout import data_groups, labelled, margins_of
from ei_bayes.models.family import declaration_of, each_draw
from ei_bayes.results.draws import family_of, generator, per_draw, select_draws, stacked

if TYPE_CHECKING:
    import pymc as pm

_VALUES_AT_ONCE = 10_000_000


def sample_prior_predictive(
    model: "pm.Model", draws: int = 500, *, random_seed: int | np.random.Generator | None = None
) -> xr.DataTree:
    """What a factory's model expects before it has seen the outcomes.

    Returns inference data for ``az.plot_ppc_dist(..., group="prior_predictive")``. ``prior`` has the shared
    parameters and the ``rate`` of fresh units, and ``prior_predictive`` the ``outcome_counts`` of others.
    """
    import pymc as pm  # slow to import
    from pytensor.graph.traversal import ancestors

    declared = declaration_of(model)
    if declared is None:
        raise InputError("This needs a model from a factory, such as ei.models.rosen(data).")
    if declared.density_changed(model):
        raise InputError("Terms were added to this model, and its prior predictive draws would ignore them.")
    declared.check_values(model)
    check_count("draws", draws)
    family, dims, rng = declared.family, model.named_vars_to_dims, np.random.default_rng(random_seed)
    data = family.data
    local = {var for var in model.basic_RVs if "unit" in dims.get(var.name, ())}
    shared = [
        var
        for var in model.unobserved_RVs
        if "unit" not in dims.get(var.name, ()) and local.isdisjoint(ancestors([var]))
    ]
    values = pm.draw(shared, draws=max(draws, 2), random_seed=rng, mode="FAST_COMPILE")  # 1 gives no axis
    parameters = {var.name: value[:draws] for var, value in zip(shared, values, strict=True)}
    counts = np.array([family.new_counts(draw, rng) for draw in each_draw(parameters)])
    people = data.group_counts[:, :, None]
    rates = [rates_of(data, people * family.new_rates(draw, rng)) for draw in each_draw(parameters)]
    parameters["rate"] = np.array(rates)

    dims = dims | {"rate": ("group", "outcome"), "outcome_counts": ("unit", "outcome")}
    groups = {}
    for group, arrays in {"prior": parameters, "prior_predictive": {"outcome_counts": counts}}.items():
        one_chain = {name: array[None] for name, array in arrays.items()}
        groups[group] = labelled(one_chain, dims, model.coords | data.coords, ("chain", "draw"))
    return xr.DataTree.from_dict(groups | data_groups(data))


def sample_posterior_predictive(
    fit: xr.DataTree,
    units: Margins | pd.DataFrame | None = None,
    *,
    draws: int | None = None,
    random_seed: int | np.random.Generator | None = None,
    allow_modified: bool = False,
) -> xr.DataTree:
    """Draw ``posterior_predictive["outcome_counts"]`` (chain, draw, unit, outcome).

    Each unit gets fresh latent rates. Reusing its fitted ones would reproduce its counts under any model,
    and check nothing. The draws line up with those of the log likelihood, as LOO-PIT needs. That check
    takes one outcome at a time: ``az.loo_pit(fit.sel(outcome=...))``.

    Parameters
    ----------
    units
        By default the fitted units: the group is added to the fit in place, and the fit is returned. Or new
        units, which get inference data of their own: margins, whose outcomes become its ``observed_data``, or
        a frame with a column for each group and covariate, and ``region`` if the fit has regions.
    draws, random_seed, allow_modified
        As in :func:`ei_bayes.compute_log_likelihood`.
    """
    fitted = margins_of(fit)
    names, data = (list(fitted.units), fitted) if units is None else _like(fitted, units, need_groups=True)
    family, rng = family_of(fit, data, allow_modified=allow_modified), generator(fit, random_seed)
    posterior = select_draws(fit, draws, len(names), like="log_likelihood" if units is None else None)
    counts = np.array([family.new_counts(draw, rng)[: len(names)] for draw in each_draw(stacked(posterior))])
    labels = {"unit": names, "outcome": list(data.outcomes)}
    group = xr.Dataset({"outcome_counts": per_draw(counts, posterior, labels)})
    if units is None:
        fit["posterior_predictive"] = group
        return fit
    constant = data_groups(data)["constant_data"].isel(unit=slice(len(names)))
    groups = {"constant_data": constant.assign_coords(unit=names)}
    if isinstance(units, Margins):
        groups["observed_data"] = data_groups(units)["observed_data"].sel(outcome=labels["outcome"])
    return xr.DataTree.from_dict({"posterior_predictive": group, **groups})


def predict(
    fit: xr.DataTree,
    units: Margins | pd.DataFrame,
    *,
    ci_prob: float = 0.95,
    draws: int | None = None,
    random_seed: int | np.random.Generator | None = None,
    allow_modified: bool = False,
) -> pd.DataFrame:
    """The rates to expect in new units, given their covariates and not their outcomes.

    Parameters
    ----------
    units
        Margins, or a frame with a row per unit and a column for each covariate, and ``region`` if the fit has
        regions. Without a column for each group, a unit has the people of the average fitted unit.
    draws, random_seed, allow_modified
        As in :func:`ei_bayes.compute_log_likelihood`.

    Returns
    -------
    A frame indexed (unit, group, outcome) with ``mean``, ``sd``, ``lower`` and ``upper``. The interval is for
    one unit's rate, so it includes the variation between units with the same covariates.
    """
    check_ci_prob(ci_prob)
    names, data = _like(margins_of(fit), units, need_groups=False)
    parameters, rng = stacked(select_draws(fit, draws, len(names))), generator(fit, random_seed)
    cells, position = len(data.groups) * len(data.outcomes), np.arange(len(data.units))
    width = max(1, _VALUES_AT_ONCE // (cells * len(next(iter(parameters.values())))))

    def summarise(start: int) -> np.ndarray:
        stop = min(start + width, len(names))
        part = data.select((position >= start) & (position < stop) | (position >= len(names)))
        family = family_of(fit, part, allow_modified=allow_modified)
        rates = np.array(
            [family.new_rates(draw, rng)[: stop - start].ravel() for draw in each_draw(parameters)]
        )
        limits = np.quantile(rates, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
        return np.column_stack([rates.mean(axis=0), rates.std(axis=0), *limits])

    index = pd.MultiIndex.from_product(
        [names, data.groups, data.outcomes], names=["unit", "group", "outcome"]
    )
    table = np.vstack([summarise(start) for start in range(0, len(names), width)])
    return pd.DataFrame(table, index, ["mean", "sd", "lower", "upper"])


def _like(fitted: Margins, units: Margins | pd.DataFrame, *, need_groups: bool) -> tuple[list[str], Margins]:
    """New units' labels, and margins for them in the fit's order of groups, outcomes and regions.

    The outcomes are placeholders, in the fit's overall shares. Filler units follow the real ones, so that no
    group or region is empty.
    """
    if isinstance(units, Margins):
        for kind in ("groups", "outcomes"):
            if set(getattr(units, kind)) != set(getattr(fitted, kind)):
                raise InputError(
                    f"The new units need the fit's {kind}: {first_few(getattr(fitted, kind), 20)}."
                )
        frame, region = units.covariates, units.region
        people = units.group_counts[:, [units.groups.index(group) for group in fitted.groups]]
    elif isinstance(units, pd.DataFrame) and len(units):
        frame, region = units, tuple(map(str, units["region"])) if "region" in units else None
        if need_groups or any(group in frame for group in fitted.groups):
            people = _columns(frame, fitted.groups).apply(pd.to_numeric, errors="coerce").to_numpy(float)
        else:
            people = np.tile(np.ceil(fitted.group_counts.mean(axis=0)), (len(frame), 1))
    else:
        raise InputError("Give the new units as Margins, or as a data frame with a row for each.")
    names = list(map(str, frame.index))
    if (empty := people.sum(axis=1) == 0).any():
        raise InputError(f"Unit(s) {first_few(np.array(names)[empty])} have no people. Leave them out.")
    if fitted.region is not None:
        if region is None:
            raise InputError("The fit has regions, so the new units need a column named 'region'.")
        if unseen := sorted(set(region) - set(fitted.regions)):
            raise unknown("region", unseen[0], fitted.regions)

    fillers = max(len(fitted.regions), 1)
    people = np.vstack([people, np.ones((fillers, people.shape[1]))])
    cumulative = np.cumsum([0, *fitted.outcome_counts.sum(axis=0)]) / fitted.totals.sum()
    placeholder = np.diff(np.rint(np.outer(people.sum(axis=1), cumulative)))
    covariates = _columns(frame, tuple(fitted.covariates.columns))
    return names, Margins(
        people,
        placeholder,
        groups=fitted.groups,
        outcomes=fitted.outcomes,
        units=[*names, *(f"\0{k}" for k in range(fillers))],
        covariates=covariates.iloc[[*range(len(names)), *[0] * fillers]],
        region=None if fitted.region is None or region is None else [*region, *fitted.regions],
    )


def _columns(frame: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    if missing := [name for name in names if name not in frame]:
        raise InputError(f"The new units need the column(s) {first_few(missing)}, as the fit has them.")
    return frame[list(names)]
