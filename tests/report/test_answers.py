import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ei_bayes as ei
from ei_bayes.data.margins import Adjustment
from ei_bayes.results.voting import support_bounds
from tests.report.handmade import DID_NOT_VOTE, blurred, fit_of, one_unit

# Most of both groups stay home. Among voters, a prefers x and b prefers y, except in the third draw.
TABLES = [
    [[30, 10, 60], [10, 30, 160]],
    [[30, 20, 50], [10, 20, 170]],
    [[22, 23, 55], [18, 17, 165]],
    [[2, 0, 98], [38, 40, 122]],
]


@pytest.fixture(scope="module")
def fit():
    return one_unit(TABLES, ["a", "b"], ["x", "y", "home"], [DID_NOT_VOTE])


@pytest.fixture(scope="module")
def election():
    return ei.simulate(30, ["a", "b", "c"], ["x", "y", "z"], regions=3, segregation=0.6, random_seed=2)


def test_support_is_a_mean_of_ratios_among_voters(fit):
    table = ei.support(fit)
    assert list(table.index) == [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]
    assert table.loc[("a", "x"), "mean"] == pytest.approx(np.mean([30 / 40, 30 / 50, 22 / 45, 1]))
    assert ei.turnout(fit)["mean"].tolist() == pytest.approx([137 / 400, 183 / 800])
    assert ei.turnout(fit).loc["b", ["bound_lower", "bound_upper"]].tolist() == [0, 0.4]


def test_staying_home_is_never_the_choice(fit):
    table = ei.candidate_of_choice(fit, cohesion=0.7)
    assert table["candidate"].to_dict() == {"a": "x", "b": "y"}
    assert table["probability"].tolist() == [0.75, 0.75]
    assert table["probability_cohesive"].tolist() == [0.5, 0.25]
    assert list(ei.polarization(fit, "a", "b").index) == ["x", "y"]
    with pytest.raises(ei.InputError, match="Unknown outcome 'home'"):
        ei.vote_margin(fit, "x", "home")


def test_choices_are_compared_within_each_draw(fit):
    # They differ in every draw; independent choices would differ with probability 0.625.
    assert ei.choices_differ(fit, "a", "b") == 1


def test_gaps_and_margins(fit):
    gaps = np.array([30 / 40 - 10 / 40, 30 / 50 - 10 / 30, 22 / 45 - 18 / 35, 1 - 38 / 78])
    row = ei.polarization(fit, "a", "b", threshold=0.3, ci_prob=0.5).loc["x"]
    assert [row["mean"], row["lower"], row["upper"]] == pytest.approx(
        [gaps.mean(), *np.quantile(gaps, [0.25, 0.75])]
    )
    assert row["probability"] == 0.5
    lead = ei.vote_margin(fit, "x", "y").loc["a"]
    assert [lead["mean"], lead["probability"]] == pytest.approx([np.mean([0.5, 0.2, -1 / 45, 1]), 0.75])


def test_the_users_own_columns_can_be_non_voting_or_pooled(fit):
    own = one_unit(TABLES, ["a", "b"], ["x", "y", "home"])
    assert set(ei.candidate_of_choice(own)["candidate"]) == {"home"}
    pd.testing.assert_frame_equal(ei.support(own, non_voting="home"), ei.support(fit))
    pooled = ei.candidate_of_choice(own, pooled="home")
    assert pooled.loc["a", "candidate"] == "x"
    assert pooled.loc["a", "mean"] == pytest.approx(84 / 400)
    with pytest.raises(ei.InputError, match="did_not_vote"):
        ei.turnout(own)


@pytest.mark.parametrize("rule", ["did_not_vote", "entries_exits", "vote_for_2", "other_outcome"])
def test_outcomes_that_the_reader_adds_are_not_candidates(rule):
    frame = pd.DataFrame({"a": [90, 20], "b": [10, 80], "x": [12, 4], "y": [6, 14]})
    data = ei.read(frame, ["a", "b"], ["x", "y"], mismatch=rule)
    fit = fit_of(data, [data.group_counts[:, :, None] * data.outcome_shares[:, None, :]] * 4)
    assert len(data.outcomes) == 3
    assert set(ei.candidate_of_choice(fit)["candidate"]) == {"x", "y"}
    assert ei.support(fit).index.unique("outcome").size == (3 if rule == "other_outcome" else 2)


def test_a_tie_favours_no_column():
    fit = one_unit([[[5, 5], [9, 1]]] * 2, ["a", "b"], ["x", "y"])
    assert ei.candidate_of_choice(fit).loc["a", "probability"] == 0.5
    assert ei.choices_differ(fit, "a", "b") == 0.5


def test_two_seats_give_two_choices():
    seats = Adjustment("vote_for", "", details={"seats": 2})
    fit = one_unit([[[45, 35, 20], [35, 45, 20], [10, 45, 45]]] * 2, "abc", "xyz", [seats])
    table = ei.candidate_of_choice(fit, cohesion=0.8)
    assert table.loc["a", "candidate"].tolist() == ["x", "y"]
    assert table.loc["a", "probability_cohesive"].tolist() == [1, 0]
    assert (ei.choices_differ(fit, "a", "b"), ei.choices_differ(fit, "a", "c")) == (0, 1)


@given(st.lists(st.lists(st.integers(0, 2), min_size=6, max_size=6), min_size=1, max_size=2))
def test_support_bounds_match_enumeration(units):
    cells = np.array(units).reshape(-1, 2, 3)
    groups, outcomes = cells.sum(axis=2), cells.sum(axis=1)
    rows = [
        [row for row in itertools.product(*(range(m + 1) for m in votes)) if sum(row) == people[0]]
        for people, votes in zip(groups, outcomes, strict=True)
    ]
    totals = [np.sum(choice, axis=0) for choice in itertools.product(*rows)]
    shares = [total[0] / total[:2].sum() for total in totals if total[:2].any()] or [np.nan]
    lower, upper = support_bounds(groups, outcomes[:, :2])
    np.testing.assert_allclose([lower[0], upper[0]], [min(shares), max(shares)])


def test_an_area_weights_units_by_the_groups_people(election):
    fit, chosen = fit_of(election.data, [election.cells] * 4), ["3", "4", "17"]
    cells = election.cells[[2, 3, 16]].sum(axis=0)
    table = ei.summary(ei.area(fit, chosen))
    np.testing.assert_allclose(table["mean"], (cells / cells.sum(axis=1, keepdims=True)).ravel(), atol=1e-6)
    np.testing.assert_allclose(table[["bound_lower", "bound_upper"]], ei.bounds(election.data.select(chosen)))


def test_every_way_to_name_an_area_agrees(election):
    fit, data = blurred(election), election.data
    inside = np.array(data.region) == "region_2"
    expected = ei.summary(fit, by="region").loc["region_2"].drop(columns=["ess_bulk", "r_hat", "converged"])
    shuffled = pd.Series(inside, data.units).iloc[::-1].sort_index()
    areas = [ei.area(fit, units) for units in (inside, shuffled, set(range(11, 21)))]
    for area in [*areas, ei.area(fit, region="region_2")]:
        np.testing.assert_allclose(ei.summary(area)[expected.columns], expected, atol=1e-6)
    with pytest.raises(ei.InputError, match="indexed by unit"):
        ei.area(fit, pd.Series(inside))
    with pytest.raises(ei.InputError, match="indexed by unit"):  # as from a file that ends in a total
        ei.area(fit, pd.Series([*inside, False]))


def test_an_area_can_lack_a_group_and_hold_an_empty_unit():
    cells = np.array([[[6, 2], [0, 0]], [[1, 1], [1, 5]]])
    data = ei.Margins([[8, 0], [2, 6], [0, 0]], [[6, 2], [2, 6], [0, 0]], groups="ab", outcomes="xy")
    area = ei.area(fit_of(data, [cells] * 4), ["1", "3"])
    assert ei.support(area)["mean"].isna().tolist() == [False, False, True, True]
    assert ei.candidate_of_choice(area)["candidate"].to_dict() == {"a": "x"}
    assert ei.polarization(area, "a", "b")["probability"].isna().all()
    assert np.isnan(ei.choices_differ(area, "a", "b"))
    assert ei.transitions(area)["mean"].tolist() == [6, 2, 0, 0]


def test_transitions_on_each_scale(election):
    fit, table = fit_of(election.data, [election.cells] * 4), election.cells.sum(axis=0)
    expected = {
        "count": table,
        "origin": table / table.sum(1, keepdims=True),
        "destination": table / table.sum(0),
    }
    for scale, values in expected.items():
        flows = ei.transitions(fit, scale)
        np.testing.assert_allclose(flows["mean"], values.ravel())
        assert flows["mean"].between(flows["bound_lower"], flows["bound_upper"]).all()


def test_net_flows_match_parties_by_label_not_position():
    tables = [[[10, 2, 88], [70, 0, 30], [5, 40, 5]], [[14, 2, 84], [66, 0, 34], [5, 40, 5]]]
    fit = one_unit(tables, ["left", "right", "green"], ["right", "green", "left"])
    flows = ei.net_flows(fit)
    assert flows["mean"].to_dict() == {("right", "left"): 20, ("green", "right"): 5, ("green", "left"): 3}
    assert flows["sd"].tolist() == [0, 0, 0]
    renamed = one_unit(tables, ["left", "right", "green"], "RGL")
    assert ei.net_flows(renamed, {"left": "L", "right": "R"})["mean"].to_dict() == {("right", "left"): 20}
    with pytest.raises(ei.InputError, match="same="):
        ei.net_flows(renamed)


def test_a_contrast_has_no_transitions():
    data = ei.simulate(30, random_seed=1).data
    with pytest.raises(ei.InputError, match="not a contrast"):
        ei.transitions(ei.regression.goodman(data).polarization(*data.groups[:2]))


def test_side_by_side_repeats_each_methods_summary(election):
    results = {"fit": blurred(election), "Goodman": ei.regression.goodman(election.data)}
    table = ei.side_by_side(results, ci_prob=0.8)
    for name, result in results.items():
        np.testing.assert_allclose(table.xs(name, level="method")["upper"], ei.summary(result, 0.8)["upper"])
    other = ei.simulate(30, ["a", "b", "c"], ["x", "y", "z"], random_seed=3).data
    with pytest.raises(ei.InputError, match="not estimates from the same"):
        ei.side_by_side(results | {"other": ei.regression.goodman(other)})


def test_a_regression_among_voters_is_a_ratio_with_the_delta_methods_error(election):
    goodman = ei.regression.goodman(election.data)
    table = ei.side_by_side({"fit": blurred(election), "g": goodman}, among_voters=True, non_voting="z")
    x, y, _ = ei.summary(goodman).loc["a", "mean"]
    assert table.loc[("a", "x", "g"), "mean"] == pytest.approx(x / (x + y))
    linear = ei.summary(goodman.contrast(outcomes={"x": y / (x + y) ** 2, "y": -x / (x + y) ** 2})).iloc[0]
    assert table.loc[("a", "x", "g"), "upper"] == pytest.approx(x / (x + y) + linear["upper"])


def test_every_answer_carries_the_verdict():
    fit = one_unit(TABLES, ["x", "y"], ["x", "y", "home"], [DID_NOT_VOTE], converged=False)
    tables = [
        answer(fit)
        for answer in (ei.support, ei.turnout, ei.candidate_of_choice, ei.transitions, ei.net_flows)
    ]
    tables += [ei.polarization(fit, "x", "y"), ei.vote_margin(fit, "x", "y"), ei.summary(ei.area(fit, ["1"]))]
    assert not any(table["converged"].any() for table in tables)
    with pytest.warns(ei.ConvergenceWarning):
        ei.choices_differ(fit, "x", "y")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: ei.polarization(fit, "a", "a"), "two different groups"),
        (lambda fit: ei.polarization(fit, "a", "B"), "Unknown group 'B'"),
        (lambda fit: ei.polarization(fit, "a", "b", threshold=10), "0.1 for ten points"),
        (lambda fit: ei.support(fit, non_voting=["x", "y"]), "No outcome is left"),
        (lambda fit: ei.support(ei.margins_of(fit)), "needs posterior draws"),
        (lambda fit: ei.area(fit), "either units or region"),
        (lambda fit: ei.area(fit, ["2"]), "Unknown unit '2'"),
        (lambda fit: ei.transitions(fit, "rows"), "Unknown scale"),
        (lambda fit: ei.unadjusted(fit), "calibrated"),
    ],
)
def test_mistakes_are_named(fit, call, message):
    with pytest.raises(ei.InputError, match=message):
        call(fit)


def test_few_kept_draws_do_not_narrow_an_areas_interval(election):
    fit = blurred(election)
    fit["unit_posterior"] = fit["unit_posterior"].to_dataset().isel(draw=slice(0, None, 2))
    area = ei.area(fit, ["1", "2", "3"])
    expected = np.quantile(area.draws, [0.05, 0.95], axis=(0, 1), method="weibull").reshape(2, -1)
    np.testing.assert_allclose(ei.summary(area, 0.9)[["lower", "upper"]].T, expected)
