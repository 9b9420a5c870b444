"""The default gives up on wide priors early. That must not change its weights."""

from dataclasses import replace
from itertools import product

import numpy as np

import hyperbench
from hyperbench import Context
from hyperbench_methods.auto import candidates, method


def test_the_priors_that_are_given_up_would_have_no_weight(record, monkeypatch):
    """All are fitted here, and the rule is applied to their scores afterwards."""
    nats, lost = candidates.CONSTANTS.hopeless_nats, []

    def average(by_sampling):
        for listed in by_sampling.values():
            plain = sorted((c for c in listed if not c.departs), key=lambda c: c.spreads.influence)
            scores = np.array([candidate.held_out for candidate in plain])
            behind = (scores < np.maximum.accumulate(scores) - nats)[2:-1]
            if behind.any():
                skipped = {id(mode) for candidate in plain[3 + behind.argmax() :] for mode in candidate.modes}
                averaged = candidates.average(by_sampling)
                lost.append(averaged.weights[[id(mode) in skipped for mode in averaged.modes]].sum())
        return candidates.average(by_sampling)

    monkeypatch.setattr(candidates, "CONSTANTS", replace(candidates.CONSTANTS, hopeless_nats=np.inf, least_weight=0))
    monkeypatch.setattr(method, "average", average)
    designs = list(product(("step", "clock"), (100, 400, 3000), (0.5, 1.5, 3)))
    for seed, (sampling, n_records, strength) in enumerate(designs, 1000):
        settings = {"sampling": sampling, "n_records": n_records, "strength": strength}
        records = hyperbench.simulate("random-pairwise", n_traits=11, seed=seed, **settings).records
        method.Auto(draws=0).fit(records, Context(seed))
    detail = f"{len(lost)} of {2 * len(designs)} searches gave up; mean {np.mean(lost):.1e}"
    record("Weight of the priors that are given up", "0.01", f"{max(lost):.4f}", detail)
    assert max(lost) <= 0.01
