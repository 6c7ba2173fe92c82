"""Draws of the rates in a set of units. Every answer is worked out from them, draw by draw."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ei_bayes.data.areas import By, cell_bounds
from ei_bayes.data.labels import label
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError, check_ci_prob
from ei_bayes.layout import UNITS, margins_of, record_of
from ei_bayes.results.summaries import summary
from ei_bayes.sampling.convergence import diagnostics

SAMPLE = ("chain", "draw")
RATE, PEOPLE = "Share of the group", "People"


@dataclass(frozen=True, eq=False)
class Rates:
    """Draws of each group's rates in some units of a fit. Answers, plots and ``summary`` take it as a fit.

    ``draws`` has dimensions (chain, draw, group, outcome), and is NaN for a group with nobody in the units.
    ``rows`` are the units' positions in ``data``. ``convergence`` is the verdict on the fit.
    """

    draws: xr.DataArray
    data: Margins
    rows: np.ndarray
    convergence: dict[str, Any]
    thinned: bool = False

    @property
    def group_counts(self) -> np.ndarray:
        """People by (unit, group) in these units."""
        return self.data.group_counts[self.rows]

    @property
    def outcome_counts(self) -> np.ndarray:
        """People by (unit, outcome) in these units."""
        return self.data.outcome_counts[self.rows]

    @property
    def people(self) -> xr.DataArray:
        """People by group in these units."""
        return xr.DataArray(self.group_counts.sum(axis=0), {"group": list(self.data.groups)})

    def describe(self, draws: xr.DataArray, ci_prob: float) -> pd.DataFrame:
        """The mean, sd and equal-tailed interval of a quantity's draws, indexed by its other dimensions."""
        check_ci_prob(ci_prob)
        dims = [dim for dim in draws.dims if dim not in SAMPLE]
        index = draws.isel(chain=0, draw=0, drop=True).to_series().index
        flat = pd.DataFrame(draws.transpose(*SAMPLE, *dims).to_numpy().reshape(-1, len(index)), columns=index)
        tail, count = (1 - ci_prob) / 2, len(flat)
        if self.thinned and count > 1:
            # Weibull's positions, as in the summary by unit: few draws must not narrow the interval.
            tail = max(0, (tail * (count + 1) - 1) / (count - 1))
        ends = {"lower": flat.quantile(tail), "upper": flat.quantile(1 - tail)}
        return pd.DataFrame({"mean": flat.mean(), "sd": flat.std(), **ends})

    def __repr__(self) -> str:
        means = self.draws.mean(SAMPLE).to_pandas().round(3)
        return f"Rates in {len(self.rows):,} unit(s) of {self.group_counts.sum():,} people. Means:\n{means}"


type Fit = xr.DataTree | Rates


def rates(fit: Fit) -> Rates:
    """The draws of ``rate`` in a fit, with its margins."""
    if isinstance(fit, Rates):
        return fit
    if not isinstance(fit, xr.DataTree):
        raise InputError(
            f"This needs posterior draws, and a {type(fit).__name__} has none. Pass the result of ei.fit."
        )
    data = margins_of(fit)
    if "rate" not in fit["posterior"]:
        raise InputError("This fit has no variable named 'rate' in its posterior.")
    draws = fit["posterior"]["rate"].transpose(*SAMPLE, "group", "outcome")
    return Rates(draws, data, np.arange(len(data.units)), record_of(fit)["convergence"])


def area(fit: xr.DataTree, units: ArrayLike | None = None, *, region: str | None = None) -> Rates:
    """The rates in any set of units, such as a proposed district, without a new fit.

    In each draw, rate[g, o] = sum_i n[i, g] unit_rate[i, g, o] / sum_i n[i, g] over the chosen units i,
    where n[i, g] counts the people of group g. It uses the thinned draws that a fit keeps of unit rates;
    a region uses all the draws.

    Parameters
    ----------
    units
        Unit labels, or a boolean mask over the fitted units. A boolean Series is matched by its index.
    region
        One of the data's regions, instead of ``units``.
    """
    if isinstance(fit, Rates) or (units is None) == (region is None):
        raise InputError("area takes a whole fit, and either units or region.")
    whole = rates(fit)
    data = whole.data
    if region is not None:
        region = label("region", region, data.regions)
        if "region_rate" not in fit["posterior"]:
            raise InputError(
                "This fit has no rates by region. Its model needs a unit_rate; see models/README.md."
            )
        draws = fit["posterior"].dataset["region_rate"].sel(region=region, drop=True)
        return replace(whole, draws=draws, rows=data.positions(np.array(data.region) == region))
    if UNITS not in fit.children:
        raise InputError("This fit has no unit rates, so it cannot be split into areas.")
    if (
        isinstance(units, pd.Series)
        and pd.api.types.is_bool_dtype(units)
        and not data.indexed_by(units.index)
    ):
        raise InputError(
            "A boolean Series must be indexed by unit label. If its index is numbers that are labels, give "
            "it a name with rename_axis('unit'). Or pass the labels themselves."
        )
    rows = data.positions(cast(ArrayLike, units))
    kept = fit[UNITS]["unit_rate"].isel(unit=rows)
    people = xr.DataArray(data.group_counts[rows].astype(float), dims=("unit", "group"))
    draws = share(xr.dot(kept.fillna(0), people, dim="unit"), people.sum("unit"))
    thinned = draws.sizes["draw"] < whole.draws.sizes["draw"]
    return replace(whole, draws=draws.transpose(*whole.draws.dims), rows=rows, thinned=thinned)


def unadjusted(fit: xr.DataTree) -> Rates:
    """The default model's rates as they would be with no allowance for aggregation bias."""
    whole = rates(fit)
    if isinstance(fit, Rates) or "rate_unadjusted" not in fit["posterior"]:
        raise InputError("Only a whole fit of the calibrated model has unadjusted rates.")
    return replace(whole, draws=fit["posterior"]["rate_unadjusted"].transpose(*whole.draws.dims))


def limits(group_counts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fewest and most people by (group, column), over all units, that (unit, column) ``counts`` allow."""
    fewest, most = cell_bounds(group_counts, counts)
    return fewest.sum(axis=0), most.sum(axis=0)


def share(part: xr.DataArray, whole: xr.DataArray) -> xr.DataArray:
    """``part / whole``, and NaN where ``whole`` is zero."""
    return part / whole.where(whole > 0)


def chance(event: xr.DataArray, quantity: xr.DataArray) -> xr.DataArray:
    """The share of draws with ``event``, among those where ``quantity`` is defined."""
    defined = quantity.notnull()
    return share((event * defined).sum(SAMPLE), defined.sum(SAMPLE))


def finish(table: pd.DataFrame, found: Rates, quantity: str) -> pd.DataFrame:
    """An answer's table, with the fit's verdict, and with the name of its ``quantity`` for a plot's axis."""
    table = table.assign(converged=found.convergence["converged"])
    table.attrs["quantity"] = quantity
    return table


@summary.register
def _(result: Rates, ci_prob: float = 0.95, by: By = None) -> pd.DataFrame:
    if by is not None:
        raise InputError(f"These rates have no table by {by}. Summarise the whole fit.")
    people = result.people.where(result.people > 0).to_numpy()[:, None]
    fewest, most = limits(result.group_counts, result.outcome_counts)
    r_hat, ess = diagnostics(result.draws.to_numpy())
    extra = {"bound_lower": fewest / people, "bound_upper": most / people, "ess_bulk": ess, "r_hat": r_hat}
    table = result.describe(result.draws, ci_prob).assign(
        **{name: part.ravel() for name, part in extra.items()}
    )
    return finish(table, result, RATE)
