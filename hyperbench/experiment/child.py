"""The program that a worker process runs: it performs tasks until its runner goes away."""

import faulthandler
import gc
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any


def _die_with_runner(lifeline: int, channel: int) -> None:
    """Fork a guard that kills this process group when the runner's end of the lifeline closes.

    A thread would not do: a kernel that hangs may hold the GIL, and the runner may die by SIGKILL.
    """
    if os.fork() == 0:
        os.close(channel)
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)


def main(channel: int, lifeline: int) -> None:
    _die_with_runner(lifeline, channel)
    os.set_inheritable(channel, False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # the runner asks where a run is stuck before it kills it
    connection, lock = Connection(channel), threading.Lock()
    sys.path[:] = connection.recv()

    gc.disable()  # what is imported is no garbage, so it is never searched for any
    from numba.core import event

    from hyperbench.experiment.task import perform

    gc.freeze()
    gc.enable()

    def send(*message: Any) -> None:
        with lock:
            connection.send(message)

    class Compiling(event.Listener):  # type: ignore[misc]
        """Compilation does not count toward a time-out."""

        depth = 0

        def on_start(self, _: Any) -> None:
            self.depth += 1
            if self.depth == 1:
                send("compiling", True)

        def on_end(self, _: Any) -> None:
            self.depth -= 1
            if self.depth == 0:
                send("compiling", False)

    event.register("numba:compiler_lock", Compiling())
    while True:
        send("result", perform(connection.recv(), lambda phase: send("phase", phase)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
