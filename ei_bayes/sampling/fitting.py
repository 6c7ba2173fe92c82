"""``fit`` and ``sample``: from margins or a model to a converged result."""

import inspect
import os
import secrets
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ei_bayes import models
from ei_bayes.data.margins import Margins, check_margins
from ei_bayes.errors import ConvergenceWarning, InputError, check_choice, check_count, unknown
from ei_bayes.layout import new_record, write_record
from ei_bayes.models.family import BUILT_IN, Declaration, Family, declaration_of
from ei_bayes.sampling.assembly import assemble
from ei_bayes.sampling.chain import chain_for
from ei_bayes.sampling.convergence import MAX_DIVERGENT, draws_needed, judge
from ei_bayes.sampling.engine import GRAPH_LOCK, Engine, KernelEngine, Run
from ei_bayes.sampling.tally import Tally

if TYPE_CHECKING:
    import pymc as pm

FIRST_DRAWS = 500
_BUDGET_BYTES = 2**29


def fit(
    data: Margins,
    model: str | Callable[..., "pm.Model"] = "calibrated",
    *,
    priors: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> xr.DataTree:
    """Estimate how each group voted: ``sample(factory(data, priors=priors))``.

    Parameters
    ----------
    data
        The margins.
    model
        ``"calibrated"``, ``"king"``, ``"rosen"``, ``"greiner_quinn"``, ``"softmax"``, or your own factory.
    priors
        Settings merged over the model's default priors.
    **keywords
        Those of :func:`sample` (``draws``, ``tune``, ``chains``, ``cores``, ``random_seed``, ``progressbar``,
        ``sampler``, ``max_draws``, ``nuts``) go to it, and the rest to the factory.
    """
    check_margins(data)
    if not callable(model):
        check_choice("model", model, BUILT_IN)
    factory = model if callable(model) else getattr(models, model)
    sampling = list(inspect.signature(sample).parameters)[2:]
    options = {key: value for key, value in keywords.items() if key not in sampling}
    options |= {} if priors is None else {"priors": priors}
    accepted = inspect.signature(factory).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for key in options.keys() - accepted.keys():
            raise unknown("option", key, [*list(accepted)[1:], *sampling])
    settings = {key: value for key, value in keywords.items() if key in sampling}
    with GRAPH_LOCK:
        built = factory(data, **options)
    return sample(built, data, **settings)


def sample(
    model: "pm.Model",
    data: Margins | None = None,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    sampler: Literal["own", "nuts"] | None = None,
    max_draws: int | None = None,
    nuts: Mapping[str, Any] | None = None,
) -> xr.DataTree:
    """Draw from a model's posterior until the chains agree.

    Parameters
    ----------
    model
        Any PyMC model, usually a factory's.
    data
        The margins, for a model whose factory did not ``declare`` them.
    draws
        Draws per chain. By default chains start at 500 and grow until every ``rate`` has R-hat <= 1.01 and
        bulk ESS >= 400. If they end short of that, there is a :class:`ConvergenceWarning`.
    tune
        Warm-up draws per chain, which are not kept. The default depends on the sampler.
    chains, cores
        How many chains, and how many run at once (by default one per CPU).
    random_seed
        The same seed gives the same draws whatever ``cores`` is. Without one, a seed is made and recorded.
    sampler
        ``"own"`` is the model's own exact sampler, and the default where there is one and nothing was added
        to the model's density. ``"nuts"`` is nutpie.
    max_draws
        The budget, in draws per chain: by default 20,000 for our own samplers, 8,000 for NUTS and 4,000 for
        NUTS with integer latents, or fewer if the draws would pass 512 MB.
    nuts
        Options for ``nutpie.sample``, such as ``target_accept`` or ``adaptation``. A model with integer
        latents runs PyMC's NUTS, which takes only ``target_accept`` and ``maxdepth`` of them.

    Returns
    -------
    ArviZ inference data. An interrupt returns the draws made so far.
    """
    check_count("chains", chains)
    for name, count in {"draws": draws, "tune": tune, "cores": cores, "max_draws": max_draws}.items():
        if count is not None:
            check_count(name, count, least=0 if name == "tune" else 1)
    if sampler is not None:
        check_choice("sampler", sampler, ["own", "nuts"])
    declared = declaration_of(model)
    if declared is not None:
        declared.check_values(model)
    family = declared.family if declared else None if data is None else Family(data)
    seed = seed_of(random_seed)
    tally = Tally(family.data if family else None, chains)
    with tqdm(disable=not progressbar, unit=" draws", mininterval=0.3) as bar, threadpool_limits(1):
        run = Run(chains, min(chains, cores or os.cpu_count() or 1), tune, seed, tally, bar)
        with GRAPH_LOCK:
            engine = _engine(model, declared, family, run, sampler, dict(nuts or {}))
        verdict, interrupted = _converge(engine, tally, draws, max_draws)

    result = assemble(model, family, tally, engine.stats)
    record = new_record(
        family.data if family else None,
        model=family.name if family else "custom",
        priors=family.priors if family else {},
        options=family.options if family else {},
        notes=family.notes if family else (),
        modified=declared is not None and declared.density_changed(model),
        sampler=engine.name,
        nuts=dict(nuts or {}),
        random_seed=seed,
        chains=tally.chains,
        draws=tally.draws,
        tune=engine.tune,
        interrupted=interrupted,
        convergence=verdict,
    )
    write_record(result, record)
    if not verdict["converged"]:
        advice = "Sampling was interrupted." if interrupted else _advice(verdict, tally, draws)
        warnings.warn(f"{verdict['sentence']} {advice}", ConvergenceWarning, stacklevel=2)
    return result


def _advice(verdict: dict[str, Any], tally: Tally, draws: int | None) -> str:
    if verdict["divergences"] > MAX_DIVERGENT * tally.chains * tally.draws:
        return 'More draws do not cure divergences. Try smaller steps, with nuts={"target_accept": 0.99}.'
    return f"Raise {'draws' if draws else 'max_draws'}."


def seed_of(random_seed: int | np.random.Generator | None) -> int:
    """A whole-number seed that a record can hold: the one given, or else a new one."""
    if random_seed is None:
        return secrets.randbits(32)
    if isinstance(random_seed, np.random.Generator):
        return int(random_seed.integers(2**32))
    check_count("random_seed", random_seed, least=0)
    return int(random_seed)


def _engine(
    model: "pm.Model",
    declared: Declaration | None,
    family: Family | None,
    run: Run,
    sampler: str | None,
    nuts: dict[str, Any],
) -> Engine:
    if declared is not None and sampler != "nuts" and not nuts and not declared.density_changed(model):
        chain_type = chain_for(declared.family)
        if chain_type is not None:
            return KernelEngine(model, declared, chain_type, run)
    if sampler == "own":
        raise InputError(
            "This model has no sampler of its own, or has additions or NUTS options that it would ignore. "
            "Leave sampler out to use NUTS."
        )
    from ei_bayes.sampling.nuts import CompoundEngine, NutpieEngine  # nutpie is slow to import

    return (CompoundEngine if model.discrete_value_vars else NutpieEngine)(model, family, run, nuts)


def _converge(
    engine: Engine, tally: Tally, draws: int | None, max_draws: int | None
) -> tuple[dict[str, Any], bool]:
    """Extend the chains until they converge or the budget ends. Gives the verdict, and if interrupted."""

    def verdict() -> dict[str, Any]:
        names = (
            ["rate"] if "rate" in tally.names else [name for name in tally.names if name not in engine.stats]
        )
        divergences = int(tally.stack("diverging").sum()) if "diverging" in tally.names else 0
        return judge(map(tally.stack, names), divergences)

    target = draws or min(FIRST_DRAWS, max_draws or FIRST_DRAWS)
    try:
        while True:
            engine.extend(target)
            found = verdict()
            budget = draws or max_draws or min(engine.max_draws, _BUDGET_BYTES // tally.bytes_per_draw)
            if found["converged"] or found["r_hat"] is None or target >= budget:
                return found, False
            target = min(budget, draws_needed(found, target))
    except KeyboardInterrupt:
        if not tally.draws:
            raise
        return verdict(), True
