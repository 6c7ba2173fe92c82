"""The scoreboard: any method's error, coverage and interval score against true tables, beside the peers'.

python -m benchmarks.accuracy [METHOD ...] [--suites SUITE ...] [--resume FILE] [--draws N] [--chains N]
[--max-draws N] [--detail]

A method is a model's name, the name of a function in ei.regression, or module:function for your own function
from Margins to anything that ei.summary takes. "calibrated" is cross-validated: each case gets a prior that
was fitted without it. "calibrated_shipped" has the package's own prior, and "calibrated_none" has none.
"king_iterative" is King's model for each group against the rest.
"""

import argparse
import json
import pkgutil
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import ei_bayes as ei
from benchmarks.cases import Case
from benchmarks.truths import SUITES, held_out_prior
from ei_bayes.errors import ConvergenceWarning, InputError
from ei_bayes.models.family import BUILT_IN
from ei_bayes.results.verdicts import verdicts

LEVELS = (50, 80, 90, 95)
LARGE_GROUP = 0.15
# Each R package's error, 90% coverage and interval score, measured once. docs/accuracy.md has the versions.
PEERS = {
    "new_zealand": {
        "eiPack": (10.45, 54, 52.9),
        "RxCEcolInf": (13.39, 51, 90.6),
        "fastei": (9.01, 51, 55.9),
        "seine": (20.43, 75, 80.7),
        "lphom": (9.11,),
        "ecolRxC": (7.38,),
    },
    "parishes": {
        "eiPack": (2.45, 79, 29.1),
        "RxCEcolInf": (3.93, 49, 76.8),
        "fastei": (3.33, 52, 74.2),
        "seine": (6.82, 74, 164),
        "lphom": (4.32,),
        "ecolRxC": (3.98,),
    },
    "louisiana": {
        "eiPack": (4.63, 0, 132),
        "fastei": (3.88, 11, 104),
        "seine": (7.81, 0, 245),
        "ecolRxC": (3.47,),
    },
}

type Method = str | Callable[[ei.Margins], Any]


def estimate(method: Method, case: Case, **sampling: Any) -> Any:
    """A method's result for a case."""
    if callable(method):
        return method(case.data)
    sampling = {"random_seed": 1, "progressbar": False, "cores": 1} | sampling
    if method in ("calibrated", "calibrated_shipped", "calibrated_none"):
        named = "none" if method == "calibrated_none" else "empirical"
        prior = held_out_prior(case.name) if method == "calibrated" else named
        return ei.fit(case.data, aggregation_bias=prior, **sampling)
    if method == "king_iterative":
        return ei.fit(case.data, "king", iterative=True, **sampling)
    if method == "bayesian_goodman":
        return ei.fit(case.data, ei.regression.bayesian_goodman, **sampling)
    if method in BUILT_IN:
        return ei.fit(case.data, method, **sampling)
    return pkgutil.resolve_name(method if ":" in method else f"ei_bayes.regression:{method}")(case.data)


def cells_of(result: Any, table: np.ndarray) -> pd.DataFrame:
    """A row per cell: its group's share of the people, the true rate, the estimate and its intervals."""
    people = table.sum(axis=1, keepdims=True)
    cells = {
        "share": np.broadcast_to(people / people.sum(), table.shape).ravel(),
        "truth": (table / people).ravel(),
    }
    for level in LEVELS:
        found = ei.summary(result, ci_prob=level / 100)
        cells |= {"mean": found["mean"], f"lower_{level}": found["lower"], f"upper_{level}": found["upper"]}
    if isinstance(result, xr.DataTree):
        cells |= {"verdict": verdicts(result)["verdict"], "converged": found["converged"]}
    return pd.DataFrame(cells).reset_index(drop=True)


def score(cells: pd.DataFrame) -> pd.Series:
    """One case's scores. A missing estimate or interval makes its score NaN.

    ``error`` is the percentage of people in the wrong cell. ``cover_90`` is the percentage of cells whose 90%
    interval holds the truth, and ``interval_score`` is that interval's width plus 20 times its miss, in
    points.
    """
    truth, slack = cells["truth"], 1e-9
    scores = {"error": 50 * (cells["share"] * (cells["mean"] - truth).abs()).sum(skipna=False)}
    held = {}
    for level in LEVELS:
        miss = np.maximum(np.maximum(cells[f"lower_{level}"] - truth, truth - cells[f"upper_{level}"]), 0)
        held[level] = 100 * (miss <= slack).where(miss.notna()).astype(float)
        if level == 90:
            scores["cover_90"] = held[90].mean(skipna=False)
            scores["interval_score"] = 100 * (cells["upper_90"] - cells["lower_90"] + 20 * miss).mean(
                skipna=False
            )
    scores |= {f"cover_{level}": held[level].mean(skipna=False) for level in LEVELS}
    large = cells["share"] >= LARGE_GROUP
    return pd.Series(scores | {"large_90": held[90][large].mean(), "small_90": held[90][~large].mean()})


def run(method: Method, suite: str, resume: Path | None = None, **sampling: Any) -> list[dict[str, Any]]:
    """A record for each case of a suite. The ``resume`` file gives those it has, and takes the rest."""
    name = method if isinstance(method, str) else method.__name__
    lines = resume.read_text().splitlines() if resume and resume.exists() else []
    done = {json.dumps(record["key"]): record for record in map(json.loads, lines)}
    records = []
    for case in SUITES[suite]():
        key = [name, case.name, case.data.hash(), sampling]
        record = done.get(json.dumps(key))
        if record is None:
            started = time.process_time()
            try:
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    result = estimate(method, case, **sampling)
                record = {
                    "cpu_s": time.process_time() - started,
                    "cells": cells_of(result, case.table).to_dict("list"),
                }
            except InputError as error:
                record = {"refused": str(error)}
            record["key"] = key
            if resume:
                with resume.open("a") as file:
                    print(json.dumps(record), file=file)
        records.append(record)
    return records


def tally(records: Iterable[dict[str, Any]]) -> dict[str, float]:
    """A suite's mean scores, with how many cases have an estimate, lack one, or did not converge."""
    records = list(records)
    answered = [record for record in records if "cells" in record]
    scores = pd.DataFrame([score(pd.DataFrame(record["cells"])) for record in answered])
    estimated = int(scores["error"].notna().sum()) if answered else 0
    return scores.mean().to_dict() | {
        "cases": estimated,
        "failed": len(records) - estimated,
        "unconverged": sum(not all(record["cells"].get("converged", [True])) for record in answered),
        "cpu_s": sum(record["cpu_s"] for record in answered) / max(len(answered), 1),
    }


def by_verdict(records: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """How far off the cells of each verdict were, in points."""
    cells = pd.concat([pd.DataFrame(record["cells"]) for record in records if "cells" in record])
    cells["miss"] = 100 * (cells["mean"] - cells["truth"]).abs()
    cells["cover_90"] = 100 * cells["truth"].between(cells["lower_90"] - 1e-9, cells["upper_90"] + 1e-9)
    groups = cells.groupby("verdict")
    return groups.agg(cells=("miss", "size"), mean_miss=("miss", "mean"), cover_90=("cover_90", "mean"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("methods", nargs="*", default=["calibrated"])
    parser.add_argument("--suites", nargs="+", choices=list(SUITES), default=list(PEERS))
    parser.add_argument(
        "--resume", type=Path, help="keep each case's result in this file, and skip those in it"
    )
    parser.add_argument("--draws", type=int, help="per chain; by default models run until they converge")
    parser.add_argument("--chains", type=int)
    parser.add_argument("--max-draws", type=int, help="per chain; where a model that has not converged stops")
    parser.add_argument("--detail", action="store_true", help="also score the cells by verdict")
    given = parser.parse_args()
    sampling = {name: value for name in ("draws", "chains", "max_draws") if (value := getattr(given, name))}
    for suite in given.suites:
        records = {method: run(method, suite, given.resume, **sampling) for method in given.methods}
        rows = {method: tally(found) for method, found in records.items()}
        for peer, figures in PEERS.get(suite, {}).items():
            rows[peer] = dict(zip(("error", "cover_90", "interval_score"), figures, strict=False))
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(suite)
        print(table.to_string(float_format="{:.3g}".format, na_rep=""), end="\n\n", flush=True)
        for method, found in records.items():
            if given.detail and any("verdict" in record.get("cells", {}) for record in found):
                print(by_verdict(found).round(1).rename_axis(method), end="\n\n")


if __name__ == "__main__":
    main()
