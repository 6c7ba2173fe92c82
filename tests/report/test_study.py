import hashlib
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ei_bayes as ei
from ei_bayes.cli import main
from ei_bayes.sampling import fitting
from ei_bayes.study import single
from tests.report.handmade import DID_NOT_VOTE, blurred, one_unit

STUDY = """
file = "precincts.csv"
unit = "id"
groups = ["a", "b"]
mismatch = "did_not_vote"
split_by = "district"
seed = 3

[[contest]]
name = "Mayor"
outcomes = ["x", "y"]
tags = "general"

[[contest]]
name = "Clerk"
outcomes = ["p", "q"]
"""


class Page(HTMLParser):
    """A report's tags, the addresses that it refers to, and its text."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def precincts(tmp_path):
    frame = ei.simulate(24, "ab", ["x", "y", "home"], random_seed=1).data.to_frame().drop(columns="home")
    frame = frame.assign(p=frame["y"] // 2, q=frame["x"], district=[10, 9] * 12)
    frame.index = pd.Index([f"{i:03}" for i in range(24)], name="id")
    frame.to_csv(tmp_path / "precincts.csv")
    return frame


def study(folder, text=STUDY):
    (folder / "study.toml").write_text(text)
    return ei.run_study(folder / "study.toml", cores=1, progressbar=False)


def test_a_study_splits_reports_and_refits_only_what_changed(no_sampler, precincts, tmp_path):
    result = study(tmp_path)
    summary = pd.read_csv(tmp_path / "study_results" / "summary.csv")
    names = [f"{office}, district {number}" for office in ("Mayor", "Clerk") for number in (9, 10)]
    assert summary["contest"].unique().tolist() == names
    ninth = precincts[precincts["district"] == 9]
    share = ninth["x"] / (ninth["a"] + ninth["b"])
    assert summary["mean"][0] == pytest.approx(np.average(share, weights=ninth["a"]))
    text = Page(result.report).text
    assert hashlib.sha256((tmp_path / "precincts.csv").read_bytes()).hexdigest() in text
    assert "Seed 3" in text and "Kept the 12 of 24 units in district 9" in text and "'did_not_vote'" in text
    assert str(tmp_path) not in result.report.read_text(encoding="utf-8")

    precincts.loc["001", "q"] -= 1
    precincts.to_csv(tmp_path / "precincts.csv")
    again = study(tmp_path, "cohesion = 0.7\n" + STUDY)
    assert (result.fitted, again.fitted, again.reused) == (4, 1, 3)


def test_a_split_finds_units_whose_names_repeat_between_regions(no_sampler, precincts, tmp_path):
    frame = precincts.reset_index().assign(id=np.arange(24) % 12, county=np.repeat(["Lake", "Hill"], 12))
    frame.to_csv(tmp_path / "precincts.csv")
    result = study(tmp_path, 'region = "county"' + STUDY)
    assert (result.fitted, result.failed) == (4, {})


def test_failed_contests_and_side_models_are_reported(no_sampler, precincts, tmp_path):
    text = STUDY.replace('split_by = "district"', 'also = ["greiner_quinn", "king"]').replace('"q"', '"qq"')
    (tmp_path / "study.toml").write_text(text + '[[contest]]\nname = "raises"\noutcomes = ["x", "y"]')
    run = CliRunner().invoke(main, ["study", str(tmp_path / "study.toml"), "--cores", "1"])
    assert run.exit_code == 1
    folder = tmp_path / "study_results"
    assert pd.read_csv(folder / "tables" / "failed.csv")["contest"].tolist() == ["Clerk", "raises"]
    assert "King" in set(pd.read_csv(folder / "tables" / "methods.csv")["method"])
    page = Page(folder / "report.html").text
    assert "Unknown column 'qq'" in page and "Greiner-Quinn gave no estimate" in page

    study(tmp_path, STUDY.replace('split_by = "district"', ""))
    assert not (folder / "tables" / "failed.csv").exists()


def test_long_returns_need_no_list_of_contests(no_sampler, precincts, tmp_path):
    long = (
        precincts[["x", "y", "p", "q"]]
        .rename_axis("precinct")
        .reset_index()
        .melt("precinct", var_name="candidate", value_name="votes")
    )
    long.assign(office=np.where(long["candidate"].isin(["x", "y"]), "Mayor", "Clerk")).to_csv(
        tmp_path / "long.csv"
    )
    text = """
        returns = "long.csv"
        demographics = "precincts.csv"
        demographics_unit = "id"
        groups = ["a", "b"]
        mismatch = "did_not_vote"
    """
    support = study(tmp_path, text).tables["support"].reset_index()
    assert support.groupby("contest")["outcome"].agg(set).to_dict() == {
        "Mayor": {"x", "y"},
        "Clerk": {"p", "q"},
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed = 3", "sed = 3", "Did you mean 'seed'"),
        ("seed = 3", 'seed = "3"', "seed must be a whole number"),
        ("seed = 3", "seed 3", "line 7"),
        ("seed = 3", "cohesion = 60", "cohesion must lie between"),
        ("seed = 3", 'model = "kings"', "Did you mean 'king'"),
        ("seed = 3", 'compare = ["a", "c"]', "Unknown group 'c'"),
        ("seed = 3", "compare = [1, 2]", "compare takes pairs"),
        ("[[contest]]", "[[contests]]", "Did you mean 'contest'?"),
        ("precincts.csv", r"C:\Users\precincts.csv", "write a path with /"),
        ("seed = 3", 'winners = "did_not_vote"', "Unknown winner"),
        ('tags = "general"', 'title = "t"', "move 'title' above"),
        ('outcomes = ["p", "q"]', "", "'Clerk': give 'outcomes'"),
        ('"Clerk"', '"Mayor"', "these repeat"),
        ("precincts.csv", "nothing.csv", "There is no file 'nothing.csv'"),
    ],
)
def test_mistakes_in_a_study_file_are_named(precincts, tmp_path, old, new, message):
    with pytest.raises(ei.InputError, match=re.escape(message)):
        study(tmp_path, STUDY.replace(old, new))


def test_the_tally_counts_clear_findings_by_tag(tmp_path):
    def contest(*tables, **keywords):
        return one_unit(tables * 2, "ab", ["x", "y", "home"], [DID_NOT_VOTE], **keywords)

    opposed = [[90, 10, 200], [20, 180, 300]]
    fits = {
        "a loses": contest(opposed),
        "a wins": contest([[200, 10, 90], [45, 55, 400]]),
        "agreed": contest([[90, 10, 200], [180, 20, 300]]),
        "unclear": contest([[60, 40, 200], [40, 160, 300]], [[40, 60, 200], [60, 140, 300]]),
        "short": contest(opposed, converged=False),
        "a is too small to tell": contest([[9, 1, 20], [20, 180, 300]]),
    }
    tags = {"a loses": "general", "a wins": ["primary"], "unclear": "general", "short": "general"}
    page = ei.write_report(fits, tmp_path, tags=tags)
    groups = pd.read_csv(tmp_path / "tables" / "tally_groups.csv", index_col=["tag", "group"]).drop(
        columns="part"
    )
    assert list(groups) == ["contests", "cohesive", "choice_won", "choice_lost", "choice_unclear"]
    assert groups.loc[("(all)", "a")].tolist() == [5, 3, 2, 1, 2]
    assert groups.loc[("general", "a")].tolist() == [2, 1, 0, 1, 1]
    assert groups.loc[("primary", "b")].tolist() == [1, 0, 0, 1, 0]
    pairs = pd.read_csv(tmp_path / "tables" / "tally_pairs.csv", index_col="tag")
    assert pairs.loc["(all)", ["contests", "polarized", "same_choice", "unclear"]].tolist() == [5, 2, 1, 2]
    assert "left out of the tally: short" in Page(page).text


@pytest.mark.parametrize("transitions", [False, True])
def test_labels_stay_text_and_the_page_stands_alone(tmp_path, transitions):
    groups, outcomes = ["<script>alert(1)</script>", '"><b>$x$ 白'], ["=1+1", "@SUM(A1)", "-2+3"]
    fit = blurred(ei.simulate(20, groups, outcomes, random_seed=1))
    page = Page(ei.write_report(fit, tmp_path, title="<iframe>", transitions=transitions))
    assert not page.tags & {"script", "iframe", "link"}
    assert all(label in page.text for label in [*groups, *outcomes, "<iframe>"])
    assert all(address.startswith(("data:image/svg+xml", "#")) for address in page.addresses)
    assert ("Candidates of choice" in page.text) != transitions
    for path in tmp_path.rglob("*.csv"):
        cells = pd.read_csv(path).select_dtypes(exclude=["number", "bool"]).stack()
        assert not cells.str.match("[-+=@]").any()
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary["outcome"][0] == "'=1+1"
    np.testing.assert_allclose(summary["lower"], ei.summary(fit)["lower"])


def run_fit(folder, *extra, source="precincts.csv"):
    columns = ["-ga", "-gb", "-ox", "-oy", "--unit=id", "--mismatch=did_not_vote", "--seed=1"]
    return CliRunner().invoke(main, ["fit", str(folder / source), *columns, "--out", str(folder), *extra])


def test_the_fit_command_keeps_its_fit_when_a_side_model_fails(precincts, tmp_path, monkeypatch):
    def only_calibrated(data, model, **keywords):
        return fitting.fit(data, **keywords) if model == "calibrated" else 1 / 0

    monkeypatch.setattr(single, "fit", only_calibrated)
    run = run_fit(tmp_path, "--also", "king", "--compare", "b", "a")
    assert run.exit_code == 0, run.output
    written = pd.read_csv(tmp_path / "summary.csv", index_col=["group", "outcome"])
    pd.testing.assert_frame_equal(written, ei.summary(ei.load(tmp_path / "fit.nc")))
    methods = pd.read_csv(tmp_path / "tables" / "methods.csv")["method"].unique().tolist()
    assert methods == ["Calibrated", "Calibrated, unadjusted", "Goodman", "Homogeneous units", "EM"]
    assert pd.read_csv(tmp_path / "tables" / "polarization.csv")["group"].tolist() == ["b"]
    assert "King gave no estimate. ZeroDivisionError" in Page(tmp_path / "report.html").text


def test_results_never_replace_the_input(precincts, tmp_path):
    before = (tmp_path / "precincts.csv").rename(tmp_path / "summary.csv").read_bytes()
    run = run_fit(tmp_path, source="summary.csv")
    assert run.exit_code == 2 and "would replace the input" in run.output
    assert (tmp_path / "summary.csv").read_bytes() == before


@pytest.mark.parametrize(
    "extra", [["--also", "kin"], ["--compare", "a", "c"], ["--ci-prob", "95"], ["--pooled", "z"]]
)
def test_a_wrong_option_is_refused_before_the_fit(precincts, tmp_path, extra):
    assert run_fit(tmp_path, *extra).exit_code == 2
    assert not (tmp_path / "fit.nc").exists()


def test_the_demo_needs_no_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = CliRunner().invoke(main, ["demo"])
    assert run.exit_code == 0 and "truth" in run.output
    assert "Polarization" in Page(tmp_path / "ei-bayes-demo" / "report.html").text


def run_bounds(folder, text, options):
    (folder / "f.csv").write_text(text)
    return CliRunner().invoke(main, ["bounds", str(folder / "f.csv"), "-ga", "-gb", "-oy", *options.split()])


@pytest.mark.parametrize(("label", "written"), [("=x", "'=x"), ("-2+3", "'-2+3"), ("-90.07", "-90.07")])
def test_bounds_prints_no_formula(tmp_path, label, written):
    run = run_bounds(tmp_path, f"a,b,{label},y\n3,7,5,5\n6,4,2,8\n", f"-o {label}")
    assert run.stdout.splitlines()[2].startswith(f"a,{written},0.0,")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("1,30,70,5,5\n2,60,40,2,8", "", "  --mismatch did_not_vote: the groups"),
        (
            "1,.3,.7,.5,.5\n2,.6,.4,.2,.8",
            "",
            "Name its column with --total. If they are counts, pass --given-as",
        ),
        ("1,3,7,5,5\n1,6,4,2,8", "--unit id", "as in --unit county --unit precinct."),
        ("1,3.000,7.000,5.000,5.000", "", "with --decimal '.' or --decimal ','."),
        ("1,3,7,5,5", "--region total=1", "Unknown column 'total=1'"),
    ],
)
def test_a_message_names_the_commands_options(tmp_path, rows, options, message):
    run = run_bounds(tmp_path, f"id,a,b,x,y\n{rows}\n", f"-ox {options}")
    assert run.exit_code == 2 and message in run.stderr


def test_the_command_can_keep_a_unit_called_total(tmp_path):
    text = "id,a,b,x,y\nEast,3,7,5,5\nTotal,6,4,2,8\n"
    assert "Total," not in run_bounds(tmp_path, text, "-ox --unit id --by unit").stdout
    assert "Total," in run_bounds(tmp_path, text, "-ox --unit id --by unit --keep-totals").stdout


def test_a_repeated_mismatch_option_applies_every_rule(tmp_path):
    text = "a,b,x,y\n300,700,250,250\n600,400,100,400\n0,0,2,3\n"
    run = run_bounds(tmp_path, text, "-ox --mismatch allocate --mismatch did_not_vote")
    assert "Shared out 5 votes" in run.stderr and "did_not_vote" in run.stdout


def test_output_is_utf_8_whatever_the_systems_code_page(tmp_path):
    (tmp_path / "f.csv").write_text("Māori,b,x,y\n3,7,5,5\n", encoding="utf-8")
    run = CliRunner(charset="cp1252").invoke(
        main, ["bounds", str(tmp_path / "f.csv"), "-gMāori", "-gb", "-ox", "-oy"]
    )
    assert "Māori,x," in run.stdout_bytes.decode()
