"""The downstream check: what estimated groups do to a regression on area covariates."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from ei_bayes.data.design import code_covariates, design_matrix
from ei_bayes.data.labels import Labels, as_labels, listed
from ei_bayes.errors import InputError, check_choice, check_ci_prob, first_few
from ei_bayes.names import logit
from ei_bayes.names.probabilities import check_rows, in_order, label_codes, named, rows_of, unpack

METHODS = ("plurality", "weighted", "threshold", "dirichlet")
TRUTH = "true labels"
# Coefficients are per standard deviation. The prior only keeps a separated one finite, and a standard
# error that shows the prior's hand marks a coefficient that the data does not determine.
_VAGUE, _UNDETERMINED = 1_000.0, 20.0


def downstream(
    probabilities: pd.DataFrame | Mapping[str, pd.DataFrame],
    covariates: pd.DataFrame,
    labels: ArrayLike | None = None,
    *,
    methods: Labels = METHODS,
    baseline: str | None = None,
    threshold: float = 0.5,
    cluster: ArrayLike | None = None,
    ci_prob: float = 0.95,
) -> pd.DataFrame:
    """Regress estimated groups on covariates, beside the same regression on true labels.

    The model is log P(group) / P(baseline) = intercept + covariates x coefficients (Lee and Velez,
    "Measuring Descriptive Representation at Scale", British Journal of Political Science).

    Parameters
    ----------
    probabilities
        A frame of group probabilities, or several by name, with the same groups.
    covariates
        A row per person. Columns that are not numeric become fixed effects.
    labels
        True groups. Where some are missing, every regression uses the labelled rows alone.
    methods
        ``plurality`` gives each person the likeliest group. ``weighted`` also weights the person by that
        probability. ``threshold`` keeps those for whom it passes ``threshold``. ``dirichlet`` regresses the
        probabilities themselves, with the same formula for their mean and one precision.
    baseline
        The group that the others are compared with. The largest by default.
    cluster
        Each person's area, for cluster-robust standard errors. Otherwise they are robust by person.

    Returns
    -------
    ``estimate``, ``se``, ``lower``, ``upper``, the ``people`` used and, given labels, the ``bias`` from the
    true labels' estimate, indexed (predictor, method, group, term). Coefficients are per unit of the
    covariate. One that the data does not determine, as for a group that is never predicted, is NaN.
    """
    check_ci_prob(ci_prob)
    if not (methods := listed(methods)) and labels is None:
        raise InputError("methods is empty. Name at least one, or leave it out to run them all.")
    for method in methods:
        check_choice("method", method, METHODS)
    if not 0 <= threshold < 1:
        raise InputError(f"threshold must lie between 0 and 1; got {threshold!r}.")
    frames = named(probabilities)
    first = next(iter(frames.values()))
    groups, values = unpack(first)
    check_rows("covariates", covariates, first.index)
    codes = None if labels is None else label_codes(labels, groups, first.index)
    rows = np.ones(len(first), dtype=bool) if codes is None else codes >= 0
    if baseline is not None:
        check_choice("baseline", baseline, groups)
    regression = _Regression(
        pd.DataFrame(covariates),
        _clusters(cluster, first.index),
        rows,
        groups,
        int(values.sum(axis=0).argmax()) if baseline is None else groups.index(baseline),
    )

    tables = {} if codes is None else {(TRUTH, TRUTH): regression.fit(np.eye(len(groups))[codes[rows]])}
    for name, frame in frames.items():
        own, values = unpack(frame)
        if set(own) != set(groups):
            raise InputError(f"{name!r} has the groups {first_few(own, 20)}, not {first_few(groups, 20)}.")
        values = values[rows][:, [own.index(group) for group in groups]]
        likeliest, sure = np.eye(len(groups))[values.argmax(axis=1)], values.max(axis=1, keepdims=True)
        weights = {"plurality": np.ones(1), "weighted": sure, "threshold": sure > threshold}
        for method in methods:
            response = values if method == "dirichlet" else likeliest * weights[method]
            tables[name, method] = regression.fit(response, dirichlet=method == "dirichlet")

    table = in_order(pd.concat(tables, names=["predictor", "method"]))
    margin = special.ndtri((1 + ci_prob) / 2) * table["se"]
    table.insert(2, "lower", table["estimate"] - margin)
    table.insert(3, "upper", table["estimate"] + margin)
    if codes is not None:
        table["bias"] = table["estimate"] - np.tile(tables[TRUTH, TRUTH]["estimate"], len(tables))
    return table


def _clusters(cluster: ArrayLike | None, index: pd.Index) -> np.ndarray:
    if cluster is None:
        return np.arange(len(index))
    check_rows("cluster", cluster, index)
    codes, _ = pd.factorize(as_labels(pd.Series(cluster)))
    if (codes < 0).any():
        raise InputError(f"cluster is missing in {rows_of(codes < 0)}. Give every person an area.")
    return codes


class _Regression:
    """One design, for many responses."""

    def __init__(
        self,
        covariates: pd.DataFrame,
        clusters: np.ndarray,
        rows: np.ndarray,
        groups: list[str],
        baseline: int,
    ) -> None:
        for name, column in covariates.items():
            if (missing := column.isna().to_numpy() & rows).any():
                raise InputError(f"Covariate {name!r} is missing in {rows_of(missing)}.")
        self.clusters = pd.factorize(clusters[rows])[0]
        if self.clusters.max(initial=0) == 0:
            raise InputError("A regression needs at least two clusters, or two people, with labels if given.")
        used = covariates[rows].reset_index(drop=True)
        used = used.astype(dict.fromkeys(used.select_dtypes(exclude=["number", "bool"]), str))
        coding = code_covariates(used)
        self.design = np.column_stack([np.ones(len(used)), design_matrix(used, coding)])
        # Takes coefficients of the centred and scaled terms to those of the covariates as given.
        self.restore = np.diag([1.0, *(1 / term["scale"] for term in coding)])
        self.restore[0, 1:] = [-term["centre"] / term["scale"] for term in coding]
        self.others = [place for place in range(len(groups)) if place != baseline]
        self.baseline = baseline
        self.index = pd.MultiIndex.from_product(
            [[groups[place] for place in self.others], ["intercept", *(term["name"] for term in coding)]],
            names=["group", "term"],
        )

    def fit(self, response: np.ndarray, *, dirichlet: bool = False) -> pd.DataFrame:
        """Estimates and sandwich standard errors for a (row, group) response."""
        width = self.design.shape[1]
        estimate, se = np.full((2, response.shape[1], width), np.nan)
        present = np.flatnonzero(response.any(axis=0))
        if self.baseline in present and len(present) > 1:
            scale = np.full((len(present), width), _VAGUE) * (present != self.baseline)[:, None]
            if dirichlet:
                scale = np.vstack([scale, _VAGUE * np.eye(1, width)])
            likelihood = (logit.dirichlet if dirichlet else logit.multinomial)(response[:, present])
            found = logit.maximise(likelihood, self.design, scale)
            bread = np.linalg.inv(found.information)
            scores = np.column_stack(
                [
                    np.bincount(self.clusters, found.slope[:, predictor] * self.design[:, term])
                    for predictor, term in np.argwhere(scale > 0)
                ]
            )
            sandwich = bread @ (scores.T @ scores) @ bread * len(scores) / (len(scores) - 1)
            for order, place in enumerate(np.flatnonzero(present != self.baseline)):
                block = (slice(order * width, (order + 1) * width),) * 2
                loose = np.diag(bread[block]) > _UNDETERMINED**2
                known = np.where((self.restore != 0) @ loose, np.nan, 1)
                estimate[present[place]] = known * (self.restore @ found.coefficients[place])
                se[present[place]] = np.sqrt(known * np.diag(self.restore @ sandwich[block] @ self.restore.T))
        columns = {"estimate": estimate[self.others].ravel(), "se": se[self.others].ravel()}
        return pd.DataFrame(columns | {"people": response.any(axis=1).sum()}, index=self.index)
