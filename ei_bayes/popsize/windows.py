"""Local slopes: regressions within a moving window of units ordered by size."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import pandas as pd

from ei_bayes.data.labels import Labels
from ei_bayes.errors import InputError
from ei_bayes.popsize.columns import Columns, take

MAX_PRODUCTS = 20_000_000


def local_slopes(
    frame: pd.DataFrame, y: str, x: Labels, size: str, *, window: int | None = None
) -> pd.DataFrame:
    """The slopes of ``y`` on ``x`` in every run of ``window`` units of neighbouring sizes.

    A real effect shows among units of like size, so most slopes share its sign; if size alone links the
    columns, about half do (Rohr and Martin, figures 3 and 6). The window is 14 units plus one for each
    predictor by default.

    Returns a column per term and a row per window, indexed by the window's median size. A slope is NaN
    where its predictor is constant in the window, or a linear function of the others.
    """
    data = take(frame, y, x, size)
    width = _check_window(14 + len(data.terms) if window is None else window, data)
    values, sizes = _ordered(data)
    starts = np.arange(len(sizes) - width + 1)
    median = (sizes[starts + (width - 1) // 2] + sizes[starts + width // 2]) / 2
    columns = pd.Index(data.terms, name="term")
    return pd.DataFrame(_slopes(values, width).T, index=pd.Index(median, name=size), columns=columns)


def summarize_slopes(slopes: pd.DataFrame) -> pd.DataFrame:
    """For each term of :func:`local_slopes`: the mean slope, and the shares of windows by sign.

    ``windows`` counts those with a slope. ``share_positive`` and ``share_negative`` add up to less than
    one where some slopes are exactly zero, as when a count is zero throughout a window.
    """
    return pd.DataFrame(_summary(slopes.to_numpy(dtype=float).T), index=slopes.columns)


def window_curve(
    frame: pd.DataFrame, y: str, x: Labels, size: str, *, windows: Sequence[int] | None = None
) -> pd.DataFrame:
    """:func:`summarize_slopes` as the window shrinks, indexed by window and term.

    The widest window is the naive regression. A mean slope that heads for zero as the window shrinks is
    due to size; one that levels off is not (Rohr and Martin, figures 4 and 6). By default there are up to
    40 windows, evenly spaced in logs from all the units down to 7, or to the predictors plus 4 if more.
    """
    data = take(frame, y, x, size)
    if windows is None:
        windows = np.geomspace(max(7, len(data.terms) + 4), len(data.y), 40).round().astype(int).tolist()
    widths = sorted({_check_window(window, data) for window in np.ravel(windows).tolist()}, reverse=True)
    if not widths:
        raise InputError("windows is empty. Give at least one number of units.")
    values, _ = _ordered(data)
    rows = [_summary(_slopes(values, width)) for width in widths]
    index = pd.MultiIndex.from_product([widths, data.terms], names=["window", "term"])
    return pd.DataFrame({key: np.concatenate([row[key] for row in rows]) for key in rows[0]}, index=index)


def _summary(slopes: np.ndarray) -> dict[str, np.ndarray]:
    windows = np.sum(~np.isnan(slopes), axis=1)
    divisor = np.where(windows > 0, windows, np.nan)
    return {
        "mean_slope": np.nansum(slopes, axis=1) / divisor,
        "share_positive": np.sum(slopes > 0, axis=1) / divisor,
        "share_negative": np.sum(slopes < 0, axis=1) / divisor,
        "windows": windows,
    }


def _check_window(window: object, data: Columns) -> int:
    least, most = len(data.terms) + 2, len(data.y)
    if not isinstance(window, Integral) or not least <= int(window) <= most:
        raise InputError(
            f"A window must be a whole number of units from {least} to {most:,}; got {window!r}."
        )
    return int(window)


def _ordered(data: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The predictors and then the response, (column, unit), and the sizes, in order of size."""
    values = np.vstack([data.x.T, data.y])
    if len(values) * values.size > MAX_PRODUCTS:
        raise InputError(
            f"For local slopes, units x (predictors + 1)^2 may not pass {MAX_PRODUCTS:,}. "
            "Use fewer predictors, or a sample of the units."
        )
    # Units of equal size go in a fixed shuffle, so that the order of the rows cannot shape the windows.
    order = np.random.default_rng(0).permutation(np.lexsort([*values, data.size]))
    order = order[np.argsort(data.size[order], kind="stable")]
    return values[:, order], data.size[order]


def _cross_products(values: np.ndarray, width: int) -> np.ndarray:
    """Centred sums of products in each window, (column, column, window), in time linear in the units.

    Differences of running sums would lose small units to rounding beside large ones. So the units are cut
    into blocks of ``width``. A window is the tail of one block and the head of the next, both summed
    outward from the block's last unit and relative to it; nothing outside the window enters its sums.
    """
    columns, units = values.shape
    count, blocks = units - width + 1, units // width
    padded = np.pad(values, [(0, 0), (0, (blocks + 1) * width - units)], mode="edge")
    padded = padded.reshape(columns, blocks + 1, width)
    anchor = padded[:, :-1, -1:]
    tails, heads = (padded[:, :-1] - anchor)[..., ::-1], (padded[:, 1:] - anchor)[..., :-1]

    def window_sums(tail: np.ndarray, head: np.ndarray) -> np.ndarray:
        sums = np.cumsum(tail, axis=-1)[..., ::-1]
        sums[..., 1:] += np.cumsum(head, axis=-1)
        return sums.reshape(len(tail), -1)[:, :count]

    totals, products = window_sums(tails, heads), np.empty((columns, columns, count))
    for i in range(columns):
        row = window_sums(tails[i] * tails[i:], heads[i] * heads[i:]) - totals[i] * totals[i:] / width
        products[i, i:] = products[i:, i] = row
    return products


def _slopes(values: np.ndarray, width: int) -> np.ndarray:
    """Least-squares slopes (term, window), by Gauss-Jordan elimination in all the windows at once."""
    products = _cross_products(values, width)
    terms = np.arange(len(values) - 1)
    spread = np.sqrt(np.maximum(np.einsum("iiw->iw", products), 0))
    spread[spread == 0] = 1
    system = products[:-1]
    system /= spread[:-1, None]
    system /= spread
    unknown = np.zeros(system.shape[::2], dtype=bool)
    for term in terms:
        column = system[:, term].copy()
        lost = column[term] < 1e-10
        # A predictor that the earlier ones determine takes their slopes down with its own.
        unknown[:term] |= lost & (np.abs(column[:term]) > 1e-6)
        unknown[term] = lost
        row = system[term, term:] / np.where(lost, np.inf, column[term])
        system[:, term:] -= column[:, None] * row
        system[term, term:] = row
    standardised = system[:, -1]
    standardised[np.abs(standardised) < 1e-12] = 0  # counts often tie exactly; rounding must not pick a sign
    return np.where(unknown, np.nan, standardised * spread[-1] / spread[:-1])
