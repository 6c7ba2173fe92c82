"""The usual ways to control for size, set beside the ones that work."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ei_bayes.data.labels import Labels, listed
from ei_bayes.errors import InputError, check_choice, first_few
from ei_bayes.popsize.columns import Columns, take
from ei_bayes.popsize.inference import Errors, check_inference
from ei_bayes.popsize.penalized import Family, fit_penalized
from ei_bayes.popsize.point import check_gam, regress
from ei_bayes.popsize.residuals import residual_regression
from ei_bayes.popsize.splines import SizeBasis
from ei_bayes.results.check import Check

LOW_COUNT = 10
CONVENTIONAL = ("naive", "ratio", "ratio + 1/n", "ratio + n", "control", "single", "single + n")
METHODS = (*CONVENTIONAL, "double", "gam")
COUNT_METHODS: dict[str, Family] = {
    "poisson control": "poisson",
    "negative binomial control": "negative_binomial",
    "poisson gam": "poisson",
    "negative binomial gam": "negative_binomial",
}


def compare_methods(
    frame: pd.DataFrame,
    y: str,
    x: Labels,
    size: str,
    *,
    methods: Labels | None = None,
    errors: Errors = "robust",
    ci_prob: float = 0.95,
) -> Check:
    """Each method's slopes of ``y`` on ``x``, side by side, as in tables 1 and 4 of Rohr and Martin.

    With ``n`` the size and a star for a column less its curve in ``n``, the methods regress:

    - ``"naive"``: y on x; ``"control"``: y on x and n.
    - ``"ratio"``: y/n on x/n; ``"ratio + 1/n"`` and ``"ratio + n"`` add that term.
    - ``"single"``: y* on x; ``"single + n"`` adds n.
    - ``"double"``: y* on x*, as :func:`double_residualize`; ``"gam"``: as :func:`penalized_gam`.
    - For a count, with the log link: ``"poisson control"`` and ``"negative binomial control"``, on x and
      n; ``"poisson gam"`` and ``"negative binomial gam"``.

    All that apply run unless ``methods`` names some. The check's table is indexed by method and term, and
    its ``link`` column says which slopes are on the log scale. The verdict is ``"caution"`` if ``y`` is a
    count with a median of at most 10, for which residualization is unsuitable, or if a method could not
    be fitted; that method's row is NaN.
    """
    check_inference(errors, ci_prob)
    data = take(frame, y, x, size)
    counts = not data.not_counts.any()
    chosen = [*METHODS, *(COUNT_METHODS if counts else ())] if methods is None else listed(methods)
    if not chosen:
        raise InputError("methods is empty. Name at least one, or leave it out to run them all.")
    for method in chosen:
        check_choice("method", method, [*METHODS, *COUNT_METHODS])
    basis = SizeBasis.cubic(data.size)
    check_gam(data, basis, "poisson" if COUNT_METHODS.keys() & chosen else "gaussian", "auto")
    y_star = data.y - fit_penalized(basis, data.y).mean

    tables, faults = {}, []
    for method in chosen:
        try:
            tables[method] = _estimate(method, data, y_star, basis, errors, ci_prob)
        except InputError as fault:
            tables[method] = pd.DataFrame({"estimate": np.nan}, index=data.terms)
            faults.append(f"{method!r} has no estimate. {fault}")
    table = pd.concat(tables, names=["method", "term"])
    table = table.reindex(columns=["estimate", "se", "p_value", "lower", "upper"])
    table["link"] = np.where(table.index.isin(list(COUNT_METHODS), level="method"), "log", "identity")
    table.attrs = {}

    low = counts and np.median(data.y) <= LOW_COUNT
    preferred = "poisson gam" if errors == "robust" else "negative binomial gam"
    notes = [_low_counts(data)] if low else []
    notes += [_findings(table, preferred if low else "double", chosen, 1 - ci_prob), *faults]
    return Check(
        "Controlling for size", "caution" if low or faults else "pass", table, " ".join(notes).strip()
    )


def _estimate(
    method: str, data: Columns, y_star: np.ndarray, basis: SizeBasis, errors: Errors, ci_prob: float
) -> pd.DataFrame:
    if method == "double":
        return residual_regression(data, basis, "raw", errors, "auto", ci_prob)
    y, x, terms = y_star if method.startswith("single") else data.y, data.x, data.terms
    if method.startswith("ratio"):
        y, x = y / data.size, x / data.size[:, None]
    if method.endswith(("+ n", "control", "+ 1/n")):
        x = np.column_stack([x, 1 / data.size if method.endswith("1/n") else data.size])
        terms = [*terms, "size"]
    if not method.endswith("gam"):
        basis = SizeBasis.constant(len(y))
    family = COUNT_METHODS.get(method, "gaussian")
    return regress(y, x, terms, basis, family, errors, "auto", ci_prob)[0].iloc[: len(data.terms)]


def _low_counts(data: Columns) -> str:
    return (
        f"{data.response!r} is a low count (median {np.median(data.y):g}, zero in {np.mean(data.y == 0):.0%} "
        "of units), which makes residualization unsuitable: rely on the Poisson or negative binomial GAM."
    )


def _findings(table: pd.DataFrame, preferred: str, chosen: Sequence[str], level: float) -> str:
    """What the preferred method finds for each term, and which conventional methods find otherwise."""
    if preferred not in chosen or table.loc[preferred, "p_value"].isna().any():
        return ""
    signs = np.sign(table["estimate"]).where(table["p_value"] < level, 0)
    sentences = []
    for term, sign in signs[preferred].items():
        finding = {1: "a positive slope", -1: "a negative slope", 0: "no clear slope"}[sign]
        others = [m for m in chosen if m in CONVENTIONAL and signs[m, term] not in (0, sign)]
        misled = f", unlike {first_few(others, len(others))}" if others else ""
        sentences.append(
            f"For {term!r}, {preferred!r} finds {finding} at the {100 * level:g}% level{misled}."
        )
    return " ".join(sentences)
