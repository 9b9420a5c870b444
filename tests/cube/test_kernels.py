import numpy as np

import hyperbench
from hyperbench.cube import compile as compilation
from hyperbench.cube import passes
from hyperbench.fitting.timing import timed
from support import snapshots


def test_the_cache_key_covers_the_shared_kernel_files():
    class Codegen:
        def magic_tuple(self):
            return ()

    assert passes.forward._cache._index_key((), Codegen())[-1] == compilation._SHARED


def test_a_fit_restores_gradual_underflow():
    hyperbench.fit(snapshots("100", "110"), "hyperhmm")
    assert np.float64(1e-308) / 1000 > 0


def test_compilation_is_taken_off_the_clock():
    import numba

    with timed() as timing:
        numba.njit(lambda x: x + 1)(1)
    assert timing.compile_seconds > 0
