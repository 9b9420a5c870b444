"""A command's first use compiles its kernels one by one, as it needs them. A spare core can compile the later ones.

Nothing depends on this but the time: the two processes share only numba's cache.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import event

from hyperbench.data.records import Records
from hyperbench.fitting.run import fit_method
from hyperbench.models.rates import Rates
from hyperbench.plugins.contracts import Context, Estimate, Method, tiny_records
from hyperbench.report.figures import painters


class _Fixed(Method):
    def fit(self, records: Records, context: Context) -> Estimate:
        return Estimate(Rates(np.tri(records.n_traits)))


def compile_later_kernels() -> None:
    """The optimiser's, and those that sum up a fit. The command itself begins with the lattice and the likelihood."""
    from hyperbench import tables
    from hyperbench.inference.optimise import minimise_many

    minimise_many(lambda x, _: ((x * x).sum(axis=1), 2 * x), np.ones((1, 2)), [np.ones(2)], 1e-3, 2)
    fit = fit_method("fixed", _Fixed(bootstrap=0), tiny_records("snapshots"), seed=0)
    tables.written(fit)
    fit.dynamics.simulated_paths()


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    seen = False

    def on_start(self, _: Any) -> None:
        if not self.seen:
            self.seen = True
            painters.offer(compile_later_kernels)

    def on_end(self, _: Any) -> None:
        pass


@contextlib.contextmanager
def compiling_ahead() -> Iterator[None]:
    """As soon as a kernel is missing from the cache, a painter that has nothing to draw yet begins to compile."""
    with event.install_listener("numba:compile", _FirstCompilation()):
        yield
