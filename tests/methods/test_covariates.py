import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import enumeration as brute
import hyperbench
from hyperbench import Noise, Rates, Records, Refusal, plot, tables
from hyperbench.data.covariates import Covariates
from hyperbench.likelihood.base import RateFamily
from hyperbench.likelihood.covariates import CovariateLikelihood
from hyperbench.models.covariates import Design
from hyperbench.observation.base import Scoring
from hyperbench.observation.clock import OnClock
from hyperbench.plugins import registry
from with_covariates import covariates_of, on_clock, onsets, random_theta, records_of, study, supports_any

L = 3
STATES = np.array(list(itertools.product([0, 1], repeat=L)))


def enumerated(theta, shift, pace, step_weights, records, record, noise):
    """One record's likelihood, summed over every order. Without step weights it is on a clock."""
    chain = Rates(theta + np.diag(shift))
    if step_weights is None:
        return sum(brute.true_histories(chain.observed(OnClock(noise)), records, record).values())
    onward = [expit(np.log(step_weights[k + 1 :].sum() / step_weights[k]) + pace) for k in range(L)] + [0]
    return sum(
        joint * np.prod(onward[len(states[0]) : len(states[steps[-1]])]) * (1 - onward[len(states[steps[-1]])])
        for _, states, steps, joint in brute.explanations(brute.row_of(chain), records, record, noise)
    )


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize(
    ("kind", "sampling"),
    [(kind, "step") for kind in brute.ALL_KINDS] + [("snapshots", "clock"), ("partial orders", "clock")],
)
def test_the_likelihood_and_its_gradient_equal_enumeration(kind, sampling, hidden):
    rng, n, copies = np.random.default_rng(3), 4, 500
    paths = np.array([rng.permutation(L) for _ in range(n)])
    records = brute.sample_records(paths, "snapshots" if kind == "partial orders" else kind, rng)
    if hidden:
        records.states[rng.random(records.states.shape) < 0.25] = -1
    records = brute.with_orders(records, paths, rng) if kind == "partial orders" else records
    z = np.c_[[-1, 1, -1, 1], np.array([-3, -1, 1, 3]) / 5**0.5]  # already standardised
    records = replace(records, covariates=Covariates(("a", "b"), ((), ()), z[records.owners]))
    design, many = Design.of(records, records.covariates, np.ones(n)), records.take(np.tile(np.arange(n), copies))
    likelihood = CovariateLikelihood(many, design, RateFamily(sampling, Noise(estimate=hidden)), rng)
    x = rng.normal(0, 0.6, likelihood.size)

    def exact(x):
        slopes, noise = x[L * L : L * L + 2 * L].reshape(2, L), Noise(*expit(x[-2:]) / 2 * hidden)
        weights = softmax(x[likelihood.steps]) if sampling == "step" else None
        theta, shifts = x[: L * L].reshape(L, L), z @ slopes
        paces = shifts @ likelihood.shares
        return np.array([enumerated(theta, shifts[r], paces[r], weights, records, r, noise) for r in range(n)])

    estimates = np.exp(likelihood.annealed(x, 8))[:, likelihood.terms].reshape(-1, n).mean(axis=0)
    assert estimates == pytest.approx(exact(x), rel=0.04)
    gradients = [likelihood.given_paths(x, likelihood.weights(), True, True).gradient for _ in range(30)]
    mean = (np.mean(gradients[10:], axis=0) - likelihood.observation_prior(x)[1]) / copies
    differences = [np.log(exact(x + 1e-6 * move) / exact(x)).sum() / 1e-6 for move in np.eye(len(x))]
    assert mean == pytest.approx(differences, abs=0.04)
    if kind in ("snapshots", "partial orders") and hidden:  # the exact sum, by which records are scored
        chains = map(likelihood.with_covariates(x).at, z)
        summed = [chain.observation.summed(chain, Scoring(records))[0, r] for r, chain in enumerate(chains)]
        assert summed == pytest.approx(np.log(exact(x)), abs=1e-9)


@pytest.fixture(scope="module")
def frame():
    """Age doubles every rate in 10 years. Site b multiplies the rate of t0 by 7. The number `noise` does nothing."""
    rng, n = np.random.default_rng(0), 600
    age, site = rng.normal(60, 10, n).round(1), rng.choice(["a", "b", "c"], n, p=[0.5, 0.35, 0.15])
    shifts = np.log(2) * (age[:, None] - 60) / 10 + np.outer(site == "b", [np.log(7), 0, 0])
    table = pd.DataFrame(on_clock(onsets(np.diag([-1.0, 0, -0.5]), shifts, rng), rng) * 1, columns=["t0", "t1", "t2"])
    return table.assign(age=np.where(np.arange(n) % 20, age, np.nan), site=site, noise=rng.normal(size=n))


def fitted(frame, **settings):
    return hyperbench.fit(frame, covariate=["age", "site", "noise"], **{"draws": 20, "jobs": 1} | settings)


@pytest.fixture(scope="module")
def fit(frame):
    return fitted(frame)


def test_a_common_factor_is_told_from_a_change_of_order(fit):
    table = tables.covariates(fit)
    assert table.columns[:6].tolist() == ["covariate", "trait", "log_rate_ratio", "lower", "upper", "supported"]
    age, b = table[table.covariate == "age"], table[table.level == "b"]
    assert age.log_rate_ratio.tolist() == pytest.approx([np.log(2) / 10] * 3, abs=0.025)
    assert age.pace_supported.all() and not age.relative_supported.any()
    assert b.lower.iloc[0] < np.log(7) < b.upper.iloc[0] and b.supported.tolist() == [True, False, False]
    assert set(b.reference) == {"a"} and not supports_any(table[(table.level == "c") | (table.covariate == "noise")])
    text = " ".join(fit.findings)
    assert "age, per 10 units: it speeds up the traits as a whole" in text
    assert "b against a: it changes the order. Relative to the other traits, it brings forward t0" in text
    assert "is supported for site, c against a; noise" in text and "age in 30 records" in text
    assert fit.summary["converged"] and fit.records.n_records == 600


def test_units_names_and_the_order_of_rows_decide_nothing(fit, frame):
    other = frame.assign(age=frame.age * 365 + 1e5, site=frame.site.map({"a": "z", "b": "y", "c": "x"}))
    first, second = tables.covariates(fit), tables.covariates(fitted(other.iloc[::-1], jobs=2))
    columns, days = ["log_rate_ratio", "lower", "upper"], np.where(first.covariate == "age", 365, 1)[:, None]
    assert second[columns].to_numpy() * days == pytest.approx(first[columns].to_numpy(), abs=1e-6)


def test_levels_that_are_equally_common_are_not_chosen_by_name():
    states = STATES[[1, 2, 3, 7]]
    for first, second in ("ab", "ba"):
        records = records_of(states, site=[first, second, second, first])
        reference = Design.of(records, records.covariates, np.ones(4)).levels[0][0]
        renamed = records_of(states, site=[second, first, first, second])
        assert Design.of(renamed, renamed.covariates, np.ones(4)).levels[0][0] != reference


def test_a_level_that_a_fold_lacks_can_be_scored():
    records = records_of(STATES, site=list("aaaabbbc"))
    training, held_out, _ = records.split(np.arange(8) == 7)
    assert Design.of(training, training.covariates, np.ones(7)).matrix(held_out.covariates)[0, 1] == 2


def test_the_orders_are_those_of_the_records_as_a_whole(fit, frame):
    plain = hyperbench.fit(frame.iloc[:, :L], draws=20, jobs=1)
    for table in tables.ordering, tables.orders:
        pd.testing.assert_frame_equal(table(fit), table(plain))
    influences = tables.influence(fit).query("source != target")  # no trait truly speeds up another
    assert not influences.supported.any() and not np.allclose(fit.matrices["influence"], plain.matrices["influence"])
    with pytest.raises(Refusal, match="no covariates"):
        tables.covariates(plain)


def test_predictions_use_each_rows_covariates(fit):
    new = pd.DataFrame({"t0": [0, 0, np.nan, np.nan], "t1": 0, "t2": 0, "site": list("abaa"), "age": [60, 60, 40, 80]})
    found = hyperbench.predict(fit, new.assign(noise=np.nan))
    rates = np.exp([[-1, 0, -0.5], [np.log(7) - 1, 0, -0.5]])
    expected = rates / rates.sum(axis=1, keepdims=True)
    assert found.iloc[:2][["t0", "t1", "t2"]].to_numpy() == pytest.approx(expected, abs=0.07)
    assert found.t0_upper[0] < found.t0_lower[1] and found.t0_now[2] < found.t0_now[3]
    alone = hyperbench.predict(fit, new.assign(noise=np.nan).iloc[[1]])
    assert alone.t0.tolist() == pytest.approx([found.t0[1]])


def test_scores_use_each_rows_covariates(fit):
    new = pd.DataFrame(np.tile(STATES, (2, 1)), columns=fit.traits).assign(
        age=70, site=list("a" * 8 + "b" * 8), noise=0
    )
    chances = np.exp(hyperbench.score(fit, new).log_likelihood.to_numpy()).reshape(2, 8)
    for by_state in chances:
        assert np.bincount(STATES.sum(axis=1), by_state) == pytest.approx(np.ones(4))
    assert chances[1, 4] > 2 * chances[0, 4]  # t0 alone


@pytest.mark.parametrize("use", [hyperbench.predict, hyperbench.score])
def test_new_rows_need_the_fits_covariates(use, fit, frame):
    new = frame.head(3)
    for data, message in [
        (new.drop(columns="age"), "age"),
        (new.assign(site="d"), "level 'd', which the fit never saw"),
        (new.assign(age="old"), "age is a number in the fit"),
        (Records(fit.traits, STATES), "has the covariate age, and these records do not"),
    ]:
        with pytest.raises(Refusal, match=message):
            use(fit, data)


def test_a_written_fit_opens_again(fit, frame, cli, tmp_path):
    hyperbench.write_fit(fit, tmp_path / "out", report=False)
    again = hyperbench.load(tmp_path / "out")
    pd.testing.assert_frame_equal(tables.covariates(again), tables.covariates(fit))
    assert pd.read_csv(tmp_path / "out/covariates.csv").log_rate_ratio.size == 4 * L
    frame.head(4).to_csv(tmp_path / "new.csv", index=False)
    assert cli("predict", tmp_path / "out", "--table", tmp_path / "new.csv", "--out", tmp_path / "p.csv").status == 0
    assert pd.read_csv(tmp_path / "p.csv").t0.tolist() == pytest.approx(hyperbench.predict(fit, frame.head(4)).t0)
    assert "`independent`" in cli("score", tmp_path / "out", tmp_path / "new.csv").out
    assert "all the fit's records together" in cli("predict", tmp_path / "out", "start").err


def test_the_forest_plot_has_a_block_for_each_term(fit):
    labels = [label.get_text() for label in plot.covariates(fit, traits=["t2", "t0"]).get_yticklabels()]
    assert labels[:6] == ["age, per 10 units", "t2", "t0", "site, b against a", "t2", "t0"] and len(labels) == 12


def test_intervals_cover_and_nothing_is_made_up():
    """A small version of the benchmark. In the second study, relatives share their covariates."""
    records, truth = study(0, 400, 4, "mixed", by_step=True)
    table = tables.covariates(hyperbench.fit(records, draws=0, jobs=1))
    assert ((table.lower <= truth) & (truth <= table.upper)).sum() >= 7
    records = study(0, 400, 3, "none", n_clusters=12)[0]
    related, independent = (
        tables.covariates(hyperbench.fit(some, draws=0, jobs=1)) for some in (records, replace(records, clusters=None))
    )
    assert not supports_any(related)
    assert (related.upper - related.lower).mean() > 1.5 * (independent.upper - independent.lower).mean()


def test_wide_series_with_unknown_values_show_an_effect():
    rng, n, width = np.random.default_rng(0), 120, 24
    dose = rng.normal(size=n)
    times = onsets(random_theta(width, rng, -2), np.outer(dose, 2.0 * (np.arange(width) == 5)), rng)
    states = np.where(rng.random((2 * n, width)) < 0.03, -1, (times[:, None] < [[0.5], [1.5]]).reshape(-1, width))
    owners = np.arange(2 * n) // 2
    records = Records(tuple(map(str, range(width))), states, None, owners, covariates=covariates_of(dose=dose[owners]))
    table = tables.covariates(hyperbench.fit(records, draws=0, penalty=4, likelihood="sampled", jobs=1))
    assert table.trait[table.relative_supported].tolist() == ["5"] and table.lower[5] < 2 < table.upper[5]


def test_what_cannot_be_fitted_is_refused_with_the_reason():
    snapshots = records_of(STATES, age=np.arange(8.0))
    series = Records(snapshots.traits, STATES, None, np.arange(8) // 4, covariates=covariates_of(age=np.arange(8) // 4))
    for records, message in [
        (series, "no loss rates.*estimate_errors=true"),
        (records_of(STATES, age=np.ones(8)), "age has the same value"),
        (records_of(STATES, age=np.full(8, np.nan)), "age has no known value"),
    ]:
        with pytest.raises(Refusal, match=message):
            hyperbench.fit(records)
    gaining = replace(series, states=np.maximum.accumulate(STATES))
    for name in set(registry.methods.installed()) - {"auto", "program"}:
        method = registry.methods.create(name, {})
        assert all(method.skip(method.usable(records)) for records in (snapshots, gaining)), name
