"""Reading a study file into contests, each with its margins or the reason why it has none."""

import inspect
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ei_bayes.data.frame import read
from ei_bayes.data.labels import listed
from ei_bayes.data.margins import Adjustment, Margins
from ei_bayes.data.returns import Returns, read_returns
from ei_bayes.errors import InputError, check_choice, first_few, unknown
from ei_bayes.models.family import BUILT_IN
from ei_bayes.study.folder import file_hash
from ei_bayes.study.jobs import reason
from ei_bayes.study.terms import Contest, Conventions

_TOML_HINT = 'Put text in straight quotes, and write a path with /, as in file = "data/votes.csv".'
_NAMES = (str, list)
_READING = list(inspect.signature(read).parameters)[1:]
_RETURNS = ["file", *list(inspect.signature(read_returns).parameters)[1:]]
_STUDY_KEYS: dict[str, Any] = {"title": str, **{term.name: (int, float) for term in fields(Conventions)}}
_CONTEST_KEYS: dict[str, Any] = {
    **dict.fromkeys(_READING, _NAMES),
    **dict.fromkeys(["file", "demographics", "split_by", "model", "contest_in_returns"], str),
    **dict.fromkeys(["total", "group_total", "region", "decimal", "encoding"], str),
    **dict.fromkeys(["tags", "also", "non_voting", "pooled", "winners"], _NAMES),
    **dict.fromkeys(["drop_totals", "transitions"], bool),
    **dict.fromkeys(["priors", "options"], dict),
    **dict.fromkeys(["sheet", "demographics_sheet"], (str, int)),
    "returns": (str, dict),
    "compare": list,
    "seed": int,
}
_NOT_OPTIONS = {"random_seed", "cores", "progressbar", "priors", "model"}
_TYPE_NAMES = {
    str: "text in quotes",
    list: "a list",
    dict: "a table",
    bool: "true or false",
    int: "a whole number",
    float: "a decimal",
}


@dataclass(frozen=True)
class Entry:
    """A contest, its settings from the study file, and its margins or the reason why it has none."""

    contest: Contest
    settings: dict[str, Any]
    data: Margins | None = None
    error: str = ""

    @property
    def models(self) -> list[str]:
        """The main model, and then those to set beside it."""
        return list(
            dict.fromkeys([self.settings.get("model", "calibrated"), *listed(self.settings.get("also"))])
        )


@dataclass(frozen=True)
class Plan:
    """A study's title, conventions and contests, and the files that it reads."""

    title: str
    conventions: Conventions
    entries: list[Entry]
    files: list[Path]


def read_plan(path: str | os.PathLike[str]) -> Plan:
    """Read a study file. A mistake in the file itself raises; one in a contest's data fails that contest."""
    source = Path(path).expanduser()
    try:
        top = tomllib.loads(source.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{source.name} is not a TOML file in UTF-8: {error}. {_TOML_HINT}") from error
    tables = top.pop("contest", [])
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise InputError("Start each contest with the line [[contest]], in double brackets.")
    _check_keys(top, {"contest": list} | _STUDY_KEYS | _CONTEST_KEYS, "At the top of the study file")
    shared = {key: value for key, value in top.items() if key in _CONTEST_KEYS}
    conventions = Conventions(
        **{term.name: top[term.name] for term in fields(Conventions) if term.name in top}
    )
    reader = _Reader(source.parent)
    if not tables and "returns" in shared:
        tables = [{"name": name} for name in reader.returns(shared["returns"]).contests]
    if not tables:
        raise InputError("The study has no contests. Add a [[contest]] table with a name and outcomes.")

    for number, table in enumerate(tables, 1):
        where = f"In contest {table.get('name', number)!r}"
        if misplaced := table.keys() & _STUDY_KEYS:
            raise InputError(f"{where}: move {first_few(misplaced)} above the first [[contest]].")
        _check_keys(table, _CONTEST_KEYS | {"name": str}, where)
        _check_complete(shared | table, where)
    entries = [entry for table in tables for entry in reader.entries(shared | table)]
    names = [entry.contest.name for entry in entries]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(f"Each contest needs its own name, but these repeat: {first_few(sorted(repeated))}.")
    return Plan(top.get("title", source.stem), conventions, entries, [source, *reader.hashes])


def _check_keys(table: Mapping[str, Any], known: Mapping[str, Any], where: str) -> None:
    for key, value in table.items():
        if key not in known:
            raise InputError(f"{where}: {unknown('key', key, known)}")
        allowed = known[key] if isinstance(known[key], tuple) else (known[key],)
        if type(value) not in allowed:
            wanted = " or ".join(_TYPE_NAMES[kind] for kind in allowed)
            raise InputError(f"{where}: {key} must be {wanted}; got {value!r}.")


def _check_complete(settings: Mapping[str, Any], where: str) -> None:
    needed = ["demographics"] if "returns" in settings else ["file", "outcomes"]
    if missing := [key for key in ["name", "groups", *needed] if key not in settings]:
        raise InputError(f"{where}: give {first_few(missing)}, there or above the first [[contest]].")
    if "returns" in settings and "file" in settings:
        raise InputError(f"{where}: give either file (a row per unit) or returns (a row per candidate).")
    if "returns" in settings and "unit" in settings:
        raise InputError(f"{where}: with returns, name the units in returns.unit and demographics_unit.")
    for model in [*listed(settings.get("model")), *listed(settings.get("also"))]:
        if model not in BUILT_IN:
            raise InputError(f"{where}: {unknown('model', model, BUILT_IN)}")
    if taken := settings.get("options", {}).keys() & _NOT_OPTIONS:
        raise InputError(
            f"{where}: options cannot hold {first_few(taken)}. Use seed, priors, model or --cores."
        )


class _Reader:
    """Reads contests from the files beside a study file. Each file is hashed, and returns are read, once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.hashes: dict[Path, str] = {}
        self._returns: dict[str, Returns] = {}

    def path(self, name: str) -> Path:
        path = self.folder / Path(name).expanduser()
        if path not in self.hashes:
            if not path.is_file():
                raise InputError(f"There is no file {name!r}. Paths start from the study file's folder.")
            self.hashes[path] = file_hash(path)
        return path

    def returns(self, given: str | dict[str, Any]) -> Returns:
        keywords = {"file": given} if isinstance(given, str) else dict(given)
        for key in keywords:
            check_choice("key of returns:", key, _RETURNS)
        if not isinstance(keywords.get("file"), str):
            raise InputError('Name the file of returns, as in returns = { file = "returns.csv" }.')
        if repr(given) not in self._returns:
            self._returns[repr(given)] = read_returns(self.path(keywords.pop("file")), **keywords)
        return self._returns[repr(given)]

    def margins(self, settings: Mapping[str, Any]) -> Margins:
        keywords = {key: settings[key] for key in _READING if key in settings}
        if "demographics" in keywords:
            keywords["demographics"] = self.path(keywords["demographics"])
        if "returns" not in settings:
            return read(self.path(settings["file"]), **keywords)
        name = settings.get("contest_in_returns", settings["name"])
        return self.returns(settings["returns"]).margins(name, **keywords)

    def entries(self, settings: dict[str, Any]) -> Iterator[Entry]:
        compare = settings.get("compare", [])
        labels: dict[str, Any] = {
            key: listed(settings.get(key)) for key in ("tags", "non_voting", "pooled", "winners")
        }
        contest = Contest(
            settings["name"],
            compare=[compare] if compare and isinstance(compare[0], str) else compare,
            transitions=settings.get("transitions"),
            **labels,
        )
        try:
            data = self.margins(settings)
            contest.check(data)
            contest = replace(contest, **self._sources(settings))
            parts = self._parts(settings, data) if "split_by" in settings else None
        except Exception as error:
            yield Entry(contest, settings, error=reason(error))
            return
        if parts is None:
            yield Entry(contest, settings, data)
            return
        for value in sorted(set(parts), key=lambda text: (len(text), text) if text.isdigit() else (99, text)):
            part = f"{settings['split_by']} {value}"
            piece = replace(contest, name=f"{contest.name}, {part}", part=part)
            try:
                yield Entry(piece, settings, _select(data, parts == value, part))
            except InputError as error:
                yield Entry(piece, settings, error=str(error))

    def _sources(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The files' hashes and how they were read. Folders are left out: a report goes to other people."""
        reading = {
            key: settings[key] for key in [*_READING, "split_by", "contest_in_returns"] if key in settings
        }
        files = {key: settings[key] for key in ("file", "returns", "demographics") if key in settings}
        if isinstance(files.get("returns"), dict):
            reading |= {f"returns.{key}": value for key, value in files["returns"].items() if key != "file"}
            files["returns"] = files["returns"]["file"]
        reading.pop("demographics", None)
        inputs = {f"{role} {Path(name).name}": self.hashes[self.path(name)] for role, name in files.items()}
        return {"inputs": inputs, "reading": reading}

    def _parts(self, settings: Mapping[str, Any], data: Margins) -> np.ndarray:
        """Each unit's value of the column to split by, which the reader finds as it would a region."""
        if any(change.kind == "unit_names" for change in data.adjustments):  # they start with the region
            settings = {**settings, "unit": [settings["region"], *listed(settings["unit"])]}
        located = self.margins({**settings, "region": settings["split_by"], "covariates": ()})
        if located.units != data.units:
            raise InputError(f"Some units have no value of {settings['split_by']!r}. Give every unit one.")
        return np.array(located.region)


def _select(data: Margins, chosen: np.ndarray, part: str) -> Margins:
    """One part of the margins. Totals were reconciled before the split, and the record says so."""
    earlier = [
        replace(change, description=f"In all parts together: {change.description}")
        for change in data.adjustments
    ]
    note = f"Kept the {chosen.sum():,} of {len(chosen):,} units in {part}."
    split = Adjustment("split", note, people=int(data.totals[chosen].sum()))
    return data.replace(adjustments=[*earlier, split]).select(chosen)
