import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ei_bayes as ei
from ei_bayes.models.family import declaration_of
from ei_bayes.models.softmax_kernels import arrays_of, softmax_logp
from ei_bayes.models.softmax_tables import nearest_tables, rates_given_margins

QUIET = {"random_seed": 1, "progressbar": False}


def test_the_kernel_matches_the_formula_and_its_gradient():
    rng, data = np.random.default_rng(0), ei.simulate(300, 3, 4, random_seed=0).data  # more than one block
    design, coefficients = rng.normal(size=(300, 2)), rng.normal(size=(3, 4, 3))

    def formula(coefficients):
        p = special.softmax(np.einsum("got,ut->ugo", coefficients, np.c_[np.ones(300), design]), axis=2)
        return (data.outcome_counts * np.log(np.einsum("ug,ugo->uo", data.group_counts, p))).sum()

    logp, gradient = softmax_logp(coefficients, *arrays_of(data, design))
    step = 1e-5 * rng.normal(size=coefficients.shape)
    assert logp == pytest.approx(formula(coefficients), rel=1e-12)
    difference = formula(coefficients + step) - formula(coefficients - step)
    assert (gradient * step).sum() == pytest.approx(difference / 2, rel=1e-6)


def test_the_log_likelihood_matches_enumeration_and_sums_to_one():
    counts = [c for c in itertools.product(range(5), repeat=3) if sum(c) == 4]
    data = ei.Margins([[1, 3]] * len(counts), counts, groups="ab", outcomes="xyz")
    p = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    family = declaration_of(ei.models.softmax(data)).family
    probability = np.exp(family.log_likelihood({"intercept": np.log(p)[None]}, np.random.default_rng(0))[0])
    exact = np.zeros(len(counts))
    for choices in itertools.product(range(3), repeat=4):
        exact[counts.index(tuple(np.bincount(choices, minlength=3)))] += ([0.25, 0.75] @ p)[
            list(choices)
        ].prod()
    assert probability == pytest.approx(exact)
    assert probability.sum() == pytest.approx(1)


def drawn_tables(people, votes, p, count=20_000):
    data = ei.Margins(
        [people] * count, [votes] * count, groups=range(len(people)), outcomes=range(len(votes))
    )
    return np.rint(rates_given_margins(data, np.array(p), np.random.default_rng(0)) * np.c_[list(people)])


@pytest.mark.parametrize(("people", "votes"), [((5, 9), (6, 8)), ((400, 900), (700, 600))])
def test_two_by_two_tables_are_exact(people, votes):
    corner = drawn_tables(people, votes, [[0.8, 0.2], [0.4, 0.6]])[:, 0, 0]
    exact, values = stats.nchypergeom_fisher(sum(people), people[0], votes[0], 6), np.unique(corner)
    assert abs((corner[:, None] <= values).mean(axis=0) - exact.cdf(values)).max() < 2 / np.sqrt(len(corner))


def test_larger_tables_have_the_moments_of_the_enumerated_distribution():
    people, votes = np.array([20, 14, 6]), np.array([16, 15, 9])
    p = np.array([[0.2, 0.6, 0.2], [0.7, 0.1, 0.2], [0.3, 0.2, 0.5]])
    tables = np.array(list(itertools.product(range(17), repeat=4))).reshape(-1, 2, 2)
    tables = np.concatenate([tables, (people[:2] - tables.sum(axis=2))[:, :, None]], axis=2)
    tables = np.concatenate([tables, (votes - tables.sum(axis=1))[:, None]], axis=1)
    tables = tables[(tables >= 0).all(axis=(1, 2))]
    weights = special.softmax((tables * np.log(p) - special.gammaln(tables + 1)).sum(axis=(1, 2)))
    mean = np.tensordot(weights, tables, 1)
    sd, drawn = np.sqrt(np.tensordot(weights, (tables - mean) ** 2, 1)), drawn_tables(people, votes, p)
    assert (abs(drawn.mean(axis=0) - mean) < 0.05 * sd).all()
    assert drawn.std(axis=0) == pytest.approx(sd, rel=0.05)


@given(st.integers(2, 6), st.integers(2, 6), st.sampled_from([3, 40, 10**6]), st.integers(0, 999))
def test_tables_keep_both_margins(groups, outcomes, size, seed):
    data = ei.simulate(60, groups, outcomes, size=size, random_seed=seed).data
    rng = np.random.default_rng(seed)
    p = special.softmax(rng.normal(0, 4, data.shape), axis=2)
    drawn = rates_given_margins(data, p, rng) * data.group_counts[:, :, None]
    nearest = nearest_tables(p.transpose(1, 2, 0).copy(), *arrays_of(data, np.zeros((60, 0)))[1:])
    for cells in (drawn, nearest):
        assert cells.min() >= 0
        assert np.allclose(cells.sum(axis=1), data.outcome_counts, rtol=0, atol=1e-6)
        assert np.allclose(cells.sum(axis=2), data.group_counts, rtol=0, atol=1e-6)


@pytest.mark.parametrize("group_slopes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_nuts_recovers_a_simulated_election(group_slopes):
    election = ei.simulate_softmax(80, group_slopes=group_slopes, random_seed=2)
    fit = ei.fit(election.data, "softmax", group_slopes=group_slopes, **QUIET)
    table = ei.summary(fit)
    assert (abs(table["mean"] - election.truth()) < 4 * table["sd"]).all()
    people = election.data.group_counts[:, :, None]
    expected = (people * election.probabilities).sum(axis=0) / people.sum(axis=0)
    assert fit["posterior"]["expected_rate"].mean(("chain", "draw")).values == pytest.approx(
        expected, abs=0.01
    )
    predicted = ei.predict(fit, election.data.covariates, draws=50)["mean"]
    assert abs(predicted - election.probabilities.ravel()).mean() < 0.005


def test_districts_share_their_covariates():
    election = ei.simulate_softmax(30, covariates=3, districts=5, random_seed=0)
    frame = election.data.to_frame()
    assert (frame.groupby("region")[["v1", "v2", "v3"]].nunique() == 1).all(axis=None)
    assert frame["v1"].nunique() == 5
    assert (election.cells.sum(axis=1) == election.data.outcome_counts).all()
    with pytest.raises(ei.InputError, match="districts"):
        ei.simulate_softmax(4, districts=5)


def test_a_word_is_not_taken_for_true():
    with pytest.raises(ei.InputError, match="True or False"):
        ei.models.softmax(ei.simulate(5, random_seed=0).data, group_slopes="no")
