"""Fewer covariates, by principal components."""

from numbers import Integral

import numpy as np
import pandas as pd

from ei_bayes.data.design import code_covariates, design_matrix
from ei_bayes.data.margins import Adjustment, Margins, check_margins
from ei_bayes.errors import InputError


def principal_components(
    data: Margins, components: int | None = None, *, variance: float | None = None
) -> Margins:
    """The same margins, with the covariates replaced by their leading principal components.

    Numeric covariates are standardised first, and categorical ones become centred indicators. The new
    covariates are ``pc1``, ``pc2`` and so on. The last of the result's ``adjustments`` has their ``loadings``
    on the terms of its ``coding``, and the share of the ``variance`` in each.

    Parameters
    ----------
    components
        How many to keep.
    variance
        Or keep the fewest that hold this share of the variance, such as 0.9.
    """
    check_margins(data)
    if (components is None) == (variance is None):
        raise InputError("Give either components (how many to keep) or variance (a share, such as 0.9).")
    coding = code_covariates(data.covariates)
    if not coding:
        raise InputError("The data has no covariates. Name their columns with covariates= when you read it.")
    design = design_matrix(data.covariates, coding)
    _, singular, loadings = np.linalg.svd(design, full_matrices=False)
    shares = singular[singular > 1e-8 * singular[0]] ** 2 / (singular**2).sum()
    if variance is not None:
        if not 0 < variance <= 1:
            raise InputError(f"variance must be a share between 0 and 1, such as 0.9; got {variance!r}.")
        components = min(int(np.searchsorted(shares.cumsum(), variance)) + 1, len(shares))
    if not isinstance(components, Integral) or not 1 <= components <= len(shares):
        raise InputError(f"These covariates have from 1 to {len(shares)} components; got {components!r}.")
    loadings, shares = loadings[:components], shares[:components]
    # A component's sign is arbitrary, so its largest loading is made positive.
    loadings *= np.sign(np.take_along_axis(loadings, np.abs(loadings).argmax(axis=1)[:, None], axis=1))
    scores = pd.DataFrame(design @ loadings.T, columns=[f"pc{k + 1}" for k in range(components)])
    change = Adjustment(
        "principal_components",
        f"Replaced {len(data.covariates.columns)} covariate(s) by {components} principal component(s), "
        f"which hold {shares.sum():.1%} of their variance.",
        details={"coding": coding, "loadings": loadings.tolist(), "variance": shares.tolist()},
    )
    return data.replace(covariates=scores, adjustments=(*data.adjustments, change))
