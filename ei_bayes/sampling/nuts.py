"""Draws by NUTS: nutpie for continuous models, and PyMC's compound step where there are discrete latents."""

import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import xarray as xr

from ei_bayes.errors import InputError, check_choice
from ei_bayes.models.family import Family
from ei_bayes.sampling.chain import chain_for
from ei_bayes.sampling.compiling import compile_model
from ei_bayes.sampling.engine import COMPILING, GRAPH_LOCK, Engine, Run
from ei_bayes.sampling.step import DiscreteStep

_BYTES_IN_MEMORY = 2**28
_DRAWS_READ_AT_ONCE = 100
# nutpie's names for its statistics, and the names that ArviZ looks for.
_STATS = {"logp": "lp", "depth": "tree_depth", "mean_tree_accept": "acceptance_rate"}
_STATS |= {name: name for name in ("diverging", "energy", "step_size", "n_steps", *_STATS.values())}
# nutpie's names for the options that PyMC's NUTS has too, and PyMC's names.
_PYMC_OPTIONS = {"target_accept": "target_accept", "maxdepth": "max_treedepth"}


class TraceEngine(Engine):
    """Gets whole traces from a library and feeds them to the tally, completed by the model's family.

    Neither library can resume a chain. A longer run with the same seed repeats the earlier draws and goes on,
    so only its new draws are taken.
    """

    name = "nuts"
    max_draws = 8_000
    stats = tuple(_STATS.values())

    def __init__(self, model: pm.Model, family: Family | None, run: Run, options: dict[str, Any]) -> None:
        self.model, self.family, self.run = model, family, run
        self.options = {"tune": 400} | (family.nuts if family else {}) | options
        default_tune = self.options.pop("tune")
        self.tune = default_tune if run.tune is None else run.tune
        self.generators = run.generators()
        self.interrupted = False
        self.variables = [var.name for var in model.unobserved_RVs]
        dims = model.named_vars_to_dims
        by_unit = {name for name in self.variables if family and "unit" in dims.get(name, ())}
        self.dropped = by_unit - {"unit_rate"}  # which the tally reduces

    @abstractmethod
    def trace(self, draws: int) -> AbstractContextManager[xr.DataTree]:
        """Run the library from the start, and give its result."""

    def extend(self, draws: int) -> None:
        run = self.run
        with self.trace(draws) as trace:
            if self.interrupted and run.tally.draws:
                raise KeyboardInterrupt
            chains, length = _usable(trace)
            streams = [self._draws(trace, chain, run.tally.draws, length) for chain in chains]
            run.begin("Completing draws", len(chains) * (length - run.tally.draws))
            run.in_step(lambda i: run.tally.add(i, next(streams[i])), length - run.tally.draws, len(chains))
        if self.interrupted:
            raise KeyboardInterrupt

    def _draws(
        self, trace: xr.DataTree, chain: int, start: int, stop: int
    ) -> Iterator[dict[str, np.ndarray]]:
        stats = trace["sample_stats"]
        for first in range(start, stop, _DRAWS_READ_AT_ONCE):
            part = slice(first, min(first + _DRAWS_READ_AT_ONCE, stop))
            block = {name: trace["posterior"][name].variable[chain, part].values for name in self.variables}
            block |= {
                _STATS[name]: stats[name].variable[chain, part].values for name in _STATS if name in stats
            }
            for row in range(part.stop - first):
                draw = {name: values[row] for name, values in block.items()}
                kept = {name: draw[name] for name in draw if name not in self.dropped}
                yield kept | (self.family.complete(draw, self.generators[chain]) if self.family else {})


def _usable(trace: xr.DataTree) -> tuple[list[int], int]:
    """The chains and common length that keep the most draws. They differ in length after an interrupt."""
    if "sample_stats" not in trace.children or "energy" not in trace["sample_stats"]:
        posterior = trace["posterior"].sizes if "posterior" in trace.children else {}
        return list(range(posterior.get("chain", 1))), posterior.get("draw", 0)
    stats = trace["sample_stats"]
    lengths = (~np.isnan(stats["energy"].variable.values)).sum(axis=1)
    length = max(lengths, key=lambda length: length * (lengths >= length).sum())
    return np.flatnonzero(lengths >= length).tolist(), int(length)


class NutpieEngine(TraceEngine):
    """NUTS on all variables. A large trace, as of unit-level latents, goes through a temporary folder."""

    @contextmanager
    def trace(self, draws: int) -> Iterator[xr.DataTree]:
        run = self.run
        total = run.chains * (self.tune + draws)
        run.begin("Sampling" if run.tally.draws else COMPILING, total)
        with GRAPH_LOCK:
            compiled = compile_model(self.model)
        done = [0]

        def note_progress(chains: list[Any]) -> None:
            done[0] = sum(chain.finished_draws for chain in chains)

        with tempfile.TemporaryDirectory(prefix="ei-bayes-") as folder:
            large = 8 * total * compiled.n_expanded > _BYTES_IN_MEMORY
            try:
                sampler = nutpie.sample(
                    compiled,
                    draws=draws,
                    tune=self.tune,
                    chains=run.chains,
                    cores=run.cores,
                    seed=run.seed,
                    save_warmup=False,
                    progress_bar=False,
                    progress_callback=note_progress,
                    blocking=False,
                    zarr_store=nutpie.zarr_store.LocalStore(folder) if large else None,
                    **self.options,
                )
            except AttributeError as error:  # its answer to an option that it does not know
                if not any(option in str(error) for option in self.options):
                    raise
                raise InputError(f"nutpie refused the options {self.options}: {error}.") from error
            result = None
            try:
                while result is None:
                    try:
                        result = sampler.wait(timeout=0.3)
                    except TimeoutError:
                        run.advance_bar(done[0] - run.bar.n)
            except KeyboardInterrupt:
                self.interrupted, result = True, sampler.abort()
            yield result


class CompoundEngine(TraceEngine):
    """Our step for a built-in model's discrete latents, and PyMC's choice, mostly NUTS, for the rest."""

    name = "compound"
    max_draws = 4_000

    def __init__(self, model: pm.Model, family: Family | None, run: Run, options: dict[str, Any]) -> None:
        super().__init__(model, family, run, options)
        shared = _PYMC_OPTIONS if model.continuous_value_vars else {}
        for key in options:
            check_choice("nuts option for a model with integer latents:", key, [*shared, "tune"])
        self.options = {shared[key]: value for key, value in self.options.items() if key in shared}
        chain_type = chain_for(family) if family else None
        self.discrete = [model[name] for name in chain_type.discrete] if chain_type else []

    @contextmanager
    def trace(self, draws: int) -> Iterator[xr.DataTree]:
        run = self.run
        run.begin(COMPILING, run.chains * (self.tune + draws))
        with GRAPH_LOCK:
            result = pm.sample(
                draws,
                tune=self.tune,
                chains=run.chains,
                cores=run.cores,
                random_seed=run.seed,
                step=DiscreteStep(self.discrete, model=self.model) if self.discrete else None,
                model=self.model,
                quiet=True,
                compute_convergence_checks=False,
                callback=lambda trace, draw: run.advance_bar(1),
                **({"nuts": self.options} if self.options else {}),
            )
        sizes = result["posterior"].sizes
        self.interrupted = sizes["chain"] * sizes["draw"] < run.chains * draws
        yield result
