"""How far long work has got. The work only counts, and whoever wants to see that looks from a thread of their own."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hyperbench import parallel

_LEAST_SHARE = 0.01  # that must be done before the time left is guessed


@dataclass(eq=False)
class Phase:
    """Call it as each of `total` pieces is done. With `at_most`, the work may well end sooner."""

    name: str
    total: float | None
    at_most: bool
    done: float = 0.0
    begun: float = field(default_factory=time.monotonic)

    def __call__(self, amount: float = 1) -> None:
        self.done += amount
        parallel.checkpoint()


_active: list[Phase] = []


@contextlib.contextmanager
def phase(name: str, total: float | None = None, at_most: bool = False) -> Iterator[Phase]:
    """A stretch of work. Inside a counted phase it is not shown."""
    _active.append(begun := Phase(name, total, at_most))
    try:
        yield begun
    finally:
        _active.remove(begun)


class Status(NamedTuple):
    """`share` and `seconds_left` are None while they are not known."""

    name: str
    seconds: float
    share: float | None = None
    seconds_left: float | None = None
    at_most: bool = False

    def __str__(self) -> str:
        if self.share is None or self.seconds_left is None:
            return f"{self.name}: {_duration(self.seconds)} so far"
        done, left = ("at least ", "at most") if self.at_most else ("", "about")
        return f"{self.name}: {done}{self.share:.0%} done, {left} {_duration(self.seconds_left)} left"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def status() -> Status | None:
    """That of the outermost counted phase, named after those around it."""
    names: list[str] = []
    now, phases = time.monotonic(), list(_active)
    for active in phases:
        names.append(active.name[0].lower() + active.name[1:] if names else active.name)
        seconds = now - active.begun
        if active.total:
            share = min(active.done / active.total, 1)
            left = seconds * (1 - share) / share if share >= _LEAST_SHARE else None
            return Status(", ".join(names), seconds, share, left, active.at_most)
    return Status(", ".join(names), seconds) if phases else None


@contextlib.contextmanager
def shown(show: Callable[[Status], object] = print, every: float = 5.0, after: float = 3.0) -> Iterator[None]:
    """Pass the status to `show` every so many seconds, from `after` seconds on."""
    ended = threading.Event()

    def watch() -> None:
        pause = after
        while not ended.wait(pause):
            if now := status():
                show(now)
            pause = every

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
