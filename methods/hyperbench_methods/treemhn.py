"""TreeMHN: a mutual hazard network fitted to mutation trees (Luo, Kuipers & Beerenwinkel 2023, Nat Commun 14:3676).

Each clone gives rise to a subclone with one more trait, at the L² rate of that trait in the clone's own state, and
lives on. The tumour is observed at an Exp(1) time. So its tree grows by a Markov chain whose states are the subtrees
that hold the root, and the likelihood is the chance that this chain is observed at the whole tree.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from hyperbench.arrays import Array
from hyperbench.data.clusters import effective_records
from hyperbench.data.orders import CloneTrees
from hyperbench.data.records import Kind, PartialOrders, Records
from hyperbench.errors import TooLarge
from hyperbench.inference.cross_validation import Folds
from hyperbench.inference.optimise import Recorder
from hyperbench.inference.posterior import DRAWS, choose_prior, fit_map, wanted_draws
from hyperbench.inference.priors import LassoPrior, Spreads
from hyperbench.kernels.compile import kernel
from hyperbench.kernels.rates import log_rates
from hyperbench.likelihood.base import Evaluation, RateFamily, RateLikelihood, weighted_sum
from hyperbench.plugins.contracts import Context, Estimate, Method
from hyperbench_methods import mhn


@dataclass(frozen=True)
class Constants:
    """All that decides the fit besides its settings. None was tuned on data."""

    # Those that are cross-validated, times 1 / √n, and the prior of a log base rate. Both are `mhn`'s.
    penalties: tuple[float, ...] = mhn.CONSTANTS.penalties
    base_spread: float = mhn.CONSTANTS.widest_prior
    # In one tree. The probability of a much larger one would be too small for a float.
    most_mutations: int = 100


CONSTANTS = Constants()
# A clone's subclones, each with the traits that arose in it and its own subclones. Equal trees are equal tuples.
Subclones: TypeAlias = tuple[tuple[tuple[int, ...], "Subclones"], ...]
_Unmerged: TypeAlias = list[tuple[frozenset[int], "_Unmerged"]]


def _merged(subclones: _Unmerged, held: frozenset[int] = frozenset()) -> Subclones:
    """The tree as the model can give it, in which no clone gains a trait twice.

    A clone with no new trait gives way to its subclones, and sisters that share a gain get an ancestor that has it.
    """
    pending, sisters = list(subclones), dict[frozenset[int], _Unmerged]()
    while pending:
        gains, below = pending.pop()
        if not (gains := gains - held):
            pending += below
        elif sister := next((other for other in sisters if other & gains), None):
            sisters[sister & gains] = [(sister, sisters.pop(sister)), (gains, below)]
        else:
            sisters[gains] = below
    return tuple(sorted((tuple(sorted(gains)), _merged(below, held | gains)) for gains, below in sisters.items()))


def _trees(clones: CloneTrees, n_records: int) -> Iterator[tuple[int, Subclones]]:
    """Each tree with its individual, in the individuals' order. One with no clone has the empty tree."""
    by_individual: list[dict[int, _Unmerged]] = [{} for _ in range(n_records)]
    below: list[_Unmerged] = [[] for _ in clones.parents]
    for clone, (parent, owner, tree) in enumerate(np.c_[clones.parents, clones.owners, clones.trees].tolist()):
        sisters = by_individual[owner].setdefault(tree, []) if parent < 0 else below[parent]
        sisters.append((frozenset(np.flatnonzero(clones.gains[clone]).tolist()), below[clone]))
    for owner, trees in enumerate(by_individual):
        for subclones in trees.values() or [[]]:
            yield owner, _merged(subclones)


def _clones(subclones: Subclones) -> list[tuple[int, frozenset[int], tuple[int, ...]]]:
    """The parent (or -1), the inherited traits and the gains of each clone, with parents first."""
    clones: list[tuple[int, frozenset[int], tuple[int, ...]]] = []
    pending = [(-1, frozenset[int](), subclones)]
    while pending:
        parent, inherited, sisters = pending.pop()
        for gains, below in sisters:
            pending.append((len(clones), inherited.union(gains), below))
            clones.append((parent, inherited, gains))
    return clones


class Growth(NamedTuple):
    """Every way in which each tree can have grown, as a directed acyclic graph of its subtrees in topological order.

    Tree t has the subtrees first[t] to first[t + 1], of which the first is the root alone and those from whole[t] on
    are the whole tree, with its tied gains in each order. Subtree s is entered by the edges entering[s] to
    entering[s + 1].

    edges: (E, 4), the subtree that each leaves, the genotype that gains a trait, that trait, and the new genotype.
    inflation: for each subtree, how many it stands for. It is 1 unless subtrees were sampled.
    """

    first: Array
    whole: Array
    entering: Array
    edges: Array
    inflation: Array


def _growth(trees: list[Subclones], widest: int, rng: np.random.Generator) -> tuple[Growth, list[frozenset[int]]]:
    """The graph, and the genotypes that it numbers, of which the first is the empty one.

    A tree with more than `widest` subtrees of one size keeps a random so many of them, which stand for the rest. That
    is a Horvitz-Thompson estimate of its likelihood, and so is unbiased at every θ.
    """
    genotypes = {frozenset[int](): 0}
    edges: list[tuple[int, int, int, int]] = []
    first, whole, entering, inflation = [0], [], [0], []
    for clones in map(_clones, trees):
        if (n_mutations := sum(len(gains) for *_, gains in clones)) > CONSTANTS.most_mutations:
            raise TooLarge(f"a tree has {n_mutations:,} mutations, past its limit of {CONSTANTS.most_mutations}")
        # A subtree is the gains that each clone has made so far, in their order.
        level: list[tuple[tuple[int, ...], ...]] = [((),) * len(clones)]
        entering.append(len(edges))
        inflation.append(1.0)
        for _ in range(n_mutations):
            grown: dict[tuple[tuple[int, ...], ...], list[tuple[int, int, int, int]]] = {}
            for source, subtree in enumerate(level, len(inflation) - len(level)):
                for clone, (parent, inherited, gains) in enumerate(clones):
                    if parent >= 0 and len(subtree[parent]) < len(clones[parent][2]):
                        continue
                    for trait in (trait for trait in gains if trait not in subtree[clone]):
                        before = inherited.union(subtree[clone])
                        after = genotypes.setdefault(before | {trait}, len(genotypes))
                        larger = (*subtree[:clone], (*subtree[clone], trait), *subtree[clone + 1 :])
                        grown.setdefault(larger, []).append((source, genotypes[before], trait, after))
            level = list(grown)
            if len(level) > widest:
                level = [level[k] for k in rng.choice(len(level), widest, replace=False)]
            for subtree in level:
                edges += grown[subtree]
                entering.append(len(edges))
                inflation.append(len(grown) / len(level))
        whole.append(len(inflation) - len(level))
        first.append(len(inflation))
    table = np.array(edges, np.int64).reshape(-1, 4)
    return Growth(np.array(first), np.array(whole), np.array(entering), table, np.array(inflation)), list(genotypes)


@kernel
def _forward_backward(growth: Growth, rates: Array, weights: Array) -> tuple[Array, Array]:
    """Each tree's probability, and the gradient of Σ weights · log probability in the (genotypes, L) log rates.

    A subtree is left at the rate leaving[s], which is 1 for being observed, plus the rates of all its clones' missing
    subclones. The expected time in it is time[s] = inflation[s] · Σ over entering edges of time[source] · rate /
    leaving[s], and the tree's probability is the time in its whole forms. The gradient is by reverse accumulation.
    """
    first, whole, entering, edges, inflation = growth
    totals, gradient, by_total = rates.sum(axis=1), np.zeros(rates.shape), np.zeros(len(rates))
    leaving, time = np.empty(len(inflation)), np.empty(len(inflation))
    by_leaving, by_time = np.zeros(len(inflation)), np.zeros(len(inflation))
    probabilities = np.zeros(len(whole))
    for tree in range(len(whole)):
        root = first[tree]
        leaving[root], time[root] = 1 + totals[0], 1 / (1 + totals[0])
        for s in range(root + 1, first[tree + 1]):
            e, inflow = entering[s], 0.0
            leaving[s] = leaving[edges[e, 0]] - rates[edges[e, 1], edges[e, 2]] + totals[edges[e, 3]]
            for e in range(entering[s], entering[s + 1]):
                inflow += time[edges[e, 0]] * rates[edges[e, 1], edges[e, 2]]
            time[s] = inflation[s] * inflow / leaving[s]
        for s in range(whole[tree], first[tree + 1]):
            probabilities[tree] += time[s]
        if weights[tree] == 0 or not probabilities[tree] > 0:
            continue
        for s in range(first[tree + 1] - 1, root - 1, -1):
            if s >= whole[tree]:
                by_time[s] = weights[tree] / probabilities[tree]
            by_leaving[s] -= by_time[s] * time[s] / leaving[s]
            for e in range(entering[s], entering[s + 1]):
                source, genotype, trait = edges[e, 0], edges[e, 1], edges[e, 2]
                by_inflow = by_time[s] * inflation[s] / leaving[s]
                by_time[source] += by_inflow * rates[genotype, trait]
                gradient[genotype, trait] += by_inflow * time[source]
                if e == entering[s]:  # the edge from which leaving[s] was worked out
                    by_leaving[source] += by_leaving[s]
                    gradient[genotype, trait] -= by_leaving[s]
                    by_total[edges[e, 3]] += by_leaving[s]
        by_total[0] += by_leaving[root]
    for genotype in range(len(rates)):
        for trait in range(rates.shape[1]):
            gradient[genotype, trait] = (gradient[genotype, trait] + by_total[genotype]) * rates[genotype, trait]
    return probabilities, gradient


class CloneTreeLikelihood(RateLikelihood):
    """x is θ. Each distinct tree is a term, and an individual's alternative trees share its weight equally.

    A cohort of trees usually leaves out the tumours that have no mutation. If this one has none, the likelihood is
    conditioned on at least one mutation.
    """

    def __init__(self, records: PartialOrders, max_subtrees: int, seed: int = 0) -> None:
        super().__init__(records, RateFamily("clock"))
        assert records.clones is not None
        numbers: dict[Subclones, int] = {}
        trees = _trees(records.clones, records.n_records)
        self.owners, self.terms = np.array([(owner, numbers.setdefault(tree, len(numbers))) for owner, tree in trees]).T
        self._shares, self._conditioned = 1 / np.bincount(self.owners)[self.owners], () not in numbers
        self._growth, genotypes = _growth(list(numbers), max_subtrees, np.random.default_rng(seed))
        self._genotypes = np.zeros((len(genotypes), self.n_traits), np.bool_)
        for row, traits in zip(self._genotypes, genotypes, strict=True):
            row[list(traits)] = True
        self.n_sampled = int((np.maximum.reduceat(self._growth.inflation, self._growth.first[:-1]) > 1).sum())

    @property
    def cost(self) -> int:
        return len(self._growth.edges) + self._genotypes.size

    def term_weights(self, by_record: Array) -> Array:
        return np.bincount(self.terms, by_record[self.owners] * self._shares)

    def record_log_likelihoods(self, x: Array) -> Array:
        return np.bincount(self.owners, self._shares * self.term_log_likelihoods(x)[self.terms])

    def _terms_and_gradient(self, x: Array, weights: Array) -> tuple[Array, Array]:
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):  # the optimiser backs off from such an x
            rates = np.where(self._genotypes, 0, np.exp(log_rates(self.theta(x), self._genotypes)))
            probabilities, by_log_rate = _forward_backward(self._growth, rates, weights)
            if self._conditioned:  # on the first mutation's coming before the observation
                total = rates[0].sum()
                probabilities *= (1 + total) / total
                by_log_rate[0] -= weights.sum() * rates[0] / (total * (1 + total))
            gradient = self._genotypes.T @ by_log_rate + np.diag(by_log_rate.sum(axis=0))
            return np.log(np.where(probabilities > 0, probabilities, 0)), gradient.ravel()

    def term_log_likelihoods(self, x: Array) -> Array:
        return self._terms_and_gradient(x, np.zeros(len(self._growth.whole)))[0]

    def evaluate(self, x: Array, weights: Array) -> Evaluation:
        values, gradient = self._terms_and_gradient(x, np.ascontiguousarray(weights, np.float64))
        return Evaluation(weighted_sum(weights, values), 0.0, gradient)


class TreeMHN(Method):
    """The mutual hazard network of mutation trees, with a lasso on the influences."""

    penalty: float | None = Field(None, ge=0, description="λ, on the mean log-likelihood; by default cross-validated")
    folds: int = Field(5, ge=2, le=100, description="of the cross-validation inside the training data")
    max_iterations: int = Field(5000, ge=1, description="stop here, as not converged")
    draws: int = DRAWS
    max_subtrees: int = Field(
        500, ge=1, le=100_000, description="of one size in a tree; past so many, they are sampled"
    )

    citation: ClassVar[str] = "Luo, Kuipers & Beerenwinkel 2023, Nat Commun 14:3676"
    kinds: ClassVar[tuple[Kind, ...]] = ("partial orders",)
    takes_weights: ClassVar[bool] = True

    def skip(self, records: Records) -> str | None:
        if not isinstance(records, PartialOrders) or records.clones is None:
            return f"it needs mutation trees, and these are {records.kind} with none"
        return super().skip(records)

    def takes_any_width(self, records: Records) -> bool:
        return True

    def for_warm_up(self) -> "TreeMHN":
        return self.model_copy(update={"bootstrap": 0, "draws": 2, "folds": 2, "max_iterations": 3})

    def fit(self, records: Records, context: Context) -> Estimate:
        assert isinstance(records, PartialOrders)
        recorder, likelihood = Recorder(), CloneTreeLikelihood(records, self.max_subtrees, context.seed)
        n, penalty = effective_records(records), self.penalty

        def lasso(penalty: float) -> LassoPrior:
            scale = 1 / max(penalty * n, 1 / CONSTANTS.base_spread)
            return LassoPrior(likelihood, Spreads(CONSTANTS.base_spread, scale))

        if penalty is None:
            penalties, folds = (
                [factor / n**0.5 for factor in CONSTANTS.penalties],
                Folds(records, self.folds, context.seed),
            )
            priors = list(map(lasso, penalties))
            penalty = penalties[choose_prior(likelihood, priors, folds, max_iterations=self.max_iterations)]
        fit = fit_map(likelihood, lasso(penalty), max_iterations=self.max_iterations, recorder=recorder)
        estimate = fit.estimate(fit.draws(wanted_draws(self, self.draws, context), context.seed), penalty=penalty)
        estimate.details["n_trees_sampled"] = likelihood.n_sampled
        return estimate
