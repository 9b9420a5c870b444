"""Methods that misbehave, each in its own way."""

import ctypes
import os
import sys
import time
from pathlib import Path

import numba
import numpy as np

from hyperbench import Data, Dataset, Estimate, Method, Metric, Rates, Records, Score


class Unseeded(Method):
    def fit(self, records, context):
        return Estimate(Rates(np.random.default_rng().normal(size=(records.n_traits,) * 2)))


class Raises(Method):
    def fit(self, records, context):
        raise ZeroDivisionError("on purpose")


class Exits(Method):
    def fit(self, records, context):
        sys.exit(3)


class Crashes(Method):
    def fit(self, records, context):
        ctypes.string_at(0)


@numba.njit
def _spin(x):
    while x >= 0:  # it holds the GIL
        x = np.sin(x) + 2
    return x


class Hangs(Method):
    """From five traits up."""

    marker: str = ""

    def fit(self, records, context):
        if self.marker and records.n_traits >= 5:
            Path(self.marker).write_text(str(os.getpid()))
        _spin(1.0 if records.n_traits >= 5 else -1.0)
        return Estimate(Rates.uniform(records.n_traits))


class Swells(Method):
    def fit(self, records, context):
        hoard = [np.ones(10**7) for _ in range(12)]
        time.sleep(len(hoard))


class Logged(Method):
    """A seeded random fit that takes a moment, and notes each one that it starts."""

    log: str

    def for_warm_up(self):
        return None

    def fit(self, records, context):
        with open(self.log, "a") as file:
            file.write(f"{context.seed}\n")
        time.sleep(0.1)
        return Estimate(Rates(np.random.default_rng(context.seed).normal(size=(records.n_traits,) * 2)))


class Fixed(Dataset):
    def load(self, seed):
        return Data(Records(("a", "b"), np.array([[1, 0], [0, 1]])), Rates.uniform(2))


class FirstStep(Metric):
    def score(self, fit, reference):
        return Score(fit.ordering.values[0, 0])
