"""The folder of results: what it holds, and keeping it apart from the inputs."""

import hashlib
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from ei_bayes.errors import InputError
from ei_bayes.results.export import write_csv

TABLES = {
    "regions": "The estimates within each region",
    "support": "Each candidate's share of each group's votes",
    "turnout": "The share of each group that voted",
    "choices": "Each group's candidate of choice, its cohesion, and whether the candidate lost",
    "polarization": "Two groups' gap on the first one's candidate, and whether their choices differ",
    "flows": "People who went from each group to each outcome",
    "flows_by_destination": "The share of each outcome that came from each group",
    "net_flows": "Net flows of people between parties",
    "methods": "Every method's estimates, as shares of each group's people",
    "methods_among_voters": "Every method's estimates, as shares of each group's votes",
    "verdicts": "What the data can tell of each estimate",
    "checks": "Checks of the margins",
    "changes": "Every change made to the data",
    "changed_units": "The units that each change touched",
    "tally_groups": "Contests by tag and group: cohesion, and how the group's choice fared",
    "tally_pairs": "Contests by tag and pair of groups: polarization",
    "failed": "The contests that could not be fitted, and why",
}


def file_hash(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def prepare_folder(folder: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any fit, a folder that cannot be written, or where results would replace an input."""
    ours = [folder / "summary.csv", *(folder / "tables" / f"{name}.csv" for name in [*TABLES, "index"])]
    for path in inputs:
        if any(target.exists() and target.samefile(path) for target in ours):
            raise InputError(f"The results would replace the input {path}. Choose another folder for them.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write into the folder {folder}: {error.strerror}.") from error


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """Write the tables and their list. Remove those of an earlier run's list that are now out of date."""
    index = folder / "index.csv"
    earlier = index.read_text(encoding="utf-8", errors="replace") if index.is_file() else ""
    for name in TABLES:
        if name in tables:
            write_csv(tables[name], folder / f"{name}.csv")
        elif f"\n{name}.csv," in earlier:
            (folder / f"{name}.csv").unlink(missing_ok=True)
    write_csv(
        pd.DataFrame([(f"{name}.csv", TABLES[name]) for name in tables], columns=["file", "holds"]), index
    )
