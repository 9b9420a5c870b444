"""Viterbi training: EM with each record's most probable path in place of all its paths."""

import time
from typing import ClassVar

import numpy as np
from pydantic import Field

from hyperbench.cube.decode import viterbi_counts
from hyperbench.cube.observation import updated_bases
from hyperbench.cube.table import Table
from hyperbench.data.records import Records
from hyperbench.plugins.contracts import Context, Estimate
from hyperbench_methods.hidden import HYPERHMM, HiddenMethod
from hyperbench_methods.pairwise import fit_at_estimated_errors


class HyperHMMViterbi(HiddenMethod):
    """The hypercube by Viterbi training: few iterations, and a sparser, rougher fit."""

    max_iterations: int = Field(1000, ge=1, description="stop here, as not converged")

    citation: ClassVar[str] = HYPERHMM

    def fit(self, records: Records, context: Context) -> Estimate:
        if self.estimate_errors:
            return fit_at_estimated_errors(self, records, context)
        begun = time.perf_counter()
        trellis, base = self.compile(records)
        lattice, weights = trellis.lattice, trellis.weights()
        free_p, free_exits = lattice.split(base.next_probabilities(lattice.states()))
        p, exits, bases = free_p, free_exits, self.noise.bases(records.n_traits)
        marks, previous, converged = [], None, False
        for iteration in range(self.max_iterations + 1):
            parameters = trellis.parameters(p, bases)
            value = float(trellis.record_log_likelihoods(parameters).sum())
            marks.append((iteration, time.perf_counter() - begun, value))
            counts = viterbi_counts(trellis, parameters, weights)[0]
            converged = previous is not None and np.allclose(counts, previous, rtol=0, atol=1e-9)
            if converged or iteration == self.max_iterations:
                break
            previous, edges = counts, counts[: lattice.n_edges]
            totals = np.bincount(lattice.src, edges, lattice.n_states)
            p = np.divide(edges, totals[lattice.src], out=free_p.copy(), where=totals[lattice.src] > 0)
            exits = np.where(totals > 0, 0, free_exits)
            if trellis.hidden:
                uses = counts[lattice.n_edges :, None]
                bases = updated_bases(trellis.exponents, uses, bases[:, None])[:, 0]
        return Estimate(
            Table(lattice, p, exits, base),
            converged,
            "paths unchanged" if converged else "max_iterations",
            iteration,
            value,
            dict(zip(("iteration", "seconds", "log_likelihood"), np.transpose(marks), strict=True)),
            self.error_details(bases),
            bases=bases if trellis.hidden else None,
        )
