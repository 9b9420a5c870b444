"""make targets: mk beside castor, and its growth with the tips. Assertions are not about time."""

import itertools
import subprocess
import timeit
from pathlib import Path

import numpy as np
import pytest

import dense_trees as dense
import hyperbench
from hyperbench.likelihood.tree import TreeFamily, TreeLikelihood
from hyperbench.wording import seconds
from timing import peer


def on_tree(n_traits, n_tips):
    settings = {"kind": "tree", "loss_rate": 0.3, "strength": 1, "base_rates": "even", "base_spread": 1.5}
    return hyperbench.simulate("random-pairwise", n_traits=n_traits, n_records=n_tips, **settings)


def castor(task, data, folder):
    """Its log-likelihood and seconds, without R's start-up or reading."""
    tree, n = data.records.tree, data.records.n_traits
    (folder / "tree.nwk").write_text(dense.newick(tree))
    states = 1 + tree.tip_states @ (1 << np.arange(n))
    (folder / "tips.txt").write_text("".join(f"{tip} {k}\n" for tip, k in zip(tree.tip_names, states, strict=True)))
    np.savetxt(folder / "q.txt", dense.generator(data.truth.theta, np.full(n, 0.3)))
    np.savetxt(folder / "root.txt", dense.root_prior(n))
    command = [peer("HYPERBENCH_RSCRIPT"), Path(__file__).with_name("castor.R"), task]
    return tuple(map(float, subprocess.check_output(command, cwd=folder, text=True).split()[-2:]))


def at_the_truth(data, repeats):
    """The log-likelihood, and the seconds that it takes with its gradient. Each x is new, as the last is cached."""
    likelihood, n = TreeLikelihood(data.records, TreeFamily()), data.records.n_traits
    shift = np.log(likelihood.forest.typical)
    x, weights = np.r_[(data.truth.theta + shift * np.eye(n)).ravel(), np.full(n, np.log(0.3) + shift)], np.ones(1)
    value, nudged = likelihood.evaluate(x, weights).log_likelihood, (x + 1e-9 * k for k in itertools.count(1))
    times = timeit.repeat(lambda: likelihood.evaluate(next(nudged), weights), number=1, repeat=repeats)
    return value, float(np.median(times))


def test_a_likelihood_against_castor(record, tmp_path):
    data = on_tree(6, 500)
    theirs, their_time = np.median([castor("likelihood", data, tmp_path) for _ in range(3)], axis=0)
    ours, our_time = at_the_truth(data, 101)
    assert ours == pytest.approx(theirs, abs=0.01)
    detail = f"{seconds(their_time)} without a gradient, against {seconds(our_time)} with one"
    record("tree likelihood, 500 tips, 6 traits, against castor", "100×", f"{their_time / our_time:,.0f}×", detail)


def test_a_fit_against_castor(record, tmp_path):
    data = on_tree(4, 500)
    theirs, their_time = castor("fit", data, tmp_path)
    fits = [hyperbench.fit(data.records, "mk").summary for _ in range(5)]
    assert all(each["converged"] for each in fits)
    our_time = float(np.median([each["fit_seconds"] for each in fits]))
    detail = (
        f"{seconds(their_time)} for 64 free rates (log-likelihood {theirs:.1f}), against {seconds(our_time)} for the "
        f"L² model with intervals ({fits[0]['log_likelihood']:.1f})"
    )
    record("tree fit, 500 tips, 4 traits, against castor", "200×", f"{their_time / our_time:,.0f}×", detail)


def test_cost_grows_linearly(record):
    sizes, evaluations, fits, defaults = (500, 5000, 50_000), [], [], []
    for n_tips in sizes:
        data = on_tree(6, n_tips)
        evaluations.append(at_the_truth(data, 5)[1])
        for method, times in (("mk", fits), ("auto", defaults)):
            summary = hyperbench.fit(data.records, method).summary
            assert summary["converged"]
            times.append(summary["fit_seconds"])
    for work, times in (("tree likelihood", evaluations), ("tree fit", fits), ("the default on a tree", defaults)):
        slope = np.polyfit(np.log(sizes), np.log(times), 1)[0]
        record(f"{work}, 500 to 50,000 tips, 6 traits", "tips^1", f"tips^{slope:.2f}", ", ".join(map(seconds, times)))
