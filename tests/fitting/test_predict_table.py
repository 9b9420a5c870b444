"""Predictions for tables, and from states with unknown values."""

import io
import itertools
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import dense_trees as dense
import hyperbench
from hyperbench import ByStep, Draws, Estimate, Method, Mixture, OnClock, OnTree, Rates, Records, Refusal, Rules, tables
from hyperbench.fitting.run import fit_method
from hyperbench.prediction import forecast, outlook
from hyperbench.prediction.spread import spread
from support import INPUTS, bits

ROWS = ["10000", "1?0?0", "?????", "11111", "00000", "111?1", "0110?", "1?0?0", "01101"]


def fit_of(dynamics, replicates=(), records=None):
    class Given(Method):
        takes_unknown = True

        def fit(self, records, context):
            return Estimate(dynamics, log_likelihood=0.0, draws=Draws(replicates, "draws") if replicates else None)

    n = dynamics.n_traits
    return fit_method("given", Given(), records or Records([f"t{j}" for j in range(n)], np.eye(n)), 0)


def frame_of(fit, states):
    return pd.DataFrame(np.where(states < 0, np.nan, states), columns=fit.traits)


def thetas(n, n_traits, spread=0.6):
    rng = np.random.default_rng(0)
    return rng.normal(0, spread, (n_traits, n_traits)) + rng.normal(0, spread / 3, (n, n_traits, n_traits))


def by_enumeration(chains, weights, row):
    """Over every ordered way to every completion: the next trait, and the traits that are there."""
    total, found = 0.0, 0.0
    for chain, weight in zip(chains, weights, strict=True):
        theta, own, reach, seen = chain.theta, 0.0, 0.0, 0.0
        clock, allowed = isinstance(chain.observation, OnClock), np.flatnonzero(row != 0)
        for way in (way for k in range(len(allowed) + 1) for way in itertools.permutations(allowed, k)):
            if set(np.flatnonzero(row == 1)) <= set(way):
                state, passing, observed = np.zeros(len(row)), 1.0, 1.0
                for trait in (*way, None):
                    rates = np.exp(theta.diagonal() + state @ theta) * (1 - state)
                    stop = np.exp(state @ chain.observation.effects) if clock else 0
                    if trait is not None:
                        passing *= rates[trait] / rates.sum()
                        observed *= rates[trait] / (rates.sum() + stop)
                        state[trait] = 1
                observed *= stop / (rates.sum() + stop) if clock else chain.observation.step_weights[len(way)]
                own = own + observed * np.array([rates / (rates.sum() or 1), state])
                reach, seen = reach + passing, seen + observed
        total, found = total + weight * reach, found + weight * reach * own / seen
    return found / total


@pytest.fixture(scope="module")
def mixture():
    by_step, on_clock = ByStep(step_weights=np.array([3, 2, 2, 1, 1, 1]) / 10), OnClock(effects=np.linspace(-1, 1, 5))
    chains = [Rates(theta).observed(how) for theta, how in zip(thetas(2, 5), (by_step, on_clock), strict=True)]
    return chains, np.array([by_enumeration(chains, [0.3, 0.7], row) for row in bits(ROWS)])


@pytest.mark.parametrize("way", ["lattice", "compiled sum", "compiled paths", "paths"])
def test_every_way_of_completing_a_row_equals_enumeration(mixture, way, monkeypatch):
    chains, expected = mixture
    if way != "lattice":
        monkeypatch.setattr(outlook, "DENSE", 0)
    if "paths" in way:
        monkeypatch.setattr(outlook, "_most_summed", lambda _: -1)
    if way == "paths":  # rules that forbid nothing keep it from the compiled sums
        chains = [
            Rates(each.theta, Rules.from_needs(np.zeros((5, 5), bool))).observed(each.observation) for each in chains
        ]
    found = outlook.outlook(fit_of(Mixture(chains, [0.3, 0.7])), bits(ROWS).astype(np.int8)).values
    assert found == pytest.approx(expected, abs=0.025 if "paths" in way else 1e-12)


@pytest.mark.parametrize("n_draws", [2, 41, 200])
def test_intervals_are_numpys_quantiles_with_and_without_weights(n_draws):
    rng, ends = np.random.default_rng(0), (0.025, 0.975)
    draws = rng.lognormal(size=(n_draws, 3, 2, 5))
    draws[:, :, 1], weights = draws[:, :, 1].round(), rng.dirichlet(np.full(n_draws, 0.5), 3).T  # with ties
    np.testing.assert_allclose(spread(draws), [draws.std(axis=0, ddof=1), *np.quantile(draws, ends, axis=0)])
    by_cell = np.broadcast_to(weights[:, :, None, None], draws.shape)
    variance = np.average((draws - np.average(draws, 0, by_cell)) ** 2, 0, by_cell) * n_draws / (n_draws - 1)
    quantiles = np.quantile(draws, ends, axis=0, weights=by_cell, method="inverted_cdf")
    np.testing.assert_allclose(spread(draws, weights), [variance**0.5, *quantiles], atol=1e-12)


def test_a_wide_posterior_is_the_mean_of_its_draws_by_reach(monkeypatch):
    monkeypatch.setattr(outlook, "DENSE", 0)
    draws = Rates(thetas(70, 5)).observed(ByStep(step_weights=np.full(6, 1 / 6)))
    fit, rows = fit_of(draws, draws.members), bits(ROWS[:2]).astype(np.int8)
    expected = np.array([by_enumeration(draws.members, np.ones(70), row) for row in rows])
    assert outlook._is_mean_of_replicates(fit) and not outlook._is_mean_of_replicates(fit_of(draws, draws.members[1:]))
    assert outlook.outlook(fit, rows).values == pytest.approx(expected, abs=1e-12)


def test_unknown_cells_get_what_the_fit_gives_its_own():
    fit = hyperbench.fit(INPUTS / "missing.csv", "pairwise", penalty=1)
    table = hyperbench.predict(fit, INPUTS / "missing.csv")
    for cell in tables.unknown_values(fit).itertuples():
        assert table[f"{cell.trait}_now"][cell.record - 1] == pytest.approx(cell.probability)


def assert_rows_equal_single_states(fit, states, **time):
    frame = frame_of(fit, states)
    table = hyperbench.predict(fit, frame, **time)
    kinds = {"": ("next", "interval"), "_now": ("unknown", "unknown_interval")}
    kinds |= {f"_{name}": (name, f"{name}_interval") for name in ("within", "present") if time}
    for i in frame.index:
        alone = hyperbench.predict(fit, frame.loc[i], 1, **time)
        assert table.expected_records[i] == pytest.approx(alone["expected_records"], nan_ok=True)
        assert table.loc[i, list(fit.traits)].sum() == pytest.approx(sum(alone["next"].values()))
        for suffix, (key, interval) in kinds.items():
            for trait, chance in alone.get(key, {}).items():
                columns = [f"{trait}{suffix}{end}" for end in ("", "_lower", "_upper")]
                assert table.loc[i, columns].tolist() == pytest.approx([chance, *alone[interval][trait]], abs=1e-12)
    return table


@pytest.mark.parametrize("is_mixture", [False, True])
def test_a_table_equals_its_rows(is_mixture, monkeypatch):
    monkeypatch.setattr(outlook, "_NUMBERS", 200)
    draws, records = Rates(thetas(40, 5)), Records("ABCDE", bits(["10000", "11111", "01101"]))
    assert_rows_equal_single_states(
        fit_of(draws if is_mixture else draws.members[0], draws.members, records), bits(ROWS)
    )


def test_a_wide_table_equals_its_rows(monkeypatch):
    monkeypatch.setattr("hyperbench.models.paths._NARROW_BEAM", 1)  # a table has no paths
    monkeypatch.setattr("hyperbench.models.paths._WIDE_NUMBERS", 0)
    rng, draws = np.random.default_rng(0), Rates(thetas(2, 66, 0.1))
    states = (rng.random((4, 66)) < [[0.05], [0.05], [0.3], [0.3]]).astype(int)
    states[1::2, :3] = -1
    table = assert_rows_equal_single_states(fit_of(draws, draws.members), states)
    assert table.iloc[:, :66].sum(axis=1).tolist() == pytest.approx([1] * 4)


def test_rates_too_extreme_for_products_still_get_an_answer():
    theta = np.zeros((20, 20))
    theta[0, 1], theta[2, 2] = 900, 5
    found = hyperbench.predict(fit_of(Rates(theta)), "t0,t3?")
    assert found["next"]["t1"] == pytest.approx(1) and 0 < found["unknown"]["t3"] < 0.1


@pytest.mark.parametrize(("n_rare", "lower"), [(45, 3), (1, -3)])
def test_replicates_count_by_how_often_they_get_to_the_row_unless_too_few_would_be_left(n_rare, lower):
    """Some nearly always start with t0 and go on to t1. The others start so once in ten million."""
    usual, rare = (Rates(np.diag(log_rates)) for log_rates in ([-14.0, 0, 3], [9.0, 3, 0]))
    draws = [usual] * (100 - n_rare) + [rare] * n_rare
    found = hyperbench.predict(fit_of(Mixture(draws), draws), "t0")
    assert found["interval"]["t1"] == pytest.approx(1 / (1 + np.exp([-lower, -3])))


@pytest.mark.parametrize("exact", [True, False])
def test_a_table_in_time_equals_its_rows_and_matrix_exponentials(exact, monkeypatch):
    monkeypatch.setattr(forecast, "EXACT_TRAITS", 10 if exact else 0)
    losses, cube = np.array([0.5, 0.2, 1.0]), dense.cube(3)
    draws = [Rates(theta).observed(OnTree(losses, np.zeros((2, 3)))) for theta in thetas(3, 3)]
    fit = replace(fit_of(Rates.uniform(3)), dynamics=draws[0], replicates=tuple(draws))
    table = assert_rows_equal_single_states(fit, bits(["010", "1?0", "111"]), time=0.7)
    ends = expm(0.7 * dense.generator(draws[0].theta, losses)) @ cube
    has = table.t1_now[1]
    expected = np.array([ends[2], has * ends[3] + (1 - has) * ends[1], ends[7]])
    assert table[[f"t{j}_present" for j in range(3)]].to_numpy() == pytest.approx(expected, abs=1e-9 if exact else 0.01)


@pytest.fixture(scope="module")
def race():
    """From the start, A, B and C come next as 1 to 2 to 5."""
    chain = Rates(np.diag(np.log([1, 2, 5])))
    return fit_of(chain, [chain, chain], Records("ABC", bits(["100", "011", "001"])))


@pytest.fixture
def run(race, cli, tmp_path):
    """The table that the command writes for a file with this text."""
    race.save(tmp_path / "fit.npz")

    def run(text, *options):
        (tmp_path / "new.csv").write_text(text)
        outcome = cli("predict", tmp_path, "--table", tmp_path / "new.csv", "--out", tmp_path / "next.csv", *options)
        assert outcome.status == 0, outcome.err
        return pd.read_csv(tmp_path / "next.csv", dtype={"id": str})

    return run


def test_traits_are_matched_by_name_and_every_row_and_identifier_is_kept(run):
    table = run("id,site,C,MDR,B,A\n007,=x,0,1,0,1\n008,y,,0,,\n009,y,0,1,0,0\n")
    assert list(table)[:7] == ["id", "site", "A", "B", "C", "A_lower", "A_upper"]
    assert table.id.tolist() == ["007", "008", "009"] and table.site[0] == "'=x"
    assert table[[*"ABC"]].to_numpy()[[0, 2]] == pytest.approx(np.array([[0, 2 / 7, 5 / 7], [1 / 8, 2 / 8, 5 / 8]]))
    assert table.C_now[0] == 0 and table.C_now[1] > table.A_now[1] > 0


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,A,B,C\nx,R,S,S\n", []),
        ("id,A,B,C\nx,mut,wt,wt\n", ["--present", "mut", "--absent", "wt"]),
        ("gene,x\nC,0\nA,1\nB,0\n", ["--transpose"]),
        ("id,gene\nx,A\nx,Z\n", ["--long", "id,gene"]),
        ("id,day,A,B,C\nx,3,1,0,0\nx,1,0,0,0\n", ["--id", "id", "--time", "day", "--top", "1"]),
        ("100\n???\n", []),
    ],
)
def test_a_table_is_read_as_fit_reads(run, text, options):
    assert run(text, *options)[[*"ABC"]].iloc[0].tolist() == pytest.approx([0, 2 / 7, 5 / 7])


def test_a_column_that_is_all_blank_is_unknown(run):
    """A path passes A with probability 1/8, and A and B with 1/8 * 2/7 + 2/8 * 1/6."""
    both = 1 / 8 * 2 / 7 + 2 / 8 * 1 / 6
    assert run("id,A,B,C\nx,1,,0\n").B_now[0] == pytest.approx(both / (1 / 8 + both))


def test_a_frame_keeps_its_index_and_the_types_of_its_identifiers(race):
    frame = pd.DataFrame({"A_lower": [7, 9], "C": [0, None], "B": [False, None], "A": [1, None]}, index=[5, 2])
    table = hyperbench.predict(race, frame)
    assert table.index.tolist() == [5, 2] and table.A_lower.tolist() == [7, 9] and table.A_lower_[5] == 0
    assert hyperbench.predict(race, frame.iloc[:1]).B[5] == pytest.approx(2 / 7)
    with pytest.raises(Refusal, match="no trait 'C'"):
        hyperbench.predict(race, frame.drop(columns="C"))


def test_where_traits_are_lost_values_are_as_the_data_has_them(race):
    lost = replace(race, records=replace(race.records, losses=True))
    gained = hyperbench.predict(race, "1?0")
    table = hyperbench.predict(lost, pd.DataFrame({"A": [0], "B": [None], "C": [1]}))
    assert table.C[0] == gained["next"]["C"] and table.B_now[0] == 1 - gained["unknown"]["B"]


@pytest.mark.parametrize("state", ["1?0", "A,B?", ["B?", "A"], [1, None, 0], {"A": 1, "B": np.nan, "C": 0}])
def test_an_unknown_value_in_a_single_state(race, state):
    found = hyperbench.predict(race, state)
    assert (found["state"], list(found["unknown"]), found["likeliest_state"]) == ("1?0", ["B"], "100")


def test_the_command_prints_intervals_and_replaces_only_predictions(race, run, cli, tmp_path):
    run("A,B,C\n1,0,0\n")
    run("A,B,C\n1,1,0\n")
    assert "From A (100)." in (said := cli("predict", tmp_path, "A").out) and "C  0.714  (0.714 to 0.714)" in said
    assert list(json.loads(cli("predict", tmp_path, "1?0", "--json").out)["unknown_interval"]) == ["B"]
    table = ("predict", tmp_path, "--table", tmp_path / "new.csv")
    assert pd.read_csv(io.StringIO(cli(*table).out)).C.tolist() == [1]
    for more in (["--out", tmp_path / "new.csv"], ["A"], ["--json"], ["--time", "1"]):
        assert cli(*table, *more).status == 2
    assert (tmp_path / "new.csv").read_text() == "A,B,C\n1,1,0\n"
    assert [cli("predict", tmp_path, *more).status for more in ([], ["A", "--transpose"], ["A", "--time", "x"])] == [
        2
    ] * 3
