import json
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import ei_bayes as ei
from ei_bayes.cli import main

VOTERS = "id;Last Name;ZIP\n007;NULL;00601\n=1+1;Peña;28748\n9;;\n"
BASE = ["names", "voters.csv", "--surname", "last_name", "--out", "out.csv"]
TABLES = ["--surnames", "names.csv", "--geography", "ZIP", "--geographies", "places.csv"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, surnames, places):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ei.names, "census_surnames", lambda: Path("names.csv"))
    Path("voters.csv").write_text(VOTERS, encoding="utf-8")
    surnames.to_csv("names.csv", index=False)
    places.to_csv("places.csv", index=False)


@pytest.mark.parametrize("method", ["bisg", "fbisg"])
def test_file_to_file(surnames, places, method):
    run = CliRunner().invoke(main, [*BASE, *TABLES, "--method", method])
    assert run.exit_code == 0, run.output
    result = pd.read_csv("out.csv", dtype={"id": str, "ZIP": str}, keep_default_na=False)
    assert result[["id", "ZIP"]].to_numpy().tolist() == [["007", "00601"], ["'=1+1", "28748"], ["9", ""]]
    voters = result.assign(last=["NULL", "PENA", ""])
    expected = getattr(ei.names, method)(voters, "last", "ZIP", surnames=surnames, geographies=places)
    assert_allclose(result.select_dtypes("number"), expected.select_dtypes("number"))
    record = Path("out.csv.json").read_text()
    assert json.loads(record)["tables"]["surname"]["source"] == "names.csv"
    assert "Pe" not in run.output + record + Path("out.csv").read_text()


def test_other_columns_keep_their_signed_numbers():
    Path("voters.csv").write_text("last_name,longitude\nSmith,-90.07\n", encoding="utf-8")
    assert CliRunner().invoke(main, [*BASE, "--census"]).exit_code == 0
    assert Path("out.csv").read_text(encoding="utf-8").splitlines()[1].startswith("-90.07,")


def test_the_census_table_and_kept_names():
    assert CliRunner().invoke(main, [*BASE, "--census", "--keep-names"]).exit_code == 0
    assert (
        Path("out.csv").read_text(encoding="utf-8").splitlines()[1] == "007,NULL,00601,0.9,0.06,0.04,listed"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --surnames"),
        (TABLES[:4], "need both"),
        ([*TABLES, "--out", "voters.csv"], "would replace"),
        ([*TABLES, "--surname", "surnam"], "Unknown column"),
    ],
)
def test_mistakes(options, message):
    run = CliRunner().invoke(main, [*BASE, *options])
    assert (run.exit_code, message in run.output) == (2, True)
    assert Path("voters.csv").read_text(encoding="utf-8") == VOTERS
