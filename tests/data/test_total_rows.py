import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ei_bayes as ei

GROUPS, OUTCOMES = ["white", "non_white"], ["dem", "rep"]
COUNTS = GROUPS + OUTCOMES


def total_of(frame, **labels):
    return pd.DataFrame([{**frame[COUNTS].sum(), **labels}])


def stacked(*frames):
    return pd.concat(frames, ignore_index=True)[["precinct", "county", *COUNTS]]


def check(frame, precincts, **options):
    data = ei.read(frame, GROUPS, OUTCOMES, **options)
    assert data.group_counts.tolist() == precincts[GROUPS].to_numpy().tolist()
    assert len(data.adjustments[0].units) == len(frame) - len(precincts)
    assert data.adjustments[0].kind == "total_rows"


@pytest.mark.parametrize("unit", ["precinct", None])
@pytest.mark.parametrize("position", [0, 2, 6])
@pytest.mark.parametrize("label", ["TOTAL", "Grand total:", "Insgesamt", "Louisiana", "9999", None])
def test_a_grand_total_goes_whatever_its_label_and_place(precincts, label, position, unit):
    check(
        stacked(precincts[:position], total_of(precincts, precinct=label), precincts[position:]),
        precincts,
        unit=unit,
    )


@pytest.mark.parametrize("unit", ["precinct", None])
@pytest.mark.parametrize("label", ["Total", "North Totals", "Total for North", "sub-total"])
def test_a_labelled_total_goes_even_if_it_adds_up_other_rows(precincts, label, unit):
    check(stacked(precincts, total_of(precincts[::2], precinct=label)), precincts, unit=unit)


@pytest.mark.parametrize("unit", ["precinct", None])
@pytest.mark.parametrize("label", ["Average", "Percent:", "%"])
def test_a_row_of_averages_or_percentages_goes(precincts, label, unit):
    check(stacked(precincts, (total_of(precincts) / 6).assign(precinct=label)), precincts, unit=unit)


@pytest.mark.parametrize("unit", ["precinct", None])
@pytest.mark.parametrize("total", ["Total", "Louisiana", None])
@pytest.mark.parametrize("total_first", [True, False])
def test_rows_of_means_and_medians_go(precincts, unit, total, total_first):
    middles = precincts[COUNTS].agg(["mean", "median"]).round().assign(precinct=["Mean", "MEDIAN:"])
    ends = [middles, total_of(precincts, precinct=total)]
    check(stacked(precincts, *ends[:: -1 if total_first else 1]), precincts, unit=unit)


def test_each_countys_mean_goes(precincts):
    means = precincts.groupby("county", as_index=False)[COUNTS].mean().assign(precinct="Mean")
    check(stacked(precincts, means), precincts, unit=["county", "precinct"])


@pytest.mark.parametrize("name", ["Mean", "Median"])
@pytest.mark.parametrize("column", ["precinct", "county"])
def test_a_place_called_mean_or_median_stays(precincts, name, column):
    precincts["county"] = list("ABCDEF")
    precincts.loc[5, column] = name
    assert ei.read(precincts, GROUPS, OUTCOMES, unit="precinct", region="county").shape[0] == 6


def test_a_category_called_average_drops_nothing(precincts):
    precincts["county"] = ["low", "average", "high"] * 2
    assert ei.read(precincts, GROUPS, OUTCOMES, region="county").shape[0] == 6


def test_the_total_of_a_wider_area_goes(precincts):
    check(
        stacked(precincts, (total_of(precincts) * 9).assign(precinct="Statewide")), precincts, unit="precinct"
    )


def test_a_total_that_leaves_out_a_few_votes_is_still_a_total():
    frame = ei.simulate(30, GROUPS, OUTCOMES, random_seed=3).data.to_frame().reset_index(drop=True)
    check(pd.concat([frame, total_of(frame) + 40], ignore_index=True), frame)


@pytest.mark.parametrize("grand", [False, True])
@pytest.mark.parametrize("layout", ["below", "above", "at the end"])
@pytest.mark.parametrize("label", ["{} total", "{}", None])
def test_subtotals_go(precincts, label, layout, grand):
    blocks = [block for _, block in precincts.groupby("county")]
    sums = [
        total_of(b, county=(name := b["county"].iloc[0]), precinct=label and label.format(name))
        for b in blocks
    ]
    parts = {
        "below": [blocks[0], sums[0], blocks[1], sums[1]],
        "above": [sums[0], blocks[0], sums[1], blocks[1]],
        "at the end": blocks + sums,
    }[layout]
    frame = stacked(*parts, *[total_of(precincts, precinct="Everywhere")] * grand)
    check(frame, precincts, unit="precinct", region="county")
    check(frame, precincts, unit="precinct")
    check(frame[COUNTS], precincts)


@given(st.integers(0, 10**6), st.lists(st.integers(1, 6), min_size=1, max_size=6), st.booleans())
def test_unlabelled_subtotals_of_any_length_go(seed, lengths, above):
    lengths = [*lengths, 4, 5]
    frame = (
        ei.simulate(sum(lengths), GROUPS, OUTCOMES, random_seed=seed).data.to_frame().reset_index(drop=True)
    )
    blocks = [block for _, block in frame.groupby(np.repeat(range(len(lengths)), lengths))]
    parts = [part for block in blocks for part in [block, total_of(block)][:: -1 if above else 1]]
    check(pd.concat([*parts, total_of(frame)], ignore_index=True), frame)


@pytest.mark.parametrize("summed", [False, True])
def test_the_total_row_of_a_table_of_shares_goes(summed):
    counts = ei.simulate(12 if summed else 5, GROUPS, OUTCOMES, random_seed=4).data.to_frame()
    counts = pd.concat([counts, total_of(counts)], ignore_index=True)
    sizes = counts[GROUPS].sum(axis=1)
    frame = counts.div(sizes, axis=0).round(5).assign(n=sizes)
    if summed:
        frame.iloc[-1] = frame.iloc[:-1].sum()
    check(frame, counts[:-1], total="n")


def test_the_margins_of_a_pivot_table_go(precincts):
    pivot = precincts.pivot_table(index="precinct", values=COUNTS, aggfunc="sum", margins=True)
    check(pivot, precincts)


@pytest.mark.parametrize("name", ["Total Wine Hall", "Summit 3", "Totowa", "Absentee total", "All Saints"])
def test_a_unit_with_a_suggestive_name_stays(precincts, name):
    precincts.loc[5, "precinct"] = name
    assert ei.read(precincts, GROUPS, OUTCOMES, unit="precinct").units[-1] == name


def test_a_mode_column_that_says_total_drops_nothing(precincts):
    for mode in ("TOTAL", ["TOTAL", "TOTAL", "IN PERSON"] * 2):
        precincts["mode"] = mode
        assert ei.read(precincts, GROUPS, OUTCOMES).shape[0] == 6
        assert ei.read(precincts.iloc[:, ::-1], GROUPS, OUTCOMES).shape[0] == 6


@pytest.mark.parametrize("size", [1, 3, 20])
def test_tiny_units_that_add_up_by_chance_stay(size):
    truth = ei.simulate(3_000, size=size, regions=700, random_seed=5).data
    frame = truth.to_frame().reset_index()
    assert ei.read(frame, truth.groups, truth.outcomes, unit="unit", region="region").hash() == truth.hash()


def test_round_numbers_that_add_up_stay():
    for sizes in ([1, 2, 3], [1, 1, 2], [1, 2, 3, 5, 8], [1, 1, 1, 1]):
        assert (
            ei.read(
                pd.DataFrame(np.outer(sizes, [10, 30, 25, 15]), columns=COUNTS), GROUPS, OUTCOMES
            ).adjustments
            == ()
        )


def test_every_row_can_be_kept(precincts):
    frame = stacked(precincts, total_of(precincts, precinct="Total"))
    assert ei.read(frame, GROUPS, OUTCOMES, unit="precinct", drop_totals=False).units[-1] == "Total"
