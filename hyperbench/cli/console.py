"""Results go to standard output, and progress and notices to standard error."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator

from hyperbench import progress


def _printable(text: object) -> str:
    """A name from a file must not be able to steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(text))


def say(text: object = "") -> None:
    print(_printable(text))


def notice(text: object) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


@contextlib.contextmanager
def progress_shown() -> Iterator[None]:
    """A line that changes in place on a terminal, and a new one every few seconds elsewhere."""
    if not sys.stderr.isatty():
        with progress.shown(notice):
            yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    live = Live(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
    with live, progress.shown(lambda now: live.update(Text(_printable(now)), refresh=True), every=0.5, after=0.5):
        yield
