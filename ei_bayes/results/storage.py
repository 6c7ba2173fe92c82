"""Saving a fit to NetCDF and loading it again."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from ei_bayes.errors import InputError
from ei_bayes.layout import FORMAT_VERSION, margins_of, record_of


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write to, which replaces ``path`` only if the block finishes."""
    target = Path(path).expanduser().resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".ei-bayes-") as folder:
            temporary = Path(folder) / target.name
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if target.is_file():
                temporary.chmod(target.stat().st_mode)
            temporary.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def save(fit: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write a fit to a NetCDF file. If writing fails, a file already at ``path`` is left as it was."""
    record_of(fit)
    with atomic_path(path) as temporary:
        fit.to_netcdf(temporary, engine="h5netcdf")


def load(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a fit that :func:`save` wrote, wholly into memory."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        fit = xr.load_datatree(source, engine="h5netcdf", phony_dims="sort")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(
            f"Cannot read {path}: it is truncated, damaged or not a NetCDF-4 file ({error})."
        ) from error
    try:
        record = record_of(fit)
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is a NetCDF file, but not a fit that ei.save wrote.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this ei_bayes reads up to {FORMAT_VERSION}. "
            "Upgrade ei_bayes to open it."
        )
    if record["data_hash"] is not None and margins_of(fit).hash() != record["data_hash"]:
        raise InputError(f"The margins in {path} are not those it was fitted to: it was edited or damaged.")
    return fit
