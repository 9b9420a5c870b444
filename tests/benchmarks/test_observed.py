"""make coverage: the default against the design sets' observed orders, with the constants that rest on them; growth.

The test sets have no place here. Only experiments/observed.yaml scores them.
"""

import itertools
import time
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binom, norm

import hyperbench
from hyperbench import PartialOrders, Rates
from hyperbench.data.orders import count_orders
from hyperbench.experiment.observed import LEAST_PROBABILITY, confirmed_orders
from hyperbench.inference.cross_validation import Folds, experiment_folds
from hyperbench.likelihood.base import RateFamily
from hyperbench.likelihood.exact import ExactLikelihood
from hyperbench.results import orders as reported
from hyperbench.wording import seconds
from hyperbench_methods.auto import candidates

DESIGN_SETS = ("aml-trees", "breast-trees", "hiv-visits", "lung-paired", "comorbidity", "cholangitis")
FOLDS = 5


@cache
def design_set(name):
    return hyperbench.simulate(name, n_traits=10).records


def splits(name):
    fold = experiment_folds(records := design_set(name), FOLDS, 0)
    return [(records.subset(fold != k), records.subset(fold == k)) for k in range(FOLDS)]


def counts_of(records):
    return count_orders(records.observed_orders(), records.n_traits)


def modelled(model, held_out):
    return model.order_probabilities(held_out.without_order(), held_out.observed_orders()).values


def log_loss(by_fold):
    return -np.log(np.concatenate(by_fold).clip(LEAST_PROBABILITY)).mean()


def each_left_out(losses):
    """From (sets, designs): each set's loss under the design that is best on the other sets, and those designs."""
    chosen = (losses.sum(axis=0) - losses).argmin(axis=1)
    return losses[np.arange(len(losses)), chosen], chosen


def test_the_controls_give_the_figures_of_an_independent_prototype():
    losses = []
    for records in map(design_set, DESIGN_SETS):
        counts, (_, before, after) = counts_of(records), records.observed_orders().T
        commonest = modelled(hyperbench.fit(records.without_order(), "commonest-first").dynamics, records)
        others = (counts[before, after] - 0.5) / (counts + counts.T)[before, after]
        losses.append([log_loss([commonest]), log_loss([others])])
    assert np.mean(losses, axis=0) == pytest.approx([0.702, 0.523], abs=0.005)


def test_the_clocks_constants_hold_up_with_each_set_left_out(monkeypatch, record):
    """Each of three constants has a rival, the first of which means no free start. The other five sets choose."""
    constants = candidates.CONSTANTS
    step, clock = constants.beliefs["step"], constants.beliefs["clock"]
    priors = [*itertools.product((constants.start_spread, 0.01), (constants.correlation, 0.5))]
    probabilities = (clock.probability, 2 / 3)

    def believe(start_spread, correlation, probability):
        beliefs = {
            "step": step._replace(probability=1 - probability),
            "clock": clock._replace(probability=probability),
        }
        changed = replace(constants, start_spread=start_spread, correlation=correlation, beliefs=beliefs)
        monkeypatch.setattr(candidates, "CONSTANTS", changed)

    def predictions(training, held_out):
        final_states = training.without_order()
        search = candidates.Search(final_states, Folds(final_states, FOLDS, 0), 2000)

        def fitted(sampling):
            pairwise = search.pairwise(ExactLikelihood(final_states, RateFamily(sampling)), None, 0)
            return pairwise + search.with_departures(pairwise, None)

        monkeypatch.undo()
        by_step = fitted("step")
        for prior in priors:
            believe(*prior, clock.probability)
            by_sampling = {"step": by_step, "clock": fitted("clock")}
            for probability in probabilities:
                believe(*prior, probability)
                yield modelled(candidates.average(by_sampling).mixture(), held_out)

    by_set = ([[*predictions(*split)] for split in splits(name)] for name in DESIGN_SETS)
    losses = np.array([[*map(log_loss, zip(*by_fold, strict=True))] for by_fold in by_set])
    left_out = each_left_out(losses)[0].mean()
    note = f"{losses[:, 0].mean():.3f} as it is, {losses[:, 4].mean():.3f} with no free start"
    record("log loss from final states, each design set left out", "at most 0.65", f"{left_out:.3f}", note)
    assert left_out <= 0.65 and losses[:, 0].mean() <= losses.mean(axis=0).min() + 0.003


@cache
def inferred(name):
    """The default's evidence from the final states alone."""
    return reported.evidence_of(hyperbench.fit(design_set(name).without_order(), jobs=1))


def log_likelihood_of_discrepancy(name, discrepancy):
    """Of the observed counts. A pair's true share is one of the draws, plus a normal error on the logit scale."""
    evidence, counts = inferred(name), counts_of(design_set(name))
    (shares, spreads), seen = evidence.inferred, np.triu(counts + counts.T > 0)
    centres = ((shares * evidence.unshown + 0.5) / (evidence.unshown + 1))[seen, None]
    z = norm.ppf((np.arange(200) + 0.5) / 200)
    angles = np.arcsin(centres**0.5) + z * np.where(z < 0, spreads[seen, None], spreads.T[seen, None])
    drawn = logit(np.sin(angles.clip(0.03, np.pi / 2 - 0.03)) ** 2)  # from 0.001 to 0.999
    errors, weights = np.polynomial.hermite_e.hermegauss(15)
    true = expit(drawn[..., None] + discrepancy * errors)
    chances = binom.pmf(counts[seen, None, None], (counts + counts.T)[seen, None, None], true)
    return np.log(chances.mean(axis=1) @ weights / weights.sum()).sum()


def test_the_discrepancy_is_the_maximum_likelihood_estimate(record):
    grid = np.arange(16) / 10
    losses = -np.array([[log_likelihood_of_discrepancy(name, value) for value in grid] for name in DESIGN_SETS])
    estimate, left_out = grid[losses.sum(axis=0).argmin()], grid[each_left_out(losses)[1]]
    note = f"{left_out.min()} to {left_out.max()} with one set left out"
    record("model discrepancy, on the logit scale", f"{reported.CONSTANTS.discrepancy}", f"{estimate}", note)
    assert estimate == pytest.approx(reported.CONSTANTS.discrepancy, abs=0.11)
    # The supported orders of each set, under the discrepancy of the other five.
    confirmed, refuted = sum(
        verdicts(name, inferred(name), discrepancy=value) for name, value in zip(DESIGN_SETS, left_out, strict=True)
    )
    record(
        "inferred orders, each set left out", "40 confirmed, 7% refuted", f"{confirmed} confirmed, {refuted} refuted"
    )
    assert confirmed >= 40 and refuted <= 0.07 * (confirmed + refuted)


def verdicts(name, evidence, **changed):
    """How many supported orders the observed counts confirm, and how many they refute."""
    supported = reported.judge(evidence, replace(reported.CONSTANTS, **changed)).supported
    confirmed = confirmed_orders(counts_of(design_set(name)))
    return np.array([(supported & confirmed).sum(), (supported & confirmed.T).sum()])


def test_reports_give_the_share_of_inferred_orders_that_held_up(record):
    confirmed, refuted = sum(verdicts(name, inferred(name)) for name in DESIGN_SETS)
    share = confirmed / (confirmed + refuted)
    record("inferred orders that held up", f"{reported.CONSTANTS.held_up:.0%}", f"{share:.1%}", f"{refuted} refuted")
    assert share == pytest.approx(reported.CONSTANTS.held_up, abs=0.02)


def test_with_orders_it_does_as_well_as_counting_and_nothing_supported_is_refuted(record):
    worths = (reported.CONSTANTS.prior_records, 1, 2, 4, 16, 32)
    losses, counted = [], []
    for name in DESIGN_SETS:
        assert verdicts(name, reported.evidence_of(hyperbench.fit(design_set(name), jobs=1)))[1] == 0
        folds = []
        for training, held_out in splits(name):
            counts, (_, before, after) = counts_of(training), held_out.observed_orders().T
            model = hyperbench.fit(training, draws=0, jobs=1).dynamics
            folds.append((modelled(model, held_out), counts[before, after], counts[after, before]))
        choices = (replace(reported.CONSTANTS, prior_records=worth) for worth in worths)
        losses.append([log_loss([reported.filled_in(*fold, choice) for fold in folds]) for choice in choices])
        counted.append(log_loss([(wins + 0.5) / (wins + defeats + 1) for _, wins, defeats in folds]))
    left_out, means = each_left_out(np.array(losses))[0].mean(), np.mean(losses, axis=0)
    record("log loss with orders, each design set left out", f"{np.mean(counted):.3f} + 0.02", f"{left_out:.3f}")
    assert left_out <= np.mean(counted) + 0.02 and means[0] <= means.min() + 0.001


def partial_orders(n_records, n_traits=12):
    """Each shows some of the orders of its own path."""
    rng = np.random.default_rng(0)
    steps = np.argsort(Rates(rng.normal(0, 0.7, (n_traits, n_traits))).sample_paths(n_records, rng), axis=1)
    states = steps < rng.binomial(n_traits, 0.3, n_records)[:, None]
    earlier = (steps[:, :, None] < steps[:, None]) & states[:, None]
    orders = np.argwhere(earlier & (rng.random(earlier.shape) < 0.3))
    return PartialOrders([f"t{j}" for j in range(n_traits)], states, orders)


def test_the_default_grows_linearly_with_the_individuals(record):
    """Both sizes take the sampled route. The exact one, up to about 10,000, costs a third less for each individual."""
    times = []
    for n_records in (100, 25_000, 100_000):  # the first compiles
        records, begun = partial_orders(n_records), time.process_time()
        assert hyperbench.fit(records, jobs=1).summary["converged"]
        times.append(time.process_time() - begun)
    work = "the default on partial orders of 12 traits: 100,000 individuals against 25,000"
    record(work, "about 4×", f"{times[2] / times[1]:.1f}×", f"{seconds(times[2])} of processor time")
    assert times[2] < 1.3 * 4 * times[1]
