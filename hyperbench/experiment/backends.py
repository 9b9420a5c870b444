"""Where runs happen: in worker processes of this machine, or of a Dask cluster's machines."""

import contextlib
import logging
import os
import uuid
from typing import Any, Protocol

from hyperbench.errors import Refusal
from hyperbench.experiment.task import Result, Task
from hyperbench.experiment.worker import Pool, Stopped

log = logging.getLogger(__name__)
_CONNECT_SECONDS = 15
_IN_FLIGHT = 256
_pools: dict[str, Pool] = {}  # on a Dask worker, one for each experiment


class Backend(Protocol):
    """`run` is called from `slots` threads at once, and raises `Stopped` once closed."""

    slots: int

    def run(self, task: Task) -> Result: ...

    def close(self) -> None: ...


class Local:
    def __init__(self, jobs: int) -> None:
        if os.name != "posix":
            raise Refusal("Experiments need Linux, macOS or WSL, to isolate their runs.")
        self.slots, self._pool = jobs, Pool()

    def run(self, task: Task) -> Result:
        result = self._pool.run(task)
        result.values["neighbours"] = self.slots - 1
        return result

    def close(self) -> None:
        self._pool.close()


def _run_on_worker(token: str, task: Task) -> tuple[Result, str]:
    from distributed import get_worker

    return _pools.setdefault(token, Pool()).run(task), get_worker().address


def _close_on_worker(token: str) -> None:
    _pools.setdefault(token, Pool()).close()  # it stays, so that a task which arrives late starts nothing


def _host(address: str) -> str:
    return address.rpartition(":")[0]


class Dask:
    """Each Dask worker thread watches a process of its own, so time-outs work as they do locally."""

    slots = _IN_FLIGHT

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise Refusal("--scheduler needs Dask. Install hyperbench with its extra: pip install '.[dask]'") from None
        try:
            self._client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Refusal(f"No Dask scheduler answers at {address}: {error}") from None
        self._token, self._closed = uuid.uuid4().hex, False
        if not self._client.nthreads():
            log.warning("The scheduler has no workers yet; waiting for them.")

    def run(self, task: Task) -> Result:
        from distributed import KilledWorker

        try:
            future = self._client.submit(_run_on_worker, self._token, task, key=f"hyperbench-{uuid.uuid4().hex}")
            answer: tuple[Result, str] = future.result()
            result, address = answer
            threads = self._client.nthreads()
        except KilledWorker as error:
            return Result.without_fit("failed", f"every Dask worker that took it died: {error}")
        except BaseException as error:
            if self._closed:
                raise Stopped from None
            raise OSError(f"the Dask cluster failed: {error!r}") from error
        result.values["neighbours"] = max(sum(n for each, n in threads.items() if _host(each) == _host(address)) - 1, 0)
        return result

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(Exception):  # a cluster that is gone has nothing to stop
            self._client.run(_close_on_worker, self._token, on_error="ignore", callback_timeout=5)
        self._client.close()
