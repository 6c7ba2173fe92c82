"""Running many fits: in parallel, each failing alone, and never twice for the same inputs."""

import hashlib
import inspect
import json
import os
import re
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cloudpickle
import xarray as xr
from joblib.externals import loky
from tqdm import tqdm

from ei_bayes.data.margins import Margins
from ei_bayes.errors import ConvergenceWarning, InputError, check_count
from ei_bayes.layout import new_record, record_of, write_record
from ei_bayes.results.storage import load, save


@dataclass(frozen=True, eq=False)
class Job:
    """One call of ``ei.fit``, and the file that keeps its result, if any."""

    name: str
    data: Margins
    model: str | Callable[..., Any]
    keywords: dict[str, Any]
    path: Path | None

    @cached_property
    def key(self) -> str:
        """A hash of all that decides the draws: margins, model, settings, seed and package versions."""
        parts = [self.data.hash(), self.model, self.keywords, new_record(None)["versions"]]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_digest).encode()).hexdigest()


@dataclass(frozen=True)
class Done:
    """A job's fit, or the reason why there is none."""

    job: Job
    fit: xr.DataTree | None
    error: str = ""
    reused: bool = False


def file_name(name: str) -> str:
    """A name for a contest's file that is safe on every system, and that no other contest has."""
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60] or "contest"
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def reason(error: BaseException) -> str:
    """An error as a sentence for the user."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def run_jobs(
    jobs: Sequence[Job], executor: Executor | None, cores: int | None, progressbar: bool
) -> Iterator[Done]:
    """Yield each job's result as it ends, after saving it. Fits that are saved already come first."""
    if cores is not None:
        check_count("cores", cores)
    with tqdm(total=len(jobs), disable=not progressbar, unit=" fits", desc="Fitting") as bar:
        waiting = []
        for job in jobs:
            if (fit := _saved(job)) is None:
                waiting.append(job)
            else:
                bar.update()
                yield Done(job, fit, reused=True)
        fitted = _on_this_machine(waiting, cores) if executor is None else _submit(executor, waiting, cores)
        with closing(fitted):
            for job, result in fitted:
                bar.update()
                yield Done(job, None, reason(result)) if isinstance(result, Exception) else _keep(job, result)


def _digest(value: object) -> str:
    """Stand in for a factory or a setting that JSON cannot hold. Pickle only names imported code."""
    digest = hashlib.sha256(cloudpickle.dumps(value))
    code = value.func if isinstance(value, partial) else value
    module = inspect.getmodule(code if inspect.isroutine(code) else type(code))
    if module is not None and module.__name__ != "__main__" and getattr(module, "__file__", None):
        digest.update(Path(inspect.getfile(module)).read_bytes())
    return digest.hexdigest()


def _saved(job: Job) -> xr.DataTree | None:
    if job.path is None:
        return None
    try:
        fit = load(job.path)
    except InputError:
        return None
    record = record_of(fit)
    if record.get("job") != job.key:
        return None
    # The same margins can come from a file that was changed in other ways, and the record must say so.
    write_record(fit, record | {"adjustments": new_record(job.data)["adjustments"]})
    if record_of(fit) != record:
        save(fit, job.path)
    return fit


def _keep(job: Job, fit: xr.DataTree) -> Done:
    record = record_of(fit)
    if record["interrupted"]:
        raise KeyboardInterrupt
    if job.path is not None:
        write_record(fit, record | {"job": job.key})
        save(fit, job.path)
    return Done(job, fit)


def _fit(job: Job, cores: int | None) -> xr.DataTree:
    from ei_bayes.sampling.fitting import fit  # a run that reuses every fit never imports PyMC

    return fit(job.data, job.model, cores=cores, progressbar=False, **job.keywords)


type _Results = Generator[tuple[Job, xr.DataTree | Exception]]


def _attempt(call: Callable[[], xr.DataTree]) -> xr.DataTree | Exception:
    try:
        return call()
    except Exception as error:
        return error


def _submit(executor: Executor, jobs: Sequence[Job], cores: int | None) -> _Results:
    futures = {}
    try:
        for job in jobs:
            try:
                futures[executor.submit(_fit, job, cores or 1)] = job
            except BrokenExecutor as error:
                yield job, error
        for future in as_completed(futures):
            yield futures.pop(future), _attempt(future.result)
    finally:
        if not isinstance(executor, loky.ProcessPoolExecutor):  # our own pool is killed instead
            for future in futures:
                future.cancel()


def _on_this_machine(jobs: Sequence[Job], cores: int | None) -> _Results:
    cores = cores or loky.cpu_count()
    workers = min(cores, len(jobs))
    if workers <= 1:
        for job in jobs:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                result = _attempt(partial(_fit, job, cores))
            yield job, result
        return
    lost = []
    with closing(_in_processes(jobs, workers, cores // workers)) as results:
        for job, result in results:
            if isinstance(result, BrokenExecutor):
                lost.append(job)
            else:
                yield job, result
    # A process that dies, as when memory runs out, takes every unfinished job with it. Each gets a second
    # try by itself, so that only the cause fails.
    for job in lost:
        yield from _in_processes([job], 1, cores)


def _in_processes(jobs: Sequence[Job], workers: int, cores: int) -> _Results:
    pool = loky.ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(os.getpid(),))
    try:
        yield from _submit(pool, jobs, cores)
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def _start_worker(parent: int) -> None:
    """Leave it to the parent to warn by contest, and do not outlive a parent that is killed."""
    warnings.simplefilter("ignore", ConvergenceWarning)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
