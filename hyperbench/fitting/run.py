"""Fitting one method to records: the estimate, its uncertainty and its summary."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hyperbench import machine, memory
from hyperbench.archive import FORMAT_VERSION, plain
from hyperbench.arrays import Array, derive_seed, distinct_rows
from hyperbench.cube.dynamics import Dynamics, Matrix, Mixture
from hyperbench.cube.likelihood import log_likelihoods
from hyperbench.cube.observation import noise_of
from hyperbench.cube.optimum import maximise_flow
from hyperbench.cube.storage import storable
from hyperbench.data.records import Records
from hyperbench.data.resampling import resamples
from hyperbench.errors import Refusal, TooLarge
from hyperbench.fitting.fit import Fit
from hyperbench.fitting.timing import timed, warm_up
from hyperbench.plugins.contracts import Context, Estimate, Method

_REPLICATE_BYTES = 200e6
_MOST_REPLICATES = 1000
_CERTIFIED_STATES = 5000


@dataclass
class _Outcome:
    """A method's whole work on one set of records."""

    estimate: Estimate
    ordering: Matrix
    samples: Array | None = None
    replicates: list[Dynamics] = field(default_factory=list)
    n_unconverged: int = 0


def fit_method(
    name: str,
    method: Method,
    records: Records,
    seed: int,
    threads: int = 1,
    announce: Callable[[str], None] = lambda _: None,
) -> Fit:
    """`announce` is told as each phase begins: "warm-up", "fit" and "scoring"."""
    if reason := method.skip(records):
        raise Refusal(reason)
    announce("warm-up")
    warm_up_seconds = warm_up(method, records)
    announce("fit")
    context = Context(derive_seed(seed, "method"), threads)
    try:
        with timed() as timing:
            outcomes = [_fit_once(method, each, context) for each in (records, *records.other_trees)]
    except TooLarge as error:
        raise TooLarge(f"{error}. {_alternative(records)}") from None
    announce("scoring")
    first = outcomes[0].estimate
    dynamics, matrices, replicates = _combine(outcomes)
    worst = next((each.estimate for each in outcomes if not each.estimate.converged), first)
    summary = {
        "format_version": FORMAT_VERSION,
        "method": name,
        "settings": method.model_dump(),
        "seed": seed,
        "kind": records.kind,
        "traits": records.traits,
        "n_traits": records.n_traits,
        "n_records": records.n_records,
        "n_unknown": records.n_unknown,
        "n_trees": len(outcomes) if records.tree else 0,
        **_likelihood(first, records, method),
        "iterations": first.iterations,
        "converged": worst.converged,
        "stop_reason": worst.stop_reason,
        "fit_seconds": timing.seconds,
        "warm_up_seconds": warm_up_seconds + timing.compile_seconds,
        "peak_memory_mb": timing.peak_memory_mb,
        "added_memory_mb": timing.added_memory_mb,
        "threads": threads,
        "monte_carlo_error": max(each.ordering.error for each in outcomes),
        **_uncertainty(outcomes, matrices),
        "graph": first.graph,
        "caveat": method.caveat(records),
        "citation": method.citation,
        "machine": machine.describe(),
    }
    summary |= {key: value for key, value in first.details.items() if key not in summary}
    if "optimality_gap" in summary:
        summary |= _best_possible(records, summary)
    return Fit(plain(summary), records, dynamics, replicates, matrices, first.trace)


def _alternative(records: Records) -> str:
    if records.n_unknown or records.first_reversal():
        return "Unknown values and errors need every state that fits a record, so use fewer traits"
    sampled = "hypertraps (which samples paths)"
    able = f"hyperhmm-chain and {sampled}" if records.kind == "snapshots" else sampled
    return f"With no error rates or constraints, {able} can take these records"


def _fit_once(method: Method, records: Records, context: Context) -> _Outcome:
    memory.require(8 * method.bootstrap * records.n_traits**2, f"{method.bootstrap} resamples")
    estimate = method.fit(records, context)
    outcome = _Outcome(estimate, estimate.dynamics.ordering(), estimate.orderings)
    totals = np.r_[outcome.ordering.values.sum(axis=0), outcome.ordering.values.sum(axis=1)]
    if len(totals) != 2 * records.n_traits or not np.allclose(totals, 1, atol=1e-4):
        raise ValueError("the method's dynamics are not a distribution over the orders of these traits")
    if estimate.orderings is not None:
        outcome.replicates = list(estimate.dynamics.components(200))
    elif method.bootstrap:
        samples = outcome.samples = np.empty((method.bootstrap, *outcome.ordering.values.shape))
        room = min(
            _REPLICATE_BYTES / (1 + len(records.other_trees)) // (estimate.dynamics.nbytes + 1), _MOST_REPLICATES
        )
        kept: dict[int, Dynamics] = {}
        converged = np.zeros(method.bootstrap, np.bool_)

        def collect(number: int, replicate: Estimate) -> None:
            samples[number], converged[number] = replicate.dynamics.ordering().values, replicate.converged
            if number < room:
                kept[number] = replicate.dynamics

        draws = resamples(records, method.bootstrap, derive_seed(context.seed, "bootstrap"))
        method.refit(records, estimate, draws, context, collect)
        outcome.replicates, outcome.n_unconverged = [kept[k] for k in sorted(kept)], int((~converged).sum())
    return outcome


def _combine(outcomes: list[_Outcome]) -> tuple[Dynamics, dict[str, Array], tuple[Dynamics, ...]]:
    """Several trees count equally, and their differences become part of the uncertainty."""
    estimate, orderings = outcomes[0].estimate, np.array([each.ordering.values for each in outcomes])
    fits = [storable(each.estimate.dynamics) for each in outcomes]
    own = {"start_spread": estimate.start_spread, "influence": estimate.influence, "bases": estimate.bases}
    matrices = {"ordering": orderings.mean(axis=0), **{name: each for name, each in own.items() if each is not None}}
    samples = [each.samples for each in outcomes if each.samples is not None]
    replicates = [
        storable(replicate)
        for each in outcomes
        for replicate in each.replicates[: -(-_MOST_REPLICATES // len(outcomes))]
    ]
    if len(outcomes) > 1:
        matrices["tree_spread"] = orderings.std(axis=0, ddof=1)
        samples, replicates = samples or [orderings], replicates or fits
    if samples and len(pooled := np.concatenate(samples)) > 1:
        matrices["sd"] = pooled.std(axis=0, ddof=1)
        matrices["lower"], matrices["upper"] = np.quantile(pooled, [0.025, 0.975], axis=0)
    return Mixture(fits) if len(fits) > 1 else fits[0], matrices, tuple(replicates)


def _uncertainty(outcomes: list[_Outcome], matrices: dict[str, Array]) -> dict[str, Any]:
    first = outcomes[0]
    sources = ["posterior" if first.estimate.orderings is not None else "bootstrap"] * (first.samples is not None)
    summary: dict[str, Any] = {
        "uncertainty": " and ".join(sources + ["trees"] * (len(outcomes) > 1)) if "sd" in matrices else None
    }
    if "bootstrap" in sources:
        summary["unconverged_resamples"] = sum(each.n_unconverged for each in outcomes)
    if "sd" in matrices:
        summary["mean_sd"] = matrices["sd"].mean()
    return summary | {
        f"max_{name}": matrices[name].max() for name in ("start_spread", "tree_spread") if name in matrices
    }


def _likelihood(estimate: Estimate, records: Records, method: Method) -> dict[str, Any]:
    if estimate.log_likelihood is not None:
        return {"log_likelihood": estimate.log_likelihood}
    noise = method.noise if estimate.bases is None else noise_of(estimate.bases)
    try:
        values, error = log_likelihoods(estimate.dynamics, records, noise, estimate.bases)
    except TooLarge:
        return {"log_likelihood": None}
    return {"log_likelihood": values.sum(), "log_likelihood_error": error, "impossible_records": np.isinf(values).sum()}


def _best_possible(records: Records, summary: dict[str, Any]) -> dict[str, float]:
    """A certificate is only a bound, so solve to the optimum as well where that is quick."""
    bound = summary["log_likelihood"] + summary["optimality_gap"]
    if summary["optimality_gap"] > 0.001 and len(distinct_rows(records.states == 1)[0]) <= _CERTIFIED_STATES:
        optimum = maximise_flow(records.states == 1, 1e-4, 20_000)
        bound = min(bound, optimum.trace.log_likelihoods[-1] + optimum.gap)
    return {"best_possible": bound, "distance_to_optimum": max(bound - summary["log_likelihood"], 0)}
