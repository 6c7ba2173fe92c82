"""Merging a user's prior settings over a model's defaults."""

import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from ei_bayes.errors import InputError, check_choice


def merge_priors(
    defaults: Mapping[str, Any], priors: Mapping[str, Any] | None, *, signed: Collection[str] = ()
) -> dict[str, Any]:
    """The defaults, overridden by ``priors``.

    A setting whose default is a number must be a finite number, and positive unless it is in ``signed``.
    """
    if not isinstance(priors, Mapping | None):
        raise InputError(f"priors must be a dict of settings by name; got {type(priors).__name__}.")
    merged = dict(defaults)
    for key, value in (priors or {}).items():
        check_choice("prior", key, defaults)
        if isinstance(defaults[key], Real):
            if not isinstance(value, Real) or not math.isfinite(value) or (value <= 0 and key not in signed):
                kind = "finite" if key in signed else "positive"
                raise InputError(f"Prior {key!r} must be a {kind} number; got {value!r}.")
            value = float(value)
        merged[key] = value
    return merged
