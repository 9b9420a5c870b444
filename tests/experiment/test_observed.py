"""The benchmark against observed orders, on records whose right scores can be worked out by hand."""

import numpy as np
import pytest
from scipy.stats import binomtest

import hyperbench
from hyperbench import Draws, Estimate, Flow, Method, PartialOrders, Rates, Series
from hyperbench.experiment.observed import confirmed_orders, observed_orders
from hyperbench.experiment.results import Results
from hyperbench.experiment.store import Store
from hyperbench.report.observed import mean_table
from hyperbench.results.orders import CONSTANTS
from support import bits

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("hyperbench.report.page.Page.figure", lambda *_: None)


def observed(records, methods, folder, **options):
    hyperbench.compare(records, folder, methods, **options)
    return observed_orders(Results(Store(folder)))


def row(table, method, setting="final states"):
    (match,) = table[(table.method == method) & (table.setting == setting)].itertuples()
    return match


def test_scores_on_series_equal_those_by_hand(tmp_path):
    """Three of four gain A and then B, and one gains B and then A. Each is left out in turn."""

    class Fixed(Method):
        """The rates of A, B and C are 4, 2 and 1, whatever the data."""

        def fit(self, records, context):
            return Estimate(Rates(np.diag(np.log([4.0, 2.0, 1.0]))))

    records = Series("ABC", bits(["100", "110"] * 3 + ["010", "110"]), np.arange(8) // 2)
    tables = observed(records, [Fixed()], tmp_path, folds=4, jobs=1)
    a_first, b_first = 4 / 7 * 2 / 3, 2 / 7 * 4 / 5
    chances = np.array([a_first] * 3 + [b_first]) / (a_first + b_first)
    # With orders, the three others are counted, and the model is worth so many more.
    filled = (np.array([2, 2, 2, 0]) + CONSTANTS.prior_records * chances) / (3 + CONSTANTS.prior_records)
    for setting, reported in (("final states", chances), ("with orders", filled)):
        fixed = row(tables.scores, "fixed", setting)
        assert (fixed.log_loss, fixed.share_right) == pytest.approx((-np.log(reported).mean(), 0.75))
        assert fixed.model_log_loss == pytest.approx(-np.log(chances).mean())
        assert (fixed.n_individuals, fixed.n_scored, fixed.saw_orders) == (4, 4, setting == "with orders")
        assert fixed.log_loss_lower < fixed.log_loss < fixed.log_loss_upper
        assert fixed.gain == pytest.approx(np.log(2) - fixed.log_loss)
        commonest, counts = (row(tables.scores, name, setting) for name in ("commonest-first", "observed-counts"))
        assert (commonest.log_loss, commonest.share_right) == pytest.approx((np.log(2), 0.5))
        assert counts.log_loss == pytest.approx(-np.log([2.5 / 4] * 3 + [0.5 / 4]).mean()) and counts.saw_orders
    next_event = row(tables.next_events, "fixed")
    assert next_event.log_loss == pytest.approx(-np.log([4 / 7, 2 / 3] * 3 + [2 / 7, 4 / 5]).mean())
    assert (next_event.share_right, next_event.n_scored) == (7 / 8, 8)
    pair = row(tables.pairs, "fixed")
    assert (pair.before, pair.after, pair.n_before, pair.n_after, pair.observed) == ("A", "B", 3, 1, 0.75)
    assert pair.predicted == pytest.approx(chances[0])


def test_a_method_learns_the_order_only_where_it_is_shown(tmp_path):
    """B is the commoner, yet comes second in all who have A too. The folds are shared among workers."""
    states = bits(["110"] * 30 + ["010"] * 40 + ["011"] * 20)
    records = PartialOrders("ABC", states, [[record, 0, 1] for record in range(30)])
    tables = observed(records, ["pairwise", "mhn"], tmp_path, folds=3, jobs=2)
    right = tables.scores.set_index(["method", "setting"]).share_right
    assert right["pairwise"].to_dict() == {"final states": 0, "with orders": 1}
    assert right["commonest-first"].tolist() == [0, 0] and right["observed-counts"].tolist() == [1, 1]
    blind, shown = (row(tables.scores, "mhn", setting) for setting in ("final states", "with orders"))
    assert blind.log_loss == blind.model_log_loss == shown.model_log_loss and not shown.saw_orders
    assert (blind.share_right, shown.share_right) == (0, 1)  # its model is blind, but the counts lead
    assert tables.next_events.empty


def test_a_refit_to_the_final_states_that_did_not_converge_is_counted(tmp_path):
    class NeedsOrders(Method):
        kinds = ("snapshots", PartialOrders.kind)

        def fit(self, records, context):
            return Estimate(Rates(np.zeros((2, 2))), isinstance(records, PartialOrders))

    records = PartialOrders("AB", bits(["11"] * 12), [[record, 0, 1] for record in range(12)])
    tables = observed(records, [NeedsOrders(), "uniform"], tmp_path, folds=2, jobs=1)
    name = tables.scores.method[~tables.scores.converged].item()
    for publish in (False, True):
        hyperbench.rebuild(tmp_path, publish=publish)
        report = (tmp_path / "report.md").read_text()
        assert "| 0 of 1 |" in report and f"distrust them there: {name} (1 of 1 run)" in report
        assert "Every run that finished also converged" not in report


def test_supported_orders_are_confirmed_refuted_or_left_open(tmp_path):
    """From final states the model is believed, whatever was seen. With orders, it is not."""

    class Sure(Method):
        """In those who have just two, B comes before A, and both before C."""

        def fit(self, records, context):
            model = Flow.from_paths([[1, 0, 2], [1, 2, 0], [0, 2, 1]], [0.5, 0.25, 0.25])
            return Estimate(model, draws=Draws([model] * 4, "certainty"))

    orders = [[record, *pair] for record, pair in enumerate([(0, 1)] * 15 + [(1, 2)] * 15 + [(2, 0)] * 5)]
    records = PartialOrders("ABC", bits(["110"] * 15 + ["011"] * 15 + ["101"] * 15), orders)
    tables = observed(records, [Sure()], tmp_path, folds=2, jobs=1)
    blind, shown = (row(tables.supported, "sure", setting) for setting in ("final states", "with orders"))
    assert (blind.n_supported, blind.n_confirmed, blind.n_refuted) == (3, 1, 1)  # 5 to 0 may be chance
    assert (shown.n_confirmed, shown.n_refuted) == (2, 0)
    means = mean_table(Results(Store(tmp_path)), tables, "final states", [0])
    assert means.loc["sure", ["supported", "confirmed", "refuted"]].tolist() == [3, 1, 1]
    assert means.loc["commonest-first", "method"] == "commonest-first (control)"


def test_the_ranking_counts_a_study_once_and_a_failure_keeps_its_row(tmp_path):
    class Fails(Method):
        def fit(self, records, context):
            raise RuntimeError("broken")

    series = {"name": "random-pairwise", "kind": "series", "n_records": 12}
    datasets = [series | {"n_traits": [3, 4]}, series | {"name": "random-dag", "n_traits": 3}]
    experiment = {"folds": 2, "datasets": datasets, "methods": ["uniform", Fails()], "show": [], "metrics": []}
    hyperbench.run(experiment, tmp_path)
    ranking = observed_orders(Results(Store(tmp_path))).rankings[0]
    assert (ranking.unit, ranking.n_datasets) == ("study", 2)
    assert ranking.table.set_index("method").loc["fails", ["mean_rank", "not_finished"]].tolist() == [4, 2]


def test_an_order_is_confirmed_by_a_two_sided_binomial_test():
    counts = np.random.default_rng(0).integers(12, size=(12, 12)) * ~np.eye(12, dtype=bool)
    expected = [
        [a > b and binomtest(a, a + b).pvalue < 0.05 for a, b in zip(*rows, strict=True)]
        for rows in zip(counts.tolist(), counts.T.tolist(), strict=True)
    ]
    assert confirmed_orders(counts).tolist() == expected and np.any(expected)


def test_a_control_reports_its_own_odds_as_the_order_in_carriers():
    records = hyperbench.Snapshots("ABC", bits(["110"] * 2 + ["100"] * 5 + ["001"]))
    order = hyperbench.fit(records, "commonest-first").dynamics.order_in_carriers(records).values
    assert (order[0, 1], order[1, 0]) == pytest.approx((7.5 / 10, 2.5 / 10)) and np.isnan(order[0, 2])
