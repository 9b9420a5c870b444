"""A run whose folds other workers take on once they have no run of their own, so that one slow method idles no core."""

from concurrent.futures import Executor
from dataclasses import replace

from hyperbench.experiment.backends import Backend
from hyperbench.experiment.task import Result, Task, add_held_out, fold_of


def run_sharing_folds(task: Task, backend: Backend, queue: Executor) -> Result:
    """The result of `backend.run(task)`. The folds wait in `queue`, behind the runs that are in it already."""
    parts = [replace(task, only_fold=number) for number in task.fold_numbers()]
    offers = [queue.submit(backend.run, part) for part in parts]
    try:
        whole = backend.run(replace(task, folds=None))
        if whole.values["status"] != "ok":
            return whole
        own: dict[int, Result] = {}
        for k, offer in enumerate(offers):
            if offer.cancel():
                own[k] = backend.run(parts[k])
                if own[k].values["status"] != "ok":
                    break
        folds = []
        for k, offer in enumerate(offers):
            folds.append(own[k] if k in own else offer.result())
            if folds[-1].values["status"] != "ok":
                return folds[-1]
        add_held_out(whole, task, [fold_of(each) for each in folds])
        return whole
    finally:
        for offer in offers:
            offer.cancel()
