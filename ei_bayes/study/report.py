"""Writing a report's files: one HTML page, and its tables as CSV."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from ei_bayes.data.labels import Labels, listed
from ei_bayes.errors import InputError, check_choice
from ei_bayes.results.export import write_csv, write_text
from ei_bayes.study.findings import Findings, analyse
from ei_bayes.study.folder import TABLES, write_tables
from ei_bayes.study.page import render
from ei_bayes.study.tally import tally_groups, tally_pairs
from ei_bayes.study.terms import Contest, Conventions


def write_report(
    fits: xr.DataTree | Mapping[str, xr.DataTree],
    out: str | os.PathLike[str],
    *,
    title: str = "Ecological inference",
    others: Mapping[str, Any] | None = None,
    tags: Mapping[str, Labels] | None = None,
    compare: Sequence[Sequence[str]] = (),
    non_voting: Labels = (),
    pooled: Labels = (),
    transitions: bool | None = None,
    **conventions: float,
) -> Path:
    """Write ``report.html``, ``summary.csv`` and ``tables/`` into ``out``, and return the page's path.

    Parameters
    ----------
    fits
        One fit, or fits by contest, such as those of :func:`ei_bayes.fit_many`.
    others
        For one fit, more results on the same data, by name, to set beside it and the classical methods.
    tags
        Each contest's tags, such as ``{"Governor": "general"}``. The tally counts by tag.
    compare
        Pairs of groups to test for polarization. By default, all pairs of the four largest groups.
    non_voting, pooled
        Outcomes that are not votes, and outcomes that are votes but not for one candidate.
    transitions
        Report flows between two votes, and no candidates of choice. By default, if the data has entries
        or exits.
    **conventions
        ``ci_prob``, ``threshold``, ``cohesion`` and ``certainty``, as in a study file.
    """
    for key in conventions:
        check_choice("keyword", key, vars(Conventions()))
    terms = Conventions(**conventions)
    alone = isinstance(fits, xr.DataTree)
    named: Mapping[str, Any] = {title: fits} if alone else fits
    if not isinstance(named, Mapping) or not named or (others and not alone):
        raise InputError("write_report takes one fit, with or without others, or a dict of fits by contest.")
    failed, tags = getattr(fits, "failed", {}), tags or {}
    if not isinstance(tags, Mapping):
        raise InputError('Give tags by contest, as in {"Governor": "general"}.')
    for name in tags:
        check_choice("contest", name, [*named, *failed])
    asked: dict[str, Any] = {
        "compare": compare,
        "non_voting": non_voting,
        "pooled": pooled,
        "transitions": transitions,
    }
    contests = [
        analyse(Contest(str(name), tags=listed(tags.get(name)), **asked), fit, terms, others or {}, {})
        for name, fit in named.items()
    ]
    return publish(contests[0] if alone else contests, Path(out).expanduser(), title, terms, failed=failed)[0]


def publish(
    found: Findings | Sequence[Findings],
    folder: Path,
    title: str,
    conventions: Conventions,
    *,
    failed: Mapping[str, str] | None = None,
    inputs: Mapping[str, str] | None = None,
) -> tuple[Path, dict[str, pd.DataFrame]]:
    """Write the files for one contest, or for a list, whose tables then start with a ``contest`` column."""
    if isinstance(found, Findings):
        contests, tables = [found], dict(found.tables)
    else:
        contests = list(found)
        tables = {name: _stacked(contests, name) for name in ["summary", *TABLES]}
        tables["tally_groups"] = tally_groups(contests, conventions.certainty)
        tables["tally_pairs"] = tally_pairs(contests, conventions.certainty)
        tables["failed"] = pd.DataFrame(list((failed or {}).items()), columns=["contest", "reason"])
    tables = {
        name: tables[name] for name in ["summary", *TABLES] if name in tables and not tables[name].empty
    }
    write_csv(tables["summary"], folder / "summary.csv")
    write_tables({name: table for name, table in tables.items() if name != "summary"}, folder / "tables")
    write_text(render(title, contests, conventions, tables, inputs or {}), folder / "report.html")
    return folder / "report.html", tables


def _stacked(contests: Sequence[Findings], name: str) -> pd.DataFrame:
    parts = {one.contest.name: one.tables[name] for one in contests if len(one.tables.get(name, ()))}
    if not parts:
        return pd.DataFrame()
    table = pd.concat(parts, names=["contest"])
    return table.droplevel(-1) if table.index.names[-1] is None else table
