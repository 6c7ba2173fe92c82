"""Effective draws per CPU second: our samplers beside plain NUTS and PyEI, in one run.

    python -m benchmarks.sampling [--cases Caddo NZ_2014-01 ...] [--pyei PYTHON]

The figure is the smallest bulk ESS over the rate cells, over 4 chains, with warm-up included and compilation
excluded. PyEI needs PyMC 5, so it runs in the Python of its own environment, and its time includes compiling.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm

import ei_bayes as ei
from benchmarks import cases
from ei_bayes.sampling.convergence import judge

TUNED_ON = ["Caddo", "NZ_2014-01"]
HELD_OUT = ["Ouachita", "NZ_2008-30", "NZ_2002-03", "NZ_2014-39"]
PYEI = """
import sys, time
import numpy as np
from pyei import RowByColumnEI
people, votes = np.load(sys.argv[1]).values()
totals = people.sum(axis=1)
started = time.process_time()
model = RowByColumnEI("multinomial-dirichlet", lmbda1=4, lmbda2=0.5)  # lmbda2 is a scale
model.fit(people.T / totals, votes.T / totals, totals, chains=4, random_seed=1, progressbar=False)
rate = np.einsum("sdurc,ur->sdrc", model.sim_trace["posterior"]["b"].values, people / people.sum(axis=0))
np.savez(sys.argv[1], rate=rate, seconds=time.process_time() - started)
"""


def timed(run: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    started = time.process_time()
    return run(), time.process_time() - started


def plain_nuts(data: ei.Margins) -> tuple[np.ndarray, float]:
    """The textbook Rosen model under nutpie, with every default."""
    with pm.Model() as model:
        alpha = pm.Gamma("alpha", 4, 2, shape=data.shape[1:])
        beta = pm.Dirichlet("beta", alpha, shape=data.shape)
        shares = (data.group_shares[:, :, None] * beta).sum(axis=1)
        pm.Multinomial("votes", data.totals, shares, observed=data.outcome_counts)
    compiled = nutpie.compile_pymc_model(model)
    draws, seconds = timed(
        lambda: nutpie.sample(compiled, chains=4, seed=1, progress_bar=False).posterior["beta"].values
    )
    return np.einsum("sdurc,ur->sdrc", draws, data.group_counts / data.group_counts.sum(axis=0)), seconds


def ours(data: ei.Margins, model: str) -> tuple[np.ndarray, float]:
    """``ei.fit`` with every default, from building the model to the finished result."""
    with warnings.catch_warnings(action="ignore", category=ei.ConvergenceWarning):
        ei.fit(data, model, draws=4, tune=20, random_seed=0, progressbar=False)
        return timed(
            lambda: ei.fit(data, model, random_seed=1, progressbar=False)["posterior"]["rate"].values
        )


def pyei(data: ei.Margins, python: str) -> tuple[np.ndarray, float]:
    """PyEI's Multinomial-Dirichlet model with the same prior, and its default sampler."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "exchange.npz"
        np.savez(path, data.group_counts, data.outcome_counts)
        subprocess.run([python, "-c", PYEI, path], check=True, capture_output=True)
        with np.load(path) as saved:
            return saved["rate"], float(saved["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--cases", nargs="+", default=TUNED_ON + HELD_OUT, help="parishes or New Zealand districts"
    )
    parser.add_argument("--models", nargs="+", default=["rosen", "greiner_quinn"])
    parser.add_argument(
        "--pyei", metavar="PYTHON", help="the Python of an environment with PyEI; first case only"
    )
    arguments = parser.parse_args()
    print("| Case | Sampler | CPU s | ESS | R-hat | ESS per CPU s | Times plain NUTS |\n" + "|---" * 7 + "|")
    for name in arguments.cases:
        data = (cases.new_zealand if name.startswith("NZ_") else cases.louisiana)(name).data
        runs = {"plain NUTS": plain_nuts(data)} | {model: ours(data, model) for model in arguments.models}
        if arguments.pyei and name == arguments.cases[0]:
            runs["PyEI"] = pyei(data, arguments.pyei)
        verdicts = {sampler: judge([draws]) for sampler, (draws, _) in runs.items()}
        speeds = {sampler: verdicts[sampler]["ess_bulk"] / seconds for sampler, (_, seconds) in runs.items()}
        for sampler, verdict in verdicts.items():
            print(
                f"| {name} | {sampler} | {runs[sampler][1]:.1f} | {verdict['ess_bulk']:.0f} "
                f"| {verdict['r_hat']:.3f} | {speeds[sampler]:.3g} "
                f"| {speeds[sampler] / speeds['plain NUTS']:,.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
