"""How well group probabilities agree with known groups."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ei_bayes.errors import InputError, check_count
from ei_bayes.names.probabilities import in_order, label_codes, named, unpack

FLOOR = 1e-6


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Scores of one or more predictors. Every table is indexed by predictor first.

    Attributes
    ----------
    overall
        ``error``, the share of people whose likeliest group is wrong; ``log_loss``, with probabilities
        floored at one in a million; ``brier``; and the labelled ``people``.
    by_group
        ``people``, ``expected`` (the sum of the probabilities), ``false_positive_rate`` and
        ``false_negative_rate`` of the likeliest group, and ``auc``. NaN where nobody is there to count.
    roc
        For each group, ``false_positive_rate`` and ``true_positive_rate`` at each ``threshold``.
    calibration
        For each group and bin of probability, its mean (``predicted``), the share of the bin that is in
        the group (``observed``) and the ``people``.
    """

    overall: pd.DataFrame
    by_group: pd.DataFrame
    roc: pd.DataFrame
    calibration: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.overall.round(4)}\n\n{self.by_group.round(4)}"

    def _repr_html_(self) -> str:
        return "".join(table.round(4).to_html() for table in (self.overall, self.by_group))


def evaluate(
    probabilities: pd.DataFrame | Mapping[str, pd.DataFrame], labels: ArrayLike, *, bins: int = 10
) -> Evaluation:
    """Score a frame of probabilities, or several by name, on the rows whose label is known.

    A group's AUC is the chance that one of its members gets a higher probability of it than a non-member
    does, ties counting half. A predictor gives probability zero to a group that only the others have.
    """
    check_count("bins", bins)
    frames = named(probabilities)
    unpacked = {name: unpack(frame) for name, frame in frames.items()}
    groups = list(dict.fromkeys(group for own, _ in unpacked.values() for group in own))
    codes = label_codes(labels, groups, next(iter(frames.values())).index)
    if (codes < 0).all():
        raise InputError("Every label is missing, so there is nothing to score against.")
    member = np.eye(len(groups), dtype=bool)[codes[codes >= 0]]

    overall, by_group, roc, calibration = {}, {}, {}, {}
    for name, (own, given) in unpacked.items():
        values = np.zeros(member.shape)
        values[:, [groups.index(group) for group in own]] = given[codes >= 0]
        chosen = np.eye(len(groups), dtype=bool)[values.argmax(axis=1)]
        overall[name] = {
            "error": 1 - chosen[member].mean(),
            "log_loss": -np.log(np.maximum(values[member], FLOOR)).mean(),
            "brier": ((values - member) ** 2).sum(axis=1).mean(),
            "people": len(values),
        }
        for group, score, truth, guess in zip(groups, values.T, member.T, chosen.T, strict=True):
            curve = roc[name, group] = _roc(score, truth)
            calibration[name, group] = _calibration(score, truth, bins)
            by_group[name, group] = {
                "people": truth.sum(),
                "expected": score.sum(),
                "false_positive_rate": _share((guess & ~truth).sum(), ~truth),
                "false_negative_rate": _share((~guess & truth).sum(), truth),
                "auc": np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"]),
            }
    levels = ["predictor", "group"]
    return Evaluation(
        pd.DataFrame.from_dict(overall, orient="index").rename_axis("predictor"),
        in_order(pd.DataFrame.from_dict(by_group, orient="index").rename_axis(levels)),
        in_order(pd.concat(roc, names=levels).reset_index("threshold")),
        in_order(pd.concat(calibration, names=levels).droplevel("bin")),
    )


def _share(count: np.ndarray, among: np.ndarray) -> np.ndarray:
    return count / (among.sum() or np.nan)


def _roc(score: np.ndarray, truth: np.ndarray) -> pd.DataFrame:
    """The rates when everyone at or above a threshold is put in the group, from the highest one down."""
    levels, level = np.unique(-score, return_inverse=True)
    rates = {
        name: _share(np.append(0, np.bincount(level, among).cumsum()), among)
        for name, among in (("false_positive_rate", ~truth), ("true_positive_rate", truth))
    }
    return pd.DataFrame(rates, index=pd.Index(np.append(np.inf, -levels), name="threshold"))


def _calibration(score: np.ndarray, truth: np.ndarray, bins: int) -> pd.DataFrame:
    people = pd.DataFrame({"predicted": score, "observed": truth})
    binned = people.groupby(np.minimum(score * bins, bins - 1).astype(int))
    return binned.mean().assign(people=binned.size()).rename_axis("bin")
