"""What a method and a dataset are, and what a method may declare about a fit.

A plugin's fields are its settings. Reports read the types here, and never a method's own `details`.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from hyperbench.arrays import Array, derive_seed
from hyperbench.data import clusters
from hyperbench.data.noise import Noise
from hyperbench.data.orders import CloneTrees
from hyperbench.data.records import UNKNOWN, Kind, PartialOrders, Records, any_kind, numbered_traits
from hyperbench.data.resampling import thinned
from hyperbench.errors import Refusal
from hyperbench.models.dynamics import Dynamics
from hyperbench.plugins.settings import Settings
from hyperbench.wording import counted

NO_COVARIATES = "it cannot use covariates. Leave out --covariate, or use the default method"


@dataclass(frozen=True)
class Mixing:
    """How well a sampler's independent runs agree on their worst ordering probability. None is not known.

    `other_rules` names looser stopping rules, such as a paper's, and says whether the run met each.
    """

    disagreement: float | None = None
    r_hat: float | None = None
    ess: float | None = None
    ess_per_second: float | None = None
    other_rules: dict[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Certificate:
    """A proof that no model of the method's family has a log-likelihood more than `optimality_gap` higher."""

    optimality_gap: float


@dataclass(frozen=True)
class TreeModel:
    """One of the models of a tree that were weighed: whether its clock is relaxed, and whether it has losses.

    held_out: the log probability of each tip given the others, summed. None if the fit was given up as hopeless,
        or was alone and not scored.
    min_traits: if not 0, the tips were taken as chosen for having at least so many of the traits that vary.
    """

    relaxed: bool
    reversible: bool
    weight: float
    held_out: float | None
    min_traits: int = 0


class Plugin(Settings):
    """The first line of a plugin's docstring is its description in `hyperbench list`."""

    citation: ClassVar[str] = ""
    # Settings that name a file. In an experiment they are relative to the YAML file.
    path_settings: ClassVar[tuple[str, ...]] = ()

    def unavailable(self) -> str | None:
        """Why it cannot be used on this machine now, and what to do about it."""
        return None


@dataclass(frozen=True)
class Context:
    """All that a method gets beside the records. Its results must not depend on `threads`.

    `intervals` is false where only the model is wanted, as in a fold or a resample, so `draws` can be left out.
    """

    seed: int = 0
    threads: int = 1
    intervals: bool = True


@dataclass(frozen=True, eq=False)
class Draws:
    """Equally likely models from a posterior, or from an approximation to one, which give every interval.

    source: what to call them in reports, such as "normal approximation".
    influences: (draws, L, L), the L² matrix of each, if they have one.
    """

    models: Sequence[Dynamics]
    source: str
    influences: Array | None = None


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a method returns. Only `dynamics` is required; the defaults describe a closed form."""

    # The fitted model. Its chains carry their observation, by which unseen records are scored.
    dynamics: Dynamics
    converged: bool = True
    stop_reason: str = "closed form"
    iterations: int = 0
    # Computed from the dynamics if left out.
    log_likelihood: float | None = None
    # Columns of equal length: iteration, seconds, log_likelihood, and any others.
    trace: dict[str, Array] = field(default_factory=dict)
    # JSON values for summary.json and runs.csv. They are only shown: nothing is concluded from them.
    details: dict[str, Any] = field(default_factory=dict)
    # Settings that were tuned on the data. Bootstrap resamples are fitted with them.
    chosen: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    draws: Draws | None = None
    # (draws, trait, step): the ordering matrices of a posterior, whose draws are the components of the dynamics.
    orderings: Array | None = None
    # (trait, step): how far equally good fits differ, and how many there were.
    start_spread: Array | None = None
    equally_good_starts: int | None = None
    # [i, j]: how trait i changes the log rate of trait j; base rates on the diagonal.
    influence: Array | None = None
    # The method's own graph, as (parent or -1 for the root, child, weight).
    graph: tuple[tuple[int, int, float], ...] = ()
    tree_models: tuple[TreeModel, ...] = ()
    mixing: Mixing | None = None
    certificate: Certificate | None = None
    seconds_per_iteration: float | None = None
    # What a reader must know to read the trace.
    trace_note: str = ""


class Method(Plugin):
    bootstrap: int = Field(0, ge=0, le=100_000, description="resamples of whole records, for uncertainty")

    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots", "pairs", "series")
    takes_unknown: ClassVar[bool] = False
    # Whether it counts each record by `record_weights(records)`, as a `Likelihood` does. If not, it is given only as
    # many relatives as they are worth.
    takes_weights: ClassVar[bool] = False
    takes_covariates: ClassVar[bool] = False
    # Whether it learns nothing from the data, so that a method which does not beat it has found nothing.
    baseline: ClassVar[bool] = False
    # Whether it is a yardstick for observed orders. It is shown the training individuals' orders in every setting, and
    # `compare` runs it only on records that show an order.
    control: ClassVar[bool] = False
    # The setting that bounds a fit's seconds, if it would otherwise run long. `compare` sets it.
    time_budget: ClassVar[str | None] = None

    @abstractmethod
    def fit(self, records: Records, context: Context) -> Estimate:
        """Raise `Refusal` (or `TooLarge`, with an estimate) for data that turns out not to suit."""

    @property
    def noise(self) -> Noise:
        """The recording errors that the method allows for."""
        return Noise()

    @property
    def runs_program(self) -> bool:
        """Whether these settings name a program to run. An experiment then needs --allow-code."""
        return False

    def usable(self, records: Records) -> Records:
        """What it is fitted to: the records, or their final states if it takes snapshots and not the order they show.

        `skip` and `for_records` are given these, `fit` their `weighed` form, and `caveat` the records themselves.
        """
        return records.without_order() if records.kind not in self.kinds and "snapshots" in self.kinds else records

    def thins_relatives(self) -> bool:
        """Whether it is given a sample of each cluster, since it cannot weigh records."""
        return not self.takes_weights and not self.baseline

    def weighed(self, records: Records, context: Context) -> Records:
        """What `fit` is given of the usable records, so that relatives count as such. Others stay as they are."""
        if records.clusters is None:
            return records
        n, fewest = clusters.n_clusters(records), clusters.CONSTANTS.fewest_resampled
        if self.bootstrap and context.intervals and n < fewest:
            raise Refusal(
                f"a bootstrap of {counted(n, 'cluster')} would give intervals that are far too narrow: it needs "
                f"{fewest}. Use finer clusters, or the default method without `bootstrap`"
            )
        return (
            thinned(records, derive_seed(context.seed, "thinning"))
            if self.thins_relatives()
            else clusters.merged(records)
        )

    def for_records(self, records: Records) -> "Method":
        """The method that does the work on these records and on their folds, if it is another or has other settings."""
        return self

    def skip(self, records: Records) -> str | None:
        """Why the method cannot take these records."""
        if records.kind not in self.kinds:
            return f"it takes {' or '.join(self.kinds)}, and these are {records.kind}"
        if records.n_unknown and not self.takes_unknown:
            return "it cannot take unknown values"
        if records.covariates is not None and not self.takes_covariates:
            return NO_COVARIATES
        if not self.noise and (reversal := records.first_reversal()):
            return f"{reversal} in it, unless it allows for errors"
        return self.unavailable()

    def takes_any_width(self, records: Records) -> bool:
        """Whether its cost on such records is polynomial in the traits. It is then suggested when others refuse."""
        return False

    def best_possible(self, records: Records, estimate: Estimate) -> float:
        """A bound on the log-likelihood that may be tighter than the estimate's certificate. It is off the clock."""
        return np.inf

    def caveat(self, records: Records) -> str | None:
        """What a reader must know before comparing this method's result on these records with others."""
        sentences, usable = [], self.usable(records)
        if usable is not records:
            sentences.append("It used only each individual's final state, and not the order that the records show.")
        if self.thins_relatives() and clusters.merged(usable).weights is not None:
            sample = counted(round(clusters.effective_records(usable)), "record")
            sentences.append(
                f"It cannot weigh relatives, so it used a random sample of {sample} from all the clusters."
            )
        return " ".join(sentences) or None

    def remedy(self, records: Records, estimate: Estimate) -> dict[str, Any]:
        """The settings to change so that a fit which did not converge will. By default its limit is raised.

        A limit that was lowered goes back to its default, since chains that are cut short seem to disagree.
        """
        fields = type(self).model_fields
        limit = estimate.stop_reason if estimate.stop_reason in fields else "max_iterations"
        if not (given := getattr(self, limit, None)):
            return {}
        if given < (fields[limit].default or 0):
            return {limit: fields[limit].default}
        return {limit: 10 * given} if limit == estimate.stop_reason else {}

    def fingerprint(self) -> str:
        """A hash of whatever decides the result besides the settings and the plugin's Python source."""
        return ""

    def refit(
        self,
        records: Records,
        estimate: Estimate,
        resamples: Iterable[Array],
        context: Context,
        collect: Callable[[int, Estimate], None],
    ) -> None:
        """Fit each resample and pass it to `collect` with its number. Override it to share work."""
        method = self.model_copy(update=estimate.chosen)
        for number, chosen in enumerate(resamples):
            resample_context = Context(derive_seed(context.seed, number), context.threads, intervals=False)
            collect(number, method.fit(records.take(chosen), resample_context))

    def for_warm_up(self) -> Self | None:
        """Settings that reach the same compiled code in no time on tiny data, or None if there is none."""
        return self.model_copy(update={"bootstrap": min(self.bootstrap, 2)})


def tiny_records(kind: Kind, unknown: bool = False) -> Records:
    """A few records of three traits, for warming up and for checks."""
    states = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [1, 0, 0], [1, 0, 1]] * 2)
    ancestors = np.where(np.arange(12)[:, None] % 2, np.roll(states, 1, axis=0), 0)
    if unknown:
        states[1, 2] = UNKNOWN
    if kind == "partial orders":  # each individual has a clone for each of its traits, and they form a chain
        owners, traits = np.nonzero(states == 1)
        parents = np.where(np.diff(owners, prepend=-1), -1, np.arange(len(owners)) - 1)
        clones = CloneTrees(parents, np.eye(3, dtype=np.bool_)[traits], owners, np.zeros_like(owners))
        return PartialOrders(numbered_traits(3), states, clones.orders(), clones)
    return any_kind(
        numbered_traits(3),
        states,
        ancestors if kind == "pairs" else None,
        np.arange(12) // 2 if kind == "series" else None,
    )


class Data(NamedTuple):
    """Records, and the dynamics that made them if they are known. Methods get the records alone."""

    records: Records
    truth: Dynamics | None = None


class Dataset(Plugin):
    # Settings that measure size. A sweep over one is plotted as a curve, and is cut short by a time-out.
    size_settings: ClassVar[tuple[str, ...]] = ("n_traits", "n_records", "copies")
    # The group of individuals that the records come from. Datasets that share one count once in a ranking. By default
    # each dataset is a study of its own.
    study: ClassVar[str] = ""

    @property
    def role(self) -> Literal["design", "test"] | None:
        """For real data: whether the built-in methods were designed with it in view, or it was kept for testing."""
        return None

    @property
    def overlap(self) -> str:
        """For a test set: the design set with which it probably shares individuals, if there is one."""
        return ""

    @abstractmethod
    def load(self, seed: int) -> Data:
        """Raise `Unavailable`, with the way to get the data, if it cannot be had."""
