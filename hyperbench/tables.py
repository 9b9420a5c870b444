"""A fit's results as DataFrames. Steps and indices count from 1, and names are exact."""

import numpy as np
import pandas as pd

from hyperbench.arrays import Array
from hyperbench.data.phylogeny import Tree, outermost_tips
from hyperbench.data.records import UNKNOWN, Pairs, Phylogeny
from hyperbench.errors import Refusal
from hyperbench.io.table_text import latex
from hyperbench.models.covariates import effects_of
from hyperbench.models.dynamics import Dynamics
from hyperbench.models.paths import best_paths, heaviest_edges
from hyperbench.results import decoding
from hyperbench.results.covariates import covariates
from hyperbench.results.fit import Fit
from hyperbench.results.intervals import interval
from hyperbench.results.orders import orders_of
from hyperbench.results.supported import supported_influences, supported_precedences
from hyperbench.wording import ARROW

__all__ = [
    "ancestors",
    "covariates",
    "histories",
    "influence",
    "interactions",
    "latex",
    "ordering",
    "orders",
    "paths",
    "precedence",
    "precedence_pairs",
    "rates",
    "trace",
    "transitions",
    "unknown_values",
]

MOST_INTERACTING = 100  # traits, up to which interactions are searched for
_MARGIN = 1e-3  # a fit's stopping rule cannot tell a smaller difference in a probability from none
_RATES = ("gain", "loss", "false_positive", "false_negative")


def written(fit: Fit) -> dict[str, pd.DataFrame]:
    """The tables that `hyperbench fit` writes, by the stems of their files."""
    wanted = [orders, ordering, transitions, paths, histories, interactions]
    wanted += [influence] if "influence" in fit.matrices else []
    wanted += [covariates] if effects_of(fit.dynamics) else []
    wanted += [rates, ancestors] if fit.in_continuous_time else []
    wanted += [unknown_values] if fit.records.n_unknown else []
    return {"precedence": precedence_pairs(fit)} | {table.__name__: table(fit) for table in wanted}


def _table(**columns: object) -> pd.DataFrame:
    """Columns that are None are left out."""
    return pd.DataFrame({name: values for name, values in columns.items() if values is not None})


def _at(values: Array | None, rows: Array) -> Array | None:
    return None if values is None else values[rows]


def _names(fit: Fit, indices: Array) -> Array:
    return np.asarray(np.array(fit.traits, object)[indices])


def _cells(matrix: Array) -> Array:
    """The row and the column of each entry of the flattened matrix."""
    return np.indices(matrix.shape).reshape(2, -1)


def ordering(fit: Fit) -> pd.DataFrame:
    """The probability that each trait comes at each step. `sd` is NaN for a fit with no uncertainty."""
    values, (trait, step) = fit.matrices["ordering"].ravel(), _cells(fit.matrices["ordering"])
    table = _table(trait_index=trait + 1, trait=_names(fit, trait), step=step + 1, probability=values, sd=np.nan)
    for name in ("sd", "lower", "upper", "start_spread", "tree_spread"):
        if name in fit.matrices:
            table[name] = fit.matrices[name].ravel()
    if "supported_steps" in fit.summary:
        table["extrapolated"] = step >= fit.summary["supported_steps"]
    return table


def precedence(fit: Fit) -> pd.DataFrame:
    """The race: the probability that the row's trait comes before the column's, on a path that gains every trait."""
    return pd.DataFrame(fit.precedence.values, pd.Index(fit.traits, name="before"), fit.traits)


def _by_pair(fit: Fit, names: tuple[str, str, str], values: Array, matrix: str) -> pd.DataFrame:
    columns = (*_names(fit, _cells(values)), values.ravel())
    bounds = {end: fit.matrices.get(f"{matrix}_{end}", values * np.nan).ravel() for end in ("lower", "upper")}
    return pd.DataFrame(dict(zip(names, columns, strict=True)) | bounds)


def orders(fit: Fit) -> pd.DataFrame:
    """The order in carriers: of the records that have both traits, the share in which `before` came first.

    `n_both` records have both, and `n_before` and `n_after` of them show this order and the reverse. The probability is
    NaN if none has both. `exclusive` marks traits that occur together significantly less often than by chance.
    `likely` marks an order from snapshots that is supported by its probability, although its interval reaches one half.
    """
    ordered = orders_of(fit)
    names = ("probability", "lower", "upper", "supported", "n_both", "n_before", "n_after", "exclusive", "likely")
    before, after = _names(fit, _cells(ordered.probability))
    return _table(before=before, after=after, **{name: getattr(ordered, name).ravel() for name in names})


def precedence_pairs(fit: Fit) -> pd.DataFrame:
    """`precedence` with a row for each pair, its 95% interval, and whether that lies above one half."""
    table = _by_pair(fit, ("before", "after", "probability"), fit.precedence.values, "precedence")
    return table.assign(supported=supported_precedences(fit).ravel())


def influence(fit: Fit) -> pd.DataFrame:
    """How each trait changes the log rate of each other, with a 95% interval. From itself, that is its base rate."""
    if "influence" not in fit.matrices:
        raise Refusal(f"A fit by {fit.summary['method']} has no influences.")
    table = _by_pair(fit, ("source", "target", "log_rate"), fit.matrices["influence"], "influence")
    return table.assign(supported=supported_influences(fit).ravel())


def transitions(fit: Fit) -> pd.DataFrame:
    """Every edge up to 14 traits, and the heaviest above. `attrs` has their share of the flux, and its error."""
    edges = heaviest_edges(fit.dynamics)
    after = edges.states | np.eye(len(fit.traits), dtype=np.bool_)[edges.traits]
    states = {"from": fit.records.bits(edges.states), "to": fit.records.bits(after)}
    table = _table(**states, trait=_names(fit, edges.traits), probability=edges.probabilities, flux=edges.flux)
    table.attrs = {
        "transitions_flux_share": min(float(edges.flux.sum()) / len(fit.traits), 1.0),
        "transitions_flux_error": edges.error,
    }
    return table


def paths(fit: Fit, k: int = 10) -> pd.DataFrame:
    """The k most probable paths. `proven` is false where a beam search may have missed a better one."""
    best = best_paths(fit.dynamics, k)
    texts = [ARROW.join(fit.traits[j] for j in traits) for traits in best.traits]
    ranks = np.arange(len(texts)) + 1
    return _table(rank=ranks, path=texts, probability=np.exp(best.log_probabilities), proven=best.proven)


def histories(fit: Fit) -> pd.DataFrame:
    """Each record's most probable changes in order, and their probability given the record."""
    records, (distinct, index) = fit.used_records, decoding.histories(fit)
    texts = [history and ARROW.join(fit.traits[j] for j in history.traits) for history in distinct]
    return _table(
        record=np.arange(records.n_records) + 1,
        label=_at(records.labels, records.last_rows),
        ancestor=records.bits(records.ancestors) if isinstance(records, Pairs) else None,
        state=records.bits(records.states[records.last_rows]),
        history=np.array(texts, object)[index],
        probability=np.array([history.probability if history else np.nan for history in distinct])[index],
    )


def unknown_values(fit: Fit) -> pd.DataFrame:
    """The posterior probability that each unknown cell is a 1, in the data's own coding."""
    records, changed = fit.used_records, decoding.unknown_probabilities(fit)
    row, trait = np.nonzero(records.states == UNKNOWN)
    table = _table(record=records.owners[row] + 1, label=_at(records.labels, row), line=_at(records.lines, row))
    return table.assign(trait=_names(fit, trait), probability=1 - changed if records.losses else changed)


def _interacting(dynamics: Dynamics, states: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """[pair, A]: whether the pair's traits interact on A. With it, the next-trait probabilities of the states.

    states: the empty state, each single trait, and then each pair (b, c).
    """
    n, rows = dynamics.n_traits, dynamics.next_probabilities(states)
    start, single, both = rows[0], rows[1 : n + 1], rows[n + 1 :]
    either = np.maximum(single[b], single[c]) + _MARGIN
    # A state that the data say nothing about keeps a uniform row, which is no evidence.
    fitted = rows.max(axis=1) * (n - states.sum(axis=1)) > 1 + 1e-9
    return (start > either) & (both > either) & (fitted[1 + b] & fitted[1 + c] & fitted[n + 1 :])[:, None], rows


def interactions(fit: Fit) -> pd.DataFrame:
    """Higher-order interactions: B and C each lower the chance that A comes next, yet together raise it again.

    `support` is the share of replicates that show the case too, and `records` the number behind P(A | B, C).
    """
    single = np.eye(len(fit.traits), dtype=np.bool_)
    b, c = np.triu_indices(len(single) if len(single) <= MOST_INTERACTING else 0, 1)
    states = np.concatenate([np.zeros_like(single[:1]), single, single[b] | single[c]])
    cases, rows = _interacting(fit.dynamics, states, b, c)
    pair, a = np.nonzero(cases)
    votes = [_interacting(replicate, states, b, c)[0][pair, a] for replicate in fit.replicates if len(pair)]
    b, c, both = b[pair], c[pair], 1 + len(single) + pair
    table = _table(trait=_names(fit, a), given_b=_names(fit, b), given_c=_names(fit, c)).assign(
        p_alone=rows[0, a],
        p_given_b=rows[1 + b, a],
        p_given_c=rows[1 + c, a],
        p_given_both=rows[both, a],
        support=np.mean(votes, axis=0) if votes else np.nan,
        records=decoding.records_through(fit, states[both]),
    )
    return table.iloc[np.lexsort((-table.records, -table.support, table.records < 1))].reset_index(drop=True)


def _rates_of(dynamics: Dynamics, losses: bool) -> Array:
    """(4, L), in the order of `_RATES`. A constraint that forbids a gain in the empty state makes its rate 0."""
    empty = np.zeros((1, dynamics.n_traits), np.bool_)
    by_chain = [
        [np.exp(chain.log_rates(empty)[0]), observation.loss_rates, *observation.error_rates]
        for chain, observation in decoding.timed_chains(dynamics)
    ]
    means = np.average(by_chain, 0, decoding.timed_weights(dynamics))
    return np.asarray(means[[1, 0, 3, 2] if losses else [0, 1, 2, 3]])


def rates(fit: Fit) -> pd.DataFrame:
    """Each trait's rates and error rates with 95% intervals, and its expected numbers of gains and losses.

    A gain is from 0 to 1 in the data's own coding. The change that the fit orders has its rate in the starting state.
    """
    values, (gains, losses) = _rates_of(fit.dynamics, fit.records.losses), decoding.gains_and_losses(fit)
    ends = np.full((2, *values.shape), np.nan)
    if len(fit.replicates) > 1:
        ends = interval(np.array([_rates_of(replicate, fit.records.losses) for replicate in fit.replicates]))
    columns: dict[str, Array] = {}
    for name, value, lower, upper in zip(_RATES, values, *ends, strict=True):
        columns |= {f"{name}_rate": value, f"{name}_lower": lower, f"{name}_upper": upper}
    return _table(trait=fit.traits, **columns, expected_gains=gains, expected_losses=losses)


def _node_columns(tree: Tree) -> dict[str, Array | None]:
    first, last = outermost_tips(tree)
    return {"parent": tree.parents + 1, "first_tip": tree.tip_names[first], "last_tip": tree.tip_names[last]}


def ancestors(fit: Fit) -> pd.DataFrame:
    """The probability that each node of the tree, or each visit, truly has each trait. The root's parent is 0."""
    records, changed = fit.records, decoding.ancestry(fit).present
    visits = {"record": records.owners + 1, "label": records.labels, "time": records.times}
    about, (node, trait) = _node_columns(records.tree) if isinstance(records, Phylogeny) else visits, _cells(changed)
    table = _table(node=node + 1, **{name: _at(values, node) for name, values in about.items()})
    return table.assign(trait=_names(fit, trait), probability=(1 - changed if records.losses else changed).ravel())


def trace(fit: Fit) -> pd.DataFrame:
    """The fit's progress, by iteration and seconds."""
    return pd.DataFrame(fit.trace)
