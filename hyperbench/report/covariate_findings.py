"""The findings of a fit with covariates."""

from collections.abc import Iterator, Sequence

import numpy as np

from hyperbench.results.covariates import Estimates, Term, terms_of
from hyperbench.results.fit import Fit
from hyperbench.wording import counted, first_few, trait_list

_MOST_TERMS, _MOST_RATIOS = 8, 5  # in the findings, and in each of them


def covariate_findings(fit: Fit) -> Iterator[str]:
    """What each covariate does, the clearest first, and then how to read that and the rest of the report."""
    if not (terms := terms_of(fit)):
        return
    shown = sorted((term for term in terms if term.is_supported), key=lambda term: -term.clarity.max())
    for term in shown[:_MOST_TERMS]:
        yield " ".join(_effect(term, fit.traits))
    if len(shown) > _MOST_TERMS:
        yield f"covariates.csv has the effects of {first_few([term.title for term in shown[_MOST_TERMS:]], 8, '; ')}."
    if idle := [term.title for term in terms if not term.is_supported]:
        yield f"No effect on the rates or on the order is supported for {first_few(idle, 8, '; ')}."
    yield " ".join(_how_to_read(fit, terms))


def _ratio(term: Term, estimates: Estimates, j: int) -> str:
    value, lower, upper = (
        f"{ratio:.2f}" if ratio > 0.1 else f"{ratio:.2g}" for ratio in term.for_step(estimates)[:, j]
    )
    return f"{value} ({lower} to {upper})"


def _effect(term: Term, traits: Sequence[str]) -> Iterator[str]:
    relative, ratios, pace = term.relative, term.ratios, _ratio(term, term.pace, 0)
    speeds = "speeds up" if term.pace.values[0] > 0 else "slows down"
    opening = f"Covariate {term.title}:"
    if relative.supported.any():
        moves = [
            f"{direction} {trait_list(traits, moved[np.argsort(-np.abs(relative.values[moved]), kind='stable')])}"
            for direction, sign in (("brings forward", 1), ("puts back", -1))
            if len(moved := np.flatnonzero(relative.supported & (sign * relative.values > 0)))
        ]
        yield f"{opening} it changes the order. Relative to the other traits, it {', and '.join(moves)}."
        if term.pace.supported[0]:
            yield f"It also {speeds} the traits as a whole, with a rate ratio of {pace}."
    elif term.pace.supported[0]:
        yield f"{opening} it {speeds} the traits as a whole, with a rate ratio of {pace}."
        yield "The data do not show that it changes their order."
        return
    else:
        yield f"{opening} it changes some rates, but the data cannot tell whether that changes the order."
    if len(clear := np.flatnonzero(ratios.supported)):
        clear = clear[np.argsort(-np.abs(ratios.values[clear]), kind="stable")]
        listed = [f"{traits[j]} {_ratio(term, ratios, j)}" for j in clear.tolist()]
        yield f"Supported rate ratios: {first_few(listed, _MOST_RATIOS)}."


def _how_to_read(fit: Fit, terms: Sequence[Term]) -> Iterator[str]:
    records = fit.used_records
    yield (
        "The covariates' effects are associations, adjusted for each other and for the traits already there. Their "
        "intervals are 95%, and a supported effect also allows for how many were tested."
    )
    if any(term.pace.supported[0] for term in terms):
        longer = "a longer follow-up" if records.kind == "series" else "more time before the sample was taken"
        yield f"The pace of the traits as a whole is read from how many there are, so {longer} looks the same."
    yield "The orders in this report are those of all the records together, whatever their covariates."
    if records.covariates is not None:
        counts = np.isnan(records.covariates.values[records.last_rows]).sum(axis=0).tolist()
        names = records.covariates.names
        if missing := [f"{name} in {counted(n, 'record')}" for name, n in zip(names, counts, strict=True) if n]:
            yield f"Records with a missing value are kept, with rates of their own: {first_few(missing, 8)}."
