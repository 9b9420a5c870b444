"""Processes that draw a command's figures, since matplotlib holds the GIL.

They start with the command, so they import matplotlib while it imports numba, and it need never do so itself. That
is why the modules of this package import matplotlib only inside the functions that draw, and import no numba at all.

In a Python session figures are drawn in turn, with the session's own fonts and settings.
"""

import contextlib
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

T = TypeVar("T")
_MOST = 4  # a report has about ten figures


class _Painters:
    """One process imports matplotlib and then forks the painters. Each has a thread here, which feeds it jobs."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[tuple[bytes, Future[Any]] | None] = queue.SimpleQueue()
        self.number = 0
        self._parent: subprocess.Popen[bytes] | None = None

    def start(self, number: int) -> None:
        self.number, pipes = number, [Pipe() for _ in range(number)]
        descriptors = [theirs.fileno() for _, theirs in pipes]
        self._parent = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the command, which then ends them
        )
        for ours, theirs in pipes:
            theirs.close()
            threading.Thread(target=self._feed, args=[ours], daemon=True).start()

    def _feed(self, painter: Connection) -> None:
        """A job that the painter does not answer is cancelled."""
        with painter:
            for job, future in iter(self.jobs.get, None):
                try:
                    painter.send_bytes(job)
                    future.set_result(painter.recv())
                except (OSError, EOFError):
                    future.cancel()

    def close(self) -> None:
        if self._parent:
            with contextlib.suppress(OSError):  # they may all have ended
                os.killpg(self._parent.pid, signal.SIGTERM)
            for _ in range(self.number):
                self.jobs.put(None)
            self._parent.wait()


_painters: _Painters | None = None


@contextlib.contextmanager
def allowed() -> Iterator[None]:
    """Within it, `start` starts processes. They end with it."""
    global _painters
    _painters = _Painters()
    try:
        yield
    finally:
        _painters.close()
        _painters = None


def start(cores: int) -> None:
    """Get ready to draw on so many cores."""
    if _painters and not _painters.number and cores > 1 and os.name == "posix":
        _painters.start(min(cores, _MOST))


def begin(job: Callable[[], T]) -> Callable[[], T]:
    """Have the job done, and return a function that waits for its result. That is the same wherever it is done."""
    if not (_painters and _painters.number):
        result = job()
        return lambda: result
    import cloudpickle

    future: Future[T] = Future()
    _painters.jobs.put((cloudpickle.dumps(job), future))

    def wait() -> T:
        try:
            return future.result()
        except CancelledError:  # if the job itself was at fault, this shows how
            return job()

    return wait


def offer(job: Callable[[], None]) -> None:
    """A function of a module that is only worth running on a spare core. Nobody waits for it."""
    if _painters and _painters.number:
        _painters.jobs.put((pickle.dumps(job), Future()))


def _paint(command: Connection) -> None:
    """A painter's program. It ends when the command does, and says nothing if a job fails, since that is done again."""
    try:
        while True:
            command.send(command.recv()())
    finally:
        os._exit(0)


def _serve(descriptors: list[int]) -> None:
    """The program of the painters' parent. It waits for them, so that their time counts as the command's."""
    gc.set_threshold(300_000)
    import numpy as np

    from hyperbench.report.figures import files, matrices

    # The first figure loads the fonts and the writers.
    files.draw(matrices.heat_map(np.eye(1), "a", "", "gray", 1).figure, 50, "svg", False)
    gc.freeze()
    for number, descriptor in enumerate(descriptors):
        if not os.fork():
            for later in descriptors[number + 1 :]:
                os.close(later)
            _paint(Connection(descriptor))
        os.close(descriptor)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for _ in descriptors:
        os.wait()
    os._exit(0)


if __name__ == "__main__":
    _serve([int(argument) for argument in sys.argv[1:]])
