"""The exact likelihood of the L² model and its gradient, on a trellis."""

import numpy as np
from scipy.special import expit, softmax

from hyperbench import memory
from hyperbench.arrays import Array
from hyperbench.cube import lanes
from hyperbench.cube.compile import kernel
from hyperbench.cube.lanes import absolute, if_above, like, load, log, store
from hyperbench.cube.passes import Arrays, backward, clear, forward, log_likelihood
from hyperbench.cube.rules import Rules
from hyperbench.cube.trellis import Trellis


class L2Model:
    """The parameters x are θ, row by row. If states are hidden, L + 1 log step weights and two error logits follow.

    A *slot* is a state and a trait that it lacks. Its rate is that of the same trait in the state's parent
    (the state less its highest trait) times one exp θ, so a rate costs one multiplication. Only the states
    that the records can have left, and their parents, get slots. With `stop`, each also has a slot of rate
    1 for being observed, as in a mutual hazard network.
    """

    def __init__(self, trellis: Trellis, rules: Rules | None = None, stop: bool = False) -> None:
        self.trellis, lattice = trellis, trellis.lattice
        self.n_traits = n = lattice.n_traits
        memory.require(100 * lattice.n_states * n, f"the rates of its {lattice.n_states:,} states")
        self.size = n * n + (n + 3) * trellis.hidden
        parent, highest = np.zeros((2, lattice.n_states), np.int64)
        np.maximum.at(highest, lattice.dst, lattice.traits)
        last = lattice.traits == highest[lattice.dst]
        parent[lattice.dst[last]] = lattice.src[last]
        moves = trellis.parameter < lattice.n_edges
        edges = trellis.parameter[moves]
        needed = np.zeros(lattice.n_states, np.bool_)
        new = np.r_[0, lattice.src[edges], trellis.seen[:, 2] * stop]
        while len(new := new[~needed[new]]):
            needed[new] = True
            new = parent[new]
        states, row_of = lattice.states()[needed], needed.cumsum() - 1
        has_slot = np.c_[~states, np.full(len(states), stop)]
        slot = has_slot.cumsum().reshape(has_slot.shape) - 1
        row, trait = np.nonzero(has_slot)
        n_slots, state = len(row), np.flatnonzero(needed)[row]
        # One more rate and one more exp θ, both 1, serve the empty state and the stop slots.
        from_slot = np.where((row == 0) | (trait == n), n_slots, slot[row_of[parent[state]], trait])
        theta = np.where(trait == n, self.size, np.where(row == 0, trait, highest[state]) * n + trait)
        open_ = np.c_[~states if rules is None else rules.permits(states), has_slot[:, -1]][has_slot]
        parameter = trellis.parameter + np.int64(n_slots - lattice.n_edges)
        parameter[moves] = slot[row_of[lattice.src[edges]], lattice.traits[edges]]
        if stop:
            parameter[trellis.seen[:, 0]] = slot[row_of[trellis.seen[:, 2]], n]
        factor, base = np.nonzero(trellis.exponents)
        powers = trellis.exponents[factor, base].astype(np.int64)
        factor_ptr = np.r_[0, trellis.exponents.sum(axis=1).cumsum()]
        indices = (np.r_[0, has_slot.sum(axis=1).cumsum()], from_slot, theta, factor_ptr, base.repeat(powers))
        self.first_bases = trellis.noise.bases(n)
        fixed_errors = np.zeros(0) if trellis.noise.estimate else self.first_bases[-4:]
        self.slots = (*(part.astype(np.uint32) for part in indices), open_.astype(float), fixed_errors)
        ptr, dst, _, *rest = trellis.circuit()
        self.circuit = (ptr, dst, parameter.astype(np.uint32), *rest)
        self.n_slots = n_slots

    def workspace(self, width: int = 1) -> Arrays:
        """Scratch arrays. The last two are the outputs: the gradient, and (log-likelihood, log prior)."""
        n_parameters, n_nodes = self.n_slots + len(self.trellis.exponents), self.trellis.n_nodes
        sizes = (self.size + 1, self.n_slots + 1, n_parameters, n_parameters, n_nodes, n_nodes)
        return tuple(lanes.zeros(n, width) for n in (*sizes, *[self.n_traits + 5] * 2, self.size + 1, 2))

    def evaluate(self, x: Array, weights: Array, work: Arrays, gradient: bool = True) -> None:
        evaluate(self.slots, self.circuit, weights, x, work, True, gradient)

    def likelihoods(self, x: Array, work: Arrays) -> Array:
        """The likelihood of each term."""
        self.evaluate(x, np.zeros(len(self.trellis.ends)), work, gradient=False)
        return np.asarray(work[4][self.trellis.ends])

    def theta(self, x: Array) -> Array:
        return x[..., : self.n_traits**2].reshape(*x.shape[:-1], self.n_traits, self.n_traits)

    def bases(self, x: Array) -> Array:
        """The step weights and error rates that x stands for."""
        bases = self.first_bases.copy()
        if self.trellis.hidden:
            bases[:-4] = softmax(x[self.n_traits**2 : -2])
            if self.trellis.noise.estimate:
                bases[-4::2] = expit(x[-2:]) / 2
                bases[-3::2] = 1 - bases[-4::2]
        return bases


@kernel
def _exponentials(x: Array, out: Array) -> None:
    """exp to a relative 1e-13 for |x| ≤ 30, as a series for x / 64 squared six times: libm has no lanes."""
    for i in range(len(x)):
        small, value = load(x, i) * (1 / 64), like(x, 1.0)
        for k in range(13, 0, -1):
            value = 1.0 + value * (small * (1 / k))
        for _ in range(6):
            value = value * value
        store(out, i, value)
    store(out, len(x), 1.0)


@kernel
def _set_factors(slots: Arrays, work: Arrays) -> None:
    """Step weights are a softmax, an estimated error rate is half a logistic, and factors their products."""
    _, from_slot, _, factor_ptr, factor_bases, _, fixed_errors = slots
    exp_x, _, p, _, _, _, bases, _, _, _ = work
    n_steps = len(bases) - 4
    first = len(exp_x) - 3 - n_steps
    total = like(p, 0.0)
    for k in range(n_steps):
        total += load(exp_x, first + k)
    for k in range(n_steps):
        store(bases, k, load(exp_x, first + k) / total)
    for k in range(2):
        odds = load(exp_x, first + n_steps + k)
        rate = like(p, fixed_errors[2 * k]) if len(fixed_errors) else 0.5 * odds / (1.0 + odds)
        store(bases, n_steps + 2 * k, rate)
        store(bases, n_steps + 2 * k + 1, 1.0 - rate)
    for k in range(len(factor_ptr) - 1):
        product = like(p, 1.0)
        for i in range(factor_ptr[k], factor_ptr[k + 1]):
            product *= load(bases, factor_bases[i])
        store(p, len(from_slot) + k, product)


@kernel
def _factor_gradient(slots: Arrays, work: Arrays) -> None:
    """With the priors: a flat Dirichlet on the step weights, and error rates uniform below one half."""
    _, from_slot, _, factor_ptr, factor_bases, _, fixed_errors = slots
    exp_x, _, p, g, _, _, bases, uses, gradient, _ = work
    n_steps = len(bases) - 4
    first = len(exp_x) - 3 - n_steps
    clear(uses)
    for k in range(len(factor_ptr) - 1):
        count = load(p, len(from_slot) + k) * load(g, len(from_slot) + k)
        for i in range(factor_ptr[k], factor_ptr[k + 1]):
            store(uses, factor_bases[i], load(uses, factor_bases[i]) + count)
    total = like(p, 0.0)
    for k in range(n_steps):
        total += load(uses, k)
    for k in range(n_steps):
        store(gradient, first + k, load(uses, k) - load(bases, k) * total + 1.0 - load(exp_x, first + k))
    for k in range(2):
        rest, at = 1.0 / (1.0 + load(exp_x, first + n_steps + k)), n_steps + 2 * k
        slope = 2.0 * rest - 1.0
        if not len(fixed_errors):
            slope += rest * (load(uses, at) - load(uses, at + 1) * load(bases, at) / load(bases, at + 1))
        store(gradient, first + n_steps + k, slope)


@kernel
def evaluate(slots: Arrays, circuit: Arrays, weights: Array, x: Array, work: Arrays, value: bool, slope: bool) -> None:
    """p[slot] = rate / Σ rates of its state. ∂LL/∂log rate = count - p · Σ counts, passed on to the parent."""
    ptr, from_slot, theta, _, _, open_, _ = slots
    exp_x, rates, p, g, f, b, bases, _, gradient, values = work
    n_slots, n_thetas = len(from_slot), (len(bases) - 5) ** 2
    _exponentials(x, exp_x)
    store(rates, n_slots, 1.0)
    for s in range(len(ptr) - 1):
        total = like(p, 0.0)
        for k in range(ptr[s], ptr[s + 1]):
            rate = load(rates, from_slot[k]) * load(exp_x, theta[k])
            store(rates, k, rate)
            total += rate * open_[k]
        scale = 1.0 / total
        for k in range(ptr[s], ptr[s + 1]):
            store(p, k, load(rates, k) * open_[k] * scale)
    if len(x) > n_thetas:
        _set_factors(slots, work)
    else:
        store(p, n_slots, 1.0)
    forward(circuit, p, f)
    if value:
        log_likelihood(circuit[4], 1, weights, f, values, 0)
        prior = like(p, 0.0)
        for i in range(n_thetas, len(x)):
            odds = load(exp_x, i)
            prior += load(x, i) - (odds if i < len(x) - 2 else 2.0 * log(1.0 + odds))
        store(values, 1, prior)
    if not slope:
        return
    backward(circuit, p, weights, f, b, g)
    clear(gradient)
    clear(rates)
    for s in range(len(ptr) - 2, -1, -1):
        leaving = like(p, 0.0)
        for k in range(ptr[s], ptr[s + 1]):
            leaving += load(p, k) * load(g, k)
        for k in range(ptr[s], ptr[s + 1]):
            residual = load(rates, k) + load(p, k) * (load(g, k) - leaving)
            store(rates, from_slot[k], load(rates, from_slot[k]) + residual)
            store(gradient, theta[k], load(gradient, theta[k]) + residual)
    if len(x) > n_thetas:
        _factor_gradient(slots, work)


@kernel
def kick_and_drift(x: Array, v: Array, force: Array, kick: float, step: float, bound: float) -> None:
    """v += kick · force, then x += step · v, bouncing off the walls at ±bound."""
    for i in range(len(x)):
        velocity = load(v, i) + kick * load(force, i)
        position = load(x, i) + step * velocity
        outside = absolute(position)
        position = if_above(outside, bound, if_above(position, 0.0, 2 * bound, -2 * bound) - position, position)
        velocity = if_above(outside, bound, 0.0 - velocity, velocity)
        # Past the far wall too: the trajectory has diverged, and infinite energy rejects it.
        store(x, i, if_above(3 * bound, outside, position, 0.0))
        store(v, i, if_above(3 * bound, outside, velocity, np.inf))


@kernel
def leapfrog(
    slots: Arrays, circuit: Arrays, weights: Array, x: Array, v: Array, work: Arrays, step: float, n: int, bound: float
) -> None:
    """n steps of Hamiltonian dynamics, in place. `work` ends with the values at the last point."""
    for i in range(n + 1):
        evaluate(slots, circuit, weights, x, work, i == n, True)
        kick_and_drift(x, v, work[8], step if 0 < i < n else step / 2, step if i < n else 0.0, bound)
