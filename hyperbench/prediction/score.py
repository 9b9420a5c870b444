"""Checking a fit on records that it has not seen."""

import contextlib
import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hyperbench import machine, parallel
from hyperbench.arrays import Array
from hyperbench.data.clusters import record_weights
from hyperbench.data.forest import Forest
from hyperbench.data.records import UNKNOWN, Pairs, Phylogeny, Records, Series, Snapshots, numbered_traits
from hyperbench.errors import Refusal, nearest, refusals_opening
from hyperbench.fitting.sources import is_dataset, read_options, records_of
from hyperbench.histories.histories import pooled
from hyperbench.inference.cross_validation import comparable, standard_error
from hyperbench.io.options import NewRows, ReadOptions
from hyperbench.models.covariates import effects_of
from hyperbench.models.dynamics import Dynamics, Matrix
from hyperbench.models.rates import Rates
from hyperbench.observation.new_tips import NewTip
from hyperbench.observation.step import ByStep
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Context
from hyperbench.prediction.cautions import repeat_warnings
from hyperbench.results.decoding import on_first_tree
from hyperbench.results.fit import Fit
from hyperbench.wording import counted

_YARDSTICK = "independent"
log = logging.getLogger(__name__)


def with_traits_of(fit: Fit, records: Records) -> Records:
    """The records' columns matched to the fit's by name or, if the records have no names, by place."""
    if records.losses != fit.records.losses:
        raise Refusal(f"{records.source}: traits must be {'lost' if fit.records.losses else 'gained'}, as in the fit.")
    unnamed = records.traits == numbered_traits(len(fit.traits))
    names = fit.traits if unnamed and set(fit.traits) != set(records.traits) else records.traits
    for name in fit.traits:
        if name not in names:
            raise Refusal(
                f"{records.source} has no trait '{name}', which the fit has. {nearest(name, names)} Rename it, or add "
                "it as a column of unknown values."
            )
    if others := [name for name in names if name not in fit.traits]:
        log.warning("Left out, since the fit does not have them: %s.", ", ".join(others))
    return replace(records.with_traits([names.index(name) for name in fit.traits]), traits=fit.traits)


def is_read_already(data: Any) -> bool:
    return isinstance(data, Records) or is_dataset(data)


def new_rows(fit: Fit, given: dict[str, Any]) -> NewRows:
    """The options that were given, with the fit's `losses` and covariates."""
    wanted: dict[str, Any] = {"losses": given.get("losses") or fit.records.losses}
    if effects := effects_of(fit.dynamics):
        names, levels = effects.design.names, effects.design.levels
        wanted |= {"covariate": names, "categories": [name for name, its in zip(names, levels, strict=True) if its]}
    known = {name.casefold() for name in wanted.get("covariate", ())}
    if others := [name for name in given.get("covariate", ()) if name.casefold() not in known]:
        raise Refusal(f"The fit has no covariate '{others[0]}'. Its own are read unasked, so leave out --covariate.")
    return NewRows.model_validate(given | wanted)


def read_like(fit: Fit, data: Any, options: ReadOptions) -> Records:
    """New records with the fit's traits and covariates."""
    if not is_read_already(data):
        options = new_rows(fit, options.model_dump(exclude_defaults=True))
    return with_traits_of(fit, records_of(data, options, noisy=True))


def _has_score(records: Records) -> Array:
    """A row with no known value has none, nor has an unchanged pair. A series and a tree have no such records."""
    if isinstance(records, Series | Phylogeny):
        return np.ones(records.n_records, np.bool_)
    unchanged = isinstance(records, Pairs) and (records.states == records.ancestors).all(axis=1)
    return np.asarray(~((records.states == UNKNOWN).all(axis=1) | unchanged))


def _scored(records: Records) -> Records:
    return comparable(records if (has_score := _has_score(records)).all() else records.subset(has_score))


def _as_new_tips(fit: Fit, records: Records) -> Matrix:
    """A tree's gain rates alone do not say what a tip looks like: its root, losses and errors count too."""
    (chains, weights, _), forest, rng = on_first_tree(fit), Forest.of(fit.used_records), np.random.default_rng(0)
    batches = np.full((1, records.n_records), -np.inf)
    for chain, weight in zip(chains, weights, strict=True):
        batches = np.logaddexp(batches, NewTip(chain, forest, weight, rng).scores(records) + np.log(weight))
    return Matrix(*pooled(batches))


def scores_of(fit: Fit, records: Records) -> Matrix:
    """Of the records that have a score."""
    repeat_warnings(fit)
    with refusals_opening(f"{records.source} cannot be scored"), parallel.sharing(machine.usable_cores()):
        if not _has_score(records).any():
            raise Refusal("no record has a known value that could have changed")
        if fit.in_continuous_time and isinstance(fit.records, Phylogeny) and type(records) is Snapshots:
            return _as_new_tips(fit, _scored(records))
        return fit.dynamics.scores(_scored(records))


def _independent(fit: Fit, new: Records) -> Dynamics:
    """The model with one rate for each trait, fitted to the fit's own records.

    For new snapshots, a tree's tips are taken as snapshots too. It allows for the fit's errors only where it must,
    since a trait was lost.
    """
    own = replace(fit.used_records.on_first_tree(), covariates=None)
    if isinstance(own, Phylogeny) and isinstance(new, Snapshots):
        own = Snapshots(own.traits, own.observed_states)
    errors: dict[str, object] = {}
    if own.first_reversal() or new.first_reversal():
        noise = fit.dynamics.error_rates()
        errors = {"false_positive": noise.false_positive, "false_negative": noise.false_negative}
        errors = errors if noise else {"estimate_errors": True}
    method, context = registry.methods.create(_YARDSTICK, errors), Context(intervals=False)
    with machine.one_blas_thread():
        return method.fit(method.weighed(own, context), context).dynamics


def _yardsticks(fit: Fit, records: Records) -> dict[str, Array]:
    """The scores of "uniform_guess" and "independent_traits", but for one that cannot take the records."""
    records, scores = _scored(records), {}
    with contextlib.suppress(Refusal):
        uniform = Rates.uniform(records.n_traits).observed(ByStep(fit.dynamics.error_rates()))
        scores["uniform_guess"] = uniform.scores(records).values
    with contextlib.suppress(Refusal), parallel.sharing(machine.usable_cores()):
        if fit.records.n_records:
            scores["independent_traits"] = _independent(fit, records).scores(records).values
    return scores


def score_table(records: Records, scores: Matrix) -> pd.DataFrame:
    names = np.arange(records.n_records) + 1 if records.labels is None else records.labels[records.last_rows]
    values = np.full(records.n_records, np.nan)
    values[_has_score(records)] = scores.values
    table = pd.DataFrame({"record": names, "log_likelihood": values})
    table.attrs["monte_carlo_error"] = scores.error / len(scores.values)
    return table


def score(fit: Fit, data: Any, **options: Any) -> pd.DataFrame:
    """Each new record's log-likelihood given its number of traits, in order, beside its identifier or else its number.

    data, options: as for `read`. Traits are matched to the fit's by name.
    A row with no known value keeps its place and number, and its score is NaN. The table's attrs["monte_carlo_error"]
    is that of its mean. attrs["uniform_guess"] and attrs["independent_traits"] are the means to compare that with.
    """
    records = read_like(fit, data, read_options(options))
    table = score_table(records, scores_of(fit, records))
    for name, values in _yardsticks(fit, records).items():
        table.attrs[name] = float(np.average(values, weights=record_weights(_scored(records))))
    return table


def verdict(fit: Fit, records: Records, scores: Matrix) -> str:
    """The mean score, and how far it is from those of a uniform guess and of independent traits."""
    records = _scored(records)
    values, sampled, weights = scores.values, scores.error / records.n_records, record_weights(records)
    if impossible := int(np.isinf(values).sum()):
        return f"The fit gives {impossible:,} of {counted(len(values), 'record')} a probability of zero."
    sentence = (
        f"Mean log-likelihood of {counted(len(values), 'record')}: {np.average(values, weights=weights):.3f} nats"
    )
    sentence += f", with a Monte Carlo error of {sampled:.3f}." if sampled >= 0.0005 else "."
    names = {
        "uniform_guess": "a uniform guess",
        "independent_traits": f"`{_YARDSTICK}`, which gives each trait one rate and was fitted to the same records",
    }
    leads = []
    for name, others in _yardsticks(fit, records).items():
        if np.isfinite(lead := values - others).all():
            mean, error = np.average(lead, weights=weights), standard_error(lead, records.blocks(), weights)
            spread = "" if np.isnan(error) else f" ± {error:.3f}"
            leads.append(f"{abs(mean):.3f}{spread} {'below' if mean < 0 else 'above'} {names[name]}")
    return f"{sentence} That is {', and '.join(leads)}." if leads else sentence
