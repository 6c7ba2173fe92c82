import pandas as pd
import pytest

import ei_bayes as ei
from ei_bayes.data.joining import join
from ei_bayes.data.returns import read_returns

OPEN_ELECTIONS = """county,precinct,office,district,party,candidate,votes
Lake,001,Registered Voters,,,,900
Lake,001,Governor,,DEM,Blue,200
Lake,001,Governor,,WFP,Blue,30
Lake,001,Governor,,REP,Red,150
Lake,001,Governor,,,Under Votes,9
Lake,001,Governor,,,Total,389
Lake,002,Governor,,DEM,Blue,110
Lake,002,Governor,,REP,Red,"1,020"
Lake,002,Governor,,,Write-ins,4
Lake,Total,Governor,,DEM,Blue,340
Lake,Total,Governor,,REP,Red,"1,170"
Hill,001,GOVERNOR,,DEM,BLUE,300
Hill,001,GOVERNOR,,REP,Red,120
Lake,001,U.S. House,1,DEM,Navy,210
Lake,001,U.S. House,01,REP,Rose,160
Hill,001,U.S. House,2,DEM,Sky,280
Hill,001,U.S. House,2,REP,Ruby,130
"""
PEOPLE = pd.DataFrame(
    [
        ["Hill County", 1, 200, 500],
        ["Lake County", 1, 400, 300],
        ["Lake County", 2, 1500, 200],
        ["Dale", 1, 70, 180],
    ],
    columns=["County", "Precinct", "white", "black"],
)
GROUPS = ["white", "black"]


def by_kind(adjustments):
    return {change.kind: change for change in adjustments}


def long(*rows, columns=("precinct", "candidate", "mode", "votes"), **options):
    return read_returns(pd.DataFrame(rows, columns=columns), **options)


def test_open_elections_to_margins(write):
    returns = read_returns(write(OPEN_ELECTIONS))
    assert returns.contests == ["Governor", "U.S. House / 1", "U.S. House / 2"]
    data = returns.margins("governor", PEOPLE, GROUPS, mismatch="did_not_vote", region="county")
    assert data.units == ("Lake / 001", "Lake / 002", "Hill / 001")
    assert data.outcomes == ("Red", "Blue", "Write-ins", "did_not_vote")
    assert data.outcome_counts.tolist() == [[150, 230, 0, 320], [1020, 110, 4, 566], [120, 300, 0, 280]]
    assert data.group_counts.tolist() == [[400, 300], [1500, 200], [200, 500]]
    record = by_kind(data.adjustments)
    assert (record["only_demographics"].units, record["only_demographics"].people) == (("Dale / 1",), 250)
    assert {"not_candidates", "spellings", "total_rows", "inexact_matches", "absent_rows"} <= set(record)
    assert returns.table("US House 1").iloc[0].tolist() == ["Lake", "001", 210, 160]


def test_picked_candidates_keep_their_order_and_the_rest_are_pooled(write):
    table = read_returns(write(OPEN_ELECTIONS)).table("Governor", ["blue", "under votes"])
    assert table.iloc[1, 2:].to_dict() == {"blue": 110, "under votes": 0, "other_outcome": 1024}


def test_a_contests_table_can_be_saved_with_its_record(write, tmp_path):
    read_returns(write(OPEN_ELECTIONS)).table("Governor").to_parquet(tmp_path / "wide.parquet")
    table, unit = pd.read_parquet(tmp_path / "wide.parquet"), ["county", "precinct"]
    data = ei.read(table, GROUPS, ["Red", "Blue"], unit, demographics=PEOPLE, mismatch="scale_groups")
    assert "not_candidates" in by_kind(data.adjustments)


def test_medsl_columns_tell_towns_stages_and_special_elections_apart():
    columns = [
        "precinct",
        "office",
        "district",
        "stage",
        "special",
        "state_po",
        "county_name",
        "jurisdiction_name",
    ]
    rows = [
        ["1", "US SENATE", "STATEWIDE", stage, special, "ME", "YORK", town, name, 50]
        for stage, special in [("GEN", "FALSE"), ("GEN", "TRUE"), ("RUNOFF", "FALSE")]
        for town in ("SACO", "WELLS")
        for name in "AB"
    ]
    returns = long(*rows, columns=[*columns, "candidate", "votes"])
    assert returns.unit == ["county_name", "jurisdiction_name", "precinct"]
    assert returns.contests == ["US SENATE / GEN", "US SENATE / GEN / special", "US SENATE / RUNOFF"]
    with pytest.raises(ei.InputError, match="Choose a contest"):
        returns.table()


def test_a_contest_for_several_seats_needs_its_rule():
    rows = [(unit, name, 2, 100) for unit in ("Ward 1", "Ward 2") for name in "ABC"]
    rows[0] = ("WARD 1", *rows[0][1:])
    returns = long(*rows, columns=["precinct", "candidate", "magnitude", "votes"])
    people = pd.DataFrame({"precinct": ["Ward 1", "Ward 2"], "white": [100, 300], "black": [300, 100]})
    with pytest.raises(ei.InputError, match="fills 2 seats"):
        returns.margins(None, people, GROUPS, mismatch="did_not_vote")
    assert (
        returns.margins(None, people, GROUPS, mismatch="vote_for_2").outcome_counts.tolist()
        == [[50, 50, 50, 250]] * 2
    )
    assert (
        returns.margins(None, people, GROUPS, mismatch="vote_for_1,did_not_vote").outcome_counts[0, 3] == 100
    )


def test_postal_votes_that_outweigh_the_precincts_are_no_total():
    rows = [
        (unit, name, "", votes) for unit, votes in zip("1234", (10, 21, 33, 47), strict=True) for name in "AB"
    ]
    returns = long(*rows, ("Countywide mail", "A", "", 300), ("Countywide mail", "B", "", 200))
    people = pd.DataFrame(
        {"precinct": range(1, 5), "white": [200, 310, 400, 90], "black": [300, 100, 170, 500]}
    )
    data = returns.margins(None, people, GROUPS, mismatch="allocate,scale_groups")
    assert data.outcome_counts.sum(axis=0).tolist() == [411, 311]


def test_a_total_mode_is_never_counted_beside_its_parts():
    rows = [("both", "A", "TOTAL", 30), ("both", "A", "EARLY", 10), ("both", "A", "MAIL", 20)]
    rows += [("parts", "A", "EARLY", 5), ("parts", "A", "MAIL", 6), ("total", "A", "Total", 7)]
    rows += [("zero", "A", "TOTAL", 0), ("zero", "A", "MAIL", 8)]
    assert long(*rows).table()["A"].tolist() == [30, 11, 7, 8]
    with pytest.raises(ei.InputError, match=r"TOTAL mode has fewer votes.*'both'"):
        long(*rows, ("both", "A", "PROVISIONAL", 2)).table()


def test_withheld_parts_do_not_matter_beside_a_total():
    assert long(("1", "A", "TOTAL", "30"), ("1", "A", "MAIL", "*")).table()["A"].tolist() == [30]


def test_rows_that_nothing_tells_apart_are_refused_or_added():
    rows = [("1", "A", "MAIL", 10), ("1", "A", "MAIL", 12), ("1", "B", "MAIL", 3)]
    with pytest.raises(ei.InputError, match="'A' has more than one row in unit\\(s\\) '1'"):
        long(*rows).table()
    assert long(*rows, repeats="add").table()["A"].tolist() == [22]


def test_a_partys_several_candidates_are_added_up():
    rows = [("1", "A", "DEM", 10), ("1", "B", "DEM", 12), ("1", "C", "REP", 3)]
    table = long(*rows, columns=["precinct", "candidate", "party", "votes"], candidate="party").table()
    assert table.iloc[0, 1:].to_dict() == {"DEM": 22, "REP": 3}


@pytest.mark.parametrize("value", ["*", -1, None])
def test_withheld_votes_need_a_choice(value):
    rows = [("1", "A", "", 10), ("1", "B", "", value), ("2", "A", "", 5), ("2", "B", "", 6)]
    with pytest.raises(ei.InputError, match=r"withheld.*'1'.*missing='drop'"):
        long(*rows).table()
    assert long(*rows, missing="drop").table()["precinct"].tolist() == ["2"]
    assert long(*rows, missing="zero").table()["B"].tolist() == [0, 6]


def test_one_candidate_under_two_names_is_caught():
    rows = [("1", "Blue", "", 90), ("1", "Red", "", 70), ("2", "Blue / Navy", "", 50), ("2", "Red", "", 60)]
    with pytest.raises(ei.InputError, match="never in the same unit"):
        long(*rows).table()
    assert long(*rows, rename={"Blue / Navy": "Blue"}).table()["Blue"].tolist() == [90, 50]


PLACED = ("county", "precinct", "office", "candidate", "mode", "votes")


def full_returns(modes):
    places = [(county, precinct) for county in ("Lake", "Lane") for precinct in ("1", "2", "2A")]
    return [[*place, "Governor", name, mode, 150] for place in places for name in "AB" for mode in modes]


@pytest.mark.parametrize(
    ("column", "written", "modes", "message"),
    [
        (0, "Lakee", ["all"], "unit 'Lakee / 1' is a single row, for 'A', and 'Lake / 1' lacks.*'county'"),
        (0, "Lke", ["early", "late"], "unit 'Lke / 1' is a single row"),
        (0, "Lake3", ["all"], "unit 'Lake3 / 1' is a single row"),
        (0, "<b>Lake</b>", ["all"], "unit '<b>Lake</b> / 1' is a single row"),
        (0, "#Lake", ["all"], "unit '#Lake / 1' is a single row"),
        (0, None, ["early", "late"], "unit '1' is a single row"),
        (1, "1x", ["all"], "unit 'Lake / 1x' is a single row.*'precinct'"),
        (1, "01", ["all"], "unit 'Lake / 01' is a single row"),
        (2, "Governorr", ["early", "late"], "contest 'Governorr' is a single row.*unit 'Lake / 1' lacks"),
    ],
)
def test_a_slip_in_one_row_never_costs_a_candidate_its_votes(column, written, modes, message):
    rows = full_returns(modes)
    lacking = [*rows[0][:-1], 0]
    rows[0][column] = written
    with pytest.raises(ei.InputError, match=message):
        long(*rows, columns=PLACED).table("Governor")
    assert len(long(*rows, lacking, columns=PLACED).table("Governor")) == (6 if column == 2 else 7)


@pytest.mark.parametrize(
    ("one", "other", "votes"),
    [
        (("Lake", "7"), ("Lake", "8"), 300),
        (("Lake", "7A"), ("Lake", "7B"), 3),
        (("Lake", "7"), ("Lane", "7"), 300),
        (("Loving", "7"), ("Lake", "7"), 300),
        (("Lake", None), ("Lake", "7"), 300),
    ],
)
def test_a_file_that_omits_zeros_keeps_its_one_sided_units(one, other, votes):
    sparse = [[*one, "Governor", "A", "all", votes], [*other, "Governor", "B", "all", 2]]
    table = long(*full_returns(["all"]), *sparse, columns=PLACED).table()
    assert table[["A", "B"]][-2:].to_numpy().tolist() == [[votes, 0], [0, 2]]


def test_postal_rows_are_allocated_within_their_county(write):
    postal = "".join(f"Lake,Absentee,Governor,,{line}\n" for line in ("DEM,Blue,34", "REP,Red,117"))
    returns = read_returns(write(OPEN_ELECTIONS + postal))
    with pytest.raises(ei.InputError, match=r"not in the demographics: 'Lake / Absentee'.*'allocate'"):
        returns.margins("Governor", PEOPLE, GROUPS, mismatch="did_not_vote")
    data = returns.margins("Governor", PEOPLE, GROUPS, mismatch="allocate,did_not_vote")
    assert data.outcome_counts[:, :2].tolist() == [[165, 253], [1122, 121], [120, 300]]


@pytest.mark.parametrize("names", [["A1", "B1"], ["Lake A1", "Hill B1"]])
def test_demographics_can_name_units_in_one_column(names):
    rows = [(county, unit, name, 150) for county, unit in [("Lake", "A1"), ("Hill", "B1")] for name in "AB"]
    returns = long(*rows, columns=["county", "precinct", "candidate", "votes"])
    people = pd.DataFrame({"precinct": names[::-1], "white": [100, 120], "black": [200, 180]})
    assert returns.margins(None, people, GROUPS).group_counts[:, 0].tolist() == [120, 100]


def test_two_elections_join_even_with_the_same_party_names(write):
    before = write(
        "id,left,right,income\n01,300,200,5\n02,150,450,7\n03,10,190,9\nTotal,460,840,\n", "before.csv"
    )
    after = write("ID;left;right\n2;200;380\n1;310;220\n", "after.csv")
    sides = ["left", "right"]
    data = ei.read(
        after, sides, sides, "id", covariates="income", demographics=before, mismatch="entries_exits"
    )
    assert data.group_counts.tolist() == [[150, 450, 0], [300, 200, 30]]
    assert data.outcome_counts.tolist() == [[200, 380, 20], [310, 220, 0]]
    assert data.covariates["income"].tolist() == [7, 5]


def test_group_shares_can_take_their_total_from_the_votes():
    votes = pd.DataFrame({"id": ["a", "b"], "x": [300, 150], "y": [200, 50], "adults": [1000, 400]})
    people = pd.DataFrame({"name": ["b", "a"], "white": [25.5, 60.0], "black": [74.5, 40.0]})
    options = {"demographics": people, "demographics_unit": "name", "mismatch": "did_not_vote"}
    data = ei.read(votes, GROUPS, ["x", "y"], "id", group_total="adults", **options)
    assert data.group_counts.tolist() == [[600, 400], [102, 298]]
    with pytest.raises(ei.InputError, match=r"Unknown column 'adult'\. Did you mean 'adults'"):
        ei.read(votes, GROUPS, ["x", "y"], "id", group_total="adult", **options)


def test_join_lists_what_did_not_match_and_never_guesses():
    votes = pd.DataFrame({"id": ["1-12", "007", "St. Mary", "5", "gone"], "n": range(5)})
    people = pd.DataFrame({"id": ["11-2", "7", "ST MARY", "05", "005"], "n": range(10, 15)})
    joined = join(votes, people, "id")
    assert joined.frame.to_numpy().tolist() == [["007", 1, 11], ["St. Mary", 2, 12]]
    assert (joined.only_votes, joined.only_demographics) == (("1-12", "5", "gone"), ("11-2", "05", "005"))
    with pytest.raises(ei.InputError, match="No unit is in both tables"):
        join(votes, people, "id", "n")
    with pytest.raises(ei.InputError, match="units repeat"):
        join(votes, people.assign(id="7"), "id")
