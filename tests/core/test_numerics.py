import math

import arviz as az
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from ei_bayes.numerics.elementary import exp, lgamma_digamma, log
from ei_bayes.sampling.convergence import diagnostics, judge


@given(st.floats(-700, 700))
def test_exp_and_log(x):
    assert exp(x) == pytest.approx(math.exp(x), rel=2e-15, abs=0)
    assert log(math.exp(x)) == pytest.approx(math.log(math.exp(x)), rel=2e-15, abs=0)


def test_exp_and_log_at_their_edges():
    assert math.isnan(exp(math.nan)) and math.isnan(log(math.nan))
    assert (exp(-math.inf), exp(math.inf)) == (exp(-700.0), exp(700.0))
    assert -720 < log(0.0) < log(1e-307) == pytest.approx(-log(1e307))


@given(st.floats(-30, 30))
def test_lgamma_and_digamma(log_x):
    x = math.exp(log_x)
    assert lgamma_digamma(x) == pytest.approx((math.lgamma(x), special.digamma(x)), rel=1e-10, abs=1e-10)


@given(st.integers(2, 5), st.integers(5, 300), st.integers(0, 2**32))
def test_diagnostics_equal_arviz(chains, length, seed):
    draws = np.random.default_rng(seed).normal(size=(chains, length, 3))
    draws[..., 1] = draws[..., 1].cumsum(axis=1)
    draws[..., 2] = (10 * draws[..., 2]).round()
    idata = az.from_dict({"posterior": {"x": draws}})
    r_hat, ess = diagnostics(draws)
    np.testing.assert_allclose(r_hat, az.rhat(idata)["x"])
    np.testing.assert_allclose(ess, az.ess(idata)["x"])


def test_verdicts():
    good = np.random.default_rng(0).normal(size=(4, 1000, 2))
    assert judge([good, np.zeros((4, 1000))])["converged"]
    assert not judge([good[:, :50]])["converged"]
    assert not judge([good + 0.3 * np.arange(4)[:, None, None]])["converged"]
    assert not judge([good, np.full((4, 1000), np.nan)])["converged"]
    assert not judge([np.broadcast_to(np.arange(4.0)[:, None], (4, 1000))])["converged"]
    assert not judge([np.ones((1, 1000))], divergences=1000)["converged"]
    assert "diverged in 3 of" in judge([good], divergences=3)["sentence"]
