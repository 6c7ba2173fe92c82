"""``fit_many``: one model for many contests."""

import os
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ei_bayes.data.areas import By
from ei_bayes.data.margins import Margins
from ei_bayes.errors import ConvergenceWarning, InputError, first_few
from ei_bayes.layout import record_of
from ei_bayes.results.summaries import summary
from ei_bayes.study.folder import prepare_folder
from ei_bayes.study.jobs import Job, file_name, run_jobs


class Fits(dict[str, xr.DataTree]):
    """Fits by contest. ``failed`` has the reason for each one missing; ``reused`` names those from disk."""

    def __init__(self) -> None:
        self.failed: dict[str, str] = {}
        self.reused: list[str] = []

    def __missing__(self, name: str) -> xr.DataTree:
        raise KeyError(f"{name!r} failed: {self.failed[name]}" if name in self.failed else name)

    def __repr__(self) -> str:
        lines = [f"{name}: {record_of(fit)['convergence']['sentence']}" for name, fit in self.items()]
        lines += [f"{name}: Failed. {why}" for name, why in self.failed.items()]
        return "\n  ".join([f"{len(self)} fit(s), {len(self.failed)} failed", *lines])


@summary.register
def _(result: Fits, ci_prob: float = 0.95, by: By = None) -> pd.DataFrame:
    if not result:
        raise InputError(f"No contest was fitted. {result!r}")
    return pd.concat({name: summary(fit, ci_prob, by) for name, fit in result.items()}, names=["contest"])


def fit_many(
    contests: Mapping[str, Margins],
    model: str | Callable[..., Any] = "calibrated",
    *,
    out: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    cores: int | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    **keywords: Any,
) -> Fits:
    """Fit one model to many contests. One that fails gives a warning, and the rest go on.

    Parameters
    ----------
    contests
        Each contest's margins, by name.
    out
        A folder that gets each fit as soon as it ends. A later call loads the fits whose margins, model,
        settings, seed and package versions are unchanged, and fits only the rest.
    executor
        Any ``concurrent.futures`` executor, such as a Dask client's ``get_executor()``. Its workers need no
        shared disk. By default, contests run in processes on this machine.
    cores
        How many cores to use in all (by default, every one). With an executor, how many for each fit (one).
    random_seed
        Every contest gets this seed, so each fit equals that of ``ei.fit`` with the same arguments.
    **keywords
        Passed to :func:`ei_bayes.fit`.

    Returns
    -------
    A dict of fits in the order given, with ``failed`` and ``reused``. :func:`ei_bayes.summary` takes it.
    """
    if not isinstance(contests, Mapping) or not all(isinstance(data, Margins) for data in contests.values()):
        raise InputError('fit_many takes Margins by name, as in {"Governor": ei.read(...), ...}.')
    if isinstance(random_seed, np.random.Generator):
        random_seed = int(random_seed.integers(2**32))
    keywords["random_seed"] = random_seed
    if out is not None:
        prepare_folder(Path(out).expanduser())
    jobs = [
        Job(name, data, model, keywords, None if out is None else Path(out) / f"{file_name(str(name))}.nc")
        for name, data in contests.items()
    ]
    ended = {done.job: done for done in run_jobs(jobs, executor, cores, progressbar)}

    fits = Fits()
    for job in jobs:
        done = ended[job]
        if done.fit is None:
            fits.failed[job.name] = done.error
        else:
            fits[job.name] = done.fit
            fits.reused += [job.name] * done.reused
    for name, why in fits.failed.items():
        warnings.warn(f"Contest {name!r} failed. {why}", stacklevel=2)
    if unsettled := [name for name, fit in fits.items() if not record_of(fit)["convergence"]["converged"]]:
        message = f"Not converged: {first_few(unsettled, 20)}. Raise max_draws, or draws if you set it."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return fits
