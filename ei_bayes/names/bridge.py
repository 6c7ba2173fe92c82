"""Ecological inference when the groups are themselves estimates: many fits, pooled into one."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from tqdm import tqdm

from ei_bayes.data.areas import pool
from ei_bayes.data.margins import Margins
from ei_bayes.errors import ConvergenceWarning
from ei_bayes.layout import UNITS, data_groups, new_record, record_of, write_record
from ei_bayes.names.counts import IMPUTATIONS, SHARED_ERROR, draw_margins
from ei_bayes.sampling import fitting
from ei_bayes.sampling.convergence import diagnostics

POOLED_DRAWS = 1_000
# The pooled mean's Monte Carlo error from having few imputations, in posterior standard deviations.
MAX_ERROR = 0.25


def fit(
    data: Margins,
    probabilities: pd.DataFrame,
    units: ArrayLike,
    model: str | Callable[..., Any] = "calibrated",
    *,
    imputations: int = IMPUTATIONS,
    shared_error: float = SHARED_ERROR,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    **keywords: Any,
) -> xr.DataTree:
    """Fit a model to each of many draws of the group counts, and pool the posteriors in equal parts.

    Parameters
    ----------
    data, probabilities, units
        The result of :func:`margins`, and the voters' probabilities and units that it was made from.
    model, **keywords
        As for :func:`ei_bayes.fit`.
    imputations
        How many draws of the counts, and so how many fits.
    shared_error
        The standard deviation of an error in each group's log odds that all voters share, as when voters
        differ from the residents whom the tables count. 0 takes the probabilities for exactly calibrated.

    Returns
    -------
    A fit like any other, whose margins are ``data``. It holds nothing about any voter. Draw t of each chain
    is from imputation t mod ``imputations``. It has converged only if every fit has, and if the imputations
    are enough to hold each mean within a quarter of its standard deviation. ``diagnostics`` has each rate's
    worst R-hat and ESS over the fits, and the ``count_share`` of its variance that the counts cause.
    """
    seed = fitting.seed_of(random_seed)
    counting, sampling = np.random.default_rng(seed).spawn(2)
    drawn = draw_margins(
        data, probabilities, units, imputations=imputations, shared_error=shared_error, random_seed=counting
    )
    pooled = _Pool(data, imputations)
    for margins in tqdm(drawn, "Fitting", imputations, disable=not progressbar, unit=" imputations"):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            pooled.add(fitting.fit(margins, model, random_seed=sampling, progressbar=False, **keywords))
    idata = pooled.result()
    verdict = _verdict([record["convergence"] for record in pooled.records], idata["diagnostics"].dataset)
    bridge = {"imputations": imputations, "shared_error": shared_error}
    own = {"random_seed": seed, "draws": idata["posterior"].sizes["draw"], "convergence": verdict}
    note = (
        f"The groups are estimates, so this pools {imputations} fits to draws of their counts, with a shared "
        f"error of {shared_error:g} in log odds. The bounds take the expected counts for exact."
    )
    notes = [*pooled.records[0]["notes"], note]
    write_record(idata, pooled.records[0] | new_record(data, **own, bridge=bridge, notes=notes))
    if not verdict["converged"]:
        warnings.warn(verdict["sentence"], ConvergenceWarning, stacklevel=2)
    return idata


class _Pool:
    """An equal, thinned part of each fit, so that the whole is about as large as one fit."""

    def __init__(self, data: Margins, imputations: int) -> None:
        self.data, self.imputations = data, imputations
        self.records: list[dict[str, Any]] = []
        self.parts: dict[str, list[xr.Dataset]] = {}
        self.figures: list[xr.Dataset] = []
        self.unit_moments = np.zeros((2, *data.shape))

    def add(self, idata: xr.DataTree) -> None:
        record = record_of(idata)
        if record["interrupted"]:
            raise KeyboardInterrupt
        posterior, by_unit = idata["posterior"].to_dataset(), idata[UNITS].to_dataset()
        if not self.records:
            self.draws = min(record["draws"], -(-POOLED_DRAWS // self.imputations))
            self.unit_draws = int(np.clip(by_unit.sizes["draw"] // self.imputations, 1, self.draws))
        self.records.append(record)

        # A unit or region can have nobody of a group in this draw, and some in the expected counts.
        rate = posterior["rate"]
        overall = rate.mean(("chain", "draw")), rate.std(("chain", "draw"))
        mean, sd = (
            by_unit[f"unit_rate_{n}"].fillna(v).values for n, v in zip(("mean", "sd"), overall, strict=True)
        )
        self.unit_moments += np.array([mean, sd**2 + mean**2]) / self.imputations
        figures = {"mean": overall[0], "variance": overall[1] ** 2}
        for name in {"rate", "region_rate"} & set(map(str, posterior)):
            dims = posterior[name].dims[2:]
            for label, values in zip(("r_hat", "ess_bulk"), diagnostics(posterior[name].values), strict=True):
                figures[f"{name}_{label}"] = xr.DataArray(values, {dim: posterior[dim] for dim in dims}, dims)
        self.figures.append(xr.Dataset(figures))

        with_units = _spread(by_unit["draw"].values, self.unit_draws)
        others = _spread(np.setdiff1d(posterior["draw"].values, with_units), self.draws - self.unit_draws)
        kept = {"draw": np.concatenate([with_units, others])}
        parts = {"posterior": posterior.sel(kept), UNITS: by_unit[["unit_rate"]].sel(draw=with_units)}
        parts[UNITS] = parts[UNITS].fillna(rate.sel(draw=with_units).astype(np.float32))
        if "region_rate" in posterior:
            parts["posterior"]["region_rate"] = parts["posterior"]["region_rate"].fillna(rate.sel(kept))
        if "sample_stats" in idata.children:
            parts["sample_stats"] = idata["sample_stats"].to_dataset().sel(kept)
        for name, part in parts.items():
            turns = np.arange(part.sizes["draw"]) * self.imputations + len(self.records) - 1
            self.parts.setdefault(name, []).append(part.assign_coords(draw=turns))

    def result(self) -> xr.DataTree:
        groups = {
            name: xr.concat(parts, "draw", join="exact").sortby("draw") for name, parts in self.parts.items()
        }
        mean, square = self.unit_moments
        table = ("unit", "group", "outcome")
        moments = {
            "unit_rate_mean": (table, mean),
            "unit_rate_sd": (table, np.sqrt(np.abs(square - mean**2))),
        }
        groups[UNITS] = (
            groups[UNITS].assign(moments).where(xr.DataArray(self.data.group_counts > 0, dims=table[:2]))
        )
        if "region_rate" in groups["posterior"]:
            present = xr.DataArray(
                pool(self.data, self.data.group_counts, "region") > 0, dims=("region", "group")
            )
            groups["posterior"]["region_rate"] = groups["posterior"]["region_rate"].where(present)

        # In C order, as a loaded fit is, so that its sums round in the same way.
        for group in groups.values():
            for variable in group.data_vars.values():
                variable.values = np.ascontiguousarray(variable)

        fits = xr.concat(self.figures, "fit")
        between, within = fits["mean"].var("fit", ddof=1), fits["variance"].mean("fit")
        worst = {
            name: figure.reduce((np.fmax if str(name).endswith("r_hat") else np.fmin).reduce, "fit")
            for name, figure in fits.drop_vars(["mean", "variance"]).items()
        }
        total = between + within
        groups["diagnostics"] = xr.Dataset(worst | {"count_share": between / total.where(total > 1e-18)})
        return xr.DataTree.from_dict(groups | data_groups(self.data))


def _spread(positions: np.ndarray, count: int) -> np.ndarray:
    return positions[np.arange(count) * len(positions) // max(1, count)]


def _verdict(verdicts: list[dict[str, Any]], figures: xr.Dataset) -> dict[str, Any]:
    """One verdict from those of the fits. R-hat of the mixed draws would hide a fit that had failed."""
    failed = sum(not verdict["converged"] for verdict in verdicts)
    judged = all(verdict["r_hat"] is not None for verdict in verdicts)
    r_hat = max(verdict["r_hat"] for verdict in verdicts) if judged else None
    ess = min(verdict["ess_bulk"] for verdict in verdicts) if judged else None
    share = float(figures["count_share"].fillna(0).max())
    needed = int(np.ceil(share / MAX_ERROR**2))
    converged = not failed and len(verdicts) >= needed
    sentence = (
        f"{'Converged' if converged else 'Not converged'}: {len(verdicts) - failed} of {len(verdicts)} "
        "fits to draws of the group counts converged"
    )
    if judged:
        sentence += f"; the worst R-hat is {r_hat:.3f} and the smallest effective sample size is {ess:,.0f}"
    sentence += ". Raise draws or max_draws." if failed else "."
    sentence += f" The counts cause up to {share:.0%} of a rate's variance"
    sentence += "." if len(verdicts) >= needed else f", which needs {needed} imputations or more."
    if divergences := sum(verdict["divergences"] for verdict in verdicts):
        sentence += f" NUTS diverged in {divergences:,} draws."
    verdict = {"converged": converged, "r_hat": r_hat, "ess_bulk": ess, "divergences": divergences}
    return verdict | {"sentence": sentence}
