"""The hybrid's image predictor, from the output files of FairFace or DeepFace. No photograph is opened."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from ei_bayes.data.labels import Labels, listed
from ei_bayes.data.numbers import as_numbers
from ei_bayes.data.tables import Source, read_table
from ei_bayes.errors import InputError, check_choice, first_few
from ei_bayes.names.lookup import FLAGS, LISTED, MISSING, UNLISTED
from ei_bayes.names.probabilities import RECORD, ROUNDING, rows_of, texts_of
from ei_bayes.names.spelling import name_key

# Each classifier's categories, in the order of its output, with the Census group that each one joins.
FAIRFACE = {
    "white": "white",
    "black": "black",
    "latino_hispanic": "hispanic",
    "east_asian": "asian",
    "southeast_asian": "asian",
    "indian": "asian",
    "middle_eastern": "white",
}
DEEPFACE = {
    "asian": "asian",
    "indian": "asian",
    "black": "black",
    "white": "white",
    "middle_eastern": "white",
    "latino_hispanic": "hispanic",
}
CENSUS = ["white", "black", "hispanic", "asian"]
FILE_COLUMNS = ["face_name_align", "fn", "img_path", "file", "image"]
WEIGHTS = (1, 1 / 2, 1 / 3, 1 / 4, 1 / 5)

_FILE_NAME = re.compile(r"(?P<name>.+?)[_ -]+(?P<rank>[0-9]+)(?:_face[0-9]+)?(?:\.[A-Za-z]\w*)?")
_NUMBER = re.compile(r"(?<![\w.])-?[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?")

type Outputs = Source | Mapping[str, Any]


def images(
    frame: Source,
    name: Labels,
    outputs: Outputs,
    *,
    categories: str = "census",
    weights: Sequence[float] = WEIGHTS,
) -> pd.DataFrame:
    """Each person's image probabilities: the mean over the first images of their name, weighted by rank.

    Parameters
    ----------
    frame
        A row per person.
    name
        The column, or the columns in order, that spell the name under which the images were saved.
    outputs
        A row per face, as a frame or a path: FairFace's CSV, or a table with DeepFace's six race columns and
        the image's path in ``fn``, ``img_path``, ``file`` or ``image``. Or a dict, or a ``.json`` file, from
        each image's path to what ``DeepFace.analyze`` returned. Images are named ``NAME_RANK.jpg``. An image
        with several faces is left out.
    categories
        ``"census"`` adds Middle Eastern to white, and Indian and every Asian category to asian, as Lee and
        Velez do. ``"fine"`` keeps the classifier's own.
    weights
        The weight of a name's first image, its second, and so on. Later ones are not used.

    Returns
    -------
    A probability column per category and ``image_match``, with ``frame``'s index. A name without images is
    ``unlisted``, and gets the mean over all the names in ``outputs``.
    """
    check_choice("value of categories:", categories, ("census", "fine"))
    by_rank = np.asarray(weights, dtype=float)
    if by_rank.ndim != 1 or not len(by_rank) or not (np.isfinite(by_rank) & (by_rank > 0)).all():
        raise InputError(f"weights must be positive numbers, one for each rank; got {weights!r}.")
    table = _table(outputs)
    classifier, merger, scores = _scores(table)
    if categories == "census":
        scores = scores.T.groupby(merger).sum().T[CENSUS]
    faces = _faces(table)
    crowded = faces.duplicated(keep=False)
    faces = faces[~crowded].sort_values("rank")
    order = faces.groupby("name").cumcount()
    order = order[order < len(by_rank)]
    if order.empty:
        raise InputError("No image in the classifier's output has exactly one face.")
    sums = (scores.loc[order.index] * by_rank[order.to_numpy(), None]).groupby(faces["name"]).sum()
    means = sums.to_numpy() / sums.to_numpy().sum(axis=1, keepdims=True)

    people = read_table(frame, listed(name))
    words = [texts_of(people[column]) for column in listed(name)]
    keys = pd.Index([name_key(" ".join(parts)) for parts in zip(*words, strict=True)], dtype=object)
    rows = sums.index.get_indexer(keys)
    flags = np.where(keys == "", MISSING, np.where(rows < 0, UNLISTED, LISTED))
    values = np.vstack([means, means.mean(axis=0)])[np.where(flags == LISTED, rows, -1)]
    result = pd.DataFrame(values, index=people.index, columns=scores.columns)
    result["image_match"] = pd.Categorical.from_codes(flags, list(FLAGS))
    result.attrs[RECORD] = {
        "method": "images",
        "classifier": classifier,
        "weights": by_rank.tolist(),
        "faces": {"read": len(table), "not_alone": int(crowded.sum()), "used": len(order)},
    }
    return result


def _table(outputs: Outputs) -> pd.DataFrame:
    """A row per face."""
    if isinstance(outputs, Mapping):
        outputs = _from_deepface(outputs)
    elif isinstance(outputs, str | os.PathLike) and (path := Path(outputs)).suffix.lower() == ".json":
        try:
            results = json.loads(path.expanduser().read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path.name!r} as JSON: {error}") from error
        outputs = _from_deepface(results)
    known = [*FILE_COLUMNS, "race_scores_fair", *DEEPFACE, *(f"race_{name}" for name in DEEPFACE)]
    return read_table(outputs, optional=known).reset_index(drop=True)


def _from_deepface(results: Mapping[str, Any]) -> pd.DataFrame:
    try:
        rows = [
            {"file": str(path), **face["race"]}
            for path, faces in results.items()
            for face in (faces if isinstance(faces, list) else [faces])
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            'DeepFace results must map each image\'s path to what analyze(path, actions=["race"]) returned.'
        ) from error
    return pd.DataFrame(rows)


def _scores(table: pd.DataFrame) -> tuple[str, dict[str, str], pd.DataFrame]:
    """The classifier, how its categories merge, and each face's probabilities of them."""
    if "race_scores_fair" in table.columns:
        classifier, merger = "FairFace", FAIRFACE
        # FairFace writes each array as NumPy prints it.
        cells = [_NUMBER.findall(str(cell)) for cell in table["race_scores_fair"]]
        values = np.array(
            [cell if len(cell) == len(merger) else ["nan"] * len(merger) for cell in cells], float
        )
    else:
        classifier, merger = "DeepFace", DEEPFACE
        table = table.rename(columns=lambda column: column.removeprefix("race_"))
        if not merger.keys() <= set(table.columns):
            raise InputError(
                "The classifier's output needs FairFace's column race_scores_fair, or DeepFace's columns "
                f"{first_few(merger, 6)}."
            )
        values = as_numbers(table[list(merger)]).to_numpy()
    values = values.reshape(-1, len(merger))
    sums = values.sum(axis=1, keepdims=True)
    close = (np.abs(sums - 1) <= ROUNDING) | (np.abs(sums / 100 - 1) <= ROUNDING)
    if (bad := ~close[:, 0] | (values < 0).any(axis=1)).any():
        raise InputError(
            f"{classifier}'s {len(merger)} race scores do not sum to 1 or 100 in {rows_of(bad)}."
        )
    return classifier, merger, pd.DataFrame(values / sums, columns=list(merger))


def _faces(table: pd.DataFrame) -> pd.DataFrame:
    """The name and the rank of each face's image, from its file name."""
    column = next((column for column in FILE_COLUMNS if column in table.columns), None)
    if column is None:
        raise InputError(
            f"The classifier's output needs each image's path, in one of {first_few(FILE_COLUMNS)}."
        )
    # A Windows path takes either kind of slash.
    found = [_FILE_NAME.fullmatch(PureWindowsPath(str(path)).name) for path in table[column]]
    if not all(found):
        bad = np.array([match is None for match in found])
        raise InputError(f"Name each image NAME_RANK.jpg, with its rank as a number. See {rows_of(bad)}.")
    rows = [(name_key(match["name"]), int(match["rank"])) for match in found if match]
    return pd.DataFrame(rows, columns=["name", "rank"])
