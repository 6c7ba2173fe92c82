import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ei_bayes as ei
from ei_bayes.regression import dml, goodman
from ei_bayes.regression.local import rate_spread


def test_unit_estimates_are_equation_10_where_that_is_feasible():
    data = ei.simulate(50, rates=[[0.6, 0.4], [0.4, 0.6]], concentration=200, random_seed=1).data
    spread = np.array([[0.004, 0.001], [0.001, 0.002]])
    x, y = data.group_shares, data.outcome_shares
    overall = np.linalg.lstsq(x, y)[0]
    expected = [
        overall + np.outer(spread @ shares, outcomes - shares @ overall) / (shares @ spread @ shares)
        for shares, outcomes in zip(x, y, strict=True)
    ]
    expected = np.where(x[:, :, None] > 0, expected, np.nan)
    assert_allclose(ei.summary(goodman(data).with_spread(spread), by="unit")["mean"], expected.ravel())
    with pytest.raises(ei.InputError, match="positive definite"):
        goodman(data).with_spread(-spread)


def test_the_spread_of_rates_is_recovered():
    rng = np.random.default_rng(0)
    spread = np.array([[4, -1, 0], [-1, 2, 1], [0, 1, 9]]) * 1e-3
    shares, noise = rng.dirichlet([0.5] * 3, 40_000), rng.uniform(0, 1e-3, 40_000)
    departures = rng.multivariate_normal(np.zeros(3), spread, 40_000)
    residuals = (shares * departures).sum(axis=1) + rng.normal(0, np.sqrt(noise))
    assert_allclose(rate_spread(shares, residuals, noise), spread, atol=4e-4)


@given(
    seed=st.integers(0, 10**6),
    groups=st.integers(2, 4),
    outcomes=st.integers(2, 4),
    size=st.sampled_from([3, 30, 3000]),
    concentration=st.sampled_from([0.5, 50]),
    bounded=st.booleans(),
)
def test_unit_tables_obey_the_margins(seed, groups, outcomes, size, concentration, bounded):
    data = ei.simulate(
        40, groups, outcomes, size=size, concentration=concentration, regions=3, random_seed=seed
    ).data
    data = data.replace(covariates=pd.DataFrame({"z": np.random.default_rng(seed).normal(size=40)}))
    assume(np.linalg.matrix_rank(data.group_shares) == groups)
    result = dml(data, bounded=bounded)
    rates = ei.summary(result, by="unit")["mean"].to_numpy().reshape(data.shape)
    assert (np.isnan(rates) == (data.group_counts == 0)[:, :, None]).all()
    cells = np.nan_to_num(rates) * data.group_counts[:, :, None]
    assert_allclose(cells.sum(axis=1), data.outcome_counts, atol=1e-7)
    assert_allclose(cells.sum(axis=2), data.group_counts, atol=1e-7)
    for by in ("unit", "region"):
        table = ei.summary(result, by=by)
        assert table.index.equals(ei.bounds(data, by).index)
        ordered = table[["bound_lower", "lower", "mean", "upper", "bound_upper"]].dropna().to_numpy()
        assert (np.diff(ordered) > -1e-12).all()
        assert not table["outside_bounds"].any()


def test_unit_intervals_cover_and_are_narrower_than_the_bounds():
    election = ei.simulate(400, 3, 3, random_seed=5)
    table = ei.summary(goodman(election.data), by="unit").assign(truth=election.truth("unit")).dropna()
    assert table["truth"].between(table["lower"] - 1e-9, table["upper"] + 1e-9).mean() > 0.95
    assert (table["upper"] - table["lower"]).mean() < 0.8 * (
        table["bound_upper"] - table["bound_lower"]
    ).mean()


def test_an_outcome_that_nobody_has():
    data = ei.simulate(30, random_seed=1).data
    data = data.replace(outcome_counts=np.column_stack([data.totals, np.zeros(30)]))
    table = ei.summary(dml(data), by="unit").dropna()
    assert_allclose(table["mean"], table["bound_lower"])
    assert ei.regression.diagnose(data)["influence"].verdict == "pass"
