"""The package's error and warning types, and the checks and phrases that its messages share."""

import difflib
import importlib
from collections.abc import Iterable
from numbers import Integral
from types import ModuleType


class InputError(ValueError):
    """Something is wrong with the user's data, file or arguments. The message says how to mend it."""


class ConvergenceWarning(UserWarning):
    """Sampling ended before the chains agreed, so the estimates are not to be trusted yet."""


def first_few(labels: Iterable[object], limit: int = 5) -> str:
    """List labels for a message: ``'a', 'b' and 7 more``."""
    names = list(labels)
    shown = ", ".join(repr(str(name)) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among ``known``. It suggests the nearest and lists the rest."""
    names = [str(label) for label in known]
    nearest = difflib.get_close_matches(str(name), names, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {first_few(names, 20) or 'none'}.")


def check_choice(kind: str, name: object, known: Iterable[object]) -> None:
    """Refuse a name that is not among ``known``."""
    if name not in (names := list(known)):
        raise unknown(kind, name, names)


def check_count(name: str, value: object, least: int = 1) -> None:
    """Refuse an argument that is not a whole number of at least ``least``."""
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def check_ci_prob(ci_prob: float) -> None:
    """Refuse an interval probability that is not strictly between 0 and 1."""
    if not 0 < ci_prob < 1:
        raise InputError(f"ci_prob must lie between 0 and 1, such as 0.95; got {ci_prob!r}.")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that holds it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'This needs {module}. In your clone of ei_bayes, run: pip install ".[{extra}]"'
        ) from error
