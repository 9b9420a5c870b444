"""A fit's covariates: their effects in their own units, with intervals, and which of them are supported."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.data.scope import scope_of
from hyperbench.errors import Refusal
from hyperbench.models.covariates import MISSING, NUMBER, effects_of
from hyperbench.results.fit import Fit
from hyperbench.results.intervals import ENDS

if TYPE_CHECKING:
    import pandas as pd

# The chance that a fit with no true effect supports any. All that it could support share this (Bonferroni).
FALSE_ALARMS = 0.05


class Estimates(NamedTuple):
    """Logs of rate ratios, with their 95% intervals. Each is (L,), or (1,) for a pace.

    supported: whether the interval still excludes 0 when it is widened to allow for the number of effects.
    """

    values: Array
    lower: Array
    upper: Array
    supported: Array


class Term(NamedTuple):
    """A number, or a level of a category against its reference. The estimates are those of `Contrasts`.

    level, reference: None for a number.
    step: the units of a number for which a report gives its effect, near one standard deviation. It is 1 for a level.
    """

    covariate: str
    level: str | None
    reference: str | None
    step: float
    ratios: Estimates
    relative: Estimates
    pace: Estimates

    @property
    def title(self) -> str:
        if self.level is None:
            return f"{self.covariate}, per {'unit' if self.step == 1 else f'{self.step:g} units'}"
        return f"{self.covariate}, {self.level} against {self.reference}"

    @property
    def is_supported(self) -> bool:
        return any(estimates.supported.any() for estimates in (self.ratios, self.relative, self.pace))

    @property
    def clarity(self) -> Array:
        """(L,): how far each trait's effect is from none, or from the pace, in widths of its interval."""
        parts = self.ratios, self.relative
        return np.asarray(np.max([np.abs(part.values) / (part.upper - part.lower + 1e-300) for part in parts], axis=0))

    def for_step(self, estimates: Estimates) -> Array:
        """(3, …): some of its estimates as rate ratios for one `step`, with the ends of their intervals."""
        return np.asarray(np.exp(self.step * np.array(estimates[:3])))


def _step(values: Array, scale: float) -> float:
    """The distance between a number's only two values, or else the round number that is nearest its scale."""
    if len(distinct := np.unique(values[~np.isnan(values)])) == 2:
        return float(distinct[1] - distinct[0])
    steps = 10.0 ** np.floor(np.log10(scale)) * np.array([1, 2, 5, 10])
    return float(steps[np.abs(np.log(steps / scale)).argmin()])


def terms_of(fit: Fit) -> list[Term]:
    """There are none in a fit without covariates. A trait that does not vary in the records has no supported effect."""
    if (effects := effects_of(fit.dynamics)) is None or (given := fit.records.covariates) is None:
        return []
    design, varies, terms = effects.design, scope_of(fit.used_records).orderable, []
    reported = np.flatnonzero(design.columns[:, 1] != MISSING)
    n_tests = len(reported) * (2 * varies.sum() + 1)
    ends, critical = scipy.special.ndtri(ENDS), -scipy.special.ndtri(FALSE_ALARMS / 2 / n_tests)
    for column in reported:
        (k, level), scale, estimates = design.columns[column], float(design.scales[column]), []
        for means, sds, tested in zip(effects.means, effects.sds, (varies, varies, varies.any()), strict=True):
            mean, sd = means[column] / scale, sds[column] / scale
            supported = (np.abs(mean) > critical * sd) & tested
            estimates.append(Estimates(mean, mean + ends[0] * sd, mean + ends[1] * sd, supported))
        if level == NUMBER:
            terms.append(Term(design.names[k], None, None, _step(given.values[:, k], scale), *estimates))
        else:
            terms.append(Term(design.names[k], design.levels[k][level], design.levels[k][0], 1, *estimates))
    return terms


def covariates(fit: Fit) -> "pd.DataFrame":
    """How each covariate changes the log rate of each trait, with a 95% interval.

    A number's effect is for each of its own units, and a `level`'s is against the `reference`. `supported` allows for
    the number of effects. The log rate ratio is the sum of `pace`, which all traits share, and `relative`, which alone
    changes the order.
    """
    import pandas as pd  # a fit does without it

    if not (terms := terms_of(fit)):
        raise Refusal("This fit has no covariates. Give --covariate COLUMN when fitting.")
    parts = []
    for term in terms:
        columns: dict[str, object] = {"covariate": term.covariate, "trait": fit.traits}
        columns |= dict(zip(("log_rate_ratio", "lower", "upper", "supported"), term.ratios, strict=True))
        columns |= {"level": term.level, "reference": term.reference}
        for name, estimates in ("relative", term.relative), ("pace", term.pace):
            names = (name, f"{name}_lower", f"{name}_upper", f"{name}_supported")
            columns |= {key: np.resize(values, len(fit.traits)) for key, values in zip(names, estimates, strict=True)}
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)
