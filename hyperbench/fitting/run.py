"""Fitting one method to records: the timed fit, the draws that give its intervals, and its summary.

The clock is fair to every method: BLAS has one thread, the method is warmed up, and compilation is taken off.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba.core import event

from hyperbench import machine, memory, parallel, progress
from hyperbench.arrays import Array, derive_seed, evenly
from hyperbench.data.clusters import effective_records, merged, n_clusters, record_weights
from hyperbench.data.covariates import Covariates
from hyperbench.data.phylogeny import Tree
from hyperbench.data.records import Phylogeny, Records, tree_records
from hyperbench.data.resampling import resamples
from hyperbench.data.scope import scope_of
from hyperbench.errors import BrokenPlugin, Refusal, TooLarge, refusals_opening
from hyperbench.io.archive import FORMAT_VERSION, plain
from hyperbench.models.dynamics import Dynamics, Matrix
from hyperbench.models.mixture import Mixture
from hyperbench.models.rates import RateDraws
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Context, Estimate, Method, tiny_records
from hyperbench.results import intervals
from hyperbench.results.diagnostics import Diagnostics
from hyperbench.results.fit import Fit

DEFAULT_METHOD = "auto"
_MOST_REPLICATES, _REPLICATE_BYTES = 1000, 200e6  # that a fit keeps as whole models
_POSTERIOR_REPLICATES = 200  # kept from a posterior that is itself the fitted model
_LIKELIHOOD_SECONDS = 8.0  # for sampling a log-likelihood that the method did not give
_warm: set[tuple[object, ...]] = set()


def fit_chosen(
    chosen: str | Method | None,
    settings: Mapping[str, Any],
    read: Callable[[bool], Records],
    seed: int,
    threads: int | None,
) -> Fit:
    """Fit a method, given by name or as an instance, or else the default. A refusal names the method and the data.

    read: gives the records, and is told whether the method allows for errors.
    threads: None for one on each core.
    """
    wanted = chosen or DEFAULT_METHOD
    name, method = registry.methods.name_of(wanted), registry.methods.create(wanted, settings)
    records = read(bool(method.noise))
    with refusals_opening(f"{name} cannot fit {records.source}"):
        return fit_method(name, method, records, seed, threads or machine.usable_cores())


def fit_method(
    name: str,
    method: Method,
    records: Records,
    seed: int,
    threads: int = 1,
    announce: Callable[[str], None] = lambda _: None,
) -> Fit:
    """Fit a method under the given name. `announce` is told as each phase begins: "warm-up", "fit" and "scoring".

    A method for snapshots is given the final states of records that show an order. The fit keeps the records whole.
    """
    with parallel.sharing(threads):
        return _fit_method(name, method, records, seed, threads, announce)


def _fit_method(
    name: str, method: Method, records: Records, seed: int, threads: int, announce: Callable[[str], None]
) -> Fit:
    usable = method.usable(records)
    if reason := method.skip(usable):
        raise Refusal(reason)
    asked, method = method, method.for_records(merged(usable))
    context, outcomes = Context(derive_seed(seed, "method"), threads), []
    weighed = method.weighed(usable, context)
    announce("warm-up")
    with progress.phase(f"Compiling {name}, on its first use", 1):
        warm_up_seconds = warm_up(method, weighed)
    announce("fit")
    trees = (weighed, *weighed.other_trees)
    try:
        with timed() as timing, progress.phase(f"Fitting {name}", len(trees) if len(trees) > 1 else None) as step:
            for on_tree in trees:
                outcomes.append(_fit_once(method, on_tree, context))
                step()
    except TooLarge as error:
        raise TooLarge(f"{error}. {_alternatives(asked, records)}") from None
    announce("scoring")
    with progress.phase("Summing up"):
        (dynamics, draws, matrices), first = _pool(outcomes), outcomes[0].estimate
        results = _results(asked, method, weighed, outcomes, matrices)
    summary = {
        "format_version": FORMAT_VERSION,
        "method": name,
        **({} if type(method) is type(asked) else {"fitted_by": registry.methods.name_of(method)}),
        "settings": asked.model_dump(),
        "seed": seed,
        **{fact: getattr(records, fact) for fact in ("kind", "traits", "n_traits", "n_records", "n_unknown")},
        **({} if usable is records else {"final_states_only": True}),
        **({} if records.clusters is None else _relatives(records)),
        "supported_steps": scope_of(records).supported_steps,
        "n_trees": len(trees) if isinstance(records, Phylogeny) else 0,
        **results,
        "fit_seconds": timing.seconds,
        "warm_up_seconds": warm_up_seconds + timing.compile_seconds,
        "peak_memory_mb": timing.peak_memory_mb,
        "added_memory_mb": timing.added_memory_mb,
        "threads": threads,
        "caveat": method.caveat(records) or Method.caveat(asked, records),
        "citation": method.citation,
        "machine": machine.describe(),
    }
    summary |= {key: value for key, value in first.details.items() if key not in summary}
    return Fit(plain(summary), records, dynamics, draws, matrices, first.trace)


def _relatives(records: Records) -> dict[str, float]:
    return {"n_clusters": n_clusters(records), "effective_records": round(effective_records(records), 2)}


def _alternatives(method: Method, records: Records) -> str:
    """The methods that can take records which were too large, if possible with the settings that the user gave."""
    given = method.model_dump(exclude_defaults=True)
    for settings in (given, {}) if given else ({},):
        able = []
        for name in registry.methods.names():
            with contextlib.suppress(BrokenPlugin, Refusal):
                other = registry.methods.create(name, settings)
                has_refused = type(other) is type(method) and other.model_dump() == method.model_dump()
                if not (has_refused or other.skip(usable := other.usable(records))) and other.takes_any_width(usable):
                    able.append(name)
        if able:
            which = "the same" if settings else "their default"
            return f"With {which} settings, these methods can take the records: {', '.join(able)}"
    return "No method can take so many traits in so many records. Keep the commonest, with --top"


@dataclass
class Timing:
    seconds: float = 0.0
    compile_seconds: float = 0.0
    peak_memory_mb: float = 0.0
    added_memory_mb: float = 0.0


@contextlib.contextmanager
def timed() -> Iterator[Timing]:
    """Measure a block. Whatever numba still compiles or loads inside it is taken off the clock."""
    timing, compiling = Timing(), event.TimingListener()
    with machine.one_blas_thread(), event.install_listener("numba:compiler_lock", compiling):
        before = memory.reset_peak()
        begun = time.perf_counter()
        yield timing
        elapsed = time.perf_counter() - begun
    timing.compile_seconds = compiling.duration if compiling.done else 0.0
    timing.seconds, timing.peak_memory_mb = elapsed - timing.compile_seconds, memory.peak_mb()
    timing.added_memory_mb = max(timing.peak_memory_mb - before, 0)


def warm_up(method: Method, records: Records) -> float:
    """Fit tiny data of the same kind, once a process, so that imports and compilation are done. Returns seconds."""
    begun, quick, on_tree = time.perf_counter(), method.for_warm_up(), isinstance(records, Phylogeny)
    key = (type(quick), repr(quick), records.kind, records.n_unknown > 0, on_tree, records.covariates is None)
    if quick is not None and key not in _warm:
        _warm.add(key)
        tiny = tiny_records(records.kind, records.n_unknown > 0)
        if on_tree:  # the rows become tips, two to a clade
            tips = np.arange(len(tiny.states))
            parents = np.r_[-1, np.zeros(len(tips) // 2, np.intp), 1 + tips // 2]
            tiny = tree_records(Tree(parents, tips.astype(str), tiny.states), tiny.traits)
        if records.covariates is not None:
            tiny = replace(tiny, covariates=Covariates(("number",), ((),), tiny.owners[:, None]))
        with contextlib.suppress(Exception), machine.one_blas_thread():  # the real fit shows any real fault
            estimate = quick.fit(tiny, Context())
            estimate.dynamics.ordering()
            if quick.bootstrap and estimate.draws is None:
                quick.refit(tiny, estimate, resamples(tiny, quick.bootstrap, 0), Context(), lambda *_: None)
    return time.perf_counter() - begun


class _Outcome(NamedTuple):
    """A method's work on one set of records: its estimate, and the draws that give its intervals.

    source: what the draws are, or None if there are none.
    replicates: the draws that are kept as whole models.
    orderings, influences: a matrix for each draw, whether it is kept or not.
    precedences: a matrix for each replicate, if they came free with the orderings.
    """

    estimate: Estimate
    ordering: Matrix
    source: str | None = None
    replicates: Sequence[Dynamics] = ()
    orderings: Array | None = None
    precedences: Array | None = None
    influences: Array | None = None
    unconverged_resamples: int | None = None


def _fit_once(method: Method, records: Records, context: Context) -> _Outcome:
    """A method that returns its own draws has dealt with its setting `bootstrap` itself."""
    estimate = method.fit(records, context)
    dynamics, ordering = estimate.dynamics, estimate.dynamics.ordering()
    totals = np.r_[ordering.values.sum(axis=0), ordering.values.sum(axis=1)]
    if len(totals) != 2 * records.n_traits or not np.allclose(totals, 1, atol=1e-4):
        raise ValueError("the method's dynamics are not a distribution over the orders of these traits")
    if estimate.orderings is not None:
        replicates = dynamics.components(_POSTERIOR_REPLICATES).chains
        influences = dynamics.thetas if isinstance(dynamics, RateDraws) else None
        return _Outcome(estimate, ordering, "posterior", replicates, estimate.orderings, influences=influences)
    if (draws := estimate.draws) is not None:
        models = intervals.affordable(draws.models)
        return _Outcome(estimate, ordering, draws.source, models, *intervals.summarise_each(models), draws.influences)
    outcome = _Outcome(estimate, ordering)
    return _with_bootstrap(outcome, method, records, context) if method.bootstrap else outcome


def _with_bootstrap(outcome: _Outcome, method: Method, records: Records, context: Context) -> _Outcome:
    """Every resample counts in the ordering's intervals, and as many are kept whole as there is room for."""
    n = method.bootstrap
    memory.require(8 * n * records.n_traits**2, f"{n} resamples")
    orderings, converged = np.empty((n, *outcome.ordering.values.shape)), np.zeros(n, np.bool_)
    bytes_each = (1 + len(records.other_trees)) * (outcome.estimate.dynamics.nbytes + 1)
    room = min(_REPLICATE_BYTES // bytes_each, _MOST_REPLICATES)
    kept: dict[int, Dynamics] = {}
    influences: list[Array] = []

    def collect(number: int, refit: Estimate) -> None:
        orderings[number], converged[number] = refit.dynamics.ordering().values, refit.converged
        step()
        if number < room:
            kept[number] = refit.dynamics
            if refit.influence is not None:
                influences.append(refit.influence)

    chosen = resamples(records, n, derive_seed(context.seed, "bootstrap"))
    with progress.phase("Resampling", n) as step:
        method.refit(records, outcome.estimate, chosen, context, collect)
    return outcome._replace(
        source="bootstrap",
        replicates=[kept[number] for number in sorted(kept)],
        orderings=orderings,
        influences=np.array(influences) if influences else None,
        unconverged_resamples=int((~converged).sum()),
    )


def _joined(parts: Sequence[Array | None]) -> Array | None:
    """The draws from all the trees, or None if there are fewer than two."""
    known = [part for part in parts if part is not None]
    return np.concatenate(known) if sum(map(len, known)) > 1 else None


def _pool(outcomes: list[_Outcome]) -> tuple[Dynamics, tuple[Dynamics, ...], dict[str, Array]]:
    """A `Fit`'s dynamics, replicates and matrices. Several trees count equally, and widen the intervals."""
    estimates = [outcome.estimate for outcome in outcomes]
    models = [estimate.dynamics for estimate in estimates]
    orderings = np.array([outcome.ordering.values for outcome in outcomes])
    matrices, draws = {"ordering": orderings.mean(axis=0)}, _joined([outcome.orderings for outcome in outcomes])
    if estimates[0].start_spread is not None:
        matrices["start_spread"] = estimates[0].start_spread
    if influences := [estimate.influence for estimate in estimates if estimate.influence is not None]:
        matrices["influence"] = np.mean(influences, axis=0)
        if (drawn := _joined([outcome.influences for outcome in outcomes])) is not None:
            matrices["influence_lower"], matrices["influence_upper"] = intervals.interval(drawn)
    replicates, precedences = [], []
    for outcome in outcomes:
        # Draws come sorted by model or by chain, so the first few would describe another distribution.
        kept = evenly(len(outcome.replicates), -(-_MOST_REPLICATES // len(outcomes)))
        replicates += [outcome.replicates[k] for k in kept]
        precedences.append(None if outcome.precedences is None else outcome.precedences[kept])
    if len(outcomes) > 1:
        matrices["tree_spread"] = orderings.std(axis=0, ddof=1)
        draws, replicates = orderings if draws is None else draws, replicates or models
    if draws is not None:
        matrices |= intervals.ordering_matrices(matrices["ordering"], draws)
    dynamics = Mixture(models) if len(models) > 1 else models[0]
    matrices |= intervals.precedence_matrices(dynamics, replicates, _joined(precedences))
    return dynamics, tuple(replicates), matrices


def _log_likelihood(estimate: Estimate, records: Records) -> tuple[dict[str, Any], int | None]:
    """The summary's entries, and the number of records that the model cannot produce, if that is known."""
    if estimate.log_likelihood is not None:
        return {"log_likelihood": estimate.log_likelihood}, None
    try:
        values, error = estimate.dynamics.log_likelihoods(records, _LIKELIHOOD_SECONDS)
    except Refusal:
        return {"log_likelihood": None}, None
    total = (record_weights(records) * values).sum()
    return {"log_likelihood": total, "log_likelihood_error": error}, int(np.isinf(values).sum())


def _optimum(method: Method, estimate: Estimate, records: Records, log_likelihood: float | None) -> dict[str, Any]:
    """How far the fit can be from the best of its family, if the method has proved a bound."""
    if estimate.certificate is None:
        return {}
    gap = estimate.certificate.optimality_gap
    if log_likelihood is None:
        return {"optimality_gap": gap}
    best = min(log_likelihood + gap, method.best_possible(records, estimate))
    return {"optimality_gap": gap, "best_possible": best, "distance_to_optimum": max(best - log_likelihood, 0)}


def _sampling_weights(dynamics: Dynamics) -> dict[str, float]:
    chains, weights, _ = dynamics.components(1000)
    ways = np.array([chain.observation.sampling for chain in chains])
    return {str(way): round(float(weights[ways == way].sum()), 9) for way in np.unique(ways)[::-1]}


def _results(
    asked: Method, method: Method, records: Records, outcomes: list[_Outcome], matrices: dict[str, Array]
) -> dict[str, Any]:
    """The summary's entries on how the fit went, which are worked out off the clock.

    With several trees they are those of the first, but convergence is that of the first which did not converge.
    `method` did the work, but a remedy must be in the settings of the method that was `asked` for.
    """
    first = outcomes[0].estimate
    worst = next((outcome.estimate for outcome in outcomes if not outcome.estimate.converged), first)
    (likelihood, impossible), noise = _log_likelihood(first, records), first.dynamics.error_rates()
    unconverged = [n for outcome in outcomes if (n := outcome.unconverged_resamples) is not None]
    sources = filter(None, [outcomes[0].source, "trees" if len(outcomes) > 1 else None])
    diagnostics = Diagnostics(
        baseline=method.baseline,
        sampling_weights=_sampling_weights(first.dynamics),
        false_positive=noise.false_positive if noise or method.noise else None,
        false_negative=noise.false_negative if noise or method.noise else None,
        impossible_records=impossible,
        seconds_per_iteration=first.seconds_per_iteration,
        trace_note=first.trace_note,
        tree_models=first.tree_models,
        mixing=worst.mixing,
        equally_good_starts=first.equally_good_starts,
        max_start_spread=matrices["start_spread"].max() if "start_spread" in matrices else None,
        max_tree_spread=matrices["tree_spread"].max() if "tree_spread" in matrices else None,
        unconverged_resamples=sum(unconverged) if unconverged else None,
        remedy={} if worst.converged else asked.remedy(records, worst),
        **_optimum(method, first, records, likelihood["log_likelihood"]),
    )
    return {
        **likelihood,
        "iterations": worst.iterations,
        "converged": worst.converged,
        "stop_reason": worst.stop_reason,
        "monte_carlo_error": max(outcome.ordering.error for outcome in outcomes),
        "uncertainty": " and ".join(sources) if "sd" in matrices else None,
        **({"mean_sd": matrices["sd"].mean()} if "sd" in matrices else {}),
        **diagnostics.columns(),
        "diagnostics": diagnostics.model_dump(),
        "graph": first.graph,
    }
