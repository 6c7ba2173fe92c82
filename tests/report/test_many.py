import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
import xarray as xr

import ei_bayes as ei
from ei_bayes.data.margins import Adjustment
from ei_bayes.layout import write_record
from ei_bayes.study import jobs
from tests.report.handmade import fake_job

many = partial(ei.fit_many, progressbar=False, random_seed=1)


def contests(*names):
    return {name: ei.simulate(12, random_seed=seed).data for seed, name in enumerate(names)}


def test_a_failure_stops_nothing(no_sampler):
    with pytest.warns(UserWarning, match="'raises' failed. RuntimeError: the sampler broke"):
        fits = many(contests("b", "raises", "a"), cores=1)
    assert list(fits) == ["b", "a"]
    assert list(ei.summary(fits).index.unique("contest")) == ["b", "a"]
    with pytest.raises(KeyError, match="the sampler broke"):
        fits["raises"]


def test_a_process_that_dies_fails_only_its_contest(no_sampler):
    with pytest.warns(UserWarning, match="'dies' failed"):
        fits = many(contests("dies", "a"), cores=2)
    assert (list(fits), list(fits.failed)) == (["a"], ["dies"])


def test_unconverged_contests_are_named(no_sampler):
    with ThreadPoolExecutor(2) as pool, pytest.warns(ei.ConvergenceWarning, match="converged: 'short'\\."):
        many(contests("a", "short"), executor=pool)


def test_only_what_changed_is_fitted_again(no_sampler, tmp_path):
    run = partial(many, out=tmp_path, cores=1)
    data = contests("a", "A", "../a")
    assert run(data).reused == []
    assert len(list(tmp_path.glob("*.nc"))) == 3
    data |= {"A": data["A"].select(["1", "2", "3"]), "new": data["a"]}
    assert run(data).reused == ["a", "../a"]
    (tmp_path / f"{jobs.file_name('a')}.nc").write_bytes(b"cut short")
    assert run(data).reused == ["A", "../a", "new"]
    for change in ({"random_seed": 2}, {"model": "king"}, {"draws": 10}, {"priors": {"weight": 1}}):
        run({"a": data["a"]})
        assert run({"a": data["a"]}, **change).reused == []


def test_a_folder_that_cannot_be_written_is_refused_before_any_fit(monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "_fit", lambda *_: pytest.fail("It was fitted."))
    (tmp_path / "file").touch()
    with pytest.raises(ei.InputError, match="Cannot write into"):
        many(contests("a"), out=tmp_path / "file", cores=1)


def test_a_reused_fit_gets_the_current_record_of_changes(no_sampler, tmp_path):
    data = contests("a")["a"]
    many({"a": data}, out=tmp_path)
    fits = many({"a": data.replace(adjustments=[Adjustment("drop", "Left out one.")])}, out=tmp_path)
    assert fits.reused == ["a"]
    assert ei.margins_of(ei.load(next(tmp_path.glob("*.nc")))).adjustments[0].kind == "drop"


def test_a_changed_factory_is_noticed(no_sampler, tmp_path):
    def with_scale(scale):
        return lambda data: scale

    data = contests("a")
    reused = [many(data, with_scale(scale), out=tmp_path).reused for scale in (1.0, 1.0, 2.0)]
    assert reused == [[], ["a"], []]


def test_an_interrupted_fit_is_not_kept(monkeypatch, tmp_path):
    def interrupted(job, cores):
        fit = fake_job(job, cores)
        write_record(fit, ei.record_of(fit) | {"interrupted": job.name == "b"})
        return fit

    monkeypatch.setattr(jobs, "_fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        many(contests("a", "b", "c"), out=tmp_path, cores=1)
    assert [path.name[0] for path in tmp_path.iterdir()] == ["a"]


KILLED = """
import sys
import ei_bayes as ei
from ei_bayes.study import jobs
from tests.report.handmade import fake_job
jobs._fit = fake_job
data = {name: ei.simulate(12, random_seed=seed).data for seed, name in enumerate(["a", "hangs"])}
ei.fit_many(data, out=sys.argv[1], cores=2, random_seed=1, progressbar=False)
"""


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


@pytest.mark.skipif(os.name != "posix", reason="workers notice a dead parent only on POSIX")
def test_a_killed_run_resumes_and_leaves_no_worker(no_sampler, tmp_path, pytestconfig):
    script, pid = tmp_path / "unguarded.py", tmp_path / "fits" / "worker.pid"
    script.write_text(KILLED)
    env = os.environ | {"HANG": "1", "PYTHONPATH": str(pytestconfig.rootpath)}
    with subprocess.Popen([sys.executable, script, pid.parent], env=env, stderr=subprocess.DEVNULL) as run:
        try:
            wait_for(
                lambda: run.poll() or (any(pid.parent.glob("*.nc")) and pid.exists() and pid.read_text())
            )
            worker = psutil.Process(int(pid.read_text()))
        finally:
            run.kill()
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    fits = many(contests("a", "hangs"), out=pid.parent)
    assert (list(fits), fits.reused) == (["a", "hangs"], ["a"])


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dask_cluster_gives_the_draws_of_fit(tmp_path):
    from distributed import Client, LocalCluster

    data = contests("a", "b")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster, Client(cluster) as client:
        fits = many(data, executor=client.get_executor(), out=tmp_path)
    alone = ei.fit(data["b"], random_seed=1, progressbar=False)
    xr.testing.assert_equal(fits["b"]["posterior"]["rate"], alone["posterior"]["rate"])
    assert len(list(tmp_path.glob("*.nc"))) == 2
