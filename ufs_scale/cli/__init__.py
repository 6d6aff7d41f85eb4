"""The `ufs-scale` command. The commands import the library only when they run, which keeps `--help` quick."""

import signal
import sys
from typing import Annotated

import typer

from ufs_scale._version import __version__
from ufs_scale.cli.compare import compare
from ufs_scale.cli.convert import convert
from ufs_scale.cli.demo import demo
from ufs_scale.cli.evaluate import evaluate
from ufs_scale.cli.help import GroupedCommand
from ufs_scale.cli.replace import replace
from ufs_scale.cli.select import select
from ufs_scale.cli.summarize import summarize
from ufs_scale.cli.validate import validate

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (select, summarize, replace, evaluate, compare, validate, convert, demo):
    app.command(cls=GroupedCommand)(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"ufs-scale {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Unsupervised feature selection on matrices too large for n x n methods."""


def _leave(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a second one would cut the cleaning up short
    sys.exit(128 + number)


def main() -> None:
    # These come from a batch system or a closed terminal. Leaving by an exception removes the temporary files.
    for name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"):
        ending = getattr(signal, name, None)
        if ending and signal.getsignal(ending) != signal.SIG_IGN:  # nohup must keep its word
            signal.signal(ending, _leave)
    app(prog_name="ufs-scale")
