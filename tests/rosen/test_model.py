import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ei_bayes as ei
from benchmarks import cases
from ei_bayes.models.family import declaration_of

QUIET = {"random_seed": 1, "progressbar": False}


def test_caddo_matches_other_samplers(data_dir):
    table = ei.summary(ei.fit(cases.louisiana("Caddo").data, "rosen", draws=2000, **QUIET))
    np.testing.assert_allclose(
        table["mean"], [0.132, 0.587, 0.282, 0.795, 0.005, 0.199, 0.32, 0.32, 0.36], atol=0.02
    )


def absent_group():
    election = ei.simulate(30, 3, 2, random_seed=1)
    cells = election.cells.copy()
    cells[:10, 2] = 0
    return cells


def no_votes():
    cells = ei.simulate(40, 2, 3, random_seed=2).cells.copy()
    cells[:, :, 1] = 0
    return cells


def huge_unit():
    cells = ei.simulate(20, 2, 3, random_seed=3).cells.copy()
    cells[0] *= 5_000_000 // cells[0].sum() + 1
    return cells


@pytest.mark.parametrize(
    "make",
    [
        absent_group,
        no_votes,
        huge_unit,
        pytest.param(lambda: ei.simulate(3, random_seed=4).cells, id="three_units"),
        pytest.param(lambda: ei.simulate(1, segregation=0.05, random_seed=4).cells, id="one_unit"),
        pytest.param(
            lambda: ei.simulate(30, 20, 15, random_seed=5).cells, id="20x15", marks=pytest.mark.slow
        ),
    ],
)
def test_awkward_data_converges_and_reproduces_the_margins(make):
    cells = make()
    _, groups, outcomes = cells.shape
    data = ei.Margins(cells.sum(axis=2), cells.sum(axis=1), groups=range(groups), outcomes=range(outcomes))
    fit = ei.fit(data, "rosen", **QUIET)
    assert ei.record_of(fit)["convergence"]["converged"]
    rates = fit["unit_posterior"]["unit_rate_mean"].values
    assert (np.isnan(rates).all(axis=2) == (data.group_counts == 0)).all()
    fitted = np.nansum(data.group_shares[:, :, None] * rates, axis=1)
    assert (np.abs(fitted - data.outcome_shares) < 2 / np.sqrt(data.totals)[:, None]).all()


def test_recovers_slopes():
    rng = np.random.default_rng(6)
    base = ei.simulate(150, segregation=0.5, random_seed=rng).data
    data = base.replace(covariates=pd.DataFrame({"z": rng.normal(size=150)}))
    family = declaration_of(ei.models.rosen(data)).family
    truth = {"alpha": np.array([[4.0, 2.0], [2.0, 4.0]]), "slope": np.array([[[0.8], [-0.5]]])}
    slope = ei.fit(data.replace(outcome_counts=family.new_counts(truth, rng)), "rosen", **QUIET)["posterior"][
        "slope"
    ]
    spread = slope.std(("chain", "draw"))
    assert (spread < 0.2).all()
    assert (abs(slope.mean(("chain", "draw")) - truth["slope"]) < 4 * spread).all()


def compositions(total, parts):
    return [c for c in itertools.product(range(total + 1), repeat=parts) if sum(c) == total]


def test_log_likelihood_matches_enumeration_and_sums_to_one():
    rng = np.random.default_rng(7)
    alpha, people, possible = rng.gamma(2, 1, (2, 3, 3)) + 0.1, np.array([1, 1, 2]), compositions(4, 3)
    exact = np.zeros((2, len(possible)))
    for table in compositions(4, 9):
        cells = np.reshape(table, (3, 3))
        rows = [
            stats.dirichlet_multinomial.pmf(row, alpha[:, r], row.sum())
            for r, row in enumerate(cells)
            if row.any()
        ]
        chance = stats.multinomial.pmf(cells.sum(axis=1), 4, people / 4) * np.prod(rows, axis=0)
        exact[:, possible.index(tuple(cells.sum(axis=0)))] += chance
    data = ei.Margins([people] * len(possible), possible, groups="abc", outcomes="xyz")
    found = declaration_of(ei.models.rosen(data)).family.log_likelihood({"alpha": alpha}, rng)
    np.testing.assert_allclose(found, np.log(exact), atol=0.05)
    np.testing.assert_allclose(np.exp(found).sum(axis=1), 1, atol=0.015)


def test_log_likelihood_of_a_large_unit_matches_quadrature():
    data = ei.Margins([[700, 300]], [[420, 580]], groups="ab", outcomes="xy")
    alpha, grid = np.array([[[3.0, 9.0], [8.0, 0.7]]]), (np.arange(1500) + 0.5) / 1500
    first, second = stats.beta.ppf(grid, 3, 9), stats.beta.ppf(grid, 8, 0.7)
    exact = stats.binom.pmf(420, 1000, 0.7 * first[:, None] + 0.3 * second).mean()
    found = declaration_of(ei.models.rosen(data)).family.log_likelihood(
        {"alpha": alpha}, np.random.default_rng(8)
    )
    assert found.item() == pytest.approx(np.log(exact), abs=0.02)


def test_binomial_beta_has_exponential_priors_and_needs_two_by_two():
    family = declaration_of(ei.models.binomial_beta(ei.simulate(5, random_seed=1).data)).family
    assert (family.priors["shape"], family.priors["rate"]) == (1, 0.5)
    with pytest.raises(ei.InputError, match="two groups and two outcomes"):
        ei.models.binomial_beta(ei.simulate(5, 3, random_seed=1).data)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"shap": 1}, "Did you mean 'shape'"),
        ({"rate": -1}, "positive"),
        ({"kind": "flat"}, "mean_concentration"),
    ],
)
def test_bad_priors(priors, message):
    with pytest.raises(ei.InputError, match=message):
        ei.models.rosen(ei.simulate(5, random_seed=1).data, priors)
