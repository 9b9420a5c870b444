"""The findings of a fit in continuous time, on a tree or in series."""

from collections.abc import Iterator

import numpy as np

from hyperbench.data.records import Phylogeny
from hyperbench.data.scope import scope_of
from hyperbench.results.decoding import ancestry, gains_and_losses
from hyperbench.results.fit import Fit
from hyperbench.wording import trait_list

_NEARLY_ALL = 0.9  # of the tips


def tree_findings(fit: Fit) -> Iterator[str]:
    """For a fit in continuous time, in which a change can be undone."""
    if not fit.in_continuous_time:
        return
    records, (gains, losses), expected = fit.records, gains_and_losses(fit), ancestry(fit)
    changes, undone = ("losses", "regained") if records.losses else ("gains", "lost again")
    where = "in the series"
    if isinstance(records, Phylogeny):
        where = "on the first tree" if records.other_trees else "on the tree"
    yield f"The fit estimates that there were about {gains.sum():,.0f} gains and {losses.sum():,.0f} losses {where}."
    if (often := expected.losses > np.maximum(0.5 * expected.gains, 5)).any():
        yield f"These traits are often {undone}: {trait_list(fit.traits, often)}. The order shown is that of {changes}."
    if isinstance(records, Phylogeny):
        yield from _selected_tips(records)
        if records.tree.lengths is None:
            yield "The tree has no branch lengths, so every branch is taken to be equally long."
    elif records.times is None:
        yield "The visits have no times, so they are taken to be equally far apart."


def _selected_tips(records: Phylogeny) -> Iterator[str]:
    """Tips that were picked for a trait look like a root that had it, and the few without it look like losses."""
    scope, n_changed = scope_of(records), (records.observed_states == 1).sum(axis=0)
    if (common := (n_changed > _NEARLY_ALL * scope.n_known) & scope.orderable).any():
        tips = "tips" if (scope.n_known[common] == scope.n_rows).all() else "tips with a known value"
        have, reversals = ("lack", "gains") if records.losses else ("have", "losses")
        yield (
            f"Over {_NEARLY_ALL:.0%} of the {tips} {have} {trait_list(records.traits, common)}. If the samples were "
            f"selected for that, do not trust the first steps or the {reversals}: the fit assumes no such selection."
        )
