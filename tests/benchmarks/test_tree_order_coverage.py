"""How often the default's intervals for the order in carriers hold the share that the simulated tips really have."""

import numpy as np

import hyperbench
from dense_trees import on_tree
from hyperbench.results.orders import orders_of
from hyperbench_datasets.synthetic import lengths_in_era, yule_tree

N_TRAITS, N_TIPS, N_TRUTHS = 5, 300, 12


def inherited_gains(parents, durations, theta, loss_rate, rng):
    """Each node's traits, in the order of their last gains."""
    held = [[]]
    for parent, time_left in zip(parents[1:], durations[1:], strict=True):
        traits = list(held[parent])
        while True:
            rates = np.exp(theta.diagonal() + theta[traits].sum(axis=0))
            rates[traits] = loss_rate
            if not rates.any() or (time_left := time_left - rng.exponential(1 / rates.sum())) < 0:
                break
            trait = rng.choice(N_TRAITS, p=rates / rates.sum())
            traits = [j for j in traits if j != trait] if trait in traits else [*traits, trait]
        held.append(traits)
    return held


def simulated(case, seed):
    """The records, and [i, j]: the number of tips in which i came before j."""
    rng, settings = np.random.default_rng(seed), {"strength": 1, "base_rates": "even", "base_spread": 1.5}
    theta = hyperbench.simulate("random-pairwise", seed=seed, n_traits=N_TRAITS, **settings).truth.theta
    parents, lengths = yule_tree(n_tips := 2 * N_TIPS if case == "chosen" else N_TIPS, rng)
    durations = 6 * lengths_in_era(parents, lengths, 0.15) if case in ("era", "chosen") else lengths
    if case == "bursts":
        durations = lengths * rng.gamma(0.3, 1 / 0.3, len(lengths))
    held = inherited_gains(parents, durations, theta, 0.5 * (case == "losses"), rng)
    states, before = np.zeros((n_tips, N_TRAITS), np.int8), np.zeros((N_TRAITS, N_TRAITS))
    for row, tip in zip(states, np.setdiff1d(np.arange(len(parents)), parents), strict=True):
        for trait in held[tip]:
            before[:, trait] += row
            row[trait] = 1
    records = on_tree(parents, states, lengths)
    return records.subset(states.sum(axis=1) >= 2) if case == "chosen" else records, before


def judged(case):
    """For each ordered pair with a carrier: the true share, the fit's, and the ends of its interval."""
    rows = []
    for seed in range(N_TRUTHS):
        records, before = simulated(case, seed)
        orders, carried = orders_of(hyperbench.fit(records, seed=seed)), before + before.T > 0
        true = before[carried] / (before + before.T)[carried]
        rows.append([true, orders.probability[carried], orders.lower[carried], orders.upper[carried]])
    return np.hstack(rows)


def test_coverage(record):
    """One case supports too few orders to give a share of wrong ones, so that is over all the cases."""
    coverages, wrong = [], []
    for case in ("even", "losses", "era", "chosen", "bursts"):
        true, probability, lower, upper = judged(case)
        # An interval for a share stops short of 0 and 1, which a few origins that all agree give exactly.
        coverages.append(((lower - 0.01 <= true) & (true <= upper + 0.01)).mean())
        wrong.append(true[lower > 0.5] <= 0.5)
        detail = f"{len(true) // 2} pairs, off by {np.abs(probability - true).mean():.2f} on average"
        detail += f"; {wrong[-1].sum()} of {len(wrong[-1])} supported orders are wrong"
        record(f"order in carriers on a tree, {case}", "90%", f"{coverages[-1]:.0%}", detail)
    assert min(coverages) >= 0.9 and np.concatenate(wrong).mean() <= 0.07
