import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ei_bayes as ei

pytestmark = pytest.mark.filterwarnings("ignore::ei_bayes.ConvergenceWarning")


@pytest.fixture(scope="module")
def fitted():
    data = ei.Margins(
        [[5, 5], [0, 0], [9, 0], [2, 8], [4, 4]],
        [[3, 3, 4], [0, 0, 0], [1, 8, 0], [5, 5, 0], [1, 1, 6]],
        groups=["latino", "non_latino / other"],
        outcomes=["Peña, J.", "=1+1 <b>$x$", ""],
        units=["007", "gone", "nan", "東京", "None"],
        covariates=pd.DataFrame({"a/b": [0.1, np.nan, 2, 3, 1], "unit": ["x", "y", "x", "y", "True"]}),
        region=["01", "02", "01", "a/b", "01"],
    )
    return data, ei.fit(data, "rosen", draws=20, tune=10, random_seed=2**63 + 1, progressbar=False)


def test_a_fit_survives_with_any_labels_and_can_be_saved_over(fitted, tmp_path):
    data, fit = fitted
    path = tmp_path / "new folder" / "fit.nc"
    ei.save(fit, path)
    ei.save(ei.load(path), path)
    loaded = ei.load(path)
    xr.testing.assert_identical(loaded, fit)
    assert ei.margins_of(loaded).hash() == data.hash()
    assert ei.margins_of(loaded).adjustments == data.adjustments
    assert ei.record_of(loaded)["random_seed"] == 2**63 + 1
    for by in (None, "region", "unit"):
        pd.testing.assert_frame_equal(ei.summary(loaded, by=by), ei.summary(fit, by=by))


def test_a_failed_save_leaves_the_old_file(fitted, tmp_path):
    path = tmp_path / "fit.nc"
    ei.save(fitted[1], path)
    before, broken = path.read_bytes(), fitted[1].copy()
    broken["constant_data"].attrs["bad"] = {"not": "allowed"}
    with pytest.raises(TypeError):
        ei.save(broken, path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_bad_files_get_clear_errors(fitted, tmp_path):
    path = tmp_path / "fit.nc"
    with pytest.raises(ei.InputError, match="no file"):
        ei.load(path)
    ei.save(fitted[1], path)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ei.InputError, match="truncated, damaged or not"):
            ei.load(path)
    xr.Dataset({"x": ("i", [1])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ei.InputError, match="not a fit"):
        ei.load(path)
    newer = fitted[1].copy()
    newer.attrs["ei_bayes"] = json.dumps({"format_version": 2})
    ei.save(newer, path)
    with pytest.raises(ei.InputError, match="Upgrade"):
        ei.load(path)
    edited = fitted[1].copy(deep=True)
    edited["constant_data"]["group_counts"].values[0] = [4, 6]
    ei.save(edited, path)
    with pytest.raises(ei.InputError, match="edited or damaged"):
        ei.load(path)


def test_format_version_1_always_loads():
    """The fixture is a default fit of simulated data with regions and covariates. Never rewrite it."""
    fit = ei.load(Path(__file__).parent.parent / "fixtures" / "format_1.nc")
    expected = pd.read_csv(Path(__file__).parent.parent / "fixtures" / "format_1.csv", index_col=[0, 1])
    pd.testing.assert_frame_equal(ei.summary(fit)[expected.columns], expected)
    data = ei.margins_of(fit)
    assert data.shape == (12, 2, 3) and list(data.covariates) == ["density", "kind"]
    assert [change.kind for change in data.adjustments] == ["did_not_vote"]
    assert ei.summary(fit, by="region")["mean"].notna().all()
    assert len(ei.summary(fit, by="unit")) == 72 and len(ei.verdicts(fit)) == 6
    assert ei.turnout(fit)["mean"].between(0, 1).all()
    assert len(ei.kappa_curve(fit, [0.5, 1.0])) == 12
    stored = fit["log_likelihood"]["outcome_counts"].values.copy()
    np.testing.assert_allclose(
        ei.compute_log_likelihood(fit)["log_likelihood"]["outcome_counts"], stored, rtol=1e-6
    )
