"""The method `mk`: its settings, its choice between the exact and the sampled route, and its bootstrap."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from pydantic import Field

from hyperbench.arrays import Array, derive_seed
from hyperbench.data.forest import Forest
from hyperbench.data.noise import Noise
from hyperbench.data.records import Kind, Phylogeny, Records, Series, tree_records
from hyperbench.errors import Refusal, TooLarge
from hyperbench.inference.hidden import Lines
from hyperbench.inference.posterior import wanted_draws
from hyperbench.likelihood.tree import FASTEST, TreeFamily, TreeLikelihood, TreeParameters
from hyperbench.models.dynamics import Chain
from hyperbench.models.rules import parse_rules
from hyperbench.observation.tree import EXACT_TRAITS, OnTree, Root
from hyperbench.plugins.contracts import NO_COVARIATES, Context, Estimate, Method
from hyperbench.simulation import Branches, Simulator
from hyperbench_methods.mk.average import Candidate, declared, weighed
from hyperbench_methods.mk.constant_traits import ConstantTraits
from hyperbench_methods.mk.exact import ExactCandidate, Prior, apparent_min_traits
from hyperbench_methods.mk.sampled import CONSTANTS, SampledCandidate, pilot_starts


def _affordable_fastest(forest: Forest) -> float | None:
    """The highest bound on rates at which the exact route is affordable, even if the fit reaches it. None if none is.

    The rule looks at sizes alone, so that a seed reproduces a fit.
    """
    n, lengths = forest.n_traits, forest.lengths / forest.typical
    if n <= CONSTANTS.always_exact_traits and lengths.mean() < 10:
        return FASTEST
    for fastest in (FASTEST, FASTEST / 2, FASTEST / 4) if n <= EXACT_TRAITS else ():
        terms = np.maximum(fastest * lengths + 6 * np.sqrt(fastest * lengths), n + 3).sum()
        if terms * n * 2**n * (n * n + 100) <= CONSTANTS.exact_work:
            return fastest
    return None


def _tip_simulator(records: Phylogeny, chain: Chain) -> Callable[[np.random.Generator], Phylogeny]:
    """It gives the records with new states at the tree's tips, drawn from the fit."""
    tree, forest, simulator = records.tree, Forest.of(records), Simulator(chain)
    at_root = cast(OnTree, chain.observation).ancestry(chain, forest).present[0]
    durations = simulator.durations_on(forest)

    def simulate(rng: np.random.Generator) -> Phylogeny:
        branches = Branches(forest.parents, durations(rng))
        true = simulator.evolve(branches, rng.random(records.n_traits) < at_root, rng).states[tree.tips]
        recorded = simulator.recorded(true, tree.tip_states, rng)
        return tree_records(replace(tree, tip_states=recorded), records.traits, records.losses)

    return simulate


class Mk(Method):
    """Continuous time on the whole tree, or on series, with gains, losses and errors."""

    reversible: bool | None = Field(True, description="fit a loss rate for each trait; on a tree, null weighs both")
    clock: Literal["strict", "relaxed", "auto"] = Field(
        "strict", description="whether the pace varies between a tree's branches; auto weighs both"
    )
    root_state: Root | None = Field(
        None, description="a tree's root: any state, empty, or empty above a stem; by default any, or stem if relaxed"
    )
    chosen_tips: bool = Field(
        True, description="on a relaxed clock: allow for tips that seem chosen for their number of traits"
    )
    false_positive: float = Field(0, ge=0, lt=0.5, description="chance of recording a change that is not there")
    false_negative: float = Field(0, ge=0, lt=0.5, description="chance of missing a change")
    estimate_errors: bool | None = Field(
        None, description="fit each trait's error rates; by default, unless one is given"
    )
    constraints: Lines = Field((), description="'B needs A', or allowed edges such as 'A, B -> C'")
    influence_scale: float | None = Field(
        None, ge=0.01, le=10, description="the prior standard deviation of an influence; by default learned"
    )
    draws: int = Field(400, ge=0, le=10_000, description="from the posterior, for the intervals")
    route: Literal["auto", "exact", "sampled"] = Field(
        "auto", description="sum over all states, or sample the histories"
    )
    max_iterations: int = Field(4000, ge=1, description="stop here, as not converged")

    citation: ClassVar[str] = "after Johnston & Diaz-Uriarte 2025 (HyperMk)"
    kinds: ClassVar[tuple[Kind, ...]] = ("pairs", "series")
    takes_unknown: ClassVar[bool] = True

    @property
    def noise(self) -> Noise:
        given = Noise(self.false_positive, self.false_negative)
        estimate = not given if self.estimate_errors is None else self.estimate_errors
        return Noise(self.false_positive, self.false_negative, estimate)

    def skip(self, records: Records) -> str | None:
        if records.covariates is not None:
            return NO_COVARIATES
        if not isinstance(records, Phylogeny | Series):
            return f"it needs a tree or series, and these are {records.kind} with no tree"
        if isinstance(records, Series) and (self.clock == "relaxed" or self.root_state or not self.chosen_tips):
            return "`clock`, `root_state` and `chosen_tips` are for a tree, and these are series"
        return super().skip(records) if self.reversible is False else None

    def thins_relatives(self) -> bool:
        """Only the exact route weighs each series."""
        return self.route != "exact"

    def for_records(self, records: Records) -> Self:
        """With its route settled, so that the warm-up and every fold take the same."""
        if self.route != "auto":
            return self
        if traits := self._constant_traits(records):
            records = traits.varying_records
        affordable = _affordable_fastest(Forest.of(records).contracted())
        return self.model_copy(update={"route": "exact" if affordable else "sampled"})

    def takes_any_width(self, records: Records) -> bool:
        return self.route != "exact"

    def remedy(self, records: Records, estimate: Estimate) -> dict[str, Any]:
        """Chains stay apart where the data allow several explanations, and a simpler model has fewer.

        Traits that come together, as on a plasmid, are fitted alike by huge influences in either direction, or by fast
        gains and losses. Losses are kept in series, and where a strict clock needs them, since they are then real.
        """
        if longer := super().remedy(records, estimate):
            return longer
        simpler: dict[str, Any] = {"influence_scale": max(min(self.influence_scale or 1, 1) / 2, 0.01)}
        for heaviest in estimate.tree_models[:1]:
            simpler |= {"clock": "strict"} if heaviest.reversible and not heaviest.relaxed else {"reversible": False}
        return {name: value for name, value in simpler.items() if value != getattr(self, name)}

    def for_warm_up(self) -> Self:
        return self.model_copy(update={"bootstrap": 0, "constraints": (), "max_iterations": 2, "draws": 2})

    def _families(self, records: Records) -> list[TreeFamily]:
        """The models to weigh, in the order in which they are fitted. Series have only one."""
        rules = parse_rules(self.constraints, records)
        if not isinstance(records, Phylogeny):
            return [TreeFamily(self.reversible is not False, self.noise, rules)]
        fewest = apparent_min_traits(records.tree.tip_states) if self.chosen_tips else 0
        usual_root: tuple[Root, Root] = ("any", "stem")
        return [
            TreeFamily(reversible, self.noise, rules, relaxed, self.root_state or usual_root[relaxed], fewest * relaxed)
            for reversible, relaxed in ((False, True), (False, False), (True, False), (True, True))
            if self.reversible in (None, reversible) and self.clock in ("auto", "relaxed" if relaxed else "strict")
        ]

    def _constant_traits(self, records: Records) -> ConstantTraits | None:
        """Those that can be left out. Under constraints even a constant trait bears on the others."""
        if not isinstance(records, Phylogeny) or self.constraints:
            return None
        traits = ConstantTraits(records, self.root_state != "empty")
        return traits if len(traits.varying) < records.n_traits else None

    def fit(self, records: Records, context: Context) -> Estimate:
        method = self.for_records(records)
        if traits := self._constant_traits(records):
            estimate = method.fit(traits.varying_records, context)
            return traits.restored(estimate, self.noise.estimate, derive_seed(context.seed, "constant traits"))
        n_draws, families = wanted_draws(self, self.draws, context), method._families(records)
        route = partial(self._sample if method.route == "sampled" else self._fit_exactly, records, context)
        if len(families) > 1:
            return weighed(families, route, n_draws)
        fit = route(families[0], [], -np.inf)
        models = (declared(families[0], 1, fit),) if isinstance(records, Phylogeny) else ()
        return replace(fit.estimate(n_draws), tree_models=models)

    def _sample(
        self, records: Records, context: Context, family: TreeFamily, others: Sequence[Candidate], to_reach: float
    ) -> Candidate:
        prior = Prior(records, TreeParameters(family.forest(records), family), self.reversible is None)
        starts = pilot_starts(prior, others) if family.relaxed or len(self._families(records)) > 1 else []
        return SampledCandidate(prior, starts, self.influence_scale, self.max_iterations, context, to_reach)

    def _fit_exactly(
        self, records: Records, context: Context, family: TreeFamily, others: Sequence[Candidate], to_reach: float
    ) -> Candidate:
        if records.n_traits > CONSTANTS.most_exact_traits:
            raise TooLarge(f"the exact route takes up to {CONSTANTS.most_exact_traits} traits, so leave out `route`")
        fastest = _affordable_fastest(Forest.of(records).contracted()) or FASTEST
        likelihood = TreeLikelihood(records, family, fastest)
        prior, scale = Prior(records, likelihood.parameters, self.reversible is None), self.influence_scale
        fit = ExactCandidate(likelihood, prior, others, scale, self.max_iterations, context.seed, to_reach)
        simpler = family.simpler() if isinstance(records, Phylogeny) else None
        # A simpler model must not fit better, even if it is not among those that are weighed.
        is_weighed = family.reversible and self.reversible is None
        is_out = fit.held_out == -np.inf and len(self._families(records)) > 1
        if simpler and not is_weighed and not is_out:
            with contextlib.suppress(Refusal):
                fit.match(self._fit_exactly(records, context, simpler, [], max(to_reach, fit.held_out)))
        return fit

    def refit(
        self,
        records: Records,
        estimate: Estimate,
        resamples: Iterable[Array],
        context: Context,
        collect: Callable[[int, Estimate], None],
    ) -> None:
        """The parametric bootstrap, since no part of a tree is independent: its tips are simulated from the fit.

        Each refit is of the model that its tips came from.
        """
        if not isinstance(records, Phylogeny):
            return super().refit(records, estimate, resamples, context, collect)
        chains, weights, _ = estimate.dynamics.components(1000)
        simulator_of = cache(lambda k: _tip_simulator(records, chains[k]))
        for number, _ in enumerate(resamples):
            rng = np.random.default_rng(seed := derive_seed(context.seed, number))
            model = cast(OnTree, chains[k := rng.choice(len(chains), p=weights)].observation)
            family = {"clock": "relaxed" if model.clock else "strict", "reversible": bool(model.loss_rates.any())}
            method = self.model_copy(update=estimate.chosen | family)
            collect(number, method.fit(simulator_of(k)(rng), Context(seed, context.threads, intervals=False)))
        return None
