import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import ei_bayes as ei
from benchmarks.classic_cases import corona, two_by_two
from benchmarks.king import R_VALUES, rates_at_mode
from ei_bayes.models.family import declaration_of
from ei_bayes.models.king_priors import Centred, Location, correlation_from, partial_shapes

QUIET = {"random_seed": 1, "progressbar": False}
RATES = [[0.8, 0.2], [0.3, 0.7]]


def cells_of(fit):
    people = ei.margins_of(fit).group_counts[:, :, None]
    return np.nan_to_num(fit["unit_posterior"]["unit_rate"].values) * people


def test_two_groups_with_one_group_and_unanimous_units():
    election = ei.simulate(80, rates=RATES, random_seed=0)
    people = np.vstack([election.data.group_counts, [[9, 0], [0, 12], [2, 1], [1, 2], [3, 0]]])
    votes = np.vstack([election.data.outcome_counts, [[7, 2], [4, 8], [3, 0], [1, 2], [3, 0]]])
    data = ei.Margins(people, votes, groups=election.data.groups, outcomes=election.data.outcomes)
    fit = ei.fit(data, "king", **QUIET)
    table = ei.summary(fit)
    assert (abs(table["mean"] - election.truth()) < 4 * table["sd"]).all()
    assert np.allclose(cells_of(fit).sum(axis=3), votes, atol=1e-3)
    assert fit["unit_posterior"]["unit_rate_mean"].values[-3, :, 0] == pytest.approx(1)


def test_a_group_that_never_chooses_an_outcome():
    """King's density is unbounded here, as the scale of that group goes to zero."""
    data = ei.simulate(60, rates=[[0, 1], [0.5, 0.5]], segregation=0.8, size=60, random_seed=1).data
    assert (data.outcome_counts[:, 0] == 0).sum() > 10
    assert ei.summary(ei.fit(data, "king", **QUIET))["upper"].iloc[0] < 0.03


def test_three_groups_and_three_outcomes():
    election = ei.simulate(40, 3, 3, rates=0.2 + 0.4 * np.eye(3), segregation=0.5, random_seed=0)
    fit = ei.fit(election.data, "king", **QUIET)
    table, record = ei.summary(fit), ei.record_of(fit)
    assert record["sampler"] == "hmc"
    assert record["options"]["outcomes_against_rest"]
    assert (abs(table["mean"] - election.truth()) < 4 * table["sd"]).all()
    assert np.allclose(cells_of(fit).sum(axis=3), election.data.outcome_counts, atol=1e-3)
    with pytest.raises(ei.InputError, match="separate comparisons"):
        ei.compute_log_likelihood(fit)


def test_iterative_ei_puts_each_cell_in_its_own_comparison():
    data = ei.simulate(5, "abc", "xyz", random_seed=0).data
    family = declaration_of(ei.models.king(data, iterative=True)).family
    assert len(family.notes) == 2
    rates = np.random.default_rng(0).random((9, 5, 2))
    which = family.comparisons.index("z among b")
    assert (family.people[which] == np.c_[data.group_counts[:, 1], data.group_counts[:, [0, 2]].sum(1)]).all()
    assert (family.votes[which] == data.outcome_counts[:, 2]).all()
    assert (family.table(rates)[:, 1, 2] == rates[which, :, 0]).all()


@pytest.mark.slow
def test_iterative_ei_equals_separate_fits():
    data = ei.simulate(60, "abc", "xy", random_seed=0).data
    together = ei.summary(ei.fit(data, "king", iterative=True, **QUIET)).loc["b"]
    people = np.column_stack([data.group_counts[:, 1], data.totals - data.group_counts[:, 1]])
    alone = ei.summary(ei.fit(data.replace(group_counts=people, groups=["b", "rest"]), "king", **QUIET)).loc[
        "b"
    ]
    assert (abs(together["mean"] - alone["mean"]) < 4 * alone["sd"] * np.sqrt(2 / 400)).all()


@pytest.mark.slow
@pytest.mark.parametrize("groups", [2, 3])
def test_covariates_shift_the_means(groups):
    rng = np.random.default_rng(0)
    data, z = ei.simulate(150, groups, 2, random_seed=0).data, rng.normal(size=150)
    slope = np.array([0.08, -0.04, 0.0])[:groups]
    rates = np.clip(0.5 + z[:, None] * slope + rng.normal(0, 0.04, (150, groups)), 0, 1)
    votes = np.rint((rates * data.group_counts).sum(axis=1))
    data = data.replace(outcome_counts=np.c_[votes, data.totals - votes], covariates=pd.DataFrame({"z": z}))
    fit = ei.fit(data, "king", **QUIET)
    predicted = ei.predict(fit, pd.DataFrame({"z": [2.0]}))["mean"].to_numpy()[::2]
    assert predicted == pytest.approx(0.5 + 2 * slope, abs=0.03)


def test_the_location_prior_is_normalised_and_drawn_from():
    grid = np.linspace(-6, 7, 13_001)
    prior = Location.dist(0.5, np.eye(1))
    density = np.exp(pm.logp(prior, grid[:, None]).eval(mode="FAST_COMPILE"))
    assert density.sum() * 1e-3 == pytest.approx(1, abs=1e-6)
    assert density[8000] / density[6500] == pytest.approx(np.exp(-1))
    draws = pm.draw(Location.dist(0.5, np.eye(1), size=5000), random_seed=0, mode="FAST_COMPILE")
    assert stats.kstest(draws.ravel(), lambda x: np.interp(x, grid, density.cumsum() * 1e-3)).pvalue > 1e-3


def test_the_centred_transform_inverts_and_has_its_jacobian():
    covariance, transform = pt.constant([[[0.09, 0.02], [0.02, 0.04]]]), Centred()

    def apply(method, value):
        return method(pt.constant(value), covariance).eval(mode="FAST_COMPILE")

    value = np.array([[-2.5, 0.7]])
    assert apply(transform.forward, apply(transform.backward, value)) == pytest.approx(value)
    columns = [
        apply(transform.backward, value + h) - apply(transform.backward, value - h) for h in 1e-5 * np.eye(2)
    ]
    assert apply(transform.log_jac_det, value) == pytest.approx(
        np.log(np.linalg.det(np.vstack(columns) / 2e-5))
    )


def test_the_prior_on_correlations_treats_all_pairs_alike():
    shapes = partial_shapes(4, 0.5)
    partial = 2 * np.random.default_rng(0).beta(shapes, shapes, (20_000, 6)) - 1
    correlation = correlation_from(pt.constant(partial), 4).eval(mode="FAST_COMPILE")
    assert np.arctanh(partial[:, -1]).std() == pytest.approx(0.5, rel=0.03)
    assert correlation[:, *np.tril_indices(4, -1)].var(axis=0) == pytest.approx(
        1 / (2 * shapes[0] + 1), rel=0.05
    )


def test_mistakes_are_named():
    data = ei.simulate(5, random_seed=0).data
    with pytest.raises(ei.InputError, match="scale_sd"):
        ei.models.king(data, priors={"sigma": 1})
    with pytest.raises(ei.InputError, match="True or False"):
        ei.models.king(data, iterative="no")


@pytest.mark.parametrize("name", R_VALUES)
def test_the_mode_gives_the_values_of_r(data_dir, name):
    values, errors = R_VALUES[name]
    assert (abs(rates_at_mode(two_by_two(name)) - values) < np.maximum(errors, 0.003)).all()


def test_the_posterior_gives_the_values_of_r_on_large_data(data_dir):
    table = ei.summary(ei.fit(two_by_two("louisiana_turnout"), "king", **QUIET))
    assert table["mean"].to_numpy()[::2] == pytest.approx(R_VALUES["louisiana_turnout"][0], abs=0.003)


@pytest.mark.slow
def test_corona(data_dir):
    table = ei.summary(ei.fit(corona(), "king", **QUIET))
    assert table["mean"].between(table["bound_lower"], table["bound_upper"]).all()
    assert table.loc["latino", "mean"].idxmax() == "pct_montanez"
