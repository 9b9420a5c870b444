"""Measures on ordering and precedence matrices."""

import numpy as np

from hyperbench.plugins.metric import Metric, Score, Subject

_TIED = 1e-6


def _error(fit: Subject, reference: Subject) -> float:
    return float(np.hypot(fit.ordering.error, reference.ordering.error))


class OrderingDistance(Metric):
    """Total variation between the ordering matrices' columns, averaged over steps."""

    def score(self, fit: Subject, reference: Subject) -> Score:
        a, b = fit.ordering, reference.ordering
        # Noise in simulated cells adds up here and does not cancel, so the error is that sum.
        noise = sum(
            each.error * np.sqrt(each.values * (1 - each.values).clip(0) / (each.values * (1 - each.values)).max())
            for each in (a, b)
            if each.error
        )
        return Score(
            float(np.abs(a.values - b.values).sum(axis=0).mean() / 2), float(np.sum(noise)) / (2 * len(a.values))
        )


class OrderingMaxDifference(Metric):
    """The largest difference between two ordering probabilities."""

    def score(self, fit: Subject, reference: Subject) -> Score:
        return Score(float(np.abs(fit.ordering.values - reference.ordering.values).max()), _error(fit, reference))


class RankAgreement(Metric):
    """Kendall's τ (tau-b) between the traits' mean acquisition steps."""

    def score(self, fit: Subject, reference: Subject) -> Score:
        signs = []
        for ordering in (fit.ordering, reference.ordering):
            n = len(ordering.values)
            means = ordering.values @ np.arange(n)
            gaps = means[:, None] - means
            if np.abs(gaps).max() <= _TIED + 4 * ordering.error * n:
                return Score(np.nan, note="undefined: all traits have the same mean step")
            signs.append(np.sign(gaps) * (np.abs(gaps) > _TIED))
        a, b = signs
        return Score(float((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())))


class PrecedenceDistance(Metric):
    """Mean absolute difference in P(i before j), over pairs of traits."""

    def score(self, fit: Subject, reference: Subject) -> Score:
        a, b = fit.precedence, reference.precedence
        if (n := len(a.values)) == 1:
            return Score(np.nan, note="undefined: there is one trait")
        return Score(float(np.abs(a.values - b.values).sum() / (n * (n - 1))), float(np.hypot(a.error, b.error)))
