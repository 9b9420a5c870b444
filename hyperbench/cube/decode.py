"""What a record hides: its most probable history, and its unknown values."""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array, groups, unpack
from hyperbench.cube.compile import kernel
from hyperbench.cube.trellis import Trellis
from hyperbench.data.records import UNKNOWN, Records

_TIE = 1 - 1e-9


class History(NamedTuple):
    """Traits in order, and the probability of that path given the record."""

    traits: tuple[int, ...]
    probability: float


def _best(trellis: Trellis, p: Array) -> tuple[Array, Array, Array]:
    return _max_forward(trellis.ptr, trellis.dst, trellis.parameter, trellis.sources, p)


def viterbi_counts(trellis: Trellis, p: Array, weights: Array) -> tuple[Array, float]:
    """The uses of each parameter on the terms' most probable paths, and those paths' log-probability.

    Paths that tie share the count equally, so the order of the traits decides nothing.
    """
    best, ties, _ = _best(trellis, p)
    load = np.zeros(trellis.n_nodes)
    load[trellis.ends] = weights
    counts = _max_backward(trellis.ptr, trellis.dst, trellis.parameter, p, best, ties, load)
    with np.errstate(divide="ignore"):
        return counts, float(weights @ np.log(best[trellis.ends]))


def term_histories(trellis: Trellis, p: Array) -> list[History]:
    """The most probable path of each term."""
    best, _, arrival = _best(trellis, p)
    src = np.repeat(np.arange(trellis.n_nodes), np.diff(trellis.ptr))
    gained = np.r_[trellis.lattice.traits, np.full(len(trellis.exponents), -1)][trellis.parameter]
    histories = []
    for end, total in zip(trellis.ends.tolist(), trellis.forward(p)[trellis.ends], strict=True):
        node, traits = end, []
        while (edge := arrival[node]) >= 0:
            traits.append(int(gained[edge]))
            node = src[edge]
        histories.append(History(tuple(t for t in reversed(traits) if t >= 0), best[end] / total if total else 0.0))
    return histories


def unknown_posteriors(trellis: Trellis, p: Array, records: Records) -> Array:
    """The probability that the trait is there, for each unknown cell in the order of `np.nonzero`."""
    f = trellis.forward(p)
    b = trellis.backward(p, f, np.ones(len(trellis.ends)))[0]
    edge, node, state, row, _ = trellis.seen[trellis.seen[:, 3] >= 0].T
    mass = f[node] * p[trellis.parameter[edge]] * b[trellis.dst[edge]]
    posterior = {
        int(row[part[0]]): mass[part] @ unpack(trellis.lattice.keys[state[part]], records.n_traits)
        for part in groups(row)
    }
    # Only the first of several identical records is in the circuit.
    first_row = np.searchsorted(records.owners, np.arange(records.n_records))
    model = np.unique(trellis.terms, return_index=True)[1][trellis.terms]
    twin = np.arange(len(records.states)) + (first_row[model] - first_row)[records.owners]
    cells = zip(*np.nonzero(records.states == UNKNOWN), strict=True)
    return np.array([posterior[twin[i]][j] for i, j in cells]).clip(0, 1)


@kernel
def _max_forward(ptr: Array, dst: Array, parameter: Array, sources: Array, p: Array) -> tuple[Array, Array, Array]:
    """best[t] = max best[s] · p, with the number of paths that tie for it and the last edge of one."""
    best, ties, arrival = np.zeros(len(ptr) - 1), np.zeros(len(ptr) - 1), np.full(len(ptr) - 1, -1)
    for s in sources:
        best[s] = ties[s] = 1
    for s in range(len(best)):
        for e in range(ptr[s], ptr[s + 1]):
            t, value = dst[e], best[s] * p[parameter[e]]
            if value * _TIE > best[t]:
                best[t], ties[t], arrival[t] = value, ties[s], e
            elif value > best[t] * _TIE:
                ties[t] += ties[s]
    return best, ties, arrival


@kernel
def _max_backward(ptr: Array, dst: Array, parameter: Array, p: Array, best: Array, ties: Array, load: Array) -> Array:
    counts = np.zeros(len(p))
    for s in range(len(best) - 1, -1, -1):
        for e in range(ptr[s], ptr[s + 1]):
            t = dst[e]
            if load[t] > 0 and best[s] * p[parameter[e]] > best[t] * _TIE:
                share = load[t] * ties[s] / ties[t]
                load[s] += share
                counts[parameter[e]] += share
    return counts
