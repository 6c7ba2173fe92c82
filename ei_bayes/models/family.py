"""The contract between a model factory and the rest of the package.

A factory returns a plain ``pm.Model``. What PyMC's graph cannot say (how to draw unit rates that were
integrated out, the marginal likelihood, how to simulate new units) it says in a :class:`Family`, which
:func:`declare` ties to the model.
"""

import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ei_bayes.data.design import design_matrix
from ei_bayes.data.margins import Margins
from ei_bayes.errors import InputError

if TYPE_CHECKING:
    import pymc as pm

type Draw = Mapping[str, np.ndarray]

BUILT_IN = ("calibrated", "king", "rosen", "greiner_quinn", "softmax")


def each_draw(draws: Draw) -> Iterator[Draw]:
    """The single draws in arrays that share a leading axis of draws."""
    return (dict(zip(draws, values, strict=True)) for values in zip(*draws.values(), strict=True))


@dataclass(frozen=True)
class Family:
    """A model's data and settings, and what can be computed from draws of its parameters.

    ``priors`` and ``options`` hold only what JSON can, because a saved fit rebuilds its family from them.
    The same options must serve other margins with the same groups and outcomes, for predictions.
    ``options["coding"]``, if present, is the covariates' coding from ``code_covariates``.

    A *draw* maps each parameter's name to its value. Parameters with a ``unit`` dimension are not kept in
    the posterior, so only :meth:`complete` sees them.
    """

    data: Margins
    priors: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)

    name: ClassVar[str] = "custom"
    dims: ClassVar[dict[str, tuple[str, ...]]] = {}
    """Dimensions of what :meth:`complete` returns besides ``unit_rate``."""
    nuts: ClassVar[dict[str, Any]] = {}
    """Defaults for ``nutpie.sample``, such as ``tune``, ``target_accept`` or ``adaptation``."""
    _by_name: ClassVar[dict[str, type["Family"]]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Family._by_name[cls.name] = cls

    @staticmethod
    def named(name: str) -> type["Family"]:
        """The family that a saved fit names: a built-in one, or a user's whose class has been defined."""
        if name in BUILT_IN:
            importlib.import_module(f"ei_bayes.models._{name}")
        return Family._by_name.get(name, Family)

    @cached_property
    def design(self) -> np.ndarray:
        """The (unit, term) matrix of coded covariates."""
        return design_matrix(self.data.covariates, self.options.get("coding", []))

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that must go with the estimates, such as that a group's rates need not add up to one."""
        return ()

    def complete(self, draw: Draw, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """From one NUTS draw, the fitted units' ``unit_rate`` (unit, group, outcome), given their outcomes.

        Further entries join the posterior, with the dimensions in :attr:`dims`. Chains call this from
        separate threads. A model that has a variable named ``unit_rate`` need not override it.
        """
        return {}

    def log_likelihood(self, draws: Draw, rng: np.random.Generator) -> np.ndarray:
        """The (draw, unit) log probability of each unit's outcome counts, its own latents integrated out.

        Each array in ``draws`` has one leading axis, over all the draws. All constants are kept.
        """
        raise self._lacks("log_likelihood")

    def new_rates(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        """The (unit, group, outcome) rates of fresh units like those in ``data``, outcomes unseen."""
        raise self._lacks("new_rates")

    def new_counts(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        """The (unit, outcome) counts of such fresh units. By default each group votes by a multinomial."""
        return rng.multinomial(self.data.group_counts, self.new_rates(draw, rng)).sum(axis=1)

    def _lacks(self, method: str) -> InputError:
        return InputError(
            f"Model {self.name!r} does not define {method}(). Give its factory a Family that does, "
            "and define that class before using a saved fit; see models/README.md."
        )


@dataclass(frozen=True)
class Declaration:
    """A model's family, and what the model held when its factory returned it."""

    family: Family
    terms: tuple[Any, ...]
    deterministics: tuple[str, ...]
    values: dict[str, np.ndarray]

    def density_changed(self, model: "pm.Model") -> bool:
        """Whether random variables or potentials have been added since."""
        return list(map(id, _terms(model))) != list(map(id, self.terms))

    def check_values(self, model: "pm.Model") -> None:
        """Refuse a model whose data was swapped, as the family still holds the old data."""
        for name, value in self.values.items():
            if not np.array_equal(model[name].get_value(), value, equal_nan=True):
                raise InputError(
                    f"{name!r} was changed after the model was built. Call the factory with the new data."
                )


def _terms(model: "pm.Model") -> tuple[Any, ...]:
    return (*model.basic_RVs, *model.potentials)


def declare(model: "pm.Model", family: Family) -> "pm.Model":
    """Tie a finished model to its family, and return the model. A factory's last line."""
    values = {var.name: var.get_value() for var in model.data_vars}
    deterministics = tuple(var.name for var in model.deterministics)
    model.ei_declaration = Declaration(family, _terms(model), deterministics, values)
    return model


def declaration_of(model: "pm.Model") -> Declaration | None:
    """What :func:`declare` tied to this model, if anything."""
    return getattr(model, "ei_declaration", None)
