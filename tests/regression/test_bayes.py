import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import ei_bayes as ei
from ei_bayes.regression import bayesian_goodman


def test_bayesian_goodman_integrates_out_the_variance():
    data = ei.simulate(12, random_seed=4).data
    model = bayesian_goodman(data, {"residual_scale": 0.1})
    coefficient = model["coefficient"]

    def by_quadrature(rates):
        contrast = (data.outcome_shares - data.group_shares @ rates) @ [1, -1] / np.sqrt(2)
        variances = np.geomspace(1e-5, 100, 4000)
        logs = stats.norm.logpdf(contrast[:, None], 0, np.sqrt(variances)).sum(axis=0)
        return logsumexp(logs + stats.invgamma.logpdf(variances, 0.5, scale=0.1**2 / 2) + np.log(variances))

    points = np.random.default_rng(0).dirichlet([1, 1], (3, 2))
    ours = [model["likelihood"].eval({coefficient: rates}, mode="FAST_COMPILE") for rates in points]
    assert_allclose(np.diff(ours), np.diff([by_quadrature(rates) for rates in points]), atol=1e-6)


@pytest.mark.slow
def test_bayesian_goodman_has_the_textbook_posterior():
    """Far from the edges and with a flat prior, it is a multivariate t around least squares."""
    data = ei.simulate(60, 2, 3, rates=[[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]], random_seed=4).data
    idata = ei.fit(data, bayesian_goodman, weights="people", draws=1000, random_seed=1, progressbar=False)
    table, root = ei.summary(idata), np.sqrt(data.totals)[:, None]
    x, y = root * data.group_shares, root * data.outcome_shares
    coefficients, squares = np.linalg.lstsq(x, y)[:2]
    sd = np.sqrt(np.outer(np.diag(np.linalg.inv(x.T @ x)), squares) / (60 - 2 - 1)).ravel()
    assert (np.abs(table["mean"] - coefficients.ravel()) < 4 * sd / np.sqrt(table["ess_bulk"])).all()
    assert_allclose(table["sd"], sd, rtol=0.08)
