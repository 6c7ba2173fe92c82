from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ei_bayes.data.numbers import as_numbers
from ei_bayes.data.rounding import apportion
from ei_bayes.errors import InputError


def counts(*cells, separator=",", **options):
    table = pd.DataFrame({"n": pd.Series(cells, dtype=object)})
    table.attrs["separator"] = separator
    return as_numbers(table, people=[["n"]], **options)["n"].tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "870"], [1234, 870]),
        (["1.234", "870"], [1234, 870]),
        (["12,345", "678,901"], [12345, 678901]),
        (["1.234", "0.5"], [1.234, 0.5]),
        (["1,234", "0,500"], [1.234, 0.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1.234", "1234.567"], [1.234, 1234.567]),
        (["1,234.5", "12,34,567"], [1234.5, 1234567]),
        (["1 234,5", "2\xa0000"], [1234.5, 2000]),
        (["12.345%", "50 %", "0"], [0.12345, 0.5, 0]),
        (["12,345%", "7%"], [0.12345, 0.07]),
        (["1e3", "+2", "\u22123", ".5", "$1,200", "\uff11\uff12"], [1000, 2, -3, 0.5, 1200, 12]),
        ([1.234, "5", Decimal("2.5")], [1.234, 5, 2.5]),
    ],
)
def test_spellings(cells, values):
    assert counts(*cells) == pytest.approx(values)


def test_missing_markers_are_nan():
    assert np.isnan(counts(None, "NA", "n/a", ".", np.nan, "3")).tolist() == [True] * 5 + [False]


@pytest.mark.parametrize(
    ("cells", "separator"), [(["1.234", "5.678"], ","), (["1,234", "5,678"], ";"), (["333.333", "500"], ",")]
)
def test_a_mark_that_could_be_either_is_asked_about(cells, separator):
    with pytest.raises(InputError, match="decimal mark or a thousands separator"):
        counts(*cells, separator=separator)


def test_the_decimal_mark_can_be_given():
    assert counts("1.234", decimal=",") == [1234]
    assert counts("1.234", decimal=".") == [1.234]


def test_one_column_settles_the_mark_for_the_others():
    table = pd.DataFrame({"n": ["1.234", "5.678"], "x": ["0,5", "2"]})
    assert as_numbers(table, people=[["n"]])["n"].tolist() == [1234, 5678]


@pytest.mark.parametrize("mark", ".,")
def test_percentages_with_three_decimals_are_not_thousands(mark):
    table = pd.DataFrame({"a": ["45.123", "2.500"], "b": ["54.877", "97.500"], "n": ["900", "870"]})
    table = table.map(lambda cell: cell.replace(".", mark))
    assert as_numbers(table, people=[["a", "b"]])["a"].tolist() == [45.123, 2.5]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "about 5"], "'about 5' is not a number: see unit\\(s\\) 'second'"),
        (["1", "1,2,3"], "not a number"),
        (["1", "12 3"], "not a number"),
        (["1.5", "2,5"], "does not fit the decimal mark"),
        (["7", "12", "55%"], "'55%' has a percent sign"),
        (["5%", "12"], "'12' has no percent sign"),
    ],
)
def test_bad_cells_are_named(cells, message):
    with pytest.raises(InputError, match=message):
        counts(*cells, units=["first", "second", "third"])


@given(
    st.lists(st.integers(0, 10**8), min_size=1, max_size=6), st.sampled_from(",. '"), st.sampled_from(",;")
)
def test_grouped_whole_numbers_are_read_right_or_refused(values, mark, separator):
    try:
        read = counts(*(f"{value:,}".replace(",", mark) for value in values), separator=separator)
    except InputError:
        assert mark == "." or (mark, separator) == (",", ";")
    else:
        assert read == values


@given(st.lists(st.floats(0, 1e4).map(lambda x: round(x, 3)), min_size=2, max_size=9), st.integers(0, 10**9))
def test_apportioning_keeps_the_total_and_rounds_each_part_up_or_down(weights, total):
    weights = np.array([[*weights, 1.0]])
    parts = apportion(weights, np.array([total], dtype=float))
    assert parts.sum() == total
    assert (np.abs(parts - total * weights / weights.sum()) < 1).all()
    assert (parts[weights == 0] == 0).all()


@pytest.mark.parametrize("columns", [2, 3, 5])
def test_ties_favour_no_column(columns):
    totals = np.arange(1.0, 3001) * columns + 1
    wins = (apportion(np.ones((3000, columns)), totals) - totals[:, None] // columns).mean(axis=0)
    assert wins == pytest.approx(1 / columns, abs=0.03)
