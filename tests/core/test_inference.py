"""The inference layer against closed forms and scipy, and the manual's plugin that is built on it."""

import re

import numpy as np
import pytest
from scipy import optimize, special, stats

import hyperbench
from hyperbench import (
    ExactLikelihood,
    Folds,
    LaplaceApproximation,
    LassoPrior,
    Likelihood,
    MultivariateNormalPrior,
    NormalPrior,
    RateFamily,
    Spreads,
    fit_map,
    observed_information,
)
from hyperbench.inference.averaging import Mode, ModelAverage, model_weights, without_negligible
from hyperbench.inference.cross_validation import choose
from hyperbench.inference.posterior import Posterior
from hyperbench.likelihood.base import Evaluation
from hyperbench.plugins.conformance import check_method
from hyperbench_methods.smooth import SparsePairsPrior
from support import ROOT, snapshots

THREE_TRAITS = snapshots("100", "110", "010", "100", "101", "110")


class Regression(Likelihood):
    """y ~ N(design · x, 1), under a normal prior. Its posterior has a closed form."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.design, self.y, self.size = rng.normal(size=(8, 3)), rng.normal(size=8), 3
        self.owners = self.terms = np.arange(8)
        self.prior = MultivariateNormalPrior(np.array([1.0, 0, -1]), np.array([[4.0, 2, 0], [2, 3, 1], [0, 1, 9]]))
        self.covariance = np.linalg.inv(self.design.T @ self.design + self.prior.precision)
        self.mean = self.covariance @ (self.design.T @ self.y + self.prior.precision @ self.prior.centre)

    def term_log_likelihoods(self, x):
        return stats.norm.logpdf(self.y, self.design @ x)

    def evaluate(self, x, weights):
        return Evaluation(self.value(x, weights), 0.0, weights * (self.y - self.design @ x) @ self.design)

    def model(self, x):
        return x


@pytest.mark.parametrize(
    "make", [NormalPrior, lambda *given: NormalPrior(*given, correlation=0.4), LassoPrior, SparsePairsPrior]
)
def test_a_priors_gradient_is_that_of_its_cost(make):
    prior = make(ExactLikelihood(THREE_TRAITS, RateFamily("clock", observation_effects=True)), Spreads(2, 0.5))
    z, steps = np.random.default_rng(0).normal(size=(1, 12)), 1e-6 * np.eye(12)
    assert prior.cost(z)[1][0] == pytest.approx((prior.cost(z + steps)[0] - prior.cost(z - steps)[0]) / 2e-6, abs=1e-6)


def test_the_normal_priors_cost_and_draws_are_one_distribution():
    prior = NormalPrior(ExactLikelihood(snapshots("10", "01")), Spreads(2, 0.5), level=-1, correlation=0.4)
    covariance = np.array([[4, 0, 0, 0], [0, 0.25, 0.1, 0], [0, 0.1, 0.25, 0], [0, 0, 0, 4]])
    normal = stats.multivariate_normal([-1, 0, 0, -1], covariance)
    x = normal.rvs(5, random_state=0)
    assert prior.cost(prior.standardised(x))[0] == pytest.approx(normal.logpdf(normal.mean) - normal.logpdf(x))
    draws = prior.widths * prior.draw(200_000, np.random.default_rng(0))
    assert np.cov(draws.T) == pytest.approx(covariance, rel=0.02, abs=0.02)


def test_the_map_estimate_is_scipys_ridge_fit():
    likelihood, penalties = ExactLikelihood(THREE_TRAITS), np.where(np.eye(3), 1 / 25, 3).ravel()
    expected = optimize.minimize(
        lambda x: penalties @ x**2 / 2 - likelihood.value(x, likelihood.weights()), np.zeros(9)
    )
    fit = hyperbench.fit(THREE_TRAITS, "pairwise", penalty=3, draws=0)
    assert fit.matrices["influence"].ravel() == pytest.approx(expected.x, abs=5e-3)


def test_the_map_estimate_and_its_draws_are_those_of_a_normal_posterior():
    regression = Regression()
    fit = fit_map(regression, regression.prior)
    assert fit.minimum.converged and fit.x == pytest.approx(regression.mean, abs=1e-3)
    assert fit_map(regression, regression.prior, max_iterations=1).minimum.reason == "max_iterations"
    # Where all the information is the prior's, the draws are the prior's.
    regression.design *= 0
    draws = np.array(fit_map(regression, regression.prior).draws(1500).models)
    assert np.cov(draws.T) == pytest.approx(np.linalg.inv(regression.prior.precision), abs=0.04)


def test_the_laplace_approximation_is_exact_for_a_normal_likelihood_from_any_point():
    regression, x, rng = Regression(), np.array([2.0, -1, 0.5]), np.random.default_rng(0)
    design, prior, (value, _, gradient) = regression.design, regression.prior, regression.evaluate(x, np.ones(8))
    laplace = LaplaceApproximation(x, gradient, observed_information(regression, x), prior)
    marginal = stats.multivariate_normal(
        design @ prior.centre, np.eye(8) + design @ np.linalg.inv(prior.precision) @ design.T
    )
    assert value + laplace.log_evidence == pytest.approx(marginal.logpdf(regression.y))
    assert laplace.mean == pytest.approx(regression.mean)
    assert np.cov([laplace.draw(rng) for _ in range(4000)], rowvar=False) == pytest.approx(
        regression.covariance, abs=0.015
    )


def test_the_observed_information_is_the_binomials_and_averages_over_points():
    """With two traits, P(1 first) = expit(θ11 - θ22)."""
    likelihood, differences = ExactLikelihood(snapshots(*["10"] * 30, *["01"] * 12)), np.linspace(-1, 2, 5)
    p, contrast = special.expit(differences), np.array([1, 0, 0, -1])
    information = observed_information(likelihood, np.outer(differences, [1, 0, 0, 0]))
    assert information == pytest.approx(42 * np.mean(p * (1 - p)) * np.outer(contrast, contrast), abs=1e-3)


def test_folds_hold_each_record_out_once_and_one_record_has_none():
    folds = Folds(THREE_TRAITS, 4)
    assert sorted(np.concatenate(folds.held_out)) == list(range(6))
    for training, held_out in zip(folds.training, folds.held_out, strict=True):
        assert sorted([*training, *held_out]) == list(range(6))
    assert not Folds(snapshots("10")).training


def test_the_choice_counts_the_prior_and_stops_after_two_worse_candidates():
    scores = np.array([[-3.0], [-1], [-2], [-1], [0]])
    assert choose("abcde", scores) == "b"
    assert choose("abcde", scores, patience=5) == "e"
    assert choose("abcde", scores, lambda name: 1.5 * (name == "c")) == "e"
    assert choose("abcde", np.zeros((5, 0)), lambda name: name == "b") == "a"


def test_a_model_average_shares_out_its_draws_by_weight():
    weights = model_weights(2 * np.log([3, 1, 1e-4]), np.log([1, 1, 1]), temperature=2)
    weights = without_negligible(weights, 0.01)
    assert weights == pytest.approx([0.75, 0.25, 0])
    likelihood, levels = ExactLikelihood(snapshots("10", "01")), (1, 5, 9)
    posterior = Posterior(likelihood, [NormalPrior(likelihood, Spreads(0.01, 0.01), level) for level in levels])
    average = ModelAverage([Mode(posterior, k, prior.centre) for k, prior in enumerate(posterior.priors)], weights)
    assert average.influence() == pytest.approx(2 * np.eye(2))
    assert average.draws(8, 0).influences[:, 0, 0] == pytest.approx([1] * 6 + [5] * 2, abs=0.1)


@pytest.fixture(scope="module")
def plugin():
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/plugins.md").read_text(), re.M | re.S)
    (source,) = (block for block in blocks if "fit_map" in block)
    assert len(source.splitlines()) < 30
    exec(source[: source.index("\nprint(")], names := {})
    return names["RidgeOnClock"]()


def test_the_manuals_plugin_conforms(plugin):
    assert not [problem for _, problem in check_method(plugin) if problem]


@pytest.mark.parametrize("influence", [0, 2.5])
def test_the_manuals_plugin_tunes_its_prior_and_its_intervals_hold_the_truth(plugin, influence):
    """Trait 1 comes at the rate 1, and trait 2 at the rate 0.2, or at `after` once trait 1 is there."""
    after = 0.2 * np.exp(influence)
    none, first, second = 1 / 2.2, 1 / 2.2 / (1 + after), 0.2 / 2.2 / 2
    chances = [none, first, second, 1 - none - first - second]
    counts = np.round(2000 * np.array(chances)).astype(int)
    rows = np.repeat(["00", "10", "01", "11"], counts)
    fit = hyperbench.fit(snapshots(*rows), plugin)
    assert fit.summary["converged"] and (fit.summary["spread"] >= 1) == (influence > 0)
    assert fit.matrices["precedence_lower"][0, 1] < 1 / 1.2 < fit.matrices["precedence_upper"][0, 1]
    assert fit.summary["log_likelihood"] == pytest.approx(counts @ np.log(counts / counts.sum()), abs=0.5)
