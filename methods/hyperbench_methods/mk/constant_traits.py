"""Traits that have one value at all the tips of a tree are left out of the fit, and put back into its models.

Each would double the number of states, and all that it says is that it never changed on the tree. Its rates get the
posterior of that one fact under Jeffreys' prior, and its influences their prior.
"""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.forest import Forest
from hyperbench.data.records import UNKNOWN, Phylogeny
from hyperbench.models.dynamics import Chain, Dynamics
from hyperbench.models.mixture import Mixture
from hyperbench.models.rates import Rates
from hyperbench.observation.tree import OnTree
from hyperbench.plugins.contracts import Draws, Estimate


class ConstantTraits:
    """`varying` are the numbers of the traits to fit. If none varies, they are all.

    root_may_have_traits: if not, a trait that every tip has was gained on the tree, and so is fitted.
    """

    def __init__(self, records: Phylogeny, root_may_have_traits: bool) -> None:
        self.records, states = records, records.tree.tip_states
        some_have, some_lack = (states == 1).any(axis=0), (states == 0).any(axis=0)
        varies = (some_have & some_lack).any()
        self.absent = np.flatnonzero(some_lack & ~some_have & varies)
        self.present = np.flatnonzero(some_have & ~some_lack & varies & root_may_have_traits)
        self.varying = np.setdiff1d(np.arange(records.n_traits), np.r_[self.absent, self.present])

    @cached_property
    def varying_records(self) -> Phylogeny:
        return self.records.with_traits(self.varying.tolist())

    def restored(self, estimate: Estimate, errors_are_fitted: bool, seed: int) -> Estimate:
        """The estimate for all the traits, from that for the varying ones, whose log-likelihood it keeps."""
        chains, weights, _ = estimate.dynamics.components(1000)
        at_root, observation = np.zeros(len(self.varying)), cast(OnTree, chains[0].observation)
        if len(self.present):
            at_root = observation.ancestry(chains[0], Forest.of(self.varying_records)).present[0]
        padding = _Padding(self, at_root, estimate.details["influence_scale"], errors_are_fitted)
        models = [padding.model(chain) for chain in chains]
        dynamics: Dynamics = Mixture(models, weights) if len(models) > 1 else models[0]
        influence, block = np.tensordot(weights, [model.theta for model in models], 1), np.ix_(*[self.varying] * 2)
        influence[block] = estimate.influence
        if draws := estimate.draws:
            rng = np.random.default_rng(seed)
            drawn = [padding.model(cast(Chain, model), rng) for model in draws.models]
            influences = np.array([model.theta for model in drawn])
            # A draw may leave out an influence that is not known to be 0, so only the base rates are the models'.
            for whole, fitted in zip(influences, np.asarray(draws.influences), strict=True):
                whole[block] = np.where(np.eye(len(fitted)), whole[block], fitted)
            draws = Draws(drawn, draws.source, influences)
        return replace(estimate, dynamics=dynamics, draws=draws, influence=influence)


class _Padding:
    """Widens a model of the varying traits.

    at_root: the chance that the root has each of them. scale: the standard deviation of an influence.
    """

    def __init__(self, traits: ConstantTraits, at_root: Array, scale: float, errors_are_fitted: bool) -> None:
        self.traits, self.at_root, self.scale, self.errors_are_fitted = traits, at_root, scale, errors_are_fitted
        states = traits.records.tree.tip_states
        self.n_known = np.maximum((states != UNKNOWN).sum(axis=0), 1)
        forest = Forest.of(traits.records)
        self.time_at_risk = max(forest.lengths.sum(), forest.typical) * self.n_known / len(states)
        self.frequencies = (states == 1).sum(axis=0) / self.n_known

    def model(self, chain: Chain, rng: np.random.Generator | None = None) -> Rates:
        """At the posterior mean of what is added or, given `rng`, at a draw."""
        absent, present, varying = self.traits.absent, self.traits.present, self.traits.varying
        fitted, old, n = cast(Rates, chain).theta, cast(OnTree, chain.observation), len(self.n_known)
        theta = np.zeros((n, n)) if rng is None else rng.normal(0, self.scale, (n, n))
        theta[np.ix_(varying, varying)] = fitted
        changes, wins = (np.full(n, shape) if rng is None else rng.gamma(shape, size=n) for shape in (0.5, 1.5))
        unseen_rates, base = changes / self.time_at_risk, np.zeros(n)
        np.fill_diagonal(theta, 0)
        # Where the constant traits are as they were seen, the others keep their fitted rates.
        base[varying] = fitted.diagonal() - theta[np.ix_(present, varying)].sum(axis=0)
        mean_effects = np.log1p(self.frequencies[:, None] * np.expm1(theta[:, absent])).sum(axis=0)
        base[absent] = np.log(unseen_rates[absent]) - mean_effects
        # A trait that the root had won one race, against the end of the stem and the traits that the root lacked, so
        # its odds are 3 to 1. It is no slower than the root's other traits, of whose order nothing is known.
        rates = np.exp(base[varying])
        rivals = rates @ (1 - self.at_root) + (1 / old.onset if old.onset else 0)
        peers = rates @ self.at_root / max(self.at_root.sum(), 1)
        base[present] = np.log(max(rivals, peers / 3) * wins / changes)[present]
        losses, errors = np.full(n, np.median(old.loss_rates)), np.median(old.error_rates, axis=1)[:, None].repeat(n, 1)
        losses[varying], errors[:, varying] = old.loss_rates, old.error_rates
        losses[present] = np.minimum(losses, unseen_rates)[present]
        if self.errors_are_fitted:
            for kind, seen_right in enumerate((absent, present)):
                errors[kind, seen_right] = np.minimum(errors[kind], changes / self.n_known)[seen_right]
        observation = OnTree(losses, errors, old.onset, old.fastest, old.time_unit, old.clock, old.root)
        return Rates(theta + np.diag(base)).observed(observation)
