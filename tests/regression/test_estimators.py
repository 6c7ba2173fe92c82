import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ei_bayes as ei
from ei_bayes.regression import dml, goodman, homogeneous, interacted, neighbourhood, ridge


def column(result, name="mean", **keywords):
    return ei.summary(result, **keywords)[name].to_numpy().reshape(-1, len(result.axes[1].labels))


@pytest.mark.parametrize("weights", [None, "people"])
def test_goodman_is_least_squares_with_hc2_errors(data, weights):
    x, y = data.group_shares, data.outcome_shares
    w = np.diag(data.totals if weights else np.ones(90))
    solve = np.linalg.inv(x.T @ w @ x) @ x.T @ w
    squares = (y - x @ solve @ y) ** 2 / (1 - np.diag(x @ solve))[:, None]
    result = goodman(data, weights=weights)
    assert_allclose(column(result), solve @ y)
    assert_allclose(column(result, "sd"), np.sqrt(solve**2 @ squares))
    reach = stats.t.ppf(0.9, 87) * column(result, "sd")
    assert_allclose(column(result, "upper", ci_prob=0.8), solve @ y + reach)
    assert result.data is data


def test_cluster_robust_errors(data):
    x, y = data.group_shares, data.outcome_shares[:, 0]
    bread = np.linalg.inv(x.T @ x)
    scores = pd.DataFrame(x * (y - x @ bread @ x.T @ y)[:, None]).groupby(list(data.region)).sum().to_numpy()
    expected = bread @ scores.T @ scores @ bread * 6 / 5 * 89 / 87
    result = goodman(data, cluster="region")
    assert_allclose(result.covariance.iloc[::3, ::3], expected)
    assert_allclose(column(result, "upper") - column(result), stats.t.ppf(0.975, 5) * column(result, "sd"))
    labelled = pd.Series(data.region, index=data.units).iloc[::-1].sample(frac=1, random_state=0)
    assert_allclose(goodman(data, cluster=labelled).covariance, result.covariance)


def test_weights_indexed_by_numeric_ids_are_matched_by_label(data):
    weights = pd.Series(np.arange(1.0, 91), pd.Index(range(1, 91), name="id"))
    assert_allclose(
        column(goodman(data, weights=weights[::-1])), column(goodman(data, weights=weights.values))
    )


def test_interacted_averages_predictions_over_each_group(numeric, textbook):
    _, design, _, to_rates = textbook
    assert_allclose(column(interacted(numeric)), to_rates @ np.linalg.pinv(design) @ numeric.outcome_shares)


@pytest.mark.parametrize("weights", [None, "people"])
def test_dml_follows_its_formula(numeric, textbook, weights):
    _, design, mask, to_rates = textbook
    y, w = numeric.outcome_shares, numeric.totals / numeric.totals.mean() if weights else np.ones(90)
    solve = np.linalg.inv(design.T * w @ design + 7 * mask) @ design.T * w
    plug_in, representer = to_rates @ solve @ y, to_rates @ solve
    result = dml(numeric, penalty=7, weights=weights)
    assert_allclose(column(ridge(numeric, penalty=7, weights=weights)), plug_in)
    assert_allclose(column(result), plug_in + representer @ (y - design @ solve @ y))
    assert_allclose(result.representer, 90 * representer.T)
    assert_allclose(result.representer.to_numpy().T @ numeric.group_shares / 90, np.eye(3), atol=1e-12)


def test_penalty_minimises_the_error_of_actual_refits(numeric, textbook):
    _, design, mask, _ = textbook
    y = numeric.outcome_shares

    def loss(penalty):
        total = 0
        for unit in range(90):
            rest, outcomes = np.delete(design, unit, 0), np.delete(y, unit, 0)
            fitted = design[unit] @ np.linalg.solve(rest.T @ rest + penalty * mask, rest.T @ outcomes)
            total += ((y[unit] - fitted) ** 2).sum()
        return total

    result, penalties = dml(numeric), 10.0 ** np.arange(-3, 4, 0.5)
    losses = [loss(penalty) for penalty in penalties]
    assert_allclose(result.solver.leave_one_out(y, penalties), losses)
    assert loss(result.penalty) < min(losses) * 1.001


@pytest.fixture(scope="module")
def lopsided(numeric):
    """Margins whose free regression leaves [0, 1]."""
    counts = numeric.group_counts
    first = np.where(numeric.covariates["age"] > numeric.covariates["age"].median(), counts[:, 0], 0)
    second = counts[:, 1] // 2
    return numeric.replace(outcome_counts=np.column_stack([first, second, numeric.totals - first - second]))


def test_bounded_ridge_solves_the_quadratic_program(lopsided, textbook):
    basis, design, mask, to_rates = textbook
    y, gram = lopsided.outcome_shares, design.T @ design + 2 * mask
    assert ridge(lopsided, penalty=2).rates.min() < -0.1

    def rates(flat):
        return np.einsum("ut,ktc->ukc", basis, flat.reshape(3, 3, 3))

    best = optimize.minimize(
        lambda flat: ((b := flat.reshape(9, 3)) * (gram @ b - 2 * design.T @ y)).sum(),
        np.zeros(27),
        jac=lambda flat: 2 * (gram @ flat.reshape(9, 3) - design.T @ y).ravel(),
        constraints=[
            {"type": "ineq", "fun": lambda flat: rates(flat).ravel()},
            {"type": "eq", "fun": lambda flat: flat.reshape(9, 3).sum(axis=1) - np.tile([1, 0, 0], 3)},
        ],
        method="SLSQP",
        tol=1e-13,
    )
    result = ridge(lopsided, penalty=2, bounded=True)
    assert_allclose(result.rates, rates(best.x), atol=1e-6)
    assert_allclose(column(result), to_rates @ best.x.reshape(9, 3), atol=1e-6)


@pytest.mark.parametrize("basis", ["splines", "interactions", ["splines", "interactions"]])
def test_bounded_rates_are_shares(lopsided, basis):
    rates = dml(lopsided, basis=basis, bounded=True).rates
    assert rates.min() == 0
    assert_allclose(rates.sum(axis=2), 1, atol=1e-7)


@pytest.mark.parametrize(
    ("basis", "shape"),
    [
        ("splines", lambda u, v: np.cos(3 * u)),
        ("interactions", lambda u, v: u * v),
        ("trees", lambda u, v: 2.0 * (np.abs(u) > 0.5) - 1),
        (lambda frame: frame["u"] ** 2, lambda u, v: 2 * u**2 - 1),
    ],
)
def test_each_basis_removes_confounding_that_a_line_cannot(basis, shape):
    rng = np.random.default_rng(1)
    u, v = rng.uniform(-1, 1, (2, 1500))
    confounder = shape(u, v)
    first = np.round(1000 * (0.5 + 0.2 * confounder + rng.uniform(-0.25, 0.25, 1500)))
    people = np.column_stack([first, 1000 - first])
    yes = np.round(people * (np.array([0.6, 0.3]) + 0.2 * confounder[:, None]))
    outcomes = np.column_stack([yes.sum(axis=1), 1000 - yes.sum(axis=1)])
    covariates = pd.DataFrame({"u": u, "v": v})
    data = ei.Margins(people, outcomes, groups="ab", outcomes="yn", covariates=covariates)
    truth = yes.sum(axis=0) / people.sum(axis=0)
    assert np.abs(column(dml(data))[:, 0] - truth).min() > 0.05
    assert_allclose(column(dml(data, basis=basis))[:, 0], truth, atol=0.015)


def test_results_ignore_how_covariates_are_named_and_scaled(data):
    covariates = data.covariates
    covariates["kind"] = covariates["kind"].map({"town": "1st", "farm": "2nd", "city": "3rd"})
    covariates["income"] = 1e6 + 1e3 * covariates["income"]
    changed = data.replace(covariates=covariates.iloc[:, ::-1])
    for estimator in (dml, interacted):
        pd.testing.assert_frame_equal(ei.summary(estimator(changed)), ei.summary(estimator(data)))


def test_centred_errors_treat_two_complementary_outcomes_alike():
    data = ei.simulate(200, rates=[[0.9, 0.1], [0.3, 0.7]], random_seed=2).data
    centred, published = column(dml(data, centred=True), "sd"), column(dml(data), "sd")
    assert_allclose(centred, column(goodman(data), "sd"))
    assert_allclose(centred[:, 0], centred[:, 1])
    assert published[0, 0] > 3 * centred[0, 0]


def test_subsets_have_their_own_representer_and_add_up(data):
    result = dml(data)
    north = np.array(data.region) < "region_3"
    parts = [
        column(result.within(mask)) * data.group_counts[mask].sum(0)[:, None] for mask in (north, ~north)
    ]
    assert_allclose(sum(parts) / data.group_counts.sum(axis=0)[:, None], column(result))
    assert_allclose(
        column(result.within(north), "bound_upper").ravel(), ei.bounds(data.select(north))["upper"]
    )
    # Without a penalty, the representer balances each covariate to its mean among the subset's people.
    weights = interacted(data).within(north).representer["b"].to_numpy()
    age = data.covariates["age"].to_numpy()
    expected = np.average(age[north], weights=data.group_counts[north, 1])
    assert np.mean(weights * data.group_shares[:, 1] * age) == pytest.approx(expected)


def test_contrasts_use_the_covariance(data):
    result = dml(data)
    table, weights = ei.summary(result), np.kron([1, -1, 0], [1, 0, -2])
    row = ei.summary(result.polarization("a", "b").contrast(outcomes={"x": 1, "z": -2})).loc[
        "a - b", "x - 2 z"
    ]
    assert row["mean"] == pytest.approx(weights @ table["mean"])
    assert row["sd"] ** 2 == pytest.approx(weights @ result.covariance @ weights)
    lowest = np.where(weights > 0, table["bound_lower"], table["bound_upper"])
    assert row["bound_lower"] == pytest.approx(weights @ lowest)
    assert ei.summary(result.polarization("a", "b"))["mean"].sum() == pytest.approx(0, abs=1e-12)


def test_an_impossible_estimate_is_marked_and_kept():
    data = ei.Margins([[1, 9], [2, 8], [3, 7]], [[1, 9], [3, 7], [5, 5]], groups=["<b>", "c"], outcomes="yn")
    result = goodman(data)
    table = ei.summary(result)
    assert_allclose(table["mean"], [1.9, -0.9, -0.1, 1.1])
    assert table["outside_bounds"].all()
    assert_allclose(table[["bound_lower", "bound_upper"]], ei.bounds(data))
    assert "impossible" in repr(result)
    assert "<b>" not in result._repr_html_()


def test_homogeneous_and_neighbourhood_by_hand():
    people, votes = [[90, 10], [200, 0], [50, 50], [20, 80]], [[80, 20], [100, 100], [40, 60], [10, 90]]
    data = ei.Margins(people, votes, groups="ab", outcomes="yn", region=list("nnss"))
    result = homogeneous(data)
    assert_allclose(column(result)[:, 0], [(72 + 100) / 290, np.nan])
    assert column(result, "sd")[0, 0] == pytest.approx(2 * 90 * 200 * 0.3 / 290**2)
    assert "no unit is at least 90%" in result.notes[-1]
    assert ei.summary(result.polarization("a", "b"))["mean"].isna().all()
    assert_allclose(column(homogeneous(data, threshold=0.8))[1], [0.1, 0.9])
    shared = neighbourhood(data)
    assert_allclose(column(shared)[:, 0], [(72 + 100 + 20 + 2) / 360, (8 + 20 + 8) / 140])
    assert_allclose(column(shared, by="region")[:, 0], [172 / 290, 0.8, 22 / 70, 28 / 130])
    assert_allclose(column(shared.within(["3", "4"]), "sd"), column(shared, "sd", by="region")[2:])
    assert_allclose(column(shared, by="unit")[:4, 0], [0.8, 0.8, 0.5, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: goodman(data.to_frame()), "Expected Margins"),
        (lambda data: goodman(data.select(["1", "2", "3"])), "more than 3 units"),
        (lambda data: goodman(data, weights=np.arange(90)), r"positive numbers.*'1'"),
        (lambda data: goodman(data, weights=[1, 2]), "each of the 90 units"),
        (lambda data: goodman(data, weights="total"), "Unknown weights"),
        (lambda data: goodman(data.replace(region=None), cluster="region"), "needs regions"),
        (lambda data: goodman(data, cluster=["one"] * 90), "two clusters"),
        (lambda data: goodman(data, cluster=[None, *range(89)]), r"missing in unit\(s\) '1'"),
        (lambda data: dml(data, basis="spline"), "Did you mean 'splines'"),
        (lambda data: dml(data, basis=lambda frame: np.ones(3)), "a row for each"),
        (lambda data: dml(data, basis=lambda frame: np.eye(90).repeat(30, axis=1)), "passes the limit"),
        (lambda data: dml(data, basis=lambda frame: np.eye(90), penalty=0), "fits exactly"),
        (lambda data: dml(data, penalty=-1), "zero or more"),
        (lambda data: dml(data, penalty="auto"), "None to choose it"),
        (lambda data: neighbourhood(data.to_frame()), "Expected Margins"),
        (lambda data: dml(data).polarization("a", "q"), "Unknown group"),
        (lambda data: dml(data).contrast(groups=[1, -1, 0]), "dict of weights"),
        (lambda data: ei.summary(dml(data).polarization("a", "b"), by="unit"), "no table by unit"),
        (lambda data: ei.summary(dml(data), ci_prob=95), "ci_prob"),
        (lambda data: homogeneous(data, threshold=90), "such as 0.9"),
    ],
)
def test_mistakes_are_named(data, call, message):
    with pytest.raises(ei.InputError, match=message):
        call(data)


def test_results_survive_pickling(data):
    result = dml(data).polarization("a", "b")
    pd.testing.assert_frame_equal(ei.summary(pickle.loads(pickle.dumps(result))), ei.summary(result))


def test_regression_does_not_import_pymc():
    code = (
        "import sys, ei_bayes as ei; data = ei.simulate().data; fit = ei.regression.dml(data);"
        "ei.summary(fit, by='unit'); ei.regression.diagnose(data); ei.regression.sensitivity(fit).table;"
        "sys.exit('pymc' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
