"""The findings of a fit in continuous time, on a tree or in series."""

from collections.abc import Iterator

import numpy as np

from hyperbench.data.forest import Forest, longest_counted
from hyperbench.data.phylogeny import Tree, outermost_tips
from hyperbench.data.records import Phylogeny
from hyperbench.data.scope import scope_of
from hyperbench.observation.relaxed_clock import FEATURES, BranchFeatures
from hyperbench.report.order_findings import change_verb
from hyperbench.results.decoding import ancestry, gains_and_losses, on_first_tree, timed_chains, timed_weights
from hyperbench.results.fit import Fit
from hyperbench.wording import counted, first_few, trait_list

_NEARLY_ALL = 0.9  # of the tips
_PREFERRED = 0.75  # an assumption with at least this weight is called the data's choice
_LITTLE = 1.4  # times as much change on a branch that is twice as long, where a strict clock has 2
_CONCENTRATED = 2.0  # times as many changes for their length on some branches as on the others


def tree_findings(fit: Fit) -> Iterator[str]:
    """For a fit in continuous time, in which a change can be undone."""
    if not fit.in_continuous_time:
        return
    records = fit.used_records
    if not isinstance(records, Phylogeny):
        yield from _changes(fit, "in the series")
        if records.times is None:
            yield "The visits have no times, so they are taken to be equally far apart."
        return
    if models := " ".join(_preferred_models(fit)):
        yield models
    yield from _changes(fit, "on the first tree" if records.other_trees else "on the tree")
    if _shares(fit)[0] >= 0.5 and (pace := " ".join([*_uneven_pace(fit, records), *_lengths(fit, records)])):
        yield pace
    yield from _root(fit)
    yield from _chosen_tips(fit)
    yield from _selected_tips(fit, records)
    if records.tree.lengths is None:
        yield "The tree has no branch lengths, so every branch is taken to be equally long."
    yield from _extreme_branches(records.tree)


def _shares(fit: Fit) -> tuple[float, float]:
    """The weight of the fit's chains that have a relaxed clock, and of those in which a change can be undone."""
    observations = [timed.observation for timed in timed_chains(fit.dynamics)]
    kinds = [(observation.clock is not None, observation.loss_rates.any()) for observation in observations]
    relaxed, reversible = timed_weights(fit.dynamics) @ np.array(kinds)
    return float(relaxed), float(reversible)


def _choice(weight: float, if_so: str, if_not: str, question: str) -> str:
    if weight >= _PREFERRED:
        return f"The data prefer {if_so} (weight {weight:.0%})."
    if weight <= 1 - _PREFERRED:
        return f"The data prefer {if_not} (weight {1 - weight:.0%})."
    return f"The data leave open whether {question} (weight {weight:.0%} that they do)."


def _preferred_models(fit: Fit) -> Iterator[str]:
    """Only what was weighed is said to be preferred. The rest was assumed."""
    if len(models := fit.diagnostics.tree_models) < 2:
        return
    relaxed, reversible = _shares(fit)
    yield "The fit averages over several models, weighted by how well each predicts tips that were held out."
    if len({model.relaxed for model in models}) > 1:
        yield _choice(
            relaxed,
            "a relaxed clock, on which the pace of change differs between branches",
            "a strict clock, on which a branch changes in proportion to its length",
            "branches differ in their pace of change",
        )
    if len({model.reversible for model in models}) > 1:
        undone, best = "regained" if fit.records.losses else "lost again", models[0].held_out or 0
        rivals = [model.held_out or -np.inf for model in models if model.relaxed and model.reversible]
        if not reversible and max(rivals, default=-np.inf) > best:
            yield (
                f"Letting traits be {undone} predicts the tips only a little better, so the fit goes without that, "
                "but cannot rule it out."
            )
            return
        yield _choice(
            reversible,
            f"a model in which traits can be {undone}",
            f"a model in which no trait is {undone}",
            f"traits get {undone}",
        )


def _changes(fit: Fit, where: str) -> Iterator[str]:
    (gains, losses), expected = gains_and_losses(fit), ancestry(fit)
    changes, undone = ("losses", "regained") if fit.records.losses else ("gains", "lost again")
    if reversible := _shares(fit)[1]:
        n_gains, n_losses = round(gains.sum()), round(losses.sum())
        both = f"{counted(n_gains, 'gain')} and {n_losses:,} {'loss' if n_losses == 1 else 'losses'}"
        sentence = f"The fit estimates about {both} {where}."
        if reversible < _PREFERRED and round(expected.losses.sum()):
            sentence += f" That is the mean over models with and without traits being {undone}."
        yield sentence
    else:
        yield f"With no trait {undone}, the fit estimates about {expected.gains.sum():,.0f} {changes} {where}."
    if (often := expected.losses > np.maximum(0.5 * expected.gains, 5)).any():
        order = "The order in carriers" if isinstance(fit.records, Phylogeny) else "An order that no visit shows"
        yield (
            f"These traits are often {undone}: {trait_list(fit.traits, often)}. {order} is that of the "
            f"{changes} that lasted."
        )


def _uneven_pace(fit: Fit, records: Phylogeny) -> Iterator[str]:
    """Where a relaxed clock puts the changes."""
    forest, present, tips = Forest.of(records), ancestry(fit).present, records.tree.tips
    inner = np.setdiff1d(np.arange(1, len(present)), tips)
    changes, lengths = np.maximum(present - present[forest.parents], 0).sum(axis=1), forest.lengths
    if not (lengths[inner].any() and changes[1:].any()):
        return
    of_changes, of_length = changes[tips].sum() / changes[1:].sum(), lengths[tips].sum() / lengths.sum()
    on_tips, elsewhere = of_changes * (1 - of_length), of_length * (1 - of_changes)
    if on_tips > _CONCENTRATED * elsewhere:
        yield (
            f"Changes are concentrated on the branches that lead to tips, which hold {of_changes:.0%} of them in "
            f"{of_length:.0%} of the tree's length. That is expected if the traits are recent, or if samples were "
            "chosen for having them."
        )
    elif elsewhere > _CONCENTRATED * on_tips:
        yield (
            f"Changes are concentrated on the inner branches, which hold {1 - of_changes:.0%} of them in "
            f"{1 - of_length:.0%} of the tree's length. So relatives mostly share their traits by descent."
        )


def _lengths(fit: Fit, records: Phylogeny) -> Iterator[str]:
    """Whether the relaxed clocks make little of the lengths that the branches are drawn with."""
    forest, (chains, weights, _), factors = Forest.of(records), on_first_tree(fit), []
    for chain in chains:
        if (clock := timed_chains(chain)[0].observation.clock) is None:
            factors.append(2.0)
            continue
        values, real = BranchFeatures.of(forest, clock.typical)
        doubling = np.log(2) * np.equal(FEATURES, "length")
        drawn, doubled = (clock.paces_from(BranchFeatures(values + shift, real)) for shift in (0, doubling))
        factors.append((doubled.moving @ doubled.means) / max(drawn.moving @ drawn.means, 1e-300))
    # Where the lengths hardly vary, the factor is only the prior's.
    if (factor := weights @ factors) < _LITTLE and np.log(forest.lengths[forest.lengths > 0]).std() > 0.5:
        yield f"Branch lengths say little: a branch that is twice as long has {factor:.1f} times as much change."


def _root(fit: Fit) -> Iterator[str]:
    if (at_root := (ancestry(fit).present[0] > 0.5) & scope_of(fit.used_records).orderable).any():
        yield (
            f"The common ancestor of all the tips had probably already {change_verb(fit.records)} "
            f"{trait_list(fit.traits, at_root)}."
        )


def _chosen_tips(fit: Fit) -> Iterator[str]:
    if choosing := [model for model in fit.diagnostics.tree_models if model.min_traits and model.weight]:
        weight, fewest = sum(model.weight for model in choosing), min(model.min_traits for model in choosing)
        which = "The fit allows" if weight > 0.995 else f"Models with {weight:.0%} of the weight allow"
        few, verb = f"fewer than {fewest}" if fewest > 1 else "none", change_verb(fit.records)
        yield (
            f"Lineages that have {verb} {few} of the traits that vary seem to have been sampled less often. "
            f"{which} for that, unless you add --set chosen_tips=false."
        )


def _selected_tips(fit: Fit, records: Phylogeny) -> Iterator[str]:
    """Tips that were picked for a trait look like a root that had it, and the few without it look like losses."""
    scope, n_changed = scope_of(records), (records.observed_states == 1).sum(axis=0)
    if (common := (n_changed > _NEARLY_ALL * scope.n_known) & scope.orderable).any():
        tips = "tips" if (scope.n_known[common] == scope.n_rows).all() else "tips with a known value"
        have, reversals = ("lack", "gains") if records.losses else ("have", "losses")
        if _shares(fit)[0] < 0.5:
            advice = f"do not trust the first steps or the {reversals}: the fit assumes no such selection"
        else:
            advice = "the fit describes such samples, and not the population that they came from"
        yield (
            f"Over {_NEARLY_ALL:.0%} of the {tips} {have} {trait_list(records.traits, common)}. If the samples were "
            f"selected for that, {advice}."
        )


def _extreme_branches(tree: Tree) -> Iterator[str]:
    if tree.lengths is None or not len(nodes := np.flatnonzero(tree.lengths > (most := longest_counted(tree.lengths)))):
        return
    first, last = (tree.tip_names[tips[nodes]] for tips in outermost_tips(tree))
    branches = [
        f"{one if one == other else f'the common ancestor of {one} and {other}'} (length {length:.3g})"
        for one, other, length in zip(first, last, tree.lengths[nodes], strict=True)
    ]
    subject, they = (
        ("The branch to {} is", "it counts") if len(nodes) == 1 else ("The branches to {} are", "they count")
    )
    yield (
        f"{subject.format(first_few(branches, 4))} far longer than the rest, so {they} as only {most:.3g} long. "
        "Check for a distant outgroup or a bad sequence."
    )
