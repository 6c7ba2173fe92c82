"""What every way of producing draws shares, and the way that runs our own chains."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pytensor
from tqdm import tqdm

from ei_bayes.models.family import Declaration
from ei_bayes.sampling.chain import Chain
from ei_bayes.sampling.tally import Tally

if TYPE_CHECKING:
    import pymc as pm

COMPILING = "Compiling (slow only the first time)"
GRAPH_LOCK = threading.RLock()  # PyTensor is not thread-safe, and fits may run on several threads
_SECONDS_PER_ROUND = 0.3


@dataclass(frozen=True)
class Run:
    """The settings of one call of ``sample``, and where its draws and progress go."""

    chains: int
    cores: int
    tune: int | None
    seed: int
    tally: Tally
    bar: tqdm

    def generators(self) -> list[np.random.Generator]:
        """A generator per chain, so that draws do not depend on how chains share the cores."""
        return np.random.default_rng(self.seed).spawn(self.chains)

    def begin(self, phase: str, total: int) -> None:
        """Start the progress bar on a new phase."""
        self.bar.set_description(phase, refresh=False)
        self.bar.reset(total)

    def advance_bar(self, count: int) -> None:
        """Show that some draws were made, which also means that compiling is over."""
        if not self.bar.disable and self.bar.desc.startswith(COMPILING):
            self.bar.set_description("Sampling", refresh=False)
        self.bar.update(count)

    def in_step(self, work: Callable[[int], object], times: int, chains: int) -> None:
        """Call ``work(chain)`` so many times for each chain, on threads.

        Chains advance in short rounds, and an interrupt lets the round finish, so they stay equally long.
        """

        def repeat(chain: int, count: int) -> None:
            for _ in range(count):
                work(chain)

        size = 1
        with ThreadPoolExecutor(min(self.cores, chains)) as threads:
            while times > 0:
                size, started = min(size, times), time.perf_counter()
                for task in [threads.submit(repeat, chain, size) for chain in range(chains)]:
                    task.result()
                self.advance_bar(size * chains)
                times -= size
                size = max(1, min(8 * size, int(size * _SECONDS_PER_ROUND / (time.perf_counter() - started))))


class Engine(ABC):
    """Fills a run's tally with draws."""

    name: str
    tune: int
    stats: tuple[str, ...]
    max_draws: int

    @abstractmethod
    def extend(self, draws: int) -> None:
        """Bring every chain to this many draws. An interrupt leaves the tally with those made so far."""


class KernelEngine(Engine):
    """Runs a model's own chains, each of which carries on from where it stopped."""

    max_draws = 20_000

    def __init__(self, model: "pm.Model", declared: Declaration, chain_type: type[Chain], run: Run) -> None:
        self.run, self.name, self.stats = run, chain_type.name, chain_type.stats
        self.tune = chain_type.default_tune if run.tune is None else run.tune
        run.begin(COMPILING, run.chains * self.tune)  # a chain's start can take a search
        self.chains = [chain_type(declared.family, rng, self.tune) for rng in run.generators()]
        # The kernels know nothing of Deterministics that a user added, so PyTensor evaluates those.
        self.added = [var for var in model.deterministics if var.name not in declared.deterministics]
        if self.added:
            observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
            self.evaluate = pytensor.function(
                model.free_RVs, self.added, givens=observed, on_unused_input="ignore", mode="FAST_COMPILE"
            )

    def _draw(self, chain: int) -> None:
        draw = self.chains[chain].advance()
        if self.added:
            with GRAPH_LOCK:
                values = self.evaluate(**self.chains[chain].get_values())
            draw = draw | {var.name: value for var, value in zip(self.added, values, strict=True)}
        self.run.tally.add(chain, draw)

    def extend(self, draws: int) -> None:
        run = self.run
        tune = 0 if run.tally.draws else self.tune
        run.begin(COMPILING if tune else "Sampling", run.chains * (tune + draws - run.tally.draws))
        run.in_step(lambda chain: self.chains[chain].advance(), tune, run.chains)
        run.in_step(self._draw, draws - run.tally.draws, run.chains)
