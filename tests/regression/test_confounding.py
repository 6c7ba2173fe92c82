import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ei_bayes as ei
from ei_bayes.plots.sensitivity import bias_contours
from ei_bayes.regression import diagnose, dml, goodman, goodman_bias, homogeneous, interacted, sensitivity


@pytest.mark.parametrize("weights", [None, "people"])
def test_the_bound_holds_for_a_confounder_that_we_hide(numeric, weights):
    """For least squares, the bound with the confounder's true strengths is an inequality in the sample."""
    long = interacted(numeric, weights=weights).polarization("a", "b")
    hidden = numeric.replace(covariates=numeric.covariates[["age"]])
    short = interacted(hidden, weights=weights).polarization("a", "b")
    seen, full = sensitivity(short), sensitivity(long).table
    outcome_r2 = 1 - (full["residual_sd"] / seen.table["residual_sd"]) ** 2
    share_r2 = 1 - (seen.table["representer_rms"] / full["representer_rms"]) ** 2
    change = full["mean"] - seen.table["mean"]
    benchmark = sensitivity(long).benchmark().loc["income"]
    assert_allclose(benchmark["change"], change)
    assert_allclose(benchmark["share_r2"], share_r2)
    assert_allclose(benchmark["outcome_r2"], outcome_r2 / (1 - outcome_r2))
    for cell in change.index:
        bound = seen.bias_bound(outcome_r2[cell], share_r2[cell])["bias"][cell]
        assert abs(change[cell]) < bound
        assert benchmark["rho"][cell] * bound == pytest.approx(change[cell])


def test_the_scale_is_the_classical_standard_error_times_root_n(data):
    x, y = data.group_shares, data.outcome_shares
    expected = np.sqrt(np.outer(np.diag(np.linalg.inv(x.T @ x)), np.linalg.lstsq(x, y)[1]))
    assert_allclose(sensitivity(goodman(data)).table["scale"], expected.ravel())


def test_robustness_values_invert_the_bound(data):
    result = dml(data).polarization("a", "b")
    analysis, table = sensitivity(result), ei.summary(result)
    for cell, value in analysis.robustness_value(0.05, rho=0.5).items():
        row = analysis.bias_bound(value, value, rho=0.5).loc[cell]
        assert row["bias"] == pytest.approx(0.05)
        assert row["upper"] == pytest.approx(table["upper"][cell] + 0.05)
    assert_allclose(analysis.robustness_value(), analysis.robustness_value(table["mean"].iloc[::-1]))
    assert (analysis.robustness_value(0) == 0).all()


@given(seed=st.integers(0, 10**6), context=st.floats(0, 1))
def test_the_2x2_formula_is_exact_given_the_true_slopes(seed, context):
    election = ei.simulate(30, ["a", "b"], context=context, random_seed=seed)
    data, slopes = election.data, {}
    for k, group in enumerate(data.groups):
        people = data.group_counts[:, k]
        rates = election.cells[:, k, 0] / np.maximum(people, 1)
        slopes[group] = np.polyfit(data.group_shares[:, 0], rates, 1, w=np.sqrt(people))[0]
    error = ei.summary(goodman(data, weights="people"))["mean"] - election.truth()
    assert_allclose(goodman_bias(data, slopes), error.iloc[::2], atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: sensitivity(homogeneous(data)), "needs the result of dml"),
        (lambda data: sensitivity(goodman(data)).benchmark(), "uses covariates"),
        (lambda data: sensitivity(dml(data, basis=lambda z: z["age"])).benchmark(), "asks for 'age'"),
        (lambda data: sensitivity(dml(data)).bias_bound(20, 0.1), "outcome_r2 must lie"),
        (lambda data: sensitivity(dml(data)).bias_bound(0.1, 1), "below 1"),
        (lambda data: bias_contours(sensitivity(dml(data)), "a", "w"), "Unknown outcome"),
        (lambda data: goodman_bias(data, {}), "two groups"),
        (lambda data: diagnose(data)["leverage"], "Unknown check"),
    ],
)
def test_mistakes_are_named(data, call, message):
    with pytest.raises(ei.InputError, match=message):
        call(data)


def test_the_contours_are_the_bound(data):
    data = data.replace(groups=["$a^$", "b", "c"])
    analysis = sensitivity(dml(data))
    benchmark = analysis.benchmark()
    ax = bias_contours(analysis, "$a^$", "y", bias=0.05, benchmark=benchmark)
    ax.figure.canvas.draw()
    share_r2, outcome_r2 = ax.collections[-1].get_paths()[0].vertices.T
    assert_allclose(analysis.surface("$a^$", "y", outcome_r2, share_r2), 0.05, rtol=0.01)
    marked = benchmark.xs(("$a^$", "y"), level=[1, 2])[["share_r2", "outcome_r2"]]
    assert_allclose([line.get_xydata()[0] for line in ax.lines[1:]], marked)
    plt.close(ax.figure)


def test_cooks_distance_matches_refits(data):
    x, y = data.group_shares, data.outcome_shares
    coefficients, squares = np.linalg.lstsq(x, y)[:2]
    moves = [
        x @ (coefficients - np.linalg.lstsq(np.delete(x, i, 0), np.delete(y, i, 0))[0]) for i in range(90)
    ]
    expected = ((np.array(moves) ** 2).sum(axis=1) / (3 * squares / 87)).max(axis=1)
    assert_allclose(goodman(data).influence["cooks_distance"], expected)
    table = diagnose(data.replace(covariates=None))["influence"].table
    assert_allclose(table["cooks_distance"], np.sort(expected)[::-1][:10])


def test_verdicts_follow_the_data():
    rates = [[0.8, 0.2], [0.3, 0.7]]
    apart = diagnose(ei.simulate(300, rates=rates, segregation=0.7, random_seed=1).data)
    assert [check.name for check in apart] == ["extrapolation", "influence", "positivity", "bounds"]
    assert {check.verdict for check in apart} == {"pass"}
    mixed = ei.simulate(
        300, ["few", "many"], rates=rates, group_shares=[0.1, 0.9], segregation=0.02, random_seed=1
    )
    for name in ("extrapolation", "bounds"):
        check = diagnose(mixed.data)[name]
        assert check.verdict == "fail"
        assert "'few'" in check.sentence


def test_variance_left_is_one_minus_adjusted_r2(data):
    share = data.group_shares[:, 0]
    proxy = share + np.random.default_rng(0).normal(0, 0.04, 90)
    check = diagnose(data.replace(covariates=pd.DataFrame({"proxy": proxy})))["positivity"]
    expected = (1 - np.corrcoef(proxy, share)[0, 1] ** 2) * 89 / 88
    assert check.table["variance_left"]["a"] == pytest.approx(expected)
    assert check.verdict == "fail"


@pytest.mark.parametrize("method", [dml, interacted, diagnose])
def test_a_covariate_collinear_with_the_shares_is_refused(data, method):
    shares, covariates = data.group_shares, data.covariates
    for copy in (np.round(100 * shares[:, 0]), shares[:, 1] - 2 * shares[:, 2], data.units):
        with pytest.raises(ei.InputError, match=r"Covariate\(s\) 'copy' .* positivity"):
            method(data.replace(covariates=covariates.assign(copy=copy)))
    with pytest.raises(ei.InputError, match=r"Together, .* positivity"):
        method(data.replace(covariates=covariates.assign(rest=10 * shares[:, 0] - covariates["income"])))


def test_shares_that_never_vary_fail_the_diagnosis():
    data = ei.Margins([[1, 3], [2, 6], [3, 9]], [[2, 2], [4, 4], [1, 11]], groups="ab", outcomes="yn")
    assert diagnose(data)["positivity"].verdict == "fail"
    with pytest.raises(ei.InputError, match="cannot tell these groups apart"):
        goodman(data)
