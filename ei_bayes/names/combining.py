"""The hybrid method: a multinomial logit over the probabilities of several predictors.

    features[i]  = each predictor's probabilities for person i, or their logs, centred and scaled
    intercept    ~ Normal(0, intercept_sd), summing to zero over groups
    coefficient  ~ Normal(0, coefficient_sd), summing to zero over groups
    group[i]     ~ Categorical(softmax(intercept + features[i] @ coefficient))

Lee and Velez, "Measuring Descriptive Representation at Scale", British Journal of Political Science.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from ei_bayes.data.margins import MAX_CATEGORIES
from ei_bayes.data.numbers import MISSING
from ei_bayes.errors import InputError, check_choice, check_count, first_few
from ei_bayes.models.priors import merge_priors
from ei_bayes.names import logit
from ei_bayes.names.evaluation import Evaluation, evaluate
from ei_bayes.names.probabilities import RECORD, check_rows, distinct, label_codes, named, unpack

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

type Predictors = Mapping[str, pd.DataFrame]

PRIORS = {"intercept_sd": 5.0, "coefficient_sd": 1.0}
FEATURES = ("log", "probability")
OFFSET = 1e-3
_PREDICTION_DRAWS = 200


@dataclass(frozen=True, repr=False)
class Hybrid:
    """A trained hybrid.

    Attributes
    ----------
    probabilities
        A column per group for every row, labelled or not, from the fit to all the labelled rows.
    held_out
        The labelled rows' probabilities, each from a point fit that did not see its label.
    scores
        The evaluation of ``held_out``, beside each predictor that has the same kind of groups.
    coefficients
        The (term, group) mode, or posterior mean, per standard deviation of each feature.
    idata
        The posterior, if it was sampled. It holds no names.
    """

    probabilities: pd.DataFrame
    held_out: pd.DataFrame
    scores: Evaluation
    coefficients: pd.DataFrame
    idata: "xr.DataTree | None"
    _features: "_Features"
    _draws: np.ndarray

    def predict(self, predictors: Predictors) -> pd.DataFrame:
        """Group probabilities for other people, from the same predictors."""
        return self._features.predict(named(predictors), self._draws)

    def __repr__(self) -> str:
        predictors = first_few(self._features.columns)
        return f"Hybrid of {predictors}. Out of sample:\n{self.scores.overall.round(4)}"


class _Features:
    """The labelled rows, and how predictors become a design matrix, centred and scaled on those rows."""

    def __init__(self, predictors: dict[str, pd.DataFrame], labels: ArrayLike, features: str) -> None:
        check_choice("value of features:", features, FEATURES)
        self.kind = features
        self.columns = {name: unpack(frame)[0] for name, frame in predictors.items()}
        index = next(iter(predictors.values())).index
        check_rows("labels", labels, index)
        seen = set(distinct(pd.Series(labels))[1]) - {""}
        if not 2 <= len(seen) <= MAX_CATEGORIES:
            raise InputError(f"The labels hold {len(seen):,} group(s); training needs 2 to {MAX_CATEGORIES}.")
        offered = [group for columns in self.columns.values() for group in columns]
        if blanks := [label for label in sorted(seen) if label.lower() in MISSING and label not in offered]:
            raise InputError(
                f"The label {blanks[0]!r} could be a group or mean unknown. Rename the group, or make those "
                f"labels missing, as with labels.replace({blanks[0]!r}, None)."
            )
        self.groups = [group for group in dict.fromkeys([*offered, *sorted(seen)]) if group in seen]
        if len({group.casefold() for group in seen}) < len(seen):
            raise InputError(f"Some labels differ only in letter case: {first_few(sorted(seen), 20)}.")
        codes = label_codes(labels, self.groups, index)
        self.labelled, self.codes = codes >= 0, codes[codes >= 0]
        self.terms = [f"{name}: {group}" for name, columns in self.columns.items() for group in columns]
        raw = self._raw({name: frame[self.labelled] for name, frame in predictors.items()})
        self.centre, self.scale = raw.mean(axis=0), np.where(raw.std(axis=0) > 1e-9, raw.std(axis=0), 1)
        self.design = self._design(raw)

    def _raw(self, predictors: dict[str, pd.DataFrame]) -> np.ndarray:
        blocks = []
        for name, columns in self.columns.items():
            own, values = unpack(predictors[name]) if name in predictors else ([], np.empty(0))
            if set(own) != set(columns):
                raise InputError(f"The hybrid needs a predictor {name!r} with {first_few(columns, 20)}.")
            blocks.append(values[:, [own.index(column) for column in columns]])
        return np.log(np.hstack(blocks) + OFFSET) if self.kind == "log" else np.hstack(blocks)

    def _design(self, raw: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(raw)), (raw - self.centre) / self.scale])

    def predict(self, predictors: dict[str, pd.DataFrame], draws: np.ndarray) -> pd.DataFrame:
        """Probabilities averaged over (draw, group, term) coefficients."""
        design = self._design(self._raw(predictors))
        mean = sum(special.softmax(design @ draw.T, axis=1) for draw in draws) / len(draws)
        result = pd.DataFrame(mean, index=next(iter(predictors.values())).index, columns=self.groups)
        sources = {name: predictors[name].attrs.get(RECORD) for name in self.columns}
        result.attrs[RECORD] = {"method": "hybrid", "features": self.kind, "predictors": sources}
        return result

    def mode(self, priors: dict[str, float], rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The (group, term) posterior mode. Independent normal priors make it sum to zero by themselves."""
        scale = [priors["intercept_sd"]] + [priors["coefficient_sd"]] * len(self.terms)
        likelihood = logit.multinomial(np.eye(len(self.groups))[self.codes[rows]])
        found = logit.maximise(likelihood, self.design[rows], np.tile(scale, (len(self.groups), 1)))
        return found.coefficients


def hybrid_model(
    predictors: Predictors,
    labels: ArrayLike,
    *,
    priors: Mapping[str, float] | None = None,
    features: str = "log",
) -> "pm.Model":
    """The hybrid's multinomial logit on the labelled rows, as a plain PyMC model. See :func:`hybrid`."""
    import pymc as pm

    settings = merge_priors(PRIORS, priors)
    training = _Features(named(predictors), labels, features)
    with pm.Model(coords={"group": training.groups, "term": training.terms}) as model:
        design = pm.Data("features", training.design[:, 1:], dims=("person", "term"))
        known = pm.Data("labels", training.codes, dims="person")
        intercept = pm.ZeroSumNormal("intercept", settings["intercept_sd"], dims="group")
        coefficient = pm.ZeroSumNormal("coefficient", settings["coefficient_sd"], dims=("term", "group"))
        pm.Categorical("label", logit_p=intercept + design @ coefficient, observed=known, dims="person")
    return model


def hybrid(
    predictors: Predictors,
    labels: ArrayLike,
    *,
    method: str = "map",
    features: str = "log",
    priors: Mapping[str, float] | None = None,
    folds: int = 5,
    random_seed: int | np.random.Generator | None = 0,
    **sampling: Any,
) -> Hybrid:
    """Train the hybrid on the labelled rows, score it out of sample, and predict every row.

    Parameters
    ----------
    predictors
        Frames of probabilities by name, with the same rows. Their columns may differ.
    labels
        The true group of each row, missing where it is unknown. The labels seen are the hybrid's groups.
    method
        ``"map"`` for the posterior mode, or ``"nuts"`` to sample :func:`hybrid_model` with
        :func:`ei_bayes.sample`, which gets the further keywords.
    features
        ``"log"`` enters log(probability + 0.001), with which the logit can express Bayes' rule.
        ``"probability"`` enters the probabilities as they are, as the paper does.
    priors
        ``intercept_sd`` (5) and ``coefficient_sd`` (1).
    folds
        The scores come from cross-validation in this many folds, stratified by group.
    """
    check_choice("method", method, ("map", "nuts"))
    check_count("folds", folds, least=2)
    if sampling and method == "map":
        raise InputError(f'{first_few(sampling)} can only be used with method="nuts".')
    settings, frames = merge_priors(PRIORS, priors), named(predictors)
    if "hybrid" in frames:
        raise InputError('The name "hybrid" is kept for the result. Give that predictor another.')
    training = _Features(frames, labels, features)
    size = len(training.codes)
    if folds > size:
        raise InputError(f"There are {folds} folds, but only {size:,} labelled rows.")

    # Each group's people are shuffled, then dealt out to the folds in turn.
    fold = np.lexsort([np.random.default_rng(random_seed).random(size), training.codes]).argsort() % folds
    unseen = np.empty((size, len(training.groups)))
    for rows in fold == np.arange(folds)[:, None]:
        unseen[rows] = special.softmax(training.design[rows] @ training.mode(settings, ~rows).T, axis=1)
    inputs = {name: frame[training.labelled] for name, frame in frames.items()}
    held_out = pd.DataFrame(unseen, index=next(iter(inputs.values())).index, columns=training.groups)
    rivals = {name: frame for name, frame in inputs.items() if _comparable(training, name)}
    scores = evaluate({"hybrid": held_out} | rivals, np.array(training.groups)[training.codes])

    idata = None
    if method == "map":
        draws = training.mode(settings)[None]
    else:
        from ei_bayes.sampling.fitting import sample

        model = hybrid_model(frames, labels, priors=settings, features=features)
        # A predictor's probabilities move together, which a diagonal mass matrix cannot follow.
        sampling["nuts"] = {"adaptation": "low_rank", **(sampling.get("nuts") or {})}
        idata = sample(model, random_seed=random_seed, **sampling)
        posterior = idata["posterior"].to_dataset()
        stacked = np.concatenate(
            [posterior["intercept"].values[:, :, None], posterior["coefficient"]], axis=2
        )
        draws = stacked.reshape(-1, *stacked.shape[2:]).transpose(0, 2, 1)
    terms = pd.Index(["intercept", *training.terms], name="term")
    coefficients = pd.DataFrame(draws.mean(axis=0).T, index=terms, columns=training.groups)
    draws = draws[:: max(1, len(draws) // _PREDICTION_DRAWS)]
    return Hybrid(training.predict(frames, draws), held_out, scores, coefficients, idata, training, draws)


def _comparable(training: _Features, name: str) -> bool:
    """Whether a predictor speaks of the labels' groups, and not of finer or unrelated ones."""
    own, groups = set(training.columns[name]), set(training.groups)
    return own <= groups or groups <= own
