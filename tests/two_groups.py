"""Two groups with known orders, simulated by the numpy loop, which the contrast does not use."""

from dataclasses import replace

import numpy as np

import hyperbench
from hyperbench import Rates
from hyperbench.data.phylogeny import Tree
from hyperbench.data.records import UNKNOWN, Series, any_kind, numbered_traits, tree_records
from hyperbench.models.dynamics import states_after
from hyperbench.observation.tree import OnTree
from hyperbench.simulation import Branches, Simulator
from hyperbench_datasets.synthetic import at_visits, on_branches, yule_tree


def random_truth(seed, n_traits=5, family="random-pairwise"):
    settings = {"base_rates": "even", "base_spread": 2, "strength": 1} if family == "random-pairwise" else {}
    return hyperbench.simulate(family, seed=seed, n_traits=n_traits, n_records=1, sampling="clock", **settings).truth


def swapped(n_traits=5, pace=1.0):
    """The first two traits come at the rates 4 and 1, and then at 1 and 4. The others' run from 0.8 to 0.2."""
    later = np.geomspace(0.8, 0.2, n_traits - 2)
    return [Rates(np.diag(np.log([*early, *later]) + np.log(pace))) for early in ((4, 1), (1, 4))]


def _at_steps(truth, shape, share, rng):
    """Each trait has come with this chance."""
    paths, steps = truth.sample_paths(shape[0], rng), np.sort(rng.binomial(truth.n_traits, share, shape), axis=1)
    return np.stack([states_after(paths, column) for column in steps.T], axis=1)


def _at_times(truth, times, rng):
    return at_visits(truth, 0, np.sort(times, axis=1), rng)


# From a truth, (records, visits), whether the group is the later one, and a generator: (records, visits, L) states.
SAMPLINGS = {
    "step": lambda truth, shape, late, rng: _at_steps(truth, shape, 0.65 if late else 0.35, rng),
    "clock": lambda truth, shape, late, rng: _at_times(truth, rng.exponential(3 if late else 1, shape), rng),
    "narrow times": lambda truth, shape, late, rng: _at_times(truth, rng.gamma(4, 0.5 if late else 0.125, shape), rng),
    "fixed times": lambda truth, shape, late, rng: _at_times(truth, np.full(shape, 1.5 if late else 0.5), rng),
}


def independent(truths, sampling, further, seed, n=200, kind="snapshots", missing=0.0, noise=0.0, missed=0.0):
    """Records in the groups a and b. With `further`, b has progressed further. `missed` adds false negatives."""
    rng, n_traits = np.random.default_rng(seed), truths[0].n_traits
    shape = n, {"snapshots": 1, "pairs": 2, "series": 3}[kind]
    visits = np.concatenate(
        [SAMPLINGS[sampling](truth, shape, late, rng) for truth, late in zip(truths, (False, further), strict=True)]
    )
    seen = np.where(rng.random(visits.shape) < missing, UNKNOWN, visits ^ (rng.random(visits.shape) < noise))
    if missed:
        seen[(seen == 1) & (rng.random(seen.shape) < missed)] = 0
    groups, traits = np.array(["a", "b"], object).repeat(n), numbered_traits(n_traits)
    if kind == "series":
        individuals = np.arange(2 * n).repeat(3)
        return Series(traits, seen.reshape(-1, n_traits), individuals=individuals, groups=groups.repeat(3))
    return any_kind(traits, seen[:, -1], visits[:, 0] if kind == "pairs" else None, groups=groups)


def seen_later(truths, seed, n=300, timed=True, onset="fixed", loss_rate=3.0):
    """Series in which the first trait is often lost. Group a is seen every 0.3, and group b every 1.2.

    timed: whether the times of the visits are recorded.
    onset: the time before the first visit is "fixed" at one such interval, or "exponential" with that mean.
    """
    rng, n_traits = np.random.default_rng(seed), truths[0].n_traits
    losing = OnTree(np.r_[loss_rate, np.zeros(n_traits - 1)], np.zeros((2, n_traits)))
    parents, states = np.where(np.arange(3 * n) % 3, np.arange(3 * n) - 1, -1), []
    for truth, interval in zip(truths, (0.3, 1.2), strict=True):
        durations = np.full(3 * n, interval)
        if onset == "exponential":
            durations[::3] = rng.exponential(interval, n)
        simulator = Simulator(truth.observed(losing), compiled=False)
        states.append(simulator.evolve(Branches(parents, durations), np.zeros(n_traits, bool), rng).states)
    times = np.outer(np.repeat([0.3, 1.2], n), range(3)).ravel() if timed else None
    groups = np.array(["a", "b"], object).repeat(3 * n)
    return Series(numbered_traits(n_traits), np.vstack(states), np.arange(2 * n).repeat(3), times, groups=groups)


def clades(truths, seed, n=200, loss_rate=0.0, noise=0.0, pace=1.0, loss_pace=1.0, migrants=0.0):
    """Two Yule clades of n tips and height 1, on stems of 0.2.

    pace, loss_pace: the second gains traits, and loses them, so many times as fast.
    migrants: the share of tips that are put in the other clade's group.
    """
    rng, n_traits = np.random.default_rng(seed), truths[0].n_traits
    parents, lengths, states = [[-1]], [[0.0]], [np.zeros((1, n_traits), bool)]
    for truth, gain_factor, loss_factor in zip(truths, (1, pace), (1, loss_pace), strict=True):
        above, clade_lengths = yule_tree(n, rng)
        clade_lengths[0] = 0.2
        branches = Branches(above, clade_lengths * gain_factor)
        states.append(on_branches(truth, loss_rate * loss_factor / gain_factor, branches, rng))
        parents.append(np.where(above < 0, 0, above + sum(map(len, parents))))
        lengths.append(clade_lengths)
    names = np.array([f"t{tip}" for tip in range(2 * n)], object)
    tree = Tree(np.concatenate(parents), names, np.zeros((2 * n, n_traits)), np.concatenate(lengths))
    seen = np.concatenate(states)[tree.tips] ^ (rng.random((2 * n, n_traits)) < noise)
    groups = np.array(["a", "b"], object)[(np.arange(2 * n) >= n) ^ (rng.random(2 * n) < migrants) * 1]
    return tree_records(replace(tree, tip_states=seen, tip_groups=groups), numbered_traits(n_traits))


def clones(truths, seed, n=200, spanning=False, change=0.15, fewest=1):
    """Snapshots of n clones a group, whose sizes follow Zipf's law from `fewest` to 300. The clones are the clusters.

    A founder is taken on a clock, and each member goes on from it for an exponential time with the mean `change`.
    spanning: one truth founds n clones, and each shares its members between the groups in its own proportion.
    """
    rng, n_traits, states = np.random.default_rng(seed), truths[0].n_traits, []
    sizes = np.minimum(fewest * rng.zipf(1.7, (1 if spanning else 2, n)), 300)
    for truth, of_group in zip(truths, sizes, strict=False):
        parents = np.r_[np.full(n, -1), np.arange(n).repeat(of_group)]
        durations = rng.exponential(np.where(parents < 0, 1, change))
        evolved = Simulator(truth, compiled=False).evolve(Branches(parents, durations), np.zeros(n_traits, bool), rng)
        states.append(evolved.states[n:])
    clone = np.arange(sizes.size).repeat(sizes.ravel())
    in_b = rng.random(len(clone)) < rng.random(n)[clone] if spanning else clone >= n
    groups = np.array(["a", "b"], object)[in_b * 1]
    return any_kind(numbered_traits(n_traits), np.vstack(states), groups=groups, clusters=clone)


def many(truths, sizes, seed):
    """Snapshots on a clock in the groups g0, g1, …, each with its own truth, its own size and a pace from 0.5 to 2."""
    rng = np.random.default_rng(seed)
    paces = 2 ** rng.uniform(-1, 1, len(sizes))
    parts = zip(truths, sizes, paces, strict=True)
    states = [_at_times(truth, rng.exponential(pace, (n, 1)), rng)[:, 0] for truth, n, pace in parts]
    groups = np.array([f"g{k}" for k in range(len(sizes))], object).repeat(sizes)
    return any_kind(numbered_traits(truths[0].n_traits), np.vstack(states), groups=groups)
