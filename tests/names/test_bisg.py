import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ei_bayes as ei
from ei_bayes.names.spelling import name_key

GROUPS = ["white", "black", "hispanic"]
POPULATION = np.array([4000, 1500, 2000])


def normalised(values):
    return np.asarray(values) / np.sum(values, axis=-1, keepdims=True)


@pytest.fixture
def run(surnames, places):
    def bisg(names, zips="28748", **keywords):
        voters = pd.DataFrame({"last": names, "zip": zips})
        tables = {"surnames": surnames, "geographies": places} | keywords
        return ei.names.bisg(voters, surname="last", geography="zip", **tables)

    return bisg


def test_it_is_the_share_in_a_population_where_names_and_places_are_independent():
    rng = np.random.default_rng(0)
    by_name, by_first, by_middle, by_place = (rng.integers(1, 9, (2, 3)) for _ in range(4))
    people = np.einsum("sr,fr,mr,gr->sfmgr", by_name, by_first, by_middle, by_place)
    roles = ["surname", "first_name", "middle_name", "geography"]
    tables = [
        pd.DataFrame(np.einsum(f"sfmgr->{axis}r", people), index=["A", "B"], columns=GROUPS)
        for axis in "sfmg"
    ]
    voters = pd.MultiIndex.from_product([["A", "B"]] * 4, names=roles).to_frame(index=False)
    arguments = dict(zip(["surnames", "first_names", "middle_names", "geographies"], tables, strict=True))
    result = ei.names.bisg(voters, **{role: role for role in roles}, **arguments)
    assert_allclose(result[GROUPS], normalised(people.reshape(-1, 3)))


def test_a_table_of_one_county_does_not_stand_in_for_the_nation(run, places):
    assert_allclose(run(["SMITH"], "00601", geographies=places[:1])[GROUPS], run(["SMITH"], "00601")[GROUPS])


def test_a_list_of_the_commonest_names_does_not_stand_in_for_the_nation(run, surnames):
    assert_allclose(run(["SMITH"], surnames=surnames[:2])[GROUPS], run(["SMITH"])[GROUPS])


def test_the_population_can_be_given(run):
    result = run(["SMITH"], population=dict.fromkeys(GROUPS, 1))
    assert_allclose(result[GROUPS].iloc[0], normalised([700 * 2900, 250 * 500, 50 * 500]))
    with pytest.raises(ei.InputError, match="population needs"):
        run(["SMITH"], population={"white": 1})


@pytest.mark.parametrize(
    ("typed", "key"),
    [
        (" smith ", "SMITH"),
        ("Smith, Jr.", "SMITH"),
        ("Smith J.R.", "SMITH"),
        ("Smith III", "SMITH"),
        ("O\u2019Brien", "OBRIEN"),
        ("de la Cruz", "DELACRUZ"),
        ("Peña", "PENA"),
        ("Pen\u0303a", "PENA"),
        ("Nguyễn", "NGUYEN"),
        ("Søren-Łukasz", "SORENLUKASZ"),
        ("Weiß", "WEISS"),
        ("Nasr", "NASR"),
        ("Aviv", "AVIV"),
        ("Senior", "SENIOR"),
        ("王", "王"),
        ("शर्मा", "शर्मा"),
    ],
)
def test_spelling(typed, key):
    assert name_key(typed) == key


def test_fallbacks_and_their_flags(run):
    names = ["Smith-Garcia", "Van Garcia", "Zzz", None, "Smith", "Smith", "Smith", "Onlyblack"]
    result = run(names, ["28748"] * 4 + ["11111", None, "99999", "10001"])
    place = np.array([2900, 500, 500]) / POPULATION
    expected = [[760, 260, 980] * place, [60, 10, 930] * place, [2780, 621, 699] * place, [2900, 500, 500]]
    assert_allclose(result[GROUPS], normalised([*expected, *[[700, 250, 50]] * 3, [0, 1, 0]]))
    assert (
        result["surname_match"].tolist() == ["compound", "compound", "unlisted", "missing"] + ["listed"] * 4
    )
    assert result["geography_match"].tolist() == ["listed"] * 4 + ["unlisted", "missing", "empty", "conflict"]


def test_an_unlisted_or_conflicting_first_name_changes_nothing(surnames):
    voters = pd.DataFrame({"last": ["SMITH", "ONLYBLACK"], "first": ["Zzz", "José"]})
    table = pd.DataFrame([("JOSE", 5, 0, 95), ("ANN", 95, 100, 5)], columns=["name", *GROUPS])
    result = ei.names.bso(voters, "last", surnames=surnames, first_name="first", first_names=table)
    assert_allclose(result[GROUPS], [[0.7, 0.25, 0.05], [0, 1, 0]])
    assert result["first_name_match"].tolist() == ["unlisted", "conflict"]


@pytest.mark.parametrize("code", ["00601", "601", 601, 601.0, " 00601-1234", "006011234"])
def test_zip_codes(run, code):
    assert run(["SMITH"], [code]).equals(run(["SMITH"], "00601"))


def test_codes_that_differ_only_in_zeros_stay_apart(run, places):
    result = run(["SMITH"] * 3, ["01", "001", "1"], geographies=places.assign(zip=["01", "001", "7", "8"]))
    assert_allclose(result[GROUPS][:2], run(["SMITH"] * 2, ["00601", "28748"])[GROUPS])
    assert result["geography_match"].iloc[2] == "unlisted"


@pytest.mark.parametrize("read", [str, pd.read_csv])
def test_null_nan_and_true_are_surnames_however_the_tables_are_read(run, surnames, places, tmp_path, read):
    surnames.to_csv(tmp_path / "names.csv", index=False)
    places.to_csv(tmp_path / "places.csv", index=False)
    tables = {"surnames": read(tmp_path / "names.csv"), "geographies": read(tmp_path / "places.csv")}
    result = run(["NULL", "nan", True, None], "00601", **tables)
    assert result.equals(run(["NULL", "NAN", "TRUE", ""], "00601"))
    assert result["surname_match"].tolist() == ["listed"] * 3 + ["missing"]


NAMES = st.sampled_from(["SMITH", "Peña-Smith", "ONLYBLACK", "", None]) | st.text(max_size=8)
ZIPS = st.sampled_from(["00601", "601", "10001", "99999", None]) | st.text(max_size=5)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(st.tuples(NAMES, ZIPS), min_size=1, max_size=6))
def test_rows_sum_to_one_and_do_not_depend_on_each_other(run, people):
    names, zips = map(list, zip(*people, strict=True))
    result = run(names, zips)
    assert (result[GROUPS] >= 0).all(axis=None)
    assert_allclose(result[GROUPS].sum(axis=1), 1)
    assert run(names[-1:], zips[-1:]).iloc[0].tolist() == result.iloc[-1].tolist()


def test_the_result_keeps_the_index_records_its_tables_and_holds_no_name(surnames):
    voters = pd.DataFrame({"last": ["Smith", "Zebulon"]}, index=[7, 7])
    result = ei.names.bso(voters, "last", surnames=surnames)
    changed = ei.names.bso(voters, "last", surnames=surnames.assign(white=surnames["white"] + 1))
    assert result.index.tolist() == [7, 7]
    hashes = [found.attrs["ei_bayes"]["tables"]["surname"]["sha256"] for found in (result, changed)]
    assert hashes[0] != hashes[1]
    assert not any(name in f"{result.to_csv()}{result.attrs}".upper() for name in ("SMITH", "ZEBULON"))
    assert ei.names.bso(voters[:0], "last", surnames=surnames).shape == (0, 4)


def test_mistakes_are_named(run):
    with pytest.raises(ei.InputError, match="Give both first_name"):
        run(["SMITH"], first_name="last")
    with pytest.raises(ei.InputError, match="first_name takes the name of one column"):
        run(["SMITH"], first_name=["last", "zip"])
    with pytest.raises(ei.InputError, match="Unknown column 'given'"):
        run(["SMITH"], first_name="given", first_names=pd.DataFrame())


def test_bisg_does_not_import_pymc():
    script = (
        "import sys, ei_bayes as ei; w = ei.names.simulate(3, 9); "
        "ei.names.bisg(w.voters, 'surname', 'unit', surnames=w.surnames, geographies=w.geographies); "
        "print({'pymc', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_accuracy_on_the_pseudo_voters(data_dir):
    folder = data_dir / "names"
    voters = pd.read_csv(folder / "pseudo_voters.csv")
    paths = {"surnames": folder / "surnames_2010.csv.gz", "geographies": folder / "zcta_2010.csv.gz"}
    frames = {name: pd.read_csv(path) for name, path in paths.items()}
    bisg = ei.names.bisg(voters, surname="surname", geography="zcta", **paths)
    assert bisg.equals(ei.names.bisg(voters, surname="surname", geography="zcta", **frames))
    bso = ei.names.bso(voters, "surname", surnames=frames["surnames"])
    scores = ei.names.evaluate({"bso": bso, "bisg": bisg}, voters["race"])
    assert (scores.overall["error"] <= [0.2448, 0.2056]).all()
    auc = scores.by_group["auc"]["bisg"][["white", "black", "hispanic", "asian"]]
    assert (auc >= [0.855, 0.865, 0.918, 0.941]).all()
