"""Turning a tally of draws into ArviZ inference data."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ei_bayes.layout import UNITS, data_groups, labelled
from ei_bayes.models.family import Family
from ei_bayes.sampling.tally import Tally

if TYPE_CHECKING:
    import pymc as pm

_CELL = ("group", "outcome")


def assemble(model: "pm.Model", family: Family | None, tally: Tally, stats: Collection[str]) -> xr.DataTree:
    """The result, without its record."""
    coords, dims = dict(model.coords), dict(model.named_vars_to_dims)
    if family is not None:
        coords |= family.data.coords
        dims |= {"rate": _CELL, "region_rate": ("region", *_CELL), **family.dims}

    draws = {name: tally.stack(name) for name in sorted(tally.names, key=lambda name: name != "rate")}
    statistics = {name: draws.pop(name) for name in tally.names if name in stats}
    groups = {
        "posterior": labelled(draws, dims, coords, ("chain", "draw")),
        "sample_stats": labelled(statistics, dims, coords, ("chain", "draw")),
    }
    if family is None:
        values = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
        observed = {name: value.eval(mode="FAST_COMPILE") for name, value in values.items()}
        constant = {var.name: var.get_value() for var in model.data_vars if var not in values.values()}
        groups["observed_data"] = labelled(observed, dims, coords)
        groups["constant_data"] = labelled(constant, dims, coords)
    else:
        groups |= data_groups(family.data)
    if tally.units is not None and tally.has_unit_rates:
        mean, sd, kept, positions = tally.units.finish(tally.chains, tally.draws)
        table = ("unit", *_CELL)
        groups[UNITS] = xr.Dataset(
            {
                "unit_rate": (("chain", "draw", *table), kept),
                "unit_rate_mean": (table, mean),
                "unit_rate_sd": (table, sd),
            },
            {"chain": np.arange(tally.chains), "draw": positions} | {dim: coords[dim] for dim in table},
        )
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group.data_vars})
