import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ei_bayes as ei
from ei_bayes.names import logit


def two_groups(first):
    return pd.DataFrame({"a": first, "b": 1 - np.asarray(first)})


def test_a_small_case_by_counting():
    scores = ei.names.evaluate(two_groups([0.9, 0.8, 0.3, 0.6, 0.1, 0.5]), [*"aaabb", None], bins=2)
    assert_allclose(scores.overall.iloc[0], [0.4, -np.log([0.9, 0.8, 0.3, 0.4, 0.9]).mean(), 0.364, 5])
    assert_allclose(scores.by_group.iloc[0], [3, 2.7, 1 / 2, 1 / 3, 5 / 6])
    assert_allclose(scores.calibration.iloc[:2], [[0.2, 1 / 2, 2], [2.3 / 3, 2 / 3, 3]])


@given(*[st.lists(st.sampled_from([0, 0.2, 0.5, 0.7, 1]), min_size=1, max_size=8)] * 2)
def test_auc_is_the_share_of_pairs_in_order(members, others):
    scores = ei.names.evaluate(two_groups(members + others), ["a"] * len(members) + ["b"] * len(others))
    assert scores.by_group["auc"].iloc[0] == pytest.approx(
        (np.sign(np.subtract.outer(members, others)).mean() + 1) / 2
    )


def test_labels_match_groups_whatever_their_case():
    assert ei.names.evaluate(two_groups([0.9, 0.2, 0.3]), ["A", "b", "a "]).by_group["people"].tolist() == [
        2,
        1,
    ]


def test_mistakes_are_named():
    with pytest.raises(ei.InputError, match=r"cluster is missing in row\(s\) 2"):
        ei.names.downstream(
            two_groups([0.9, 0.2, 0.3]), pd.DataFrame({"x": [1, 2, 3]}), cluster=["n", "", "s"]
        )
    with pytest.raises(ei.InputError, match="Unknown label 'c'"):
        ei.names.evaluate(two_groups([0.5]), ["c"])
    with pytest.raises(ei.InputError, match=r"sum to one in row\(s\) 1"):
        ei.names.evaluate(two_groups([0.5]).assign(age=40), ["a"])


def test_the_logit_of_a_two_by_two_table_is_its_log_odds_ratio():
    cells = np.array([30, 10, 15, 45])
    labels, x = np.repeat([*"abab"], cells), pd.DataFrame({"x": np.repeat([0, 0, 10, 10], cells)})
    sure = np.repeat([0.9, 0.4, 0.6, 0.2], cells)
    table = ei.names.downstream(two_groups(sure), x, labels, baseline="a").droplevel([0, 2])
    assert_allclose(table["estimate"]["true labels"], [np.log(10 / 30), np.log(9) / 10], atol=1e-5)
    woolf = np.sqrt((1 / cells).sum() * 100 / 99) / 10
    assert table.loc[("true labels", "x"), "se"] == pytest.approx(woolf, rel=1e-4)
    assert table.loc[("weighted", "x"), "estimate"] == pytest.approx(np.log(9 * 2) / 10, abs=1e-5)
    assert table.loc[("plurality", "x"), "bias"] == pytest.approx(0, abs=1e-9)
    strict = ei.names.downstream(two_groups(sure), x, methods="threshold", threshold=0.7)
    assert strict["people"].tolist() == [75, 75]
    assert strict["estimate"].isna().all()


def test_copies_of_a_cluster_add_no_precision():
    rng = np.random.default_rng(0)
    people = two_groups(rng.random(50)).assign(x=rng.random(50))
    copies = people.loc[people.index.repeat(4)]
    once, often = (
        ei.names.downstream(frame[["a", "b"]], frame[["x"]], methods="plurality", cluster=frame.index)
        for frame in (people, copies)
    )
    assert_allclose(often[["estimate", "se"]], once[["estimate", "se"]], rtol=1e-3)


def test_dirichlet_regression_recovers_its_coefficients():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"x": rng.normal(3, 2, 3000), "state": rng.choice(["n", "s"], 3000)})
    truth = np.array([[0, 0, 0], [0.5, -0.3, 0.2], [-1, 0.2, 0]])
    alpha = 20 * special.softmax(
        np.column_stack([np.ones(3000), x["x"], x["state"] == "s"]) @ truth.T, axis=1
    )
    shares = pd.DataFrame([rng.dirichlet(row) for row in alpha], columns=[*"abc"])
    table = ei.names.downstream(shares, x, methods="dirichlet", baseline="a")
    assert (np.abs(table["estimate"] - truth[1:].ravel()) < 4 * table["se"]).all()
    assert table["se"].max() < 0.05


def test_the_dirichlet_density_and_its_derivatives():
    shares, linear = np.tile([0.2, 0.3, 0.5], (2, 1)), np.array([0.3, -0.2, 0.9, 1.5])
    likelihood = logit.dirichlet(shares)
    terms = likelihood(np.tile(linear, (2, 1)))

    def density(at):
        return stats.dirichlet.logpdf((shares[0] + 1 / 3) / 2, np.exp(at[3]) * special.softmax(at[:3]))

    assert terms.value == pytest.approx(2 * density(linear))
    assert_allclose(terms.slope[0], optimize.approx_fprime(linear, density), atol=1e-5)
    second = optimize.approx_fprime(linear, lambda at: likelihood(np.tile(at, (2, 1))).slope[0])
    for j, k in zip(*np.triu_indices(4), strict=True):
        assert terms.curvature(j, k)[0] == pytest.approx(-second[j, k], abs=1e-5)


@pytest.fixture(scope="module")
def regressions(world, predictors):
    residents = world.geographies.set_index("unit")
    shares = residents.div(residents.sum(axis=1), axis=0).loc[world.voters["unit"]].reset_index(drop=True)
    return ei.names.downstream(predictors, shares.drop(columns="white"), world.voters["group"])


@pytest.mark.parametrize("method", ["plurality", "weighted", "threshold"])
def test_bisg_inflates_the_coefficient_and_bso_shrinks_it(regressions, method):
    table = regressions.xs(("black", "black"), level=["group", "term"]).sort_index()
    truth = table.loc["true labels", "true labels"]
    assert table.loc[("bisg", method), "lower"] > truth["upper"]
    assert table.loc[("bso", method), "upper"] < truth["lower"]


def test_the_figures_show_their_tables(world, predictors, regressions):
    labels = world.voters["group"]
    scores = ei.names.evaluate(predictors, labels)
    figure, axes = plt.subplots(4)
    x, y = ei.plots.roc_curves(scores, "black", ax=axes[0]).lines[-1].get_data()
    assert np.trapezoid(y, x) == pytest.approx(scores.by_group["auc"]["bisg", "black"])
    drawn = ei.plots.calibration_curves(scores, "black", ax=axes[1]).lines[-1].get_ydata()
    assert_allclose(drawn, scores.calibration.xs(("bisg", "black"))["observed"])
    points = ei.plots.tetrahedron(predictors["bisg"], labels, show="incorrect", ax=axes[2]).collections[0]
    assert len(points.get_offsets()) == round(scores.overall["error"]["bisg"] * len(labels))
    dot = ei.plots.downstream_bias(regressions, "black", "black", ax=axes[3]).lines[1]
    assert dot.get_xdata() == regressions["estimate"]["true labels", "true labels", "black", "black"]
    figure.canvas.draw()
    plt.close(figure)
