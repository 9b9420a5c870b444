"""The tables of a fit in continuous time. They are in the data's own coding, so under `losses` a gain is 0 to 1."""

import numpy as np
import pandas as pd

from hyperbench.arrays import Array
from hyperbench.data.records import Records, Tree
from hyperbench.fitting.ancestry import ancestry, timed_chains
from hyperbench.fitting.fit import Fit
from hyperbench.fitting.intervals import interval
from hyperbench.models.dynamics import Dynamics

_QUANTITIES = ("gain", "loss", "false_positive", "false_negative")


def _quantities(dynamics: Dynamics, losses: bool) -> Array:
    """(4, L), as in `_QUANTITIES`. A constraint that forbids a gain in the empty state makes its rate 0."""
    empty = np.zeros((1, dynamics.n_traits), np.bool_)
    each = [
        [np.exp(chain.log_rates(empty)[0]), observation.loss_rates, *observation.error_rates]
        for chain, observation in timed_chains(dynamics)
    ]
    return np.asarray(np.mean(each, axis=0)[[1, 0, 3, 2] if losses else [0, 1, 2, 3]])


def rates(fit: Fit) -> pd.DataFrame:
    """Each trait's rates and error rates with 95% intervals, and its expected numbers of gains and losses.

    The rate of the change that the fit orders is that in a state with no other change.
    """
    losses, found = fit.records.losses, ancestry(fit)
    values, ends = _quantities(fit.dynamics, losses), np.full((2, len(_QUANTITIES), len(fit.traits)), np.nan)
    if len(fit.replicates) > 1:
        ends = interval(np.array([_quantities(each, losses) for each in fit.replicates]))
    columns: dict[str, object] = {"trait": fit.traits}
    for name, value, lower, upper in zip(_QUANTITIES, values, *ends, strict=True):
        columns |= {f"{name}_rate": value, f"{name}_lower": lower, f"{name}_upper": upper}
    gains, lost = (found.losses, found.gains) if losses else (found.gains, found.losses)
    return pd.DataFrame({**columns, "expected_gains": gains, "expected_losses": lost})


def counted_changes(records: Records) -> Array:
    """(L,): the changes in the pairs that were reconstructed from a tree."""
    return np.asarray(((records.states == 1) & ~records.starts()).sum(axis=0))


def _nodes(tree: Tree) -> dict[str, Array]:
    """A node is the latest common ancestor of its first and last tips, or has only one child."""
    n, parents = len(tree.parents), tree.parents.tolist()
    first, last = [n] * n, [-1] * n
    for number, node in enumerate(tree.tips.tolist()):
        first[node] = last[node] = number
    for node in range(n - 1, 0, -1):
        up = parents[node]
        first[up], last[up] = min(first[up], first[node]), max(last[up], last[node])
    return {"parent": tree.parents + 1, "first_tip": tree.tip_names[first], "last_tip": tree.tip_names[last]}


def ancestors(fit: Fit) -> pd.DataFrame:
    """The probability that each node of the tree, or each visit, truly has each trait. The root's parent is 0."""
    records, present = fit.records, ancestry(fit).present
    if records.tree:
        about = _nodes(records.tree)
    else:
        named = {"record": records.owners + 1, "label": records.labels, "time": records.times}
        about = {name: values for name, values in named.items() if values is not None}
    node, trait = np.indices(present.shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "node": node + 1,
            **{name: values[node] for name, values in about.items()},
            "trait": np.array(fit.traits, object)[trait],
            "probability": (1 - present if records.losses else present).ravel(),
        }
    )
