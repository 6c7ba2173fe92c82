"""Taking the response, the predictors and the size out of a data frame, with every check on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import linalg

from ei_bayes.data.labels import Labels, fold, listed
from ei_bayes.data.margins import MAX_UNITS, refuse
from ei_bayes.data.numbers import as_numbers, is_number
from ei_bayes.data.tables import read_table
from ei_bayes.errors import InputError, first_few
from ei_bayes.popsize.splines import SizeBasis

MIN_UNITS = 20
MAX_PREDICTORS = 100


@dataclass(frozen=True)
class Columns:
    """A checked response ``y`` (unit), predictors ``x`` (unit, term) and ``size`` (unit), with labels."""

    y: np.ndarray
    x: np.ndarray
    size: np.ndarray
    response: str
    terms: list[str]
    units: pd.Index

    @property
    def not_counts(self) -> np.ndarray:
        """The units whose response is negative or fractional."""
        return (self.y < 0) | (self.y % 1 != 0)


def take(frame: pd.DataFrame, y: str, x: Labels, size: str) -> Columns:
    """The columns of a regression of ``y`` on ``x`` net of ``size``."""
    terms = listed(x)
    if not 1 <= len(terms) <= MAX_PREDICTORS:
        raise InputError(f"Give from 1 to {MAX_PREDICTORS} predictors; got {len(terms)}.")
    roles = [str(y), *terms, str(size)]
    if repeated := [name for name in dict.fromkeys(roles) if roles.count(name) > 1]:
        raise InputError(f"Column {first_few(repeated)} is named more than once among y, x and size.")
    sizes, columns = read_columns(frame, roles[:-1], size, least=MIN_UNITS + 2 * (len(terms) - 1))
    for (name, values), (other, others) in combinations([*columns.items(), (roles[-1], sizes)], 2):
        if fold(name) == fold(other) and np.array_equal(values, others):
            raise InputError(
                f"{name!r} and {other!r} are one column, named more than once among y, x and size."
            )
    predictors = np.column_stack([columns[term] for term in terms])
    values, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(predictors, rowvar=False)))
    if values[0] < 1e-10:
        raise InputError(f"Predictors {_involved(terms, vectors[:, 0])} are collinear. Leave one out.")
    return Columns(columns[roles[0]], predictors, sizes, roles[0], terms, frame.index)


def read_columns(
    frame: pd.DataFrame, names: Labels, size: str, least: int = MIN_UNITS
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The positive sizes, and the named columns as finite numbers that vary."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Give a pandas DataFrame with a row per unit; got a {type(frame).__name__}.")
    if len(frame) < least:
        raise InputError(f"Too few units: this needs at least {least}, and the data has {len(frame)}.")
    names, size = listed(names), str(size)
    if not names:
        raise InputError("Give at least one column.")
    table = read_table(frame, [size, *names], max_rows=MAX_UNITS)
    for name, column in table.items():
        if not is_number(column).any() and column.notna().any():
            raise InputError(
                f"Column {name!r} holds no numbers. If it holds categories, code them with "
                "pandas.get_dummies(drop_first=True)."
            )
    numbers = as_numbers(table, units=frame.index)
    columns = {name: numbers[name].to_numpy() for name in table.columns}
    for name, values in columns.items():
        refuse(name, "is missing", np.isnan(values), frame.index, "Fill it in, or remove those units.")
        refuse(name, "is infinite", np.isinf(values), frame.index, "Correct it, or remove those units.")
        if np.ptp(values) <= (1e-9 if name == size else 1e-13) * np.abs(values).max():
            raise InputError(f"Column {name!r} is constant: it is the same in every unit.")
    sizes = columns[size]
    refuse(size, "is zero or negative", sizes <= 0, frame.index, "A size must be positive: remove them.")
    largest = sizes.argmax()
    adds_up = [
        np.isclose(2 * values[largest], values.sum(), rtol=1e-4, atol=0) for values in columns.values()
    ]
    if adds_up[0] and any(adds_up[1:]):
        raise InputError(f"Row {first_few(frame.index[[largest]])} is the total of the others. Remove it.")
    return sizes, {name: columns[name] for name in names}


def refuse_determined(data: Columns, basis: SizeBasis) -> None:
    """Refuse a predictor, or a combination of predictors, that is a smooth function of size alone."""
    x = (data.x - data.x.mean(axis=0)) / data.x.std(axis=0)
    gram = basis.gram(np.ones(len(x)))
    # Splines in log size only approximate size and its square, the likeliest mistakes, so those join them.
    relative = data.size / data.size.max()
    both = np.column_stack([relative, relative**2, x])
    both -= basis.matrix @ np.linalg.solve(gram + 1e-10 * np.eye(basis.count), basis.matrix.T @ both)
    powers, left = both[:, :2], both[:, 2:]
    left = left - powers @ np.linalg.lstsq(powers.T @ powers, powers.T @ left)[0]
    shares, combinations = linalg.eigh(left.T @ left, x.T @ x)
    if shares[0] > 1e-5:
        return
    # The spline's error of approximation is smooth along size. Real variation, however slight, is not.
    least = (left @ combinations[:, 0])[np.argsort(data.size)]
    if shares[0] < 1e-12 or np.sum(np.diff(least) ** 2) < least @ least:
        raise InputError(
            f"Size alone determines {_involved(data.terms, combinations[:, 0])}, or a weighted sum of "
            "them, so their effects cannot be told from that of size. Leave one out."
        )


def _involved(terms: Sequence[str], loadings: np.ndarray) -> str:
    large = np.abs(loadings) > 1e-3 * np.abs(loadings).max()
    return first_few(term for term, keep in zip(terms, large, strict=True) if keep)
