"""A fit's family and an even selection of its draws, for what is computed after sampling."""

from typing import Any

import numpy as np
import xarray as xr

from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, check_count
from ei_bayes.layout import margins_of, record_of
from ei_bayes.models.family import Family

FEWEST_DRAWS, MOST_DRAWS = 1_000, 4_000
_VALUES = 2_000_000


def family_of(fit: xr.DataTree, data: Margins | None = None, *, allow_modified: bool = False) -> Family:
    """The fit's family, for its own margins or for others."""
    record = record_of(fit)
    if record["modified"] and not allow_modified:
        raise InputError(
            f"Terms were added to this {record['model']!r} model, and its likelihood and predictions know "
            "nothing of them. If they only change the prior of parameters that are not a unit's own, pass "
            "allow_modified=True. Otherwise declare the model with your own Family; see models/README.md."
        )
    data = margins_of(fit) if data is None else data
    return Family.named(record["model"])(data, record["priors"], record["options"])


def select_draws(fit: xr.DataTree, draws: int | None, units: int, like: str | None = None) -> xr.Dataset:
    """The posterior, evenly thinned to ``draws`` a chain.

    By default it has the draws of the group ``like``, if the fit has that group, and otherwise from 1,000
    to 4,000 in all, fewer for more units.
    """
    posterior = fit["posterior"].to_dataset()
    if draws is None and like is not None and like in fit.children:
        return posterior.sel(draw=fit[like]["draw"].values)
    if draws is None:
        draws = -(-min(max(_VALUES // units, FEWEST_DRAWS), MOST_DRAWS) // posterior.sizes["chain"])
    check_count("draws", draws)
    length = posterior.sizes["draw"]
    return posterior.isel(draw=np.arange(min(draws, length)) * length // min(draws, length))


def stacked(posterior: xr.Dataset) -> dict[str, np.ndarray]:
    """Each variable with one leading axis, over chains and then draws."""
    arrays = {str(name): array.transpose("chain", "draw", ...).values for name, array in posterior.items()}
    return {name: np.ascontiguousarray(np.concatenate(array)) for name, array in arrays.items()}


def per_draw(values: np.ndarray, posterior: xr.Dataset, labels: dict[str, Any]) -> xr.DataArray:
    """An array with :func:`stacked`'s leading axis, labelled by chain, draw and ``labels``."""
    coords: dict[str, Any] = {"chain": posterior["chain"].values, "draw": posterior["draw"].values, **labels}
    return xr.DataArray(values.reshape([len(axis) for axis in coords.values()]), coords, tuple(coords))


def generator(fit: xr.DataTree, random_seed: int | np.random.Generator | None) -> np.random.Generator:
    """From the given seed, or else from the fit's, so that a saved fit always gives the same answer."""
    return np.random.default_rng([record_of(fit)["random_seed"], 1] if random_seed is None else random_seed)
