"""Names as people type them: cleaning labels, and matching them whatever their case and spacing."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ei_bayes.errors import InputError, check_choice, first_few, unknown

type Labels = str | Sequence[str]

_MARKS = re.compile(r"""[\s!"$&'()*,\-./:;?@\[\\\]^_`{|}~\u2010-\u2027\ufeff]+""")
_LOOSE_SPACE = re.compile(r"(?<!\d) | (?!\d)")
KEY_SEPARATOR = " / "


def clean(value: object) -> str:
    """A cell as text, with single spaces and composed accents. A whole number loses its ``.0``."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", " ".join(str(value).split()))


def fold(value: object) -> str:
    """A key that ignores case, spacing and punctuation, but keeps ``1-12`` apart from ``11-2``."""
    text = unicodedata.normalize("NFKC", clean(value)).casefold()
    return _LOOSE_SPACE.sub("", _MARKS.sub(" ", text)) or text


def as_labels(column: pd.Series) -> pd.Series:
    """A column as clean text. Empty cells are missing."""
    codes, values = pd.factorize(column)
    labels = np.array([*(clean(value) or None for value in values.tolist()), None], dtype=object)
    return pd.Series(labels[codes], index=column.index, name=column.name, dtype=object)


def one_spelling(labels: pd.Series) -> tuple[pd.Series, dict[str, str]]:
    """Labels that differ only in case or punctuation in their commonest spelling, and the changes made."""
    commonest: dict[tuple[str, bool, bool], str] = {}
    spelling = {name: commonest.setdefault(_word_key(name), name) for name in labels.value_counts().index}
    changes = {name: usual for name, usual in spelling.items() if name != usual}
    return (labels.map(spelling) if changes else labels), changes


def _word_key(name: str) -> tuple[str, bool, bool]:
    # A minus sign tells levels apart: -1 and 1, or A- and A.
    return fold(name), name.startswith("-"), name.endswith("-")


def joined(parts: pd.DataFrame) -> pd.Series:
    """One label a row from several columns of labels, such as ``Caddo / 12``. Missing if all parts are."""
    if parts.shape[1] == 1:
        return parts.iloc[:, 0]
    if parts.shape[1] == 0:
        return pd.Series(None, index=parts.index, dtype=object)
    rows = parts.astype(object).fillna("").to_numpy(dtype=object).tolist()
    labels = [KEY_SEPARATOR.join(filter(None, row)) or None for row in rows]
    return pd.Series(labels, index=parts.index, dtype=object)


def listed(names: Any) -> list[str]:
    """An argument that takes one name, several or none, as a list."""
    if names is None:
        return []
    return [str(name) for name in names] if pd.api.types.is_list_like(names) else [str(names)]


def label(kind: str, name: object, known: Sequence[str]) -> str:
    """``name`` as text, if it is exactly one of the ``known`` labels."""
    check_choice(kind, str(name), known)
    return str(name)


def locate(
    wanted: Iterable[str], present: Sequence[object], kind: str, optional: Iterable[str] = ()
) -> dict[str, int]:
    """The position of each wanted name: an exact match if there is one, else the one forgiving match."""
    names = [str(name) for name in present]
    keys = [fold(name) for name in names]
    required = list(wanted)
    positions = {}
    for name in [*required, *optional]:
        key = fold(name)
        close = [i for i, other in enumerate(keys) if other == key]
        found = [i for i in close if clean(names[i]) == clean(name)] or close
        if len(found) > 1:
            matches = first_few(names[i] for i in found)
            raise InputError(f"More than one {kind} could be {name!r}: {matches}. Rename all but one.")
        if found:
            positions[name] = found[0]
        elif name in required:
            raise unknown(kind, name, filter(None, names))
    return positions
