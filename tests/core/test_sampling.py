import _thread
import signal
import threading

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import ei_bayes as ei
from ei_bayes.sampling import compiling, nuts
from ei_bayes.sampling.engine import Run
from ei_bayes.sampling.rosen import RosenChain
from ei_bayes.sampling.tally import Tally

QUIET = {"random_seed": 1, "progressbar": False}
# The same shape as in the comparison of Rosen's sampler with NUTS, so that one compilation serves both.
DATA = ei.simulate(8, 2, 3, size=25, regions=2, random_seed=1).data
short = pytest.mark.filterwarnings("ignore::ei_bayes.ConvergenceWarning")


@pytest.fixture(scope="module")
def fitted():
    return ei.fit(DATA, "rosen", **QUIET)


def test_rates_weight_units_by_the_groups_count(fitted):
    units = fitted["unit_posterior"]["unit_rate"]
    people = fitted["constant_data"]["group_counts"]
    posterior = fitted["posterior"].to_dataset().sel(draw=units["draw"])
    xr.testing.assert_allclose(
        posterior["rate"], (units * people).sum("unit") / people.sum("unit"), atol=1e-6
    )
    inside = people.where(fitted["constant_data"]["unit_region"] == "region_2", 0)
    np.testing.assert_allclose(
        posterior["region_rate"].sel(region="region_2"),
        (units * inside).sum("unit") / inside.sum("unit"),
        atol=1e-6,
    )


def test_summary_agrees_with_arviz(fitted):
    ours = ei.summary(fitted, ci_prob=0.9)
    theirs = az.summary(fitted, var_names=["rate"], ci_prob=0.9, ci_kind="eti", round_to="none")
    for mine, other in [
        ("mean", "mean"),
        ("lower", "eti90_lb"),
        ("ess_bulk", "ess_bulk"),
        ("r_hat", "r_hat"),
    ]:
        np.testing.assert_allclose(ours[mine], theirs[other].astype(float))
    assert ours["converged"].all() and ours["r_hat"].max() <= 1.01 and ours["ess_bulk"].min() >= 400
    for by in ("region", "unit"):
        table = ei.summary(fitted, by=by)
        assert table.index.names == [by, "group", "outcome"]
        np.testing.assert_array_equal(table["bound_upper"], ei.bounds(DATA, by)["upper"])


def test_unit_summaries_use_every_draw_in_bounded_memory():
    rates = np.random.default_rng(0).dirichlet(np.ones(3), (2, 1300, 8, 2))
    tally = Tally(DATA, 2)
    for chain, draw in np.ndindex(2, 1300):
        tally.add(chain, {"unit_rate": rates[chain, draw]})
    mean, sd, kept, positions = tally.units.finish(2, 1300)
    present = DATA.group_counts > 0
    np.testing.assert_allclose(mean[present], rates.mean(axis=(0, 1))[present])
    np.testing.assert_allclose(sd[present], rates.std(axis=(0, 1), ddof=1)[present])
    assert 250 < len(positions) <= 500 and positions[-1] > 1290
    np.testing.assert_allclose(kept[:, :, present], rates[:, positions][:, :, present], rtol=1e-6)


@short
@pytest.mark.parametrize("sampler", ["own", "nuts"])
def test_the_seed_fixes_the_draws_whatever_the_cores(sampler):
    def draws(cores, seed, count=30):
        settings = {"draws": count, "tune": 30, "cores": cores, "random_seed": seed, "progressbar": False}
        return ei.fit(DATA, "rosen", sampler=sampler, **settings)["posterior"]["rate"].values

    first = draws(1, 5)
    assert first.shape == (4, 30, 2, 3)
    np.testing.assert_array_equal(first, draws(2, 5))
    np.testing.assert_array_equal(first, draws(2, 5, count=45)[:, :30])  # extending a run relies on this
    assert not np.array_equal(first, draws(2, 6))


@short
def test_an_unseeded_fit_records_a_seed_that_repeats_it():
    first = ei.fit(DATA, "rosen", draws=10, tune=5, progressbar=False)
    again = ei.fit(
        DATA, "rosen", draws=10, tune=5, progressbar=False, random_seed=ei.record_of(first)["random_seed"]
    )
    xr.testing.assert_identical(first["posterior"], again["posterior"])


def test_sampling_goes_on_until_converged_and_warns_at_the_budget(monkeypatch):
    monkeypatch.setattr("ei_bayes.sampling.fitting.FIRST_DRAWS", 20)
    record = ei.record_of(ei.fit(DATA, "rosen", **QUIET))
    assert record["convergence"]["converged"] and record["draws"] > 20
    with pytest.warns(ei.ConvergenceWarning, match="Raise max_draws"):
        fit = ei.fit(DATA, "rosen", max_draws=40, **QUIET)
    assert fit["posterior"].sizes["draw"] == 40
    assert not ei.summary(fit)["converged"].any()


@short
def test_an_interrupt_keeps_the_draws_so_far(monkeypatch, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    advance, main_has_it = RosenChain.advance, threading.Lock()

    def interrupting(chain):
        if chain.done == 130 and main_has_it.acquire(blocking=False):
            _thread.interrupt_main()
        return advance(chain)

    monkeypatch.setattr(RosenChain, "advance", interrupting)
    fit = ei.fit(DATA, "rosen", draws=100_000, **QUIET)
    assert ei.record_of(fit)["interrupted"]
    assert fit["posterior"].sizes["chain"] == 4 and 30 <= fit["posterior"].sizes["draw"] < 100_000
    assert np.isfinite(ei.summary(fit)["mean"]).all()


@short
@pytest.mark.parametrize("in_memory", [True, False])
def test_an_interrupt_keeps_the_nuts_draws_so_far(monkeypatch, in_memory):
    advance_bar = Run.advance_bar

    def interrupting(run, count):
        if count > 500 and run.tally.draws == 0:
            raise KeyboardInterrupt
        advance_bar(run, count)

    monkeypatch.setattr(Run, "advance_bar", interrupting)
    monkeypatch.setattr(nuts, "_BYTES_IN_MEMORY", 2**40 * in_memory)
    fit = ei.fit(DATA, "rosen", sampler="nuts", draws=30_000, tune=50, cores=1, **QUIET)
    assert ei.record_of(fit)["interrupted"]
    assert 0 < fit["posterior"].sizes["draw"] < 30_000
    assert np.isfinite(fit["posterior"]["alpha"]).all() and (fit["posterior"]["alpha"] > 0).all()


@short
def test_compiled_code_is_reused_for_new_data_and_gives_that_datas_draws(monkeypatch):
    other = ei.simulate(8, 2, 3, size=25, random_seed=2).data
    settings = {"sampler": "nuts", "draws": 300, **QUIET}
    ei.fit(DATA, "rosen", **settings)
    monkeypatch.setattr(compiling.nutpie, "compile_pymc_model", lambda model: pytest.fail("compiled again"))
    reused = ei.fit(other, "rosen", **settings)
    own = ei.summary(ei.fit(other, "rosen", **QUIET))
    assert (abs(ei.summary(reused)["mean"] - own["mean"]) < 0.5 * own["sd"]).all()
    monkeypatch.setattr(nuts, "_BYTES_IN_MEMORY", 0)
    xr.testing.assert_identical(reused["posterior"], ei.fit(other, "rosen", **settings)["posterior"])
    with pytest.raises(pytest.fail.Exception, match="compiled again"):
        ei.fit(other, "rosen", priors={"shape": 3}, **settings)


def with_potential():
    with ei.models.rosen(DATA) as model:
        pm.Potential("belief", -0.5 * ((model["rate"][0, 0] - 0.9) / 0.005) ** 2)
    return model


@short
def test_an_addition_to_the_density_is_obeyed_or_refused(fitted):
    assert fitted["posterior"]["rate"][..., 0, 0].mean() < 0.8
    fit = ei.sample(with_potential(), draws=100, **QUIET)
    assert ei.record_of(fit)["sampler"] == "nuts" and ei.record_of(fit)["modified"]
    assert fit["posterior"]["rate"][..., 0, 0].mean() == pytest.approx(0.9, abs=0.03)
    with pytest.raises(ei.InputError, match="would ignore"):
        ei.sample(with_potential(), sampler="own", **QUIET)
    with pytest.raises(ei.InputError, match="would ignore"):
        ei.KernelStep(model=with_potential())


@short
def test_an_added_deterministic_is_computed_by_the_fast_sampler():
    with ei.models.rosen(DATA) as model:
        pm.Deterministic("gap", model["rate"][0] - model["rate"][1], dims="outcome")
    fit = ei.sample(model, draws=20, **QUIET)
    rate = fit["posterior"]["rate"].values
    assert ei.record_of(fit)["sampler"] == "gibbs"
    np.testing.assert_allclose(fit["posterior"]["gap"], rate[:, :, 0] - rate[:, :, 1], atol=1e-12)


def test_swapped_data_is_refused():
    model = ei.models.rosen(DATA)
    pm.set_data({"observed_counts": DATA.outcome_counts[:, ::-1]}, model=model)
    with pytest.raises(ei.InputError, match="observed_counts"):
        ei.sample(model, **QUIET)


@pytest.mark.parametrize("cores", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_step_works_in_pm_sample(fitted, cores):
    with ei.models.rosen(DATA):
        trace = pm.sample(
            1000, tune=100, chains=2, cores=cores, step=ei.KernelStep(), random_seed=1, quiet=True
        )
    table = ei.summary(fitted)
    gap = trace["posterior"]["rate"].mean(("chain", "draw")).values.ravel() - table["mean"]
    assert (abs(gap) < 4 * table["sd"] * np.sqrt(2 / 400)).all()


def test_a_model_without_margins_can_be_sampled_and_saved(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[1.0, 2.0, 3.0])
    ei.save(ei.sample(model, **QUIET), tmp_path / "fit.nc")
    fit = ei.load(tmp_path / "fit.nc")
    assert fit["posterior"]["mu"].mean() == pytest.approx(1.5, abs=4 * 0.5 / 20)
    np.testing.assert_array_equal(fit["observed_data"]["y"], [1, 2, 3])
    with pytest.raises(ei.InputError, match="no margins"):
        ei.summary(fit)


def mixture():
    with pm.Model() as model:
        pm.Normal("x", pm.Bernoulli("side", 0.5), 1)
    return model


@short
def test_nuts_options_reach_the_sampler_of_a_model_with_integer_latents():
    options = {"target_accept": 0.995, "maxdepth": 2}
    fit = ei.sample(mixture(), draws=200, chains=1, nuts=options, **QUIET)
    assert ei.record_of(fit)["sampler"] == "compound"
    assert fit["sample_stats"]["tree_depth"].max() == 2
    assert fit["sample_stats"]["acceptance_rate"].mean() > 0.97


def test_nuts_options_that_a_sampler_lacks_are_refused():
    with pytest.raises(ei.InputError, match="integer latents: 'adaptation'"):
        ei.sample(mixture(), nuts={"adaptation": "low_rank"}, **QUIET)
    with pytest.raises(ei.InputError, match="target_acept"):
        ei.fit(DATA, "rosen", nuts={"target_acept": 0.9}, **QUIET)


def test_divergences_are_not_blamed_on_too_few_draws():
    with pytest.warns(ei.ConvergenceWarning, match="smaller steps"):
        ei.fit(DATA, "rosen", draws=50, tune=50, nuts={"max_energy_error": 1e-4}, **QUIET)


@short
def test_progress_is_one_bar_that_says_it_is_compiling(capsys):
    ei.fit(DATA, "rosen", draws=10, tune=5, random_seed=1)
    shown = capsys.readouterr().err
    assert "Compiling" in shown and "60/60" in shown and shown.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "rozen"}, "Did you mean 'rosen'"),
        ({"model": "rosen", "drawz": 5}, "Did you mean 'draws'"),
        ({"model": "rosen", "draws": 0}, "draws must be"),
        ({"model": "rosen", "chains": None}, "chains must be"),
        ({"model": None}, "Unknown model"),
        ({"model": "rosen", "priors": 3}, "priors must be a dict"),
        ({"priors": [("weight", 1)]}, "priors must be a dict"),
        ({"model": "rosen", "random_seed": -1}, "random_seed must be"),
        ({"model": "rosen", "sampler": "hmc"}, "Unknown sampler"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ei.InputError, match=message):
        ei.fit(DATA, progressbar=False, **arguments)
