"""The warnings of a fit, which are given again whenever it is used on new records."""

import logging
from collections.abc import Iterator

from hyperbench.results.diagnostics import LARGE_SPREAD
from hyperbench.results.fit import Fit
from hyperbench.wording import counted, describe_remedy

log = logging.getLogger(__name__)


def _cautions(fit: Fit) -> Iterator[str]:
    summary, diagnostics = fit.summary, fit.diagnostics
    if not summary["converged"]:
        yield f"The fit did not converge ({summary['stop_reason']}), so these probabilities may be wrong."
    if diagnostics.remedy:
        yield describe_remedy(diagnostics.remedy)
    if diagnostics.unconverged_resamples:
        yield f"Of the refits behind the fit's intervals, {diagnostics.unconverged_resamples:,} did not converge."
    if (diagnostics.max_start_spread or 0) > LARGE_SPREAD:
        yield f"This is one of several equally good fits, which differ by up to {diagnostics.max_start_spread:.2f}."
    if diagnostics.impossible_records:
        yield f"The fit gives a probability of zero to {counted(diagnostics.impossible_records, 'record')} of its own."
    if summary.get("caveat"):
        yield f"A note on the method {summary['method']}: {summary['caveat']}"


def repeat_warnings(fit: Fit) -> None:
    for caution in _cautions(fit):
        log.warning("%s", caution)
