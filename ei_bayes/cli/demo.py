"""``ei-bayes demo``."""

import sys
from pathlib import Path

import click

import ei_bayes as ei
from ei_bayes.cli.fit import show


@click.command()
@click.option(
    "--out",
    default="ei-bayes-demo",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the results.",
)
@click.option("--seed", default=0, type=click.IntRange(0), help="The seed of the election and of the fit.")
def demo(out: Path, seed: int) -> None:
    """Simulate an election, fit it, and write a report. Needs no input and no network."""
    from ei_bayes.cli.notice import announce_compiling
    from ei_bayes.results.export import write_csv
    from ei_bayes.study.folder import prepare_folder
    from ei_bayes.study.single import fit_and_report
    from ei_bayes.study.terms import Contest, Conventions

    prepare_folder(out)
    election = ei.simulate(
        100,
        ["white", "black", "hispanic"],
        ["adams", "baker"],
        rates=[[0.75, 0.25], [0.1, 0.9], [0.4, 0.6]],
        group_shares=[0.55, 0.3, 0.15],
        context=0.15,
        random_seed=seed,
    )
    write_csv(election.data.to_frame(), out / "demo_precincts.csv")
    click.echo(f"Simulated 100 precincts with some aggregation bias: {out / 'demo_precincts.csv'}")
    contest = Contest("A simulated election", compare=[("black", "white"), ("hispanic", "white")])
    announce_compiling()
    found = fit_and_report(
        election.data, contest, out, Conventions(), random_seed=seed, progressbar=sys.stderr.isatty()
    )
    show(found, out, truth=election.truth())
