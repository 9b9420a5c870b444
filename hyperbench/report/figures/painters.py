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
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

T = TypeVar("T")
_MOST = 4  # a report has about ten figures, and each process takes 80 MB


class _Painters:
    """Each process has a thread here, which feeds it the next job that waits."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[tuple[bytes, Future[Any]] | None] = queue.SimpleQueue()
        self.wanted, self._processes = 0, list[subprocess.Popen[bytes]]()
        self._lock, self._closed = threading.Lock(), False

    def start_one(self) -> None:
        with self._lock:
            if not self._closed and len(self._processes) < self.wanted:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,  # Ctrl-C is for the command, which then ends them
                )
                self._processes.append(process)
                threading.Thread(target=self._feed, args=[process.stdin, process.stdout], daemon=True).start()

    def _feed(self, requests: Any, answers: Any) -> None:
        """A job that the process does not answer is cancelled."""
        answers.read(1)
        self.start_one()  # one after another, so that they do not slow the command's own start
        for job, future in iter(self.jobs.get, None):
            try:
                requests.write(job)
                requests.flush()
                future.set_result(pickle.load(answers))
            except (OSError, EOFError, pickle.UnpicklingError):
                future.cancel()
        with contextlib.suppress(OSError), answers:
            requests.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in self._processes:
            process.kill()
            self.jobs.put(None)
        for process in self._processes:
            process.wait()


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
    if _painters and cores > 1:
        _painters.wanted = min(cores, _MOST)
        _painters.start_one()


def begin(job: Callable[[], T]) -> Callable[[], T]:
    """Have the job done, and return a function that waits for its result. That is the same wherever it is done."""
    if not (_painters and _painters.wanted):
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
    if _painters and _painters.wanted:
        _painters.jobs.put((pickle.dumps(job), Future()))


def _serve() -> None:
    """A painter's program. It ends when the command does."""
    gc.set_threshold(300_000)
    answers, sys.stdout = os.fdopen(os.dup(1), "wb"), sys.stderr  # an unbuffered stdout could write only a part
    import numpy as np

    from hyperbench.report.figures import files, matrices

    # The first figure loads the fonts and the writers.
    files.draw(matrices.heat_map(np.eye(1), "a", "", "gray", 1).figure, 50, "svg", False)
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        answers.write(b"\n")
        while True:
            answers.flush()
            pickle.dump(pickle.load(sys.stdin.buffer)(), answers)
    os._exit(0)  # nothing is left to write, and nobody to read it


if __name__ == "__main__":
    _serve()
