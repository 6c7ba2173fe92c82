import gzip

import pandas as pd
import pytest
import python_calamine

import ei_bayes as ei
from ei_bayes.data import tables
from ei_bayes.data.tables import read_table

COLUMNS = {"groups": ["white", "non_white"], "outcomes": ["dem", "rep"], "unit": "precinct"}
COLUMNS |= {"region": "county", "covariates": ["density"]}


def csv(frame, **options):
    return frame.to_csv(index=False, **{"lineterminator": "\n"} | options)


def grouped(frame, mark):
    counts = frame.select_dtypes(int).map(lambda count: f"{count:,}".replace(",", mark))
    return frame.assign(**counts)


SPELLINGS = {
    "tabs": lambda frame: csv(frame, sep="\t"),
    "bars": lambda frame: csv(frame, sep="|"),
    "windows": lambda frame: csv(frame, lineterminator="\r\n").encode("utf-8-sig"),
    "old mac": lambda frame: csv(frame, lineterminator="\r"),
    "utf-16": lambda frame: csv(frame, sep="\t").encode("utf-16"),
    "decimal comma": lambda frame: csv(frame, sep=";", decimal=","),
    "thousands commas": lambda frame: csv(grouped(frame, ",")),
    "thousands points": lambda frame: csv(grouped(frame, "."), sep=";", decimal=","),
    "thousands spaces": lambda frame: csv(grouped(frame, "\u202f"), sep=";", decimal=","),
    "thousands apostrophes": lambda frame: csv(grouped(frame, "'"), sep=";"),
    "quoted": lambda frame: csv(frame, quoting=1),
    "spaced": lambda frame: csv(frame).replace(",", " , "),
    "title": lambda frame: 'General election, 2020; final\n"Two\nlines",,,,,,\n\n' + csv(frame),
    "separator line": lambda frame: "sep=;\n" + csv(frame, sep=";"),
    "two headers": lambda frame: "Place,,Race,,Votes,,\n" + csv(frame),
    "header words": lambda frame: csv(
        frame.rename(columns=lambda name: f" {name.replace('_', '-').title()} ")
    ),
    "empty rows": lambda frame: csv(frame).replace("\n", "\n\n,,,,,,\n  \n"),
    "trailing separator": lambda frame: csv(frame).replace("\n", ",\n"),
    "trailing separator in the body": lambda frame: csv(frame).replace("\n", ",\n").replace(",\n", "\n", 1),
    "header repeated": lambda frame: csv(frame[:3]) + csv(frame[3:]),
    "units of measure": lambda frame: csv(frame).replace("\n", "\n,,people,people,votes,votes,per ha\n", 1),
    "footer": lambda frame: csv(frame) + "\nSource: Secretary of State, final, 2020\n* provisional\n",
    "code block": lambda frame: f"```csv\n{csv(frame)}```\n",
    "other columns": lambda frame: csv(frame.assign(note="a, b").iloc[:, ::-1]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(precincts, write, spelling):
    data = ei.read(write(SPELLINGS[spelling](precincts)), **COLUMNS)
    assert data.units == tuple(precincts["precinct"])
    assert data.region == tuple(precincts["county"])
    assert data.group_counts.tolist() == precincts[["white", "non_white"]].to_numpy().tolist()
    assert data.outcome_counts.tolist() == precincts[["dem", "rep"]].to_numpy().tolist()
    assert data.covariates["density"].tolist() == precincts["density"].tolist()


WRITERS = {
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "indexed.parquet": lambda frame, path: frame.set_index("precinct").to_parquet(path),
    "t.dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "t.csv.gz": lambda frame, path: frame.to_csv(path),
    "t.tsv.xz": lambda frame, path: frame.to_csv(path, sep="\t"),
    "t.csv.zip": lambda frame, path: frame.to_csv(path),
    "T.CSV": lambda frame, path: frame.to_csv(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_margins(precincts, tmp_path, name):
    WRITERS[name](precincts, tmp_path / name)
    assert ei.read(tmp_path / name, **COLUMNS).hash() == ei.Margins.from_frame(precincts, **COLUMNS).hash()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "name", ["Doña Ana", "Évangéline", "Müller\u2019s Hof", "São João", "Ñuñoa", "Åre ½ §"]
)
def test_western_encodings_keep_their_accents(write, encoding, name):
    assert read_table(write(f"unit,n\n{name},1\nb,2\n".encode(encoding)))["unit"][0] == name


@pytest.mark.parametrize("first", ["№", "«Bureau»", "%,€"])
def test_utf_8_stays_utf_8_whatever_it_starts_with(write, first):
    assert (
        read_table(write(f"{first},unit\n{'1,' * len(first.split(','))}Doña Ana\n"))["unit"][0] == "Doña Ana"
    )


def test_another_encoding_can_be_named(write):
    assert read_table(write("unit,n\nМосква,1\n".encode("cp1251")), encoding="cp1251")["unit"][0] == "Москва"  # noqa: RUF001


@pytest.mark.parametrize(("encoding", "message"), [("ascii", "not text in"), ("klingon", "unknown encoding")])
def test_a_wrong_encoding_is_refused(write, encoding, message):
    with pytest.raises(ei.InputError, match=message):
        read_table(write("unit,n\né,1\n"), encoding=encoding)


def test_decimal_commas_are_not_taken_for_the_separator(write):
    assert read_table(write("a;b\n1,5;2,5\n3,5;4,5\n")).to_dict("list") == {
        "a": ["1,5", "3,5"],
        "b": ["2,5", "4,5"],
    }
    assert list(read_table(write("name\nLee\nKim; Jr\nDiaz\n"))) == ["name"]


def test_text_stays_text_and_only_empty_cells_are_missing(write):
    table = read_table(write("name,zip\nNULL,00601\nNAN,1e5\nTRUE,\nNA,7\n"))
    assert table["name"].tolist() == ["NULL", "NAN", "TRUE", "NA"]
    assert table["zip"].fillna("?").tolist() == ["00601", "1e5", "?", "7"]


def test_the_header_is_found_without_wanted_names(write):
    table = read_table(write("Results\nExported;today\n\na;b;c;d\n1,5;2;3;4\n5,5;6;7;8\n9;1;2;3\n"))
    assert table.to_dict("list") == {
        "a": ["1,5", "5,5", "9"],
        "b": list("261"),
        "c": list("372"),
        "d": list("483"),
    }


def test_columns_come_back_under_the_callers_names(write):
    path = write("Unit ID,White %,White,x\n1,2,3,4\n")
    assert read_table(path, ["white", "unit_id"], optional=["X", "y"]).iloc[0].to_dict() == {
        "white": "3",
        "unit_id": "1",
        "X": "4",
    }
    assert list(read_table(path, ["white"], keep_all=True)) == ["Unit ID", "White %", "white", "x"]


def test_an_exact_name_wins_and_two_loose_ones_are_refused(write):
    path = write("Dem,DEM,rep\n1,2,3\n")
    assert read_table(path, ["DEM"])["DEM"][0] == "2"
    with pytest.raises(ei.InputError, match="More than one column could be 'dem'"):
        read_table(path, ["dem"])


def test_the_sheet_with_the_columns_is_chosen_and_two_are_refused(precincts, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Results"]}).to_excel(book, sheet_name="Notes")
        precincts.to_excel(book, sheet_name="2020")
        precincts[["precinct", "dem"]][:2].to_excel(book, sheet_name="2016")
    assert len(read_table(tmp_path / "book.xlsx", ["rep"])) == 6
    assert len(read_table(tmp_path / "book.xlsx", ["dem"], sheet="2016")) == 2
    assert len(read_table(tmp_path / "book.xlsx", ["dem"], sheet=2016)) == 2
    with pytest.raises(ei.InputError, match=r"'2020', '2016'\. Choose one with sheet="):
        read_table(tmp_path / "book.xlsx", ["dem"])


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
            for name, frame in sheets.items():
                frame.to_excel(book, sheet_name=name, index=False)
        return path

    return workbook


def test_a_column_that_serves_twice_does_not_hide_a_second_sheet(precincts, workbook):
    with pytest.raises(ei.InputError, match="any of the sheets"):
        ei.read(workbook(old=precincts, new=precincts), **COLUMNS | {"unit": ["county", "precinct"]})


def test_votes_and_demographics_can_be_sheets_of_one_workbook(precincts, workbook):
    book = workbook(
        votes=precincts[["precinct", "dem", "rep"]], people=precincts.drop(columns=["dem", "rep"])
    )
    assert ei.read(book, demographics=book, **COLUMNS).hash() == ei.read(precincts, **COLUMNS).hash()
    with pytest.raises(ei.InputError, match="Did you mean 'density'"):
        ei.read(book, demographics=book, **COLUMNS | {"covariates": "densty"})


def test_two_elections_in_a_workbook_need_their_sheets_named(precincts, workbook):
    before = precincts[["precinct", "white", "non_white"]].set_axis(["precinct", "dem", "rep"], axis=1)
    book = workbook(after=precincts, before=before)
    options = COLUMNS | {"groups": ["dem", "rep"], "demographics": book}
    with pytest.raises(ei.InputError, match=r"In the demographics: .* with demographics_sheet="):
        ei.read(book, sheet="after", **options)
    for data in (
        ei.read(book, sheet="after", demographics_sheet="before", **options),
        ei.read(precincts, sheet="before", **options),
    ):
        assert data.group_counts.tolist() == before[["dem", "rep"]].to_numpy().tolist()
        assert data.outcome_counts.tolist() == precincts[["dem", "rep"]].to_numpy().tolist()
    workbook(after=precincts, before=before.rename(columns={"rep": "gop"}))
    with pytest.raises(ei.InputError, match=r"Only the votes' sheet .* with demographics_sheet="):
        ei.read(book, **options)


@pytest.mark.parametrize("keyword", ["sheet", "demographics_sheet"])
def test_long_returns_pass_over_a_summary_sheet_but_never_choose_an_election(workbook, keyword):
    general = pd.DataFrame({"precinct": [1, 1, 2, 2], "candidate": list("ABAB"), "votes": [5, 6, 7, 8]})
    summary = pd.DataFrame(
        {"office": "Mayor", "party": ["D", "R"], "candidate": ["A", "B"], "votes": [12, 14]}
    )
    people = pd.DataFrame({"precinct": [1, 2], "w": [1, 5], "b": [10, 10]})
    book = workbook(summary=summary, general=general, old=people.assign(w=0), new=people)
    data = ei.read_returns(book).margins(None, book, ["w", "b"], **{keyword: "new"})
    assert (data.group_counts.tolist(), data.outcome_counts.tolist()) == (
        [[1, 10], [5, 10]],
        [[6, 5], [8, 7]],
    )
    with pytest.raises(ei.InputError, match="any of the sheets 'general', 'primary'"):
        ei.read_returns(workbook(general=general, primary=general.assign(party="D")))


def test_spreadsheet_numbers_are_never_reread_as_text(tmp_path):
    frame = pd.DataFrame({"id": [101, "2b"], "a": [1.234, "1"], "b": [8.766, 9], "x": [4, 4], "y": [6, 6]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    data = ei.read(tmp_path / "t.xlsx", ["a", "b"], ["x", "y"], unit="id")
    assert (data.units, data.group_counts.tolist()) == (("101", "2b"), [[1, 9], [1, 9]])


@pytest.mark.parametrize("rows_before", [1, 500])
def test_a_row_shifted_by_an_unquoted_comma_is_refused(write, rows_before):
    path = write("Title\na,b,c\n" + "1,2,3\n" * rows_before + "1,234,2,3\n")
    with pytest.raises(ei.InputError, match=f"Line {rows_before + 3} .* more cells than the header"):
        read_table(path, ["a", "b"])


@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", "|"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('Lake,"Hall,1,2,x', 'Lake,"Barn,5,6,x'),
        ('Lake,"Hall,1,2,x', 'Lake,Barn",5,6,x'),
        ('Lake,"Hall,1,2', 'Lake,Barn",5,6'),
        ('",Hall,1,2,x', '",Barn,5,6,x'),
        ('Lake,Hall,1,2,"x', 'Lake,Barn,5,6,x"'),
        ('Lake,"Hall,1,2,x', 'Lake,Barn,5,"6 000",x'),
    ],
)
def test_stray_quotation_marks_never_merge_rows(write, one, other, end, separator):
    for between in ([], ["Lake,Mill,3,4,x", ""]):
        text = end.join(["county,unit,a,b,note", "Lake,Pier,7,8,x", one, *between, other])
        with pytest.raises(ei.InputError, match=f"mark on line 3 .* until line {4 + len(between)},"):
            read_table(write(text.replace(",", separator)), ["a"])


def test_a_stray_quotation_mark_in_the_header_takes_no_rows(write):
    with pytest.raises(ei.InputError, match="mark on line 1"):
        read_table(write('a,b,"note\n1,2,x"\n3,4,y\n'), ["a"])


@pytest.mark.parametrize("quoting", [0, 1])
@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize(
    "cell",
    ["12 Main St\nSalem, OR", "12 Main St, Unit 4\r\nSalem, OR, 97301", 'The "Barn",\n\n"rear"', "Hall\n"],
)
def test_a_quoted_cell_may_have_several_lines(write, cell, width, quoting):
    for position in range(width + 1):
        frame = pd.DataFrame({f"votes\n{year}": [1, 2, 3] for year in range(width)})
        frame.insert(position, "place", [cell, "Pier", cell])
        table = read_table(write(csv(frame, quoting=quoting)), ["place", "votes 0"])
        assert table.to_dict("list") == {
            "place": [cell.strip(), "Pier", cell.strip()],
            "votes 0": list("123"),
        }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"a,b\n", "no rows of data"),
        ("t.csv", b'a,b\n"1,2\n3,4\n', "never closed"),
        ("t.csv", b"alpha,beta\n1,2\n", "Unknown column 'a'"),
        ("t.csv", b"a,a\n1,2\n", "More than one column"),
        ("t.csv", bytes(range(256)), "is not text"),
        ("t.csv.gz", gzip.compress(b"a,b\n1,2\n" * 99)[:-20], "Cannot read"),
        ("t.zip", b"a,b\n1,2\n", "Cannot read"),
        ("t.xlsx", b"a,b\n1,2\n", "Cannot read"),
        ("t.parquet", b"a,b\n1,2\n", "Cannot read"),
        ("t.dta", b"a,b\n1,2\n", "Cannot read"),
    ],
)
def test_a_bad_file_gets_its_cause(write, name, content, message):
    with pytest.raises(ei.InputError, match=message):
        read_table(write(content, name), ["a"])


def test_a_zip_file_with_a_password_is_refused(precincts, tmp_path):
    precincts.to_csv(path := tmp_path / "t.zip")
    content = bytearray(path.read_bytes())
    content[content.rindex(b"PK\x01\x02") + 8] |= 1  # the directory's flag for encryption
    path.write_bytes(content)
    with pytest.raises(ei.InputError, match="password"):
        read_table(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ei.InputError, match=r"no file .*absent\.csv"):
        read_table(tmp_path / "absent.csv")


def test_limits_count_filled_rows_and_unpacked_bytes(write, monkeypatch):
    path = write("a,b\n" + "1,2\n\n" * 5)
    assert len(read_table(path, max_rows=5)) == 5
    with pytest.raises(ei.InputError, match="limit of 4 rows"):
        read_table(path, max_rows=4)
    monkeypatch.setattr(tables, "MAX_BYTES", 1_000)
    with pytest.raises(ei.InputError, match="passes the limit"):
        read_table(write(gzip.compress(b"1,2\n" * 1_000), "t.csv.gz"))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.dta"])
def test_every_format_keeps_to_the_limit_on_rows(precincts, tmp_path, name):
    WRITERS[name](precincts, tmp_path / name)
    assert len(read_table(tmp_path / name, ["dem"], max_rows=6)) == 6
    with pytest.raises(ei.InputError, match="limit of 5 rows"):
        read_table(tmp_path / name, ["dem"], max_rows=5)


def test_a_workbook_past_a_limit_is_refused_before_it_is_parsed(precincts, tmp_path, monkeypatch):
    precincts.to_excel(path := tmp_path / "t.xlsx")
    monkeypatch.delattr(python_calamine, "CalamineWorkbook")
    with pytest.raises(ei.InputError, match="limit of 5 rows"):
        read_table(path, max_rows=5)
    monkeypatch.setattr(tables, "MAX_BYTES", path.stat().st_size)
    with pytest.raises(ei.InputError, match="The file passes the limit"):
        read_table(path)


def test_only_the_filled_rows_of_the_chosen_sheet_count(precincts, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        pd.DataFrame({"raw": range(50)}).to_excel(book, sheet_name="Raw")
        precincts[:3].to_excel(book, sheet_name="Votes", startcol=2, startrow=1)
        precincts[3:].to_excel(book, sheet_name="Votes", startcol=2, startrow=500, header=False)
    assert read_table(path, ["dem"], max_rows=6)["dem"].tolist() == precincts["dem"].tolist()
    with pytest.raises(ei.InputError, match="limit of 10 rows"):
        read_table(path, ["raw"], max_rows=10)


def test_a_stata_file_keeps_its_value_labels_and_may_be_empty(precincts, tmp_path):
    precincts.astype({"county": "category"}).to_stata(path := tmp_path / "t.dta")
    assert read_table(path, ["rep", "county"])["county"].tolist() == precincts["county"].tolist()
    precincts[["dem", "rep"]][:0].to_stata(path)
    with pytest.raises(ei.InputError, match="no rows of data"):
        read_table(path, ["dem"])
