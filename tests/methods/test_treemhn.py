"""The likelihood against the authors' package, and against the Markov chain on all trees."""

import json
from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import approx_fprime

import hyperbench
from hyperbench import CloneTrees, Refusal
from hyperbench_methods.treemhn import CloneTreeLikelihood, TreeMHN
from support import ROOT, of_clone_trees

THETA = np.array([[0.5, -1.0, 0.7], [1.2, -0.3, 0.0], [0.0, 0.9, -1.0]])


def cohort(*individuals, traits="ABC"):
    """Each individual is a list of trees. A tree is a list of clones, each as its path, such as "A BC" for a tie."""
    rows = []
    for owner, trees in enumerate(individuals):
        for number, paths in enumerate(trees):
            place = {"": -1}
            for path in sorted(paths, key=len):
                above, _, gains = path.rpartition(" ")
                place[path] = len(rows)
                rows.append((place[above], [trait in gains for trait in traits], owner, number))
    return of_clone_trees(traits, CloneTrees(*map(np.array, zip(*rows, strict=True))), len(individuals))


def every_tree():
    """The probability of each tree of three traits, as a frozenset of paths, by solving the whole chain."""
    paths = ["".join(order) for size in (1, 2, 3) for order in permutations("ABC", size)]
    rate = {path: np.exp(sum(THETA["ABC".index(trait), "ABC".index(path[-1])] for trait in path)) for path in paths}
    trees, edges = [frozenset()], []
    number = {trees[0]: 0}
    for tree in trees:
        for path in paths:
            if path not in tree and (len(path) == 1 or path[:-1] in tree):
                if (larger := tree | {path}) not in number:
                    number[larger] = len(trees)
                    trees.append(larger)
                edges.append((number[tree], number[larger], rate[path]))
    generator = np.zeros((len(trees),) * 2)
    for source, target, value in edges:
        generator[source, [source, target]] += -value, value
    return dict(zip(trees, np.linalg.solve((np.eye(len(trees)) - generator).T, np.eye(len(trees))[0]), strict=True))


@pytest.fixture(scope="module")
def chances():
    return every_tree()


def spaced(tree):
    return [" ".join(path) for path in tree]


def log_likelihoods(records, theta=THETA, max_subtrees=500, seed=0):
    return CloneTreeLikelihood(records, max_subtrees, seed).record_log_likelihoods(theta.ravel())


def test_every_tree_has_the_chains_probability(chances):
    assert len(chances) == 1000
    records = cohort(*([spaced(tree)] for tree in chances))
    assert np.exp(log_likelihoods(records)) == pytest.approx(list(chances.values()), rel=1e-9)


@pytest.mark.parametrize(
    ("tree", "stands_for"),
    [
        (["AB", "AB C", "C"], ["A AB ABC C", "B BA BAC C"]),
        (["ABC"], [f"{a} {a}{b} {a}{b}{c}" for a, b, c in permutations("ABC")]),
        (["A", "A A", "A A B"], ["A AB"]),
        (["-", "- A", "A", "A B", "- A C"], ["A AB AC"]),
        (["AB", "AC"], ["A AB AC"]),
    ],
    ids=["a tie", "three tied", "gained again", "equal sisters and an empty clone", "sisters share a gain"],
)
def test_ties_are_summed_and_repeats_merged(chances, tree, stands_for):
    """No tree is empty here, so the likelihood is given that."""
    expected = sum(chances[frozenset(paths.split())] for paths in stands_for) / (1 - chances[frozenset()])
    assert np.exp(log_likelihoods(cohort([tree]))) == pytest.approx([expected])


def test_it_matches_the_authors_package():
    reference = json.loads((ROOT / "tests/reference/treemhn.json").read_text())
    theta, individuals = np.array(reference["theta"]), reference["individuals"]
    with_empty = cohort([], *([tree] for trees in individuals for tree in trees), traits="ABCD")
    # The package adds 1e-10 to each probability.
    assert np.log(np.exp(log_likelihoods(with_empty, theta)[1:]) + 1e-10) == pytest.approx(reference["trees"], abs=1e-8)
    likelihood = CloneTreeLikelihood(cohort(*individuals, traits="ABCD"), 500)
    assert likelihood.value(theta.ravel(), likelihood.weights()) == pytest.approx(reference["total"], abs=1e-3)


@pytest.mark.parametrize("max_subtrees", [500, 2])
@pytest.mark.parametrize("empty", [[], [[]]])
def test_the_gradient(max_subtrees, empty):
    records = cohort([["AB", "AB C", "C"], ["A", "B"]], [["A", "A B", "A C", "B", "B A"]], [["C"]], *empty)
    likelihood = CloneTreeLikelihood(records, max_subtrees)
    weights = likelihood.weights(np.array([0, 1, 1, len(records.states) - 1]))
    assert weights.sum() == pytest.approx(4)
    expected = approx_fprime(THETA.ravel(), lambda x: likelihood.value(x, weights), 1e-7)
    assert likelihood.evaluate(THETA.ravel(), weights).gradient == pytest.approx(expected, abs=1e-4)


def test_sampled_subtrees_are_unbiased(chances):
    tree = frozenset(["A", "AB", "AC", "B", "BA", "C"])
    records = cohort([spaced(tree)], [])
    estimates = np.exp([log_likelihoods(records, max_subtrees=3, seed=seed)[0] for seed in range(400)])
    assert estimates.std() > 0 and abs(estimates.mean() - chances[tree]) < 3 * estimates.std() / 20


def test_the_rates_are_recovered_within_their_intervals(chances):
    trees = list(chances)[1:]
    shares = np.array([chances[tree] for tree in trees])
    drawn = np.random.default_rng(0).choice(len(trees), 3000, p=shares / shares.sum())
    fit = hyperbench.fit(cohort(*([spaced(trees[k])] for k in drawn)), TreeMHN(draws=40))
    assert fit.summary["converged"] and fit.dynamics.theta == pytest.approx(THETA, abs=0.25)
    spread = np.std([draw.theta for draw in fit.replicates], axis=0)
    assert (np.abs(fit.dynamics.theta - THETA) < 4 * spread).all() and spread.max() < 0.2


def test_other_records_and_huge_trees_are_refused():
    with pytest.raises(Refusal, match="needs mutation trees"):
        hyperbench.fit(cohort([["A"]], [["B"]]).without_order(), TreeMHN())
    line = CloneTrees(np.arange(101) - 1, np.eye(101, dtype=bool), *np.zeros((2, 101), int))
    with pytest.raises(Refusal, match="101 mutations"):
        hyperbench.fit(of_clone_trees([f"t{j}" for j in range(101)], line, 1), TreeMHN())


def test_it_is_not_offered_for_a_tree_that_it_refused():
    traits = "".join(chr(0x100 + k) for k in range(101))
    with pytest.raises(Refusal, match=r"101 mutations.* can take the records: auto") as refusal:
        hyperbench.fit(cohort([[traits]], [[traits[0]]], traits=traits), "treemhn")
    assert "treemhn" not in str(refusal.value).partition("can take the records")[2]
