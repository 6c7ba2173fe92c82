"""The layout of a result: its record, and the margins inside it. docs/format.md describes it for users."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ei_bayes.data.margins import Adjustment, Margins
from ei_bayes.errors import InputError

FORMAT_VERSION = 1
RECORD = "ei_bayes"
UNITS = "unit_posterior"
_PACKAGES = ("ei-bayes", "pymc", "pytensor", "nutpie", "arviz", "numba", "numpy")


def new_record(data: Margins | None, **entries: Any) -> dict[str, Any]:
    """A record with the format version, the package versions, what is known of the data, and ``entries``."""
    return {
        "format_version": FORMAT_VERSION,
        "versions": {package: version(package) for package in _PACKAGES},
        "data_hash": None if data is None else data.hash(),
        "covariates": [] if data is None else list(data.covariates.columns),
        "adjustments": [] if data is None else [asdict(change) for change in data.adjustments],
        **entries,
    }


def write_record(fit: xr.DataTree, record: dict[str, Any]) -> None:
    """Store a record in a result, in place."""
    fit.attrs[RECORD] = json.dumps(record, default=lambda value: np.asarray(value).tolist())


def record_of(fit: xr.DataTree) -> dict[str, Any]:
    """How a fit was made: versions, model, priors, options, seed, data hash, adjustments, convergence."""
    if not isinstance(fit, xr.DataTree) or RECORD not in fit.attrs:
        raise InputError("This is not an ei_bayes fit. Make one with ei.fit or ei.sample, or ei.load one.")
    return json.loads(fit.attrs[RECORD])


def data_groups(data: Margins) -> dict[str, xr.Dataset]:
    """Margins as a result's ``observed_data`` and ``constant_data`` groups."""
    constant: dict[str, Any] = {"group_counts": (("unit", "group"), data.group_counts.copy())}
    if data.region is not None:
        constant["unit_region"] = ("unit", np.array(data.region, dtype=object))
    # Numbered, because NetCDF refuses some characters in names. The record has the names.
    for position, (_, column) in enumerate(data.covariates.items()):
        constant[f"covariate_{position}"] = ("unit", column.to_numpy(copy=True))
    observed = {"outcome_counts": (("unit", "outcome"), data.outcome_counts.copy())}
    coords = data.coords
    return {
        "observed_data": xr.Dataset(observed, {dim: coords[dim] for dim in ("unit", "outcome")}),
        "constant_data": xr.Dataset(constant, {dim: coords[dim] for dim in ("unit", "group")}),
    }


def labelled(
    arrays: Mapping[str, np.ndarray],
    dims: Mapping[str, Sequence[str | None]],
    coords: Mapping[str, Any],
    leading: tuple[str, ...] = (),
) -> xr.Dataset:
    """A model's variables as a group. Axes that lack a name or labels get those that PyMC would give."""
    variables = {}
    for name, array in arrays.items():
        own = dims.get(name) or (None,) * (array.ndim - len(leading))
        variables[name] = ((*leading, *(dim or f"{name}_dim_{i}" for i, dim in enumerate(own))), array)
    group = xr.Dataset(variables)
    return group.assign_coords(
        {dim: list(coords.get(str(dim)) or range(n)) for dim, n in group.sizes.items()}
    )


def margins_of(fit: xr.DataTree) -> Margins:
    """The margins that a fit was made from."""
    record = record_of(fit)
    if record["data_hash"] is None:
        raise InputError(
            "This fit has no margins. Use ArviZ on it, or sample with ei.sample(model, data=data)."
        )
    constant, observed = fit.children["constant_data"].dataset, fit.children["observed_data"].dataset
    covariates = {name: constant[f"covariate_{i}"].values for i, name in enumerate(record["covariates"])}
    return Margins(
        constant["group_counts"].values,
        observed["outcome_counts"].values,
        groups=constant["group"].values.tolist(),
        outcomes=observed["outcome"].values.tolist(),
        units=constant["unit"].values.tolist(),
        covariates=pd.DataFrame(covariates) if covariates else None,
        region=constant["unit_region"].values.tolist() if "unit_region" in constant else None,
        adjustments=[
            Adjustment(**change | {"units": tuple(change["units"])}) for change in record["adjustments"]
        ],
    )
