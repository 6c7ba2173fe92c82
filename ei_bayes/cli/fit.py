"""``ei-bayes fit``."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ei_bayes as ei
from ei_bayes.cli.options import margins_options

if TYPE_CHECKING:
    from ei_bayes.study.findings import Findings

_SAMPLING = ("random_seed", "draws", "tune", "chains", "cores")
_CONTEST = ("compare", "non_voting", "pooled", "transitions")


@click.command()
@margins_options
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the results.",
)
@click.option(
    "--model", default="calibrated", help="calibrated (the default), king, rosen, greiner_quinn or softmax."
)
@click.option("--also", multiple=True, help="Another model to set beside it in the report. Repeat it.")
@click.option(
    "--seed", "random_seed", type=click.IntRange(0), help="Without one, a seed is made and recorded."
)
@click.option("--draws", type=click.IntRange(1), help="Draws per chain. By default, enough to converge.")
@click.option("--tune", type=click.IntRange(0), help="Warm-up draws per chain.")
@click.option("--chains", type=click.IntRange(1), default=4, show_default=True)
@click.option("--cores", type=click.IntRange(1), help="How many chains run at once.")
@click.option("--ci-prob", default=0.95, show_default=True, help="The probability that intervals hold.")
@click.option(
    "--compare",
    nargs=2,
    multiple=True,
    metavar="GROUP GROUP",
    help="Two groups to test for polarization. Repeat it.",
)
@click.option("--non-voting", multiple=True, help="An outcome that is not a vote. Repeat it.")
@click.option("--pooled", multiple=True, help="An outcome that pools several candidates. Repeat it.")
@click.option("--transitions/--no-transitions", default=None, help="Report flows between two votes.")
@click.option("--title", help="The report's title. By default, the file's name.")
def fit(
    out: Path, model: str, also: tuple[str, ...], ci_prob: float, title: str | None, **options: Any
) -> None:
    """Fit a model to FILE, and write summary.csv, fit.nc, report.html and tables/ into the --out folder."""
    from ei_bayes.errors import check_choice
    from ei_bayes.models.family import BUILT_IN
    from ei_bayes.study.terms import Contest, Conventions

    for name in (model, *also):
        check_choice("model", name, BUILT_IN)
    conventions, out = Conventions(ci_prob), out.expanduser()
    sampling, asked = ({key: options.pop(key) for key in keys} for keys in (_SAMPLING, _CONTEST))
    data = ei.read(**options)
    for change in data.adjustments:
        click.echo(change.description, err=True)

    from ei_bayes.study.folder import file_hash, prepare_folder

    given = {"file": options.pop("source"), "demographics": options.pop("demographics")}
    files = {role: Path(path).expanduser() for role, path in given.items() if path}
    contest = Contest(
        title or files["file"].name,
        inputs={f"{role} {path.name}": file_hash(path) for role, path in files.items()},
        reading={key: value for key, value in options.items() if value not in (None, ())},
        **asked,
    )
    contest.check(data)
    prepare_folder(out, files.values())

    from ei_bayes.cli.notice import announce_compiling
    from ei_bayes.study.single import fit_and_report

    announce_compiling()
    found = fit_and_report(
        data, contest, out, conventions, model, also, progressbar=sys.stderr.isatty(), **sampling
    )
    show(found, out)


def show(found: "Findings", out: Path, **columns: Any) -> None:
    """Print the estimates with any further ``columns``, the verdicts, and where the report is."""
    table = found.tables["summary"][["mean", "lower", "upper", "bound_lower", "bound_upper"]]
    click.echo(table.assign(**columns).to_string(float_format="{:.3f}".format, max_rows=60))
    for name, record in found.records.items():
        verdict = record["convergence"]
        click.echo(f"{name}. {verdict['sentence']}", err=not verdict["converged"])
    for note in found.notes:
        click.echo(note, err=True)
    click.echo(f"The report is {out / 'report.html'}")
