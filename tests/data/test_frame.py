import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ei_bayes as ei

GROUPS, OUTCOMES = ["white", "non_white"], ["dem", "rep"]


def read(frame, **options):
    return ei.Margins.from_frame(
        frame, **{"groups": GROUPS, "outcomes": OUTCOMES, "unit": "precinct"} | options
    )


def kinds(data):
    return [change.kind for change in data.adjustments]


def same_counts(data, frame):
    return np.array_equal(np.hstack([data.group_counts, data.outcome_counts]), frame[GROUPS + OUTCOMES])


def as_shares(frame, columns, whole=1):
    total = frame[GROUPS].sum(axis=1)
    return frame.assign(n=total, **(whole * frame[columns].div(total, axis=0)))


def test_clean_counts_are_untouched_and_so_is_the_frame(precincts):
    before = precincts.copy()
    data = read(precincts, region="county", covariates=["density", "density"])
    assert same_counts(data, precincts)
    assert data.adjustments == ()
    pd.testing.assert_frame_equal(precincts, before)


@pytest.mark.parametrize("whole", [1, 100])
@pytest.mark.parametrize("columns", [GROUPS, OUTCOMES, GROUPS + OUTCOMES])
def test_shares_and_percentages_give_the_counts_back(precincts, columns, whole):
    frame = as_shares(precincts, columns, whole)
    assert same_counts(read(frame, total="n"), precincts)
    assert "shares" in kinds(read(frame, total="n"))
    if len(columns) == 2:
        assert same_counts(read(frame), precincts)
    else:
        with pytest.raises(ei.InputError, match="Name its column with total="):
            read(frame)


def test_percent_signs(precincts):
    frame = as_shares(precincts, GROUPS + OUTCOMES)
    frame[GROUPS + OUTCOMES] = frame[GROUPS + OUTCOMES].map("{:.2%}".format)
    assert same_counts(read(frame, total="n"), precincts)
    with pytest.raises(ei.InputError, match="'white' has percent signs, but 'non_white' has none"):
        read(frame.assign(non_white=precincts["non_white"]), total="n")


@given(
    st.integers(0, 10**6), st.sampled_from([(1, 2), (1, 3), (1, 6), (100, 0), (100, 1)]), st.integers(2, 6)
)
def test_rounded_shares_keep_each_units_total(seed, precision, width):
    whole, decimals = precision
    truth = ei.simulate(25, width, 3, random_seed=seed).data
    frame = truth.to_frame().div(truth.totals, axis=0).mul(whole).round(decimals).assign(n=truth.totals)
    data = ei.read(frame, truth.groups, truth.outcomes, total="n")
    assert data.totals.tolist() == truth.totals.tolist()
    error = np.abs(data.group_counts - truth.group_counts)
    assert (error <= 1 + truth.totals[:, None] * width * 10.0**-decimals / whole).all()


def test_shares_that_miss_one_by_more_than_rounding_are_refused(precincts):
    frame = as_shares(precincts, GROUPS).round(3)
    frame.loc[4, "white"] -= 0.01
    with pytest.raises(ei.InputError, match=r"groups \('white', 'non_white'\) add up to less .* '111'"):
        read(frame, total="n")


def test_a_percentage_among_shares_is_refused_under_any_rule(precincts):
    frame = as_shares(precincts, GROUPS)
    frame.loc[1, "white"] *= 100
    with pytest.raises(ei.InputError, match="'white' is a share of more than 100% in unit\\(s\\) '008'"):
        read(frame, total="n", mismatch="scale_groups")


def test_a_column_of_shares_among_counts_is_refused_under_any_rule(precincts):
    with pytest.raises(ei.InputError, match="'white' holds shares, but other groups hold counts"):
        read(as_shares(precincts, ["white"]), mismatch="scale_groups")


def test_regions_that_differ_in_a_sign_or_a_vowel_mark_stay_apart(precincts):
    assert (
        len(read(precincts.assign(county=["-1", "1", "<5", "<=5", "राम", "रम"]), region="county").regions)
        == 6
    )


def test_fractional_counts_are_rounded_and_the_votes_kept(precincts):
    frame = precincts.assign(white=precincts["white"] + 0.3, non_white=precincts["non_white"] - 0.1)
    data = read(frame)
    assert same_counts(data, precincts)
    assert kinds(data) == ["rounding"]


def test_small_fractional_counts_are_not_percentages():
    frame = pd.DataFrame({"white": [10.4, 30.2, 5.5], "non_white": [9.6, 14.8, 60.5], "dem": [5, 20, 50]})
    assert read(frame.assign(rep=[15, 25, 16]), unit=None).totals.tolist() == [20, 45, 66]


def test_a_person_off_is_rounding_and_more_is_not(precincts):
    precincts.loc[0, "white"] += 1
    data = read(precincts)
    assert (data.totals[0], kinds(data), data.adjustments[0].people) == (1176, ["rounding"], 1)
    precincts.loc[0, "white"] += 1
    with pytest.raises(ei.InputError, match="different totals in 1 of 6 units: '007'"):
        read(precincts)


def test_counts_are_held_to_a_stated_total(precincts):
    frame = precincts.assign(n=precincts["dem"] + precincts["rep"])
    assert same_counts(read(frame, total="n"), precincts)
    frame.loc[2, "n"] += 50
    with pytest.raises(ei.InputError, match=r"less than their total.*'01-A'"):
        read(frame, total="n")


def test_whole_percentages_without_a_total_are_not_taken_for_people():
    truth = ei.simulate(40, 4, 4, random_seed=1).data
    frame = truth.to_frame().div(truth.totals, axis=0).mul(100).round()
    with pytest.raises(ei.InputError, match="total="):
        ei.read(frame, truth.groups, truth.outcomes)


def test_units_of_exactly_a_hundred_are_counts_unless_named_percent():
    share = np.arange(20, 80, 5)
    frame = pd.DataFrame({"a": share, "b": 100 - share, "x": share - 7, "y": 107 - share})
    assert kinds(ei.read(frame, ["a", "b"], ["x", "y"])) == ["hundreds"]
    with pytest.raises(ei.InputError, match="total="):
        ei.read(frame.add_prefix("pct_"), ["pct_a", "pct_b"], ["pct_x", "pct_y"])


def test_values_that_could_be_counts_or_percentages_are_asked_about():
    frame = pd.DataFrame({"black": [25, 61, 8], "voted": [700, 900, 500], "n": [1000, 2000, 800]})
    options = {"total": "n", "mismatch": "other_group,did_not_vote"}
    with pytest.raises(ei.InputError, match="could hold counts or percentages"):
        ei.read(frame, "black", "voted", **options)
    assert ei.read(frame, "black", "voted", given_as="percent,counts", **options).group_counts[1, 0] == 1220
    assert ei.read(frame, "black", "voted", given_as="counts", **options).group_counts[1, 0] == 61


def test_empty_units_are_recorded_whatever_else_they_hold(precincts):
    frame = as_shares(precincts, GROUPS + OUTCOMES).astype({"density": object})
    frame.loc[2, [*GROUPS, *OUTCOMES, "n", "density"]] = [np.nan] * 4 + [0, "#DIV/0!"]
    data = read(frame, total="n", covariates=["density"])
    assert data.adjustments[-1].units == ("01-A",)
    assert data.covariates["density"].tolist() == [4.25, 6.5, 3.5, 2.25, 7.0]


@pytest.mark.parametrize("row", [0, 3, 5])
@pytest.mark.parametrize(
    ("value", "fault"),
    [
        (np.nan, "is missing"),
        ("NA", "is missing"),
        (-4, "is negative"),
        (np.inf, "limit"),
        ("n.d.", "not a number"),
    ],
)
def test_a_bad_value_names_its_column_and_unit(precincts, value, fault, row):
    frame = precincts.astype({"dem": object})
    frame.loc[row, "dem"] = value
    with pytest.raises(ei.InputError, match=f"'dem'.*{fault}.*'{frame['precinct'][row]}'"):
        read(frame, mismatch="scale_groups")


@pytest.mark.parametrize("row", [2, 5])
def test_a_unit_with_no_values_is_missing_and_no_note(precincts, row):
    precincts.loc[row, GROUPS + OUTCOMES] = np.nan
    with pytest.raises(ei.InputError, match="is missing"):
        read(precincts, region="county")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": ["whte", "non_white"]}, "Unknown column 'whte'. Did you mean 'white'"),
        ({"groups": "white"}, "At least two groups.*other_group"),
        ({"groups": "white,non_white"}, "Name each column by itself"),
        ({"region": ["county"]}, "region= takes the name of one column"),
        ({"demographics": pd.DataFrame({"white": [1]})}, "In the demographics: Unknown column 'non_white'"),
        ({"outcomes": []}, "At least two outcomes"),
        ({"outcomes": ["dem", "white"]}, "'white' is named twice"),
        ({"outcomes": ["dem", "DEM"]}, "named twice"),
        ({"groups": [*GROUPS, "nobody"]}, "'nobody' has no people"),
        (
            {"outcomes": [*OUTCOMES, "votes"], "mismatch": "scale_groups"},
            "'votes' is the sum of the other outcomes",
        ),
        ({"unit": "county"}, "these units repeat: 'North', 'South'"),
        ({"mismatch": "scale"}, "Unknown mismatch rule 'scale'"),
        ({"mismatch": "did_not_vote,scale_groups"}, "exclude each other"),
        ({"given_as": "fractions"}, "Unknown value of given_as"),
        ({"groups": [str(number) for number in range(101)]}, "101 groups; the limit is 100"),
    ],
)
def test_mistakes_in_the_arguments(precincts, options, message):
    with pytest.raises(ei.InputError, match=message):
        read(precincts.assign(nobody=0, votes=precincts["dem"] + precincts["rep"]), **options)


def test_a_frame_with_no_rows_is_refused(precincts):
    with pytest.raises(ei.InputError, match="no rows"):
        read(precincts[:0])


def test_too_many_cells_are_refused_before_the_numbers_are_read(write):
    names = [f"c{number}" for number in range(200)]
    path = write(",".join(names) + "\n" + "x\n" * 10_001)
    with pytest.raises(ei.InputError, match="limit of 10,000 units of 100 x 100 cells"):
        ei.read(path, names[:100], names[100:])


def test_unit_names(precincts):
    assert read(precincts, unit=None).units == tuple("123456")
    assert read(precincts.set_index("precinct"), unit=None).units[0] == "007"
    assert read(precincts.set_index("precinct")).units[0] == "007"
    assert (
        read(precincts.assign(precinct=np.arange(10.0, 16)).set_index("precinct"), unit=None).units[0] == "10"
    )
    assert read(precincts, unit=["county", "precinct"]).units[0] == "North / 007"
    assert read(precincts.assign(precinct=[1, 2, 3] * 2), region="county").units[3] == "South / 1"
    assert read(precincts.set_index("county"), unit=None).units == tuple("123456")
    assert read(precincts.set_axis([5] * 6)).units == tuple(precincts["precinct"])
    precincts.loc[1, "precinct"] = None
    with pytest.raises(ei.InputError, match="'precinct' is empty in 'row 2'"):
        read(precincts)


def test_a_regions_spellings_are_unified_with_a_record(precincts):
    precincts.loc[[0, 4], "county"] = ["NORTH ", "South."]
    data = read(precincts, region="county")
    assert (data.regions, kinds(data)) == (("North", "South"), ["spellings"])


def test_a_missing_region_names_its_column(precincts):
    precincts.loc[1, "county"] = None
    with pytest.raises(ei.InputError, match=r"'county' is missing in unit\(s\) '008'"):
        read(precincts, region="county")


def test_covariates_are_numbers_or_categories(precincts):
    frame = precincts.assign(
        code=["01", "02", "10"] * 2, income=["$41,200"] * 5 + ["$9,800"], town=[True, False] * 3
    )
    frame["band"] = pd.Categorical([1, 2, 3] * 2)
    covariates = read(frame, covariates=["code", "income", "county", "town", "band"]).covariates
    assert covariates.iloc[5].tolist() == ["10", 9800.0, "South", 0.0, "3"]
    frame.loc[2, "income"] = "unknown"
    with pytest.raises(ei.InputError, match=r"'income', 'unknown' is not a number.*'01-A'"):
        read(frame, covariates=["income"])
    frame.loc[2, "county"] = "NA"
    with pytest.raises(ei.InputError, match=r"'county' is missing.*'01-A'"):
        read(frame, covariates=["county"])
