"""A contrast from start to end: read the groups, fit them together, test them, and fit each."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import PrivateAttr

from hyperbench import machine, progress
from hyperbench.arrays import Array, derive_seed, evenly
from hyperbench.contrasts.contrast import LEVEL, Contrast, differences
from hyperbench.contrasts.groups import SMALL, Groups, split
from hyperbench.contrasts.null import SETTINGS
from hyperbench.contrasts.readiness import rate_factors, readiness_of, with_factors
from hyperbench.contrasts.same_order import MOST_PAIRED, Evidence, evidence
from hyperbench.contrasts.trial import Trial
from hyperbench.data.clusters import n_clusters
from hyperbench.data.records import Phylogeny, Records
from hyperbench.errors import Refusal, refusals_opening
from hyperbench.fitting.run import DEFAULT_METHOD, fit_method
from hyperbench.fitting.sources import is_dataset
from hyperbench.io.archive import FORMAT_VERSION, plain
from hyperbench.io.options import ReadOptions
from hyperbench.io.read import read_records
from hyperbench.models.dynamics import Chain
from hyperbench.models.mixture import Mixture
from hyperbench.plugins import registry
from hyperbench.plugins.contracts import Context, Draws, Estimate, Method
from hyperbench.results.fit import Fit

_BORROWED_MEMBERS, _BORROWED_DRAWS = 6, 40  # of the pooled fit, that a group which borrows from it keeps
_MOST_SINGLED_OUT = 5  # of many groups, that get fits of their own because the test flags them


def _chains(fit: Fit) -> list[Chain]:
    if len(fit.replicates) < SETTINGS.n_draws:
        raise Refusal(
            f"it needs at least {SETTINGS.n_draws} draws from the posterior. Leave out `draws` and `bootstrap`"
        )
    return [model.components(1).chains[0] for model in fit.replicates]


def trial_of(groups: Groups, method: Method, seed: int, threads: int = 1) -> tuple[Trial, Fit]:
    """The groups beside their null, and the fit to all of them that it comes from."""

    def fitted(records: Records) -> Fit:
        with progress.phase("fitting all groups together"):
            return fit_method(registry.methods.name_of(method), method, records, derive_seed(seed, "pooled"), threads)

    pooled, rng = fitted(groups.pooled), np.random.default_rng(derive_seed(seed, "simulations"))
    trial = Trial(groups, _chains(pooled), rng)
    if (retimed := trial.null.retimed(rng)) is not None:
        trial.null.redraw(_chains(fitted(retimed)))
    return trial, pooled


def evidence_of(trial: Trial, most: int = SETTINGS.n_simulations) -> tuple[Evidence, int]:
    """The test alone, and the number of simulations that it took."""
    nulls = [trial.simulated(sampling) for sampling in trial.null.samplings]
    return evidence(trial.observed, nulls, trial.reweighted(), trial.n_groups, most)


def _borrowing(groups: Groups, test: Evidence) -> Array:
    """Which groups get no fit of their own: those with a small share of the records, if they are small or many."""
    sizes = np.array([size.n_effective for size in groups.sizes])
    minor = sizes < sizes.sum() / MOST_PAIRED
    if len(sizes) <= MOST_PAIRED:
        return np.asarray(minor & (sizes < SMALL))
    flagged = np.flatnonzero((test.p_values.min(axis=1) < LEVEL) & minor & (sizes >= SMALL))
    minor[flagged[np.argsort(-np.abs(test.z[flagged]).max(axis=1))[:_MOST_SINGLED_OUT]]] = False
    return np.asarray(minor)


class _Borrowed(Method):
    """Hands `fit_method` a model that is already fitted, so that it is summed up as any other."""

    _estimate: Estimate = PrivateAttr()
    _final_states: bool = PrivateAttr()
    takes_weights: ClassVar[bool] = True

    def usable(self, records: Records) -> Records:
        return records.without_order() if self._final_states else records

    def skip(self, records: Records) -> None:
        return None

    def for_warm_up(self) -> None:
        return None

    def fit(self, records: Records, context: Context) -> Estimate:
        return self._estimate

    def caveat(self, records: Records) -> str:
        return (
            "It is the fit to all the groups of a contrast, with this group's own factor on each trait's rate. The "
            "traits' influences on each other, the losses and the overall pace are those of all the groups."
        )


def _borrowed(pooled: Fit, records: Records, log_factors: Array, spreads: Array, seed: int) -> Fit:
    """The pooled fit with a group's (L,) log factors on its rates, which the draws vary by `spreads`."""
    rng, (members, weights, _) = np.random.default_rng(seed), pooled.dynamics.components(_BORROWED_MEMBERS)
    chains, summary = _chains(pooled), pooled.summary
    draws = [with_factors(chains[k], rng.normal(log_factors, spreads)) for k in evenly(len(chains), _BORROWED_DRAWS)]
    method = _Borrowed(bootstrap=0)
    method._final_states = pooled.used_records is not pooled.records
    method._estimate = Estimate(
        Mixture([with_factors(member, log_factors) for member in members], weights),
        *(summary[key] for key in ("converged", "stop_reason", "iterations")),
        draws=Draws(draws, "approximate posterior"),
    )
    fit = fit_method(summary["method"], method, records.on_first_tree(), seed)
    return replace(fit, summary=fit.summary | {key: summary[key] for key in ("settings", "citation")})


def contrast_groups(records: Records, column: str, method: Method, seed: int, threads: int) -> Contrast:
    """The records have their groups, and `method` is the default with the user's settings."""
    groups = split(records, column)

    def group_fits() -> Iterator[Fit]:
        log_factors = rate_factors(trial, readiness, by_progress) if borrowing.any() else readiness.log_odds
        spreads = (readiness.upper - readiness.lower) / 3.92
        with progress.phase("fitting each group", len(groups.sizes)) as step:
            for k, (size, members) in enumerate(zip(groups.sizes, groups.records, strict=True)):
                members = replace(members, source=f"{records.source}, {column} {size.name}")
                if borrowing[k]:
                    yield _borrowed(pooled, members, log_factors[k], spreads[k], derive_seed(seed, "group", k))
                else:
                    yield fit_method(pooled.summary["method"], method, members, derive_seed(seed, "group", k), threads)
                step()

    with refusals_opening(f"{records.source} cannot be contrasted"):
        if reason := method.skip(usable := method.usable(groups.pooled)):
            raise Refusal(reason)
        settings, method = method.model_dump(), method.for_records(usable)  # so that all groups are fitted alike
        trial, pooled = trial_of(groups, method, seed, threads)
        (test, n_simulations), (readiness, by_progress) = evidence_of(trial), readiness_of(trial)
        borrowing = _borrowing(groups, test)
        fits = tuple(group_fits())
    abouts = [
        size._asdict() | {"converged": fit.summary["converged"], "borrows": borrows}
        for size, fit, borrows in zip(groups.sizes, fits, borrowing, strict=True)
    ]
    summary = {
        "format_version": FORMAT_VERSION,
        "p_value": test.p_value,
        "column": column,
        "groups": abouts,
        "left_out": [size._asdict() for size in groups.left_out],
        "n_ungrouped": groups.n_ungrouped,
        "source": records.source,
        "data": records.describe(),
        "unit": records.units,
        "traits": records.traits,
        "n_trees": 1 + len(records.other_trees) if isinstance(records, Phylogeny) else 0,
        "n_clusters": 0 if records.clusters is None else n_clusters(groups.pooled),
        "simulations": n_simulations,
        "converged": all(fit.summary["converged"] for fit in (pooled, *fits)),
        "method": pooled.summary["method"],
        "settings": settings,
        "seed": seed,
    }
    reference = pooled if len(fits) > MOST_PAIRED else None
    return Contrast(plain(summary), fits, test, differences(fits, reference, seed), readiness, reference)


def contrast_data(
    data: Any,
    options: ReadOptions,
    column: str,
    settings: Mapping[str, Any],
    seed: int,
    threads: int | None,
    tell: Callable[[str], None] = lambda _: None,
) -> Contrast:
    """column: has the groups. settings: the default method's. `tell` is given what was read."""
    if not isinstance(column, str):
        raise Refusal("group must be the name of a column. Put the groups in the DataFrame, or in `metadata`.")
    if isinstance(data, Records) or is_dataset(data):
        raise Refusal(f"these data have no column {column}. Give a file or a DataFrame, with the reading options.")
    if options.covariate:
        raise Refusal(
            "contrast cannot allow for a --covariate. To weigh the groups against other columns, run `fit` with "
            f"--covariate for each of them and for {column}."
        )
    method = registry.methods.create(DEFAULT_METHOD, settings)
    records = read_records(data, options, bool(method.noise), column)
    tell(records.describe())
    return contrast_groups(records, column, method, seed, threads or machine.usable_cores())
