"""Results as text. In CSV a label stays text, where a spreadsheet would run ``=1+1`` as a formula."""

import os
import re
from pathlib import Path

import pandas as pd

_FORMULA = re.compile(r"\s*(?![+-]\d*[.,]?\d+\s*$)[=+\-@]")  # a signed number, such as a longitude, is none


def probability_text(value: float) -> str:
    """A posterior probability for a reader. Draws cannot show that one is exactly 0 or 1."""
    if pd.isna(value):
        return "n/a"
    return "> 0.99" if value > 0.99 else "< 0.01" if value < 0.01 else f"{value:.2f}"


def csv_text(table: pd.DataFrame) -> str:
    """A table and its named index levels as CSV. Text that starts like a formula gets an apostrophe first."""
    flat = table.reset_index(drop=table.index.names == [None])
    for name in flat.select_dtypes(exclude=["number", "bool"]):
        flat[name] = flat[name].map(_inert)
    return flat.rename(columns=_inert).to_csv(index=False, lineterminator="\n")


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write :func:`csv_text` to a file, in UTF-8."""
    write_text(csv_text(table), path)


def write_text(text: str, path: str | os.PathLike[str]) -> None:
    """Write a file whole or not at all."""
    from ei_bayes.results.storage import (
        atomic_path,  # it imports xarray, which `ei-bayes bounds` does not need
    )

    with atomic_path(Path(path)) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
