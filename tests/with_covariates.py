"""Records whose rates depend on covariates, simulated by a plain loop that shares no code with the package."""

from dataclasses import replace

import numpy as np

from hyperbench import Records
from hyperbench.data.covariates import Covariates


def random_theta(n_traits, rng, level=-0.7):
    """Each trait has about two influences on it."""
    theta = rng.normal(0, 0.9, (n_traits, n_traits)) * (rng.random((n_traits, n_traits)) < 2 / n_traits)
    np.fill_diagonal(theta, rng.normal(level, 0.7, n_traits))
    return theta


def onsets(theta, shifts, rng):
    """(records, L): the time at which each trait comes, when a record's log rates are raised by its row of shifts."""
    times, now = np.full(shifts.shape, np.inf), np.zeros(len(shifts))
    for _ in theta:
        held = np.isfinite(times)
        waits = rng.exponential(size=shifts.shape) / np.exp(theta.diagonal() + held @ theta + shifts)
        waits[held] = np.inf
        now += waits.min(axis=1)
        times[np.arange(len(now)), waits.argmin(axis=1)] = now
    return times


def on_clock(times, rng):
    return times < rng.exponential(size=(len(times), 1))


def after_steps(times, steps):
    return times.argsort(axis=1).argsort(axis=1) < steps[:, None]


def records_of(states, **columns):
    """Snapshots with these covariates. A column of text is a category, in which "" is missing."""
    return Records(tuple(f"t{j}" for j in range(states.shape[1])), states, covariates=covariates_of(**columns))


def covariates_of(**columns):
    levels = [sorted(set(values) - {""}) if isinstance(values[0], str) else [] for values in columns.values()]
    coded = [
        [named.index(value) if value else np.nan for value in values] if named else values
        for named, values in zip(levels, columns.values(), strict=True)
    ]
    return Covariates(tuple(columns), levels, np.column_stack(coded))


def study(seed, n_records, n_traits, effects, by_step=False, n_clusters=0):
    """Snapshots with an age and a sex, and the true log rate ratios in the order of `tables.covariates`.

    effects: "none"; "pace", the same for every trait; or "mixed", a pace and an effect on about half of the traits.
    by_step: the number of traits is random, so the covariates have no pace, and only the relative effects are true.
    n_clusters: of relatives, who share their covariates and a random change in each rate.
    """
    rng = np.random.default_rng(seed)
    cluster = rng.integers(n_clusters, size=n_records) if n_clusters else np.arange(n_records)
    age, male = rng.normal(60, 12, n_records)[cluster], (rng.random(n_records) < 0.35)[cluster]
    slopes = (effects != "none") * rng.normal(0, 0.4, (2, 1)) * np.ones(n_traits)
    slopes += (effects == "mixed") * rng.normal(0, 0.6, slopes.shape) * (rng.random(slopes.shape) < 0.5)
    slopes[0] /= 12
    shifts = np.c_[age - 60, male] @ slopes + bool(n_clusters) * rng.normal(0, 0.7, (n_records, n_traits))[cluster]
    times = onsets(random_theta(n_traits, rng), shifts, rng)
    states = after_steps(times, rng.integers(n_traits + 1, size=n_records)) if by_step else on_clock(times, rng)
    if by_step:
        slopes -= slopes @ states.sum(axis=0)[:, None] / states.sum()
    records = records_of(states, age=age, sex=np.where(male, "male", "female").tolist())
    return replace(records, clusters=cluster if n_clusters else None), slopes.ravel()


def supports_any(table):
    return table.filter(like="supported").any(axis=None)
