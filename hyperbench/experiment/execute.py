"""Carrying out a plan: only what the store lacks, each result stored as it arrives."""

import logging
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from hyperbench import progress
from hyperbench.archive import Damaged
from hyperbench.data.records import counted
from hyperbench.experiment.backends import Backend
from hyperbench.experiment.plan import Plan, Run
from hyperbench.experiment.shared_folds import run_sharing_folds
from hyperbench.experiment.store import Store
from hyperbench.experiment.task import LEFT_OUT, SMALLER_TIMED_OUT, Result, Task
from hyperbench.experiment.time_limit import TimeLimit

log = logging.getLogger(__name__)
_WAKE_SECONDS = 0.2


def _limits(task: Task) -> list[float | None]:
    return [task.timeout_seconds, task.memory_mb]


def finished(plan: Plan, store: Store, retry_failed: bool = False) -> dict[str, str]:
    """The status of each stored result that still stands, by key.

    A skip is decided afresh, since its cause may be gone. A failure stands until the limits change.
    """
    standing = {}
    for run in plan.runs:
        try:
            result = store.get(run.key) if isinstance(run.work, Task) else None
        except Damaged as error:
            log.warning("%s %s on %s, seed %s, is redone.", error, *(run.row[k] for k in ("method", "dataset", "seed")))
            continue
        if result is not None and isinstance(run.work, Task):
            status, same_limits = result.values["status"], result.values.get("limits") == _limits(run.work)
            if status == "ok" or (status != "skipped" and same_limits and not retry_failed):
                standing[run.key] = status
    return standing


def _ladders(plan: Plan) -> list[list[Run]]:
    """Runs that differ only in size, smallest first. One ladder is climbed in order, whatever the backend."""
    ladders: dict[tuple[Any, ...], list[Run]] = {}
    for run in plan.runs:
        name = (run.row["method"], run.row["dataset"], run.row["seed"], *sorted(run.sizes))
        ladders.setdefault(name, []).append(run)
    return [sorted(runs, key=lambda run: [_size(run, name) for name in sorted(run.sizes)]) for runs in ladders.values()]


def _size(run: Run, name: str) -> float:
    return float(run.sizes[name] or 0)


def execute(
    plan: Plan, store: Store, backend: Backend, standing: dict[str, str], max_seconds: float | None = None
) -> None:
    """On Ctrl-C or a full disk the workers are killed, and what was stored stays.

    max_seconds: for all the runs together. Those that do not fit in are skipped.
    """
    locks = {run.key: threading.Lock() for run in plan.runs}  # equal runs under two labels are done once
    stopping, n_left = threading.Event(), len(locks.keys() - standing.keys())
    n_tasks = len({run.key for run in plan.runs if isinstance(run.work, Task)} - standing.keys())
    limit, left_out = max_seconds and TimeLimit(max_seconds, n_tasks, backend), list[Run]()

    def settle(run: Run, timed_out: list[Run]) -> Result:
        if isinstance(run.work, Result):
            return run.work
        for smaller in timed_out:
            if all(_size(run, name) >= _size(smaller, name) for name in run.sizes):
                size = ", ".join(f"{name} = {value}" for name, value in smaller.sizes.items())
                return Result.without_fit("skipped", f"{SMALLER_TIMED_OUT} ({size}) timed out")
        if limit:
            result = limit.run(run.key, run.work)
        elif backend.slots > 1 and len(plan.data) == 1:  # among the runs on several datasets, there is work for all
            result = run_sharing_folds(run.work, backend, pool)
        else:
            result = backend.run(run.work)
        result.values["limits"] = _limits(run.work)
        return result

    def climb(ladder: list[Run]) -> None:
        timed_out: list[Run] = []
        for run in ladder:
            if stopping.is_set():
                return
            with locks[run.key]:
                if run.key not in standing:
                    result = settle(run, timed_out)
                    store.put(run.key, result)
                    standing[run.key] = result.values["status"]
                    step()
                    if result.values["reason"].startswith(LEFT_OUT):
                        left_out.append(run)
            if standing[run.key] == "timeout":
                timed_out.append(run)

    def climb_all(ladders: list[list[Run]]) -> None:
        pending = {pool.submit(climb, ladder) for ladder in ladders}
        while pending:
            # Python acts on a signal only when the main thread wakes, and another thread may have received it.
            ended, pending = wait(pending, _WAKE_SECONDS, FIRST_EXCEPTION)
            for future in ended:
                future.result()

    with ThreadPoolExecutor(backend.slots) as pool:
        try:
            with progress.phase(f"Running {counted(n_left, 'run')}", n_left) as step:
                climb_all(_ladders(plan))
            for run in left_out:
                del standing[run.key]
            with progress.phase("Running what was left out, in the time that remains", len(left_out)) as step:
                climb_all([[run] for run in left_out])
        finally:
            stopping.set()
            backend.close()
