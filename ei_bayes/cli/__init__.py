"""The ``ei-bayes`` command. Each subcommand is a module, which imports what is slow only when it runs."""

import atexit
import gc
import importlib
import io
import re
import sys
from typing import Any

import click

from ei_bayes import __version__
from ei_bayes.errors import InputError

_COMMANDS = ["fit", "bounds", "study", "names", "demo"]


class Mistake(click.ClickException):
    """A user's mistake: one message, and the exit status of a usage error."""

    exit_code = 2


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            command = self.get_command(ctx, ctx.invoked_subcommand or "") or self
            raise Mistake(_in_options(str(error), command)) from error


def _in_options(message: str, command: click.Command) -> str:
    """A message with the command's options for Python's keywords: ``--total n`` for ``total='n'``."""
    options = {param.name: param.opts[-1] for param in command.params if isinstance(param, click.Option)}

    def option(keyword: re.Match[str]) -> str:
        if keyword[1] not in options:
            return keyword[0]
        values = [re.sub(r"^'(\w.*)'$", r"\1", value) for value in re.findall("'[^']*'", keyword[2] or "")]
        return " ".join(f"{options[keyword[1]]} {value}" for value in values) or options[keyword[1]]

    return re.sub(r"(?<![\w'])(\w+)=('[^']*'|\[[^]]*\])?", option, message)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ei-bayes")
def main() -> None:
    """Estimate how each group voted, from totals per unit."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows would redirect it in a code page that lacks labels
        sys.stdout.reconfigure(encoding="utf-8")
    # Importing PyMC makes millions of objects that live to the end. Searching them for garbage, then and at
    # exit, would be a quarter of a small job's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
