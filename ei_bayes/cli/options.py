"""The options that say where a file's margins are. Their names are the keywords of ``ei.read``."""

from collections.abc import Callable
from pathlib import Path

import click


def _one_or_more(
    context: click.Context, option: click.Parameter, names: tuple[str, ...]
) -> str | list[str] | None:
    return list(names) if len(names) > 1 else next(iter(names), None)


_MARGINS = [
    click.argument("source", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path)),
    click.option(
        "-g", "--group", "groups", multiple=True, required=True, help="A group's column. Repeat it."
    ),
    click.option(
        "-o", "--outcome", "outcomes", multiple=True, required=True, help="An outcome's column. Repeat it."
    ),
    click.option(
        "--unit",
        multiple=True,
        callback=_one_or_more,
        help="The column that names each unit. Repeat it if it takes several.",
    ),
    click.option("--total", help="The column of people per unit, needed for shares or percentages."),
    click.option("--covariate", "covariates", multiple=True, help="A covariate's column. Repeat it."),
    click.option("--region", help="The column that names each unit's region."),
    click.option(
        "--mismatch",
        multiple=True,
        callback=_one_or_more,
        help="A rule for units whose totals differ. Without it, the error lists the rules that fit.",
    ),
    click.option("--group-total", help="The groups' own total, if it is not --total."),
    click.option(
        "--given-as",
        help="counts, shares or percent, if that is unclear; or for each side, as in percent,counts.",
    ),
    click.option("--demographics", help="A second file that holds the groups, joined on --unit."),
    click.option(
        "--demographics-unit",
        multiple=True,
        callback=_one_or_more,
        help="That file's unit column, if it differs.",
    ),
    click.option("--drop-totals/--keep-totals", default=True, help="Whether to leave out rows of totals."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if that is unclear."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--demographics-sheet", help="The sheet that holds the groups."),
    click.option("--encoding", help="The text encoding, if that is unclear."),
]


def margins_options[Command: Callable[..., None]](command: Command) -> Command:
    """Give a command the file argument and the column options."""
    for option in reversed(_MARGINS):
        command = option(command)
    return command
