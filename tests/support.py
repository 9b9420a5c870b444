"""Helpers that tests share."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from hyperbench import Records
from hyperbench.data.records import PartialOrders, numbered_traits

ROOT = Path(__file__).parents[1]
INPUTS, REFERENCE = ROOT / "tests" / "inputs", ROOT / "tests" / "reference"
FAULTY = ROOT / "tests" / "experiment" / "faulty_plugins.py"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def lacking(reason):
    """What a test needs is not here. CI has it all, so there that is a failure."""
    return pytest.fail(reason) if os.environ.get("HYPERBENCH_REQUIRE_ALL") else pytest.skip(reason)


def slow(*values, **options):
    """A case of a test that `make test` leaves to `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def bits(words):
    return np.array([["01?".index(char) - 3 * (char == "?") for char in word] for word in words])


def snapshots(*words):
    return Records(numbered_traits(len(words[0])), bits(words))


def of_clone_trees(traits, clones, n_records):
    return PartialOrders(tuple(traits), clones.final_states(n_records), clones.orders(), clones)


def ordering(fit):
    return fit.matrices["ordering"]
