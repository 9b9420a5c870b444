"""Trees worked out with a dense matrix exponential for each branch, and no code of the product's."""

import itertools
from math import comb

import numpy as np
from scipy.linalg import expm

from hyperbench.data.phylogeny import Tree
from hyperbench.data.records import tree_records


def cube(n):
    return np.array([[key >> j & 1 for j in range(n)] for key in range(2**n)])


def generator(theta, losses, permits=lambda state, trait: True):
    n = len(theta)
    q = np.zeros((2**n, 2**n))
    for (key, state), j in itertools.product(enumerate(cube(n)), range(n)):
        gain = np.exp(theta[j, j] + state @ theta[:, j]) if permits(state, j) else 0
        q[key, key ^ 1 << j] = losses[j] if state[j] else gain
    return q - np.diag(q.sum(axis=1))


def root_prior(n):
    return np.array([(k == 0) / 2 + 1 / (2 * (n + 1) * comb(n, k)) for k in cube(n).sum(axis=1)])


def emission(recorded, fp, fn):
    states = cube(len(recorded))
    one = np.where(states, 1 - fn, fp)
    return np.where(recorded == -1, 1, np.where(recorded == 1, one, 1 - one)).prod(axis=1)


def tree_likelihood(tree, q, fp=0.0, fn=0.0, clamp=None, paces=None, root=None, sampled=None):
    """`clamp` is a node and a mask of the states that it may have.

    `paces` has each branch's chance of moving and its exponential mean, and `root` the distribution at the root.
    Each tip with a known value is conditioned on having been sampled, whose chance in each state is `sampled`.
    """
    below = np.ones((len(tree.parents), len(q)))
    below[tree.tips] = [emission(row, fp, fn) for row in tree.tip_states]
    if clamp:
        below[clamp[0]] *= clamp[1]
    for node in range(len(below) - 1, 0, -1):
        if paces is None:
            branch = expm(q * (1 if tree.lengths is None else tree.lengths[node]))
        else:
            branch = (1 - paces[0][node]) * np.eye(len(q)) + paces[0][node] * after_exponential_time(q, paces[1][node])
        if sampled is not None and node in tree.tips[(tree.tip_states != -1).any(axis=1)]:
            branch = branch * sampled / (branch @ sampled)[:, None]
        below[tree.parents[node]] *= branch @ below[node]
    return (root_prior(tree.tip_states.shape[1]) if root is None else root) @ below[0]


def after_exponential_time(q, mean):
    return np.linalg.inv(np.eye(len(q)) - mean * q)


def relaxed_paces(tree, coefficients, typical):
    """From the definitions in docs/trees.md, for a tree whose branches all have a length."""
    parents, lengths, nodes = tree.parents, tree.lengths / typical, range(len(tree.parents))
    only_child = [node > 0 and (parents == parents[node]).sum() == 1 for node in nodes]

    def distances(node):
        children = np.flatnonzero(parents == node)
        return [lengths[child] + rest for child in children for rest in distances(child)] or [0]

    def length(node):
        return node and lengths[node] + (length(parents[node]) if only_child[node] else 0)

    real = np.array([node > 0 and (parents == node).sum() != 1 for node in nodes])
    sizes = [(len(distances(node)), np.mean(distances(node))) for node in nodes]
    features = np.array(
        [[1, np.log(length(k) or 1), k not in parents, np.log(n), np.log1p(mean)] for k, (n, mean) in enumerate(sizes)]
    )
    moving, means = real / (1 + np.exp(-features @ coefficients[4:])), np.exp(features[:, 1:] @ coefficients[:4])
    return moving, means * typical * sum(map(length, np.flatnonzero(real))) / (moving @ means)


def series_likelihood(emissions, times, q, onset):
    flow = after_exponential_time(q, onset)[0] * emissions[0]
    for own, gap in zip(emissions[1:], np.diff(times), strict=True):
        flow = flow @ expm(q * gap) * own
    return flow.sum()


def on_tree(parents, states, lengths=None):
    tree = Tree(np.array(parents), np.array([f"t{i}" for i in range(len(states))], object), states, lengths)
    return tree_records(tree, [f"T{j}" for j in range(tree.tip_states.shape[1])])


def random_tree(rng, n_nodes, n_traits, unknown=0.15):
    """It has polytomies, nodes with one child, and random states."""
    parents = np.r_[-1, [rng.integers(node) for node in range(1, n_nodes)]]
    states = rng.integers(2, size=(n_nodes - len(set(parents[1:])), n_traits))
    states[rng.random(states.shape) < unknown] = -1
    return on_tree(parents, states, 0.02 + rng.exponential(0.5, n_nodes))


def newick(tree):
    texts = dict(zip(tree.tips.tolist(), tree.tip_names, strict=True))
    children = [[] for _ in tree.parents]
    for node in range(len(tree.parents) - 1, -1, -1):
        text = texts.get(node) or f"({','.join(children[node][::-1])})"
        if node:
            children[tree.parents[node]].append(f"{text}:{tree.lengths[node]:.17g}")
    return text + ";"
