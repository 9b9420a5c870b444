"""From a likelihood and a prior to the maximum a posteriori (MAP) estimate, and to posterior draws about it.

The draws are a weighted Bayesian bootstrap (Newton, Polson & Xu 2021, Can J Stat 49:421) in which the prior's centre
is drawn at random, and not its weight.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import Field

from hyperbench.arrays import Array, groups
from hyperbench.inference.cross_validation import Folds, choose
from hyperbench.inference.laplace import observed_information
from hyperbench.inference.optimise import Minima, Minimum, Objective, Recorder, minimise_many, stop_reason
from hyperbench.inference.priors import WIDEST, Prior
from hyperbench.likelihood.base import BOUND, Likelihood
from hyperbench.plugins.contracts import Context, Draws, Estimate, Method

DRAWS = Field(200, ge=0, le=10_000, description="from the posterior, for the intervals; large data get fewer")
SOURCE = "approximate posterior"
# The nats that the optimiser may leave behind: in a fit that is reported, in one that is only compared, and in a draw.
FINAL_TOLERANCE, SEARCH_TOLERANCE, DRAW_TOLERANCE = 1e-4, 2e-3, 2e-2
_DENSE_PARAMETERS = 1200  # up to so many, the whole Hessian is worked out for a preconditioner
_DOUBLE_PARAMETERS = 300  # past so many it is kept in single precision, since reading it takes as long as a pass
_FIRST_ROUND = 80  # iterations, after which an unfinished fit gets a new preconditioner
_NUMBERS_AT_ONCE = 2e6  # parameters of all the fits that run side by side
_FEWEST_DRAWS, _DRAWS_BUDGET = 40, 2e7  # the second bounds draws × parameters, and draws × the cost of an evaluation


def wanted_draws(method: Method, draws: int, context: Context) -> int:
    """None are wanted in a fold or a resample, or where the method's setting `bootstrap` takes their place."""
    return draws if context.intervals and not method.bootstrap else 0


def affordable_draws(wanted: int, likelihood: Likelihood) -> int:
    """The rule looks at sizes alone, so that a seed reproduces a fit."""
    return min(wanted, max(_FEWEST_DRAWS, int(_DRAWS_BUDGET / max(likelihood.size, likelihood.cost))))


def as_draws(likelihood: Likelihood, points: Array) -> Draws:
    """The models at the rows of `points`."""
    return Draws([likelihood.model(x) for x in points], SOURCE, likelihood.influence(points))


@dataclass(frozen=True)
class Posterior:
    """A likelihood under one or more priors, with the means to find many modes side by side.

    priors: they may differ only in their centres and widths.
    preconditioner: as in `minimise_many`. It only speeds the fits up, and by default is a guess from sizes.
    recorder: for one fit at a time, which is then traced, and evaluated without SIMD since that is cheaper for one.
    """

    likelihood: Likelihood
    priors: Sequence[Prior]
    max_iterations: int = 2000
    preconditioner: Array | None = None
    recorder: Recorder | None = None

    def _widths(self, prior: int) -> Array:
        """(size,), with 1 for the parameters whose prior is in the likelihood."""
        widths = self.priors[prior].widths.clip(max=WIDEST)
        return np.concatenate([widths, np.ones(self.likelihood.size - len(widths))])

    def _preconditioner(self, x: Array, prior: int) -> Array:
        """For the observed information at x plus the precision of that prior, as the optimiser's first Hessian."""
        likelihood, widths = self.likelihood, self._widths(prior)
        if likelihood.size <= _DENSE_PARAMETERS:
            eigenvalues, axes = np.linalg.eigh(observed_information(likelihood, x) * widths * widths[:, None])
            precision = np.float64 if likelihood.size <= _DOUBLE_PARAMETERS else np.float32
            return np.ascontiguousarray((axes / np.sqrt(np.abs(eigenvalues) + 1)).T * widths, precision)
        # The squared gradient under random signs has the information's diagonal as its mean.
        weights = likelihood.weights()
        signs = np.vstack([np.zeros(len(weights)), np.random.default_rng(0).choice([-1, 1], (15, len(weights)))])
        gradients = likelihood.evaluate_rows(np.tile(x, (len(signs), 1)), signs * np.sqrt(weights))[1]
        return np.asarray(1 / np.sqrt(((gradients[1:] - gradients[0]) ** 2).mean(axis=0) + widths**-2))

    def preconditioned_at(self, x: Array, prior: int = 0) -> "Posterior":
        """With that prior's preconditioner at x for all."""
        return replace(self, preconditioner=self._preconditioner(x, prior))

    def modes(
        self,
        starts: Array,
        tolerance: float,
        which: Array | None = None,
        weights: Array | None = None,
        shifts: Array | None = None,
    ) -> Minima:
        """The MAP estimate from each row of `starts`. The other arrays have a row for each too.

        which: the number of its prior; by default the first.
        weights: of the likelihood's terms; by default those of all the records.
        shifts: of the prior's centre, in the prior's z.

        All rows share a preconditioner at first. Those that are slow then get one for their own prior in each round.
        """
        n, size = starts.shape
        which = np.zeros(n, np.intp) if which is None else which
        weights = np.tile(self.likelihood.weights(), (n, 1)) if weights is None else weights
        x, values, converged = starts.copy(), np.empty(n), np.zeros(n, np.bool_)
        shared, slow, spent = self.preconditioner, np.arange(n), 0
        if shared is None:  # as if a record had a tenth of a unit of information on every parameter
            shared = 1 / np.sqrt(len(self.likelihood.terms) / 10 + self._widths(which[0]) ** -2)
        by_prior = [shared] * len(self.priors)
        while len(slow):
            budget = min(_FIRST_ROUND + spent // 2, self.max_iterations - spent)
            longest = 0
            for rows in np.array_split(slow, 1 + len(slow) // max(int(_NUMBERS_AT_ONCE // size), 8)):
                objective = self._objective(which[rows], weights[rows], 0.0 if shifts is None else shifts[rows])
                minima = minimise_many(objective, x[rows], [by_prior[k] for k in which[rows]], tolerance, budget)
                x[rows], values[rows], converged[rows] = minima[:3]
                longest = max(longest, minima.iterations)
            spent += longest
            slow = np.flatnonzero(~converged & (longest == budget) & (spent < self.max_iterations))
            for group in groups(which[slow]):
                by_prior[which[slow[group[0]]]] = self._preconditioner(x[slow[group[0]]], which[slow[group[0]]])
        return Minima(x, values, converged, spent)

    def _objective(self, which: Array, weights: Array, shifts: Array | float) -> Objective:
        likelihood, k = self.likelihood, len(self.priors[0].widths)
        widths = np.array([prior.widths for prior in self.priors])[which]
        centres = np.array([prior.centre[:k] for prior in self.priors])[which] + widths * shifts

        def objective(x: Array, rows: Array) -> tuple[Array, Array]:
            """Minus the log posterior."""
            row_widths = widths[rows]
            costs, cost_gradients = self.priors[0].cost((x[:, :k] - centres[rows]) / row_widths)
            if self.recorder:
                log_likelihood, log_prior, gradient = likelihood.evaluate(x[0], weights[0])
                values, gradients = costs - (log_likelihood + log_prior), -gradient[None]
                self.recorder.note(values[0], log_likelihood)
            else:
                log_likelihoods, gradients = likelihood.evaluate_rows(x, weights[rows])
                values, gradients = costs - log_likelihoods, -gradients
            gradients[:, :k] += cost_gradients / row_widths
            if np.abs(x).max() > BOUND:  # a soft wall, for rates that neither the data nor the prior hold back
                excess = x - x.clip(-BOUND, BOUND)
                return values + (excess**2).sum(axis=1) / 2, gradients + excess
            return values, gradients

        return objective

    def perturbations(self, n: int, rng: np.random.Generator, prior_inflation: float = 1.0) -> tuple[Array, Array]:
        """The `weights` and `shifts` under which n `modes` are posterior draws, by the weighted Bayesian bootstrap.

        Each record or cluster gets an Exp(1) weight, the prior's centre is moved by a draw from the prior, and the mode
        is found again. To first order that is a draw from the Laplace approximation, and the optimiser then stops at
        once. It goes on where that is wrong, as along a curved ridge, or where the data bound a rate on one side only.

        prior_inflation: multiplies the move of the prior's centre. Above 1 it widens the intervals, to allow for modes
            that were not found.
        """
        # With relatives each draw has a stream of its own, so that a small change in their weights stays small.
        batches = [(n, rng)] if self.likelihood.weighting is None else [(1, stream) for stream in rng.spawn(n)]
        drawn = [(self.likelihood.random_weights(*batch), self.priors[0].draw(*batch)) for batch in batches]
        weights, shifts = map(np.concatenate, zip(*drawn, strict=True))
        return weights, prior_inflation * shifts


@dataclass(frozen=True, eq=False)
class MapFit:
    """A MAP estimate, `minimum.x`, with the likelihood and the prior that it belongs to."""

    likelihood: Likelihood
    prior: Prior
    minimum: Minimum
    recorder: Recorder

    @property
    def x(self) -> Array:
        return self.minimum.x

    def draws(self, n: int, seed: int = 0) -> Draws | None:
        """n draws by the weighted Bayesian bootstrap, or fewer for large data. None if n is 0."""
        if not (n := affordable_draws(n, self.likelihood)):
            return None
        posterior = Posterior(self.likelihood, [self.prior.for_draws()], 500).preconditioned_at(self.x)
        weights, shifts = posterior.perturbations(n, np.random.default_rng(seed))
        points = posterior.modes(np.tile(self.x, (n, 1)), DRAW_TOLERANCE, None, weights, shifts).x
        return as_draws(self.likelihood, points)

    def estimate(self, draws: Draws | None = None, **chosen: Any) -> Estimate:
        """What a method returns. `draws` give its intervals, and `chosen` are the settings that it tuned."""
        likelihood, minimum = self.likelihood, self.minimum
        return Estimate(
            likelihood.model(self.x),
            minimum.converged,
            minimum.reason,
            minimum.iterations,
            likelihood.value(self.x, likelihood.weights()),
            self.recorder.columns(),
            details=dict(chosen),
            chosen=chosen,
            draws=draws,
            influence=likelihood.influence(self.x),
        )


def fit_map(
    likelihood: Likelihood,
    prior: Prior,
    *,
    start: Array | None = None,
    max_iterations: int = 2000,
    tolerance: float = 1e-7,
    preconditioner: Array | None = None,
    recorder: Recorder | None = None,
) -> MapFit:
    """The MAP estimate on all the records: the local maximum of likelihood × prior that is reached from `start`.

    start: by default the prior's centre.
    tolerance: stop once a step gains fewer nats than this.
    preconditioner: as in `minimise_many`.
    recorder: one that is already running, if the trace is to count earlier work.
    """
    recorder = recorder or Recorder()
    recorder.lowest = np.inf
    posterior = Posterior(likelihood, [prior], max_iterations, preconditioner, recorder)
    (x,), (value,), (converged,), iterations = posterior.modes(
        (prior.centre if start is None else start)[None], tolerance
    )
    reason = stop_reason(converged, iterations >= max_iterations)
    return MapFit(likelihood, prior, Minimum(x, float(value), iterations, bool(converged), reason), recorder)


def choose_prior(
    likelihood: Likelihood,
    priors: Sequence[Prior],
    folds: Folds,
    log_hyperprior: Callable[[int], float] = lambda _: 0.0,
    max_iterations: int = 2000,
) -> int:
    """The index of the prior whose MAP estimates predict held-out records best. The folds are fitted side by side.

    priors: from the narrowest to the widest. Each starts from the fits of the one before, until two in a row are worse.
    log_hyperprior: from an index, what to add to that prior's held-out log-likelihood.
    """
    if not (splits := folds.splits(likelihood)):
        return 0
    training, held_out = map(np.array, zip(*splits, strict=True))

    def scores() -> Iterator[Array]:
        x = np.tile(priors[0].centre, (len(splits), 1))
        for prior in priors:
            x = Posterior(likelihood, [prior], max_iterations).modes(x, SEARCH_TOLERANCE, weights=training).x
            yield np.array(list(map(likelihood.value, x, held_out)))

    return choose(range(len(priors)), scores(), log_hyperprior)
