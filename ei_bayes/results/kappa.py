"""How a conclusion moves with kappa, the share of the across-unit association that holds within units."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
import xarray as xr

from ei_bayes.errors import InputError, check_ci_prob
from ei_bayes.layout import record_of
from ei_bayes.results.draws import family_of, select_draws, stacked

if TYPE_CHECKING:
    from ei_bayes.models._calibrated import Calibrated

KAPPAS = tuple(np.arange(0, 13) / 10)
_CELLS_PER_KAPPA = 30_000_000


def kappa_curve(
    fit: xr.DataTree,
    kappas: Sequence[float] | None = None,
    quantity: Callable[[xr.DataArray], xr.DataArray] | None = None,
    ci_prob: float = 0.95,
    *,
    draws: int | None = None,
) -> pd.DataFrame:
    """A ``calibrated`` fit's estimates if the log odds ratios within units were kappa times those across.

    At kappa = 1 there is no aggregation bias, and the curve meets ``rate_unadjusted``. At 0 the groups of a
    unit vote alike, which is Freedman's neighbourhood model. Kappa is the same for every cell and there is no
    delta, so the intervals hold only the uncertainty that remains once the bias is known.

    Parameters
    ----------
    kappas
        By default 0, 0.1, ..., 1.2.
    quantity
        A function from rates, with the dimensions (draw, group, outcome), to the quantity of interest, such
        as ``lambda rate: rate.sel(group="black") - rate.sel(group="white")``. By default the rates
        themselves.
    draws
        Draws per chain to use: by default 100, or fewer for large data.

    Returns
    -------
    ``mean``, ``lower``, ``upper`` and ``converged``, indexed by kappa and the quantity's other dimensions.
    With a ``quantity``, ``above_zero`` is the probability that it is positive.
    """
    check_ci_prob(ci_prob)
    record = record_of(fit)
    if record["model"] != "calibrated":
        raise InputError(f"Only the calibrated model has a kappa; this fit is of {record['model']!r}.")
    grid = pd.to_numeric(np.ravel(KAPPAS if kappas is None else kappas), errors="coerce").astype(float)
    if not len(grid) or not ((grid >= 0) & (grid <= 5)).all():
        raise InputError(f"kappas must be numbers from 0 to 5; got {kappas!r}.")
    family = cast("Calibrated", family_of(fit, allow_modified=True))
    if draws is None:
        affordable = _CELLS_PER_KAPPA // int(np.prod(family.data.shape))
        draws = -(-min(max(affordable, 40), 400) // record["chains"])
    chosen = stacked(select_draws(fit, draws, len(family.data.units)))
    coords = {"group": list(family.data.groups), "outcome": list(family.data.outcomes)}

    tables = []
    for kappa in grid:
        rng = np.random.default_rng(record["random_seed"])  # The same for each kappa, so the curve is smooth.
        rates = xr.DataArray(family.rates_at(kappa, chosen, rng), coords, ("draw", *coords))
        values = rates if quantity is None else quantity(rates)
        if not isinstance(values, xr.DataArray) or "draw" not in values.dims:
            raise InputError("quantity must return an xarray DataArray that keeps the draw dimension.")
        values = values.astype(float).transpose("draw", ...)
        flat = values.values.reshape(len(values), -1)
        lower, upper = np.quantile(flat, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0, method="weibull")
        columns = {"mean": flat.mean(axis=0), "lower": lower, "upper": upper}
        tables.append(
            pd.DataFrame(columns | ({} if quantity is None else {"above_zero": (flat > 0).mean(axis=0)}))
        )
    levels = {"kappa": grid} | {dim: values[dim].values.tolist() for dim in values.dims[1:]}
    index = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
    curve = pd.concat(tables).set_axis(index if len(levels) > 1 else index.get_level_values("kappa"))
    return curve.assign(converged=record["convergence"]["converged"])
