import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import ei_bayes as ei
from benchmarks.loo import score
from ei_bayes.models.family import BUILT_IN, declaration_of
from ei_bayes.results.draws import family_of, stacked

# High Pareto k values are asserted on where they matter. The second warning is from ArviZ's own code.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Estimated shape parameter", "ignore:DataTree.ds is deprecated"
)

QUIET = {"random_seed": 1, "progressbar": False}
DATA = ei.simulate(60, rates=[[0.8, 0.2], [0.3, 0.7]], regions=3, random_seed=0).data


@pytest.fixture(scope="module")
def originals():
    return {name: ei.fit(DATA, name, **QUIET) for name in ("king", "softmax")}


@pytest.fixture
def fits(originals):
    yield {name: fit.copy() for name, fit in originals.items()}
    plt.close("all")


def test_the_log_likelihood_is_added_in_place_for_the_draws_it_names(fits):
    fit = fits["king"]
    ei.compute_log_likelihood(fit, draws=100)
    values = fit["log_likelihood"]["outcome_counts"]
    assert values.sizes == {"chain": 4, "draw": 100, "unit": 60}
    one = stacked(fit["posterior"].to_dataset().sel(chain=[2], draw=[values["draw"].values[7]]))
    assert values[2, 7].values == pytest.approx(
        family_of(fit).log_likelihood(one, np.random.default_rng(0))[0]
    )


def test_psis_agrees_with_refitting_without_the_unit(fits):
    loo = az.loo(ei.compute_log_likelihood(fits["king"]), pointwise=True)
    worst = int(loo.elpd_i.values.argmin())
    refit = ei.fit(DATA.select(np.arange(60) != worst), "king", **QUIET)
    values = family_of(refit, DATA).log_likelihood(
        stacked(refit["posterior"].to_dataset()), np.random.default_rng(0)
    )
    assert loo.elpd_i.values[worst] == pytest.approx(
        special.logsumexp(values[:, worst], b=1 / len(values)), abs=0.3
    )


def test_compare_prefers_the_model_that_lets_units_differ(fits, tmp_path):
    ei.save(fits["king"], tmp_path / "king.nc")
    table = ei.compare({"softmax": fits["softmax"], "king": ei.load(tmp_path / "king.nc")})
    assert list(table.index) == ["king", "softmax"]
    assert table.loc["softmax", "elpd_diff"] < -3 * table.loc["softmax", "dse"]
    assert table.loc["king", "high_pareto_k"] <= 0.02
    assert "log_likelihood" in fits["softmax"].children
    assert list(
        az.compare({name: ei.compute_log_likelihood(fit) for name, fit in fits.items()}).index
    ) == list(table.index)


def test_compare_refuses_other_data(fits):
    other = ei.fit(DATA.select(DATA.units[1:]), "king", **QUIET)
    with pytest.raises(ei.InputError, match="different data"):
        ei.compare({"all": fits["king"], "fewer": other})
    with pytest.raises(ei.InputError, match="two or more"):
        ei.compare([fits["king"], other])


def test_a_model_with_additions_is_refused(fits):
    with ei.models.king(DATA) as model:
        pm.Potential("belief", -(model["scale"] ** 2).sum())
    with pytest.raises(ei.InputError, match="added"):
        ei.sample_prior_predictive(model)
    ei.layout.write_record(fits["king"], ei.record_of(fits["king"]) | {"modified": True})
    with pytest.raises(ei.InputError, match="allow_modified"):
        ei.compute_log_likelihood(fits["king"])
    assert "log_likelihood" in ei.compute_log_likelihood(fits["king"], allow_modified=True).children


@pytest.mark.parametrize(("name", "fits_well"), [("king", True), ("softmax", False)])
def test_loo_pit_tells_a_calibrated_model_from_an_overconfident_one(fits, name, fits_well):
    fit = ei.compute_log_likelihood(ei.sample_posterior_predictive(fits[name], draws=250))
    assert (fit["posterior_predictive"]["outcome_counts"].sum("outcome") == DATA.totals).all()
    pit = az.loo_pit(fit.sel(outcome="outcome_1"))["outcome_counts"].values
    assert ((abs(pit - 0.5) > 0.45).mean() < 0.25) == fits_well


def test_arviz_draws_the_checks(fits):
    fit = ei.compute_log_likelihood(ei.sample_posterior_predictive(fits["king"], draws=100))
    prior = ei.sample_prior_predictive(ei.models.king(DATA), 50, random_seed=0)
    for plot in (
        az.plot_ppc_dist(fit, kind="ecdf", num_samples=5),
        az.plot_ppc_dist(prior, group="prior_predictive", kind="ecdf", num_samples=5),
        az.plot_loo_pit(fit.sel(outcome="outcome_1")),
    ):
        assert any(ax.lines for ax in plot.viz["figure"].item().axes)


def test_new_units_are_matched_by_label(fits):
    frame = pd.DataFrame({"group_2": [0, 1000], "group_1": [500, 0], "region": "region_2"}, index=["p", "q"])
    counts = ei.sample_posterior_predictive(fits["king"], frame)["posterior_predictive"]["outcome_counts"]
    # A new unit is like the average unit, whatever the units' sizes.
    expected = fits["king"]["unit_posterior"]["unit_rate_mean"].mean("unit").values[:, 0] * [500, 1000]
    assert counts.sel(outcome="outcome_1").mean(("chain", "draw")).values == pytest.approx(expected, rel=0.03)
    assert "posterior_predictive" not in fits["king"].children

    held_out = DATA.select(DATA.units[:9])
    flipped = held_out.replace(outcome_counts=held_out.outcome_counts[:, ::-1], outcomes=DATA.outcomes[::-1])
    first, second = (
        ei.sample_posterior_predictive(fits["king"], each, draws=5) for each in (held_out, flipped)
    )
    assert first.identical(second)
    assert (first["observed_data"]["outcome_counts"].values == held_out.outcome_counts).all()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"group_1": [5], "region": "region_1"}, "group_2"),
        ({"group_1": [5], "group_2": [5]}, "region"),
        ({"group_1": [5], "group_2": [5], "region": "region_9"}, "region_9"),
        ({"group_1": [0], "group_2": [0], "region": "region_1"}, "no people"),
        ({"group_1": ["few"], "group_2": [5], "region": "region_1"}, "group_1"),
    ],
)
def test_mistakes_in_new_units_are_named(fits, columns, message):
    with pytest.raises(ei.InputError, match=message):
        ei.predict(fits["king"], pd.DataFrame(columns))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_model_has_prior_predictive_draws(name):
    data = ei.simulate_softmax(8, 2, 2, covariates=1, size=50, random_seed=0).data
    prior = ei.sample_prior_predictive(getattr(ei.models, name)(data), 40, random_seed=0)
    assert (prior["prior_predictive"]["outcome_counts"].sum("outcome") == data.totals).all()
    assert prior["prior"]["rate"].sum("outcome").values == pytest.approx(1)
    assert prior["prior"]["rate"].std("draw").min() > 0.05


def test_predictions_do_not_depend_on_how_units_are_batched(fits, monkeypatch):
    whole = ei.predict(fits["softmax"], DATA, draws=5)
    monkeypatch.setattr("ei_bayes.results.predictive._VALUES_AT_ONCE", 2000)
    pd.testing.assert_frame_equal(ei.predict(fits["softmax"], DATA, draws=5), whole)


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_model_predicts_rates_at_new_covariates(name):
    election = ei.simulate_softmax(80, 2, 2, covariates=1, effect=0.4, size=300, random_seed=0)
    data = election.data.replace(region=["north", "south"] * 40)
    rows = np.argsort(data.covariates["v1"].to_numpy())[[8, 72]]
    new = data.covariates.iloc[rows].assign(region="south")
    predicted = ei.predict(ei.fit(data, name, **QUIET), new, draws=100)["mean"].to_numpy().reshape(2, 2, 2)
    truth = election.probabilities[rows]
    assert (predicted[1] - predicted[0]).mean(axis=0) == pytest.approx(
        (truth[1] - truth[0]).mean(axis=0), rel=0.4
    )


@pytest.mark.slow
@pytest.mark.parametrize("truth", BUILT_IN)
def test_loo_ranks_the_true_model_first(truth):
    """The true parameters are a posterior draw on simulated margins, so that they are realistic."""
    rng = np.random.default_rng(0)
    seed_data = ei.simulate(150, rates=[[0.85, 0.15], [0.3, 0.7]], concentration=8, random_seed=0).data
    draw = {
        name: values[0] for name, values in stacked(ei.fit(seed_data, truth, **QUIET)["posterior"]).items()
    }
    family = declaration_of(getattr(ei.models, truth)(seed_data)).family
    data = seed_data.replace(outcome_counts=family.new_counts(draw, rng))
    table = ei.compare({name: ei.fit(data, name, **QUIET) for name in BUILT_IN})
    print(table[["elpd_diff", "dse", "high_pareto_k"]])
    assert -table.loc[truth, "elpd_diff"] <= 2 * table.loc[truth, "dse"]


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_pareto_k_on_caddo(data_dir, name):
    assert score("Caddo", name)[0] <= 0.02
