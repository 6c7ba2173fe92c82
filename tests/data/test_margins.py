import itertools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ei_bayes as ei
from ei_bayes.data.design import code_covariates, design_matrix


def margins(groups=((3, 1), (0, 0), (2, 4)), outcomes=((2, 2), (0, 0), (5, 1)), **options):
    return ei.Margins(groups, outcomes, **{"groups": ["a", "b"], "outcomes": ["x", "y"]} | options)


def test_empty_units_are_left_out_with_their_regions_and_covariates():
    covariates = pd.DataFrame({"z": [1, np.nan, 3]}, index=[9, 8, 7])
    data = margins(units=list("pqr"), region=["n", None, "s"], covariates=covariates)
    assert (data.units, data.region, data.adjustments[0].units) == (("p", "r"), ("n", "s"), ("q",))
    assert data.covariates["z"].to_dict() == {"p": 1, "r": 3}


def test_margins_cannot_be_changed_even_after_pickling():
    counts = np.array([[3, 1], [0, 0], [2, 4]])
    data = pickle.loads(pickle.dumps(margins(counts, covariates=pd.DataFrame({"z": [1, 2, 3]}))))
    counts[0, 0], covariates = 99, data.covariates
    covariates["z"] = 0
    assert (data.group_counts[0, 0], data.covariates["z"].sum()) == (3, 4)
    with pytest.raises(ValueError, match="read-only"):
        data.group_counts[0, 0] = 1
    with pytest.raises(AttributeError):
        data.groups = ("c", "d")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcomes": ((2, 2), (0, 0), (5, 2))}, "different totals in unit\\(s\\) '3'"),
        ({"groups": ((3.5, 0.5), (0, 0), (2, 4))}, "'a' is not a whole number"),
        ({"groups": ((4, 0), (0, 0), (6, 0))}, "'b' has no people"),
        ({"groups": ((3, 0, 2), (1, 0, 4))}, "a row per unit"),
        ({"groups": (("three", 1), (0, 0), (2, 4))}, "must be numbers"),
        ({"units": ["p", "p", "q"]}, "these repeat: 'p'"),
        ({"region": ["n"]}, "region has 1 rows"),
    ],
)
def test_the_constructor_names_what_is_wrong(options, message):
    with pytest.raises(ei.InputError, match=message):
        margins(**options)


def test_selecting_and_hashing():
    data = ei.simulate(6, regions=2, random_seed=1).data
    assert data.select(["5", "2"]).group_counts.tolist() == data.group_counts[[4, 1]].tolist()
    assert data.select(np.array(data.region) == "region_2").units == ("4", "5", "6")
    plain = data.replace(region=None)
    assert plain.hash() != data.hash()
    assert plain.hash(counts_only=True) == data.hash(counts_only=True)
    assert data.replace(outcome_counts=data.outcome_counts[:, ::-1]).hash() != data.hash()


def test_a_labelled_mask_selects_by_label_and_row_numbers_are_no_labels():
    data = margins(units=list("pqr"))
    assert data.select(pd.Series({"r": True, "q": True, "p": False})).units == ("r",)
    assert margins(units=[2, 1, 0]).select(pd.Series([True, False])).units == ("2",)
    with pytest.raises(ei.InputError, match="3 entries for 2 units"):
        margins(units=[2, 1, 0]).select(pd.Series([True, False, False]))
    numbered = ei.simulate(3, random_seed=1).data
    assert numbered.select(pd.Series([True, False, False])).units == ("1",)
    with pytest.raises(ei.InputError, match="4 entries for 3 units"):
        numbered.select(pd.Series([False, True, False, False]))


def test_a_unit_that_was_left_out_is_explained():
    frame = pd.DataFrame({"a": [3, 30], "b": [1, 10], "x": [2, 2], "y": [2, 2]})
    with pytest.raises(ei.InputError, match=r"'2' is not in the margins.*totals disagree"):
        ei.read(frame, ["a", "b"], ["x", "y"], mismatch="drop").select(["1", "2"])


def test_a_frames_columns_are_matched_by_label():
    assert margins(pd.DataFrame({"b": [1, 0, 4], "a": [3, 0, 2]})).hash() == margins().hash()


@pytest.mark.parametrize("function", [ei.bounds, ei.merge_small, ei.principal_components])
def test_a_frame_is_not_taken_for_margins(function):
    with pytest.raises(ei.InputError, match="needs Margins"):
        function(margins().to_frame())


@pytest.mark.parametrize("sizes", [{"units": 10.5}, {"groups": 1}, {"regions": 0}])
def test_a_simulation_needs_whole_sizes(sizes):
    with pytest.raises(ei.InputError, match=f"{next(iter(sizes))} must be a whole number"):
        ei.simulate(**sizes)


def test_labels_stay_text_in_the_html_view():
    assert "<script>" not in margins(units=["<script>", "q", "r"], region=["<script>"] * 3)._repr_html_()


def tables_with(rows, columns):
    """Every table of whole numbers with these margins."""
    splits = [
        [split for split in itertools.product(range(row + 1), repeat=len(columns)) if sum(split) == row]
        for row in rows
    ]
    tables = np.array(list(itertools.product(*splits)))
    return tables[(tables.sum(axis=1) == columns).all(axis=1)]


@given(st.integers(0, 10**6), st.integers(2, 3), st.integers(2, 3))
def test_bounds_are_the_extremes_over_all_possible_tables(seed, rows, columns):
    cells = np.random.default_rng(seed).multinomial(6, np.full(rows * columns, 1 / (rows * columns)), 3)
    cells = cells.reshape(3, rows, columns)
    cells[0, :, 0] += 1
    data = ei.Margins(
        cells.sum(2), cells.sum(1), groups=range(rows), outcomes=range(columns), region=list("nns")
    )
    possible = [tables_with(*pair) for pair in zip(data.group_counts, data.outcome_counts, strict=True)]
    for column, extreme in (("lower", np.min), ("upper", np.max)):
        counts = np.array([extreme(tables, axis=0) for tables in possible])
        for by, areas in ((None, [[0, 1, 2]]), ("region", [[0, 1], [2]]), ("unit", [[0], [1], [2]])):
            with np.errstate(invalid="ignore"):
                rates = [counts[area].sum(0) / data.group_counts[area].sum(0)[:, None] for area in areas]
            np.testing.assert_allclose(ei.bounds(data, by)[column], np.ravel(rates))


def test_a_simulated_election_has_its_margins_its_rates_and_its_seed():
    rates = [[0.8, 0.15, 0.05], [0.3, 0.3, 0.4]]
    election = ei.simulate(4_000, 2, 3, rates=rates, group_shares=[0.7, 0.3], random_seed=2)
    assert np.array_equal(election.cells.sum(axis=2), election.data.group_counts)
    assert np.array_equal(election.cells.sum(axis=1), election.data.outcome_counts)
    assert election.truth().to_numpy() == pytest.approx(np.ravel(rates), abs=0.01)
    assert election.data.group_shares.mean(axis=0) == pytest.approx([0.7, 0.3], abs=0.02)
    bounds = ei.bounds(election.data)
    assert election.truth().between(bounds["lower"], bounds["upper"]).all()
    assert ei.simulate(random_seed=3).data.hash() == ei.simulate(random_seed=3).data.hash()


def test_full_context_leaves_no_difference_between_groups_within_a_unit():
    election = ei.simulate(2_000, rates=[[0.9, 0.1], [0.1, 0.9]], context=1, segregation=0.1, random_seed=4)
    first = election.truth("unit").xs("outcome_1", level="outcome").unstack()
    assert (first["group_1"] - first["group_2"]).mean() == pytest.approx(0, abs=0.015)


def test_new_covariates_are_coded_like_the_fitted_ones():
    fitted = pd.DataFrame({"z": [1.0, 3.0, 1.0, 3.0], "kind": ["a", "b", "b", "c"]})
    coding = code_covariates(fitted)
    assert design_matrix(fitted, coding).mean(axis=0) == pytest.approx(0)
    assert design_matrix(pd.DataFrame({"kind": ["c"], "z": [5]}), coding).tolist() == [[3, -0.5, 0.75]]
    for new, message in (
        ({"z": [1], "kind": ["d"]}, "Unknown level"),
        ({"kind": ["a"]}, "'z' was in the fit"),
    ):
        with pytest.raises(ei.InputError, match=message):
            design_matrix(pd.DataFrame(new), coding)
    with pytest.raises(ei.InputError, match="same in every unit"):
        code_covariates(fitted.assign(z=1))


def test_getting_data_in_loads_no_modelling_library():
    code = "import sys, ei_bayes.data.returns, ei_bayes.data.merging, ei_bayes.datasets; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pymc", "pytensor", "xarray", "numba", "matplotlib"} & set(loaded.split())
