"""The `hyperbench` program. Commands import what they need when they run, so that --help is instant."""

import gc
import io
import logging
import sys
import traceback
from importlib.metadata import version
from typing import Annotated

import typer

from hyperbench.cli import experiments, fits, plugins, predictions
from hyperbench.cli.console import Notices, notice, say
from hyperbench.errors import BrokenPlugin, Refusal
from hyperbench.experiment.interrupts import interruptible
from hyperbench.report.figures import painters

_NEW_OBJECTS = 300_000  # between two collections
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    fits.fit,
    fits.contrast,
    experiments.compare,
    experiments.run,
    experiments.evaluate,
    experiments.report,
    experiments.merge,
    fits.simulate,
    plugins.check,
):
    app.command()(command)
app.command(context_settings={"ignore_unknown_options": True})(predictions.predict)  # a trait may be named -8p
app.command()(predictions.score)
app.command("list")(plugins.list_)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(version("hyperbench-evam"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Infer the order in which binary traits are acquired, and benchmark the methods that do."""


def program() -> None:
    """`main` as a process of its own. Looking for garbage among the libraries' objects would take a fifth of a run."""
    gc.set_threshold(_NEW_OBJECTS)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks a sign, such as →, shows its code
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with painters.allowed():
            main()
    finally:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 when something crashed, 2 when input is refused and 130 on Ctrl-C."""
    log = logging.getLogger("hyperbench")
    log.handlers, log.level = [Notices()], logging.INFO
    try:
        with interruptible():
            app(arguments, prog_name="hyperbench")
    except KeyboardInterrupt:
        sys.exit(130)
    except Refusal as error:
        notice(f"hyperbench: {error}")
        sys.exit(2)
    except BrokenPlugin as error:
        notice("".join(traceback.format_exception(error.__cause__)) if error.__cause__ else "")
        notice(f"hyperbench: {error}")
        sys.exit(1)
    except OSError as error:
        notice(f"hyperbench: {error}. Finished results are kept; mend this and run the command again.")
        sys.exit(1)
