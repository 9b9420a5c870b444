"""Independent pieces of work on several threads. Kernels release the GIL, so only time spent in them is shared out.

A piece must draw on its own random numbers and write only to its own arrays. Then no result depends on the number of
threads. Kernels that flush denormal numbers set their thread's mode and restore it, so every thread computes alike.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar, copy_context
from typing import Generic, TypeVar, cast

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Abandoned(BaseException):
    """Ends a piece whose result is no longer wanted. Like KeyboardInterrupt, it passes `except Exception`."""


class _Cores:
    """The number of threads that could work beside those which do. It is negative for a moment if a waiter resumes."""

    def __init__(self, threads: int) -> None:
        self.spare, self.lock = threads - 1, threading.Lock()

    def take(self) -> bool:
        with self.lock:
            taken = self.spare > 0
            self.spare -= taken
        return taken

    def add(self, number: int) -> None:
        with self.lock:
            self.spare += number


_cores: ContextVar[_Cores | None] = ContextVar("cores", default=None)
# For each piece that this thread is inside, outermost first: whether its result is no longer wanted.
_unwanted: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("unwanted", default=())


@contextlib.contextmanager
def sharing(threads: int) -> Iterator[None]:
    """All work inside the block shares so many threads, however it is nested. The outermost block decides."""
    token = _cores.set(_cores.get() or _Cores(threads))
    try:
        yield
    finally:
        _cores.reset(token)


def checkpoint() -> None:
    """End this piece if the user has interrupted, or an earlier piece has failed. Counting progress calls this."""
    for unwanted in _unwanted.get():
        if unwanted():
            raise _Abandoned


def map(work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None) -> list[Result]:
    """`[work(item) for item in items]`, with the same exception if one fails. Items are begun in order.

    The caller works too, and is joined by a thread whenever a core is spare. So `work` may itself call this.

    threads: the most to use, which is `sharing(threads)` if there is no such block around it. None takes as many as
        that block has spare, and works alone outside one.
    """
    with sharing(threads or 1):
        return _Job(work, list(items), threads or math.inf).run()


def both(first: Callable[[], Item], second: Callable[[], Result]) -> tuple[Item, Result]:
    """The results of two different pieces of work, side by side if a core is spare."""
    return cast(tuple[Item, Result], tuple(map(lambda work: work(), (first, second))))


class _Job(Generic[Item, Result]):
    def __init__(self, work: Callable[[Item], Result], items: list[Item], most_threads: float) -> None:
        self.work, self.items, self.most_threads = work, items, most_threads
        self.cores, self.context, self.lock = _cores.get() or _Cores(1), copy_context(), threading.Lock()
        self.results: dict[int, Result] = {}
        self.failures: dict[int, BaseException] = {}
        self.helpers: list[threading.Thread] = []
        self.n_begun, self.n_wanted = 0, len(items)

    def run(self) -> list[Result]:
        try:
            self._work_off()
            self._wait()
        except BaseException:  # Ctrl-C
            self.n_wanted = 0
            self._wait()
            raise
        if self.failures:
            raise self.failures[min(self.failures)]
        return [self.results[number] for number in range(len(self.items))]

    def _wait(self) -> None:
        """Meanwhile this thread's core is spare, for work that is nested in the last pieces."""
        if not self.helpers:
            return
        self.cores.add(1)
        try:
            for helper in self.helpers:
                helper.join()
        finally:
            self.cores.add(-1)

    def _next(self) -> int | None:
        with self.lock:
            if self.n_begun >= self.n_wanted:
                return None
            self.n_begun += 1
            if self.n_begun < self.n_wanted and len(self.helpers) + 1 < self.most_threads and self.cores.take():
                # The context carries the cores, and numpy's error state.
                helper = threading.Thread(target=self.context.copy().run, args=(self._help,), daemon=True)
                helper.start()
                self.helpers.append(helper)
            return self.n_begun - 1

    def _help(self) -> None:
        try:
            self._work_off()
        finally:
            self.cores.add(1)

    def _work_off(self) -> None:
        while (number := self._next()) is not None:
            self._do(number)

    def _do(self, number: int) -> None:
        token = _unwanted.set((*_unwanted.get(), lambda: number >= self.n_wanted))
        try:
            checkpoint()
            self.results[number] = self.work(self.items[number])
        except BaseException as failure:
            if isinstance(failure, KeyboardInterrupt):
                raise
            with self.lock:
                self.failures[number], self.n_wanted = failure, min(self.n_wanted, number)
        finally:
            _unwanted.reset(token)
