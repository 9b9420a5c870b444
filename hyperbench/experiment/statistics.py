"""The intervals and tests behind a comparison of methods. Intervals are 95% and tests are at 5%."""

import numpy as np
from scipy import stats

from hyperbench.arrays import Array

LEVEL = 0.05


def error_of_mean(values: Array) -> float:
    """For independent values. NaN if there is one, or if one is not finite."""
    if len(values) < 2 or not np.isfinite(values).all():
        return np.nan
    return float(values.std(ddof=1) / np.sqrt(len(values)))


def half_width(error: float, n_units: int) -> float:
    """Of Student's interval for a mean of so many independent units."""
    return float(error * stats.t.ppf(1 - LEVEL / 2, n_units - 1))


def interval(values: Array, least: float = -np.inf, most: float = np.inf) -> tuple[float, float]:
    """Student's interval for the mean, cut to the values that it can take."""
    mean = float(values.mean())
    if np.isinf(mean):
        return mean, mean
    half = half_width(error_of_mean(values), len(values))
    low, high = np.clip([mean - half, mean + half], least, most)
    return float(low), float(high)


def p_value(mean: float, error: float, n_units: int) -> float:
    """Of Student's two-sided test that the mean is zero. It is 1 where there is no error to judge by."""
    if np.isinf(mean) or (error == 0 and mean != 0):
        return 0.0
    return float(2 * stats.t.sf(abs(mean) / error, n_units - 1)) if error > 0 else 1.0


def sign_test(n_ahead: int, n_behind: int) -> float:
    """The two-sided p-value, if either is as likely."""
    return float(stats.binomtest(n_ahead, n_ahead + n_behind).pvalue)


def holm(p_values: Array) -> Array:
    """The p-values, corrected for their number by Holm's method."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected


def friedman(ranks: Array) -> float:
    """The p-value of Friedman's test on (datasets, methods) ranks, allowing for ties. scipy's needs three methods."""
    n, k = ranks.shape
    centred = ranks - (k + 1) / 2
    if n < 2:
        return np.nan
    if not centred.any():
        return 1.0
    return float(stats.chi2.sf((k - 1) * (centred.sum(axis=0) ** 2).sum() / (centred**2).sum(), k - 1))


def _rank_error(n_datasets: int, n_methods: int) -> float:
    return float(np.sqrt(n_methods * (n_methods + 1) / (12 * n_datasets)))


def nemenyi(differences: Array, n_datasets: int, n_methods: int) -> Array:
    """The p-value of each difference between two mean ranks, corrected for all pairs (Demšar 2006, JMLR 7:1)."""
    distinct, which = np.unique(np.abs(differences).round(9), return_inverse=True)
    return np.asarray(stats.studentized_range.sf(distinct / _rank_error(n_datasets, n_methods), n_methods, np.inf))[
        which
    ]


def critical_difference(n_datasets: int, n_methods: int) -> float:
    """The least difference between mean ranks that Nemenyi's test finds."""
    return float(stats.studentized_range.ppf(1 - LEVEL, n_methods, np.inf) * _rank_error(n_datasets, n_methods))
