import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import hyperbench
from hyperbench.fitting.run import timed
from support import ROOT, slow, snapshots


def test_a_fit_restores_gradual_underflow():
    hyperbench.fit(snapshots("100", "110"), "hyperhmm")
    assert np.float64(1e-308) / 1000 > 0


def test_compilation_is_taken_off_the_clock():
    import numba

    with timed() as timing:
        numba.njit(lambda x: x + 1)(1)
    assert timing.compile_seconds > 0


def run_a_kernel(folder, factor=2, before="", **environment):
    kernel = f"from hyperbench.kernels.compile import kernel\n@kernel\ndef times(x): return {factor} * x\n"
    (folder / "own.py").write_text(kernel)
    given = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CACHE")} | environment
    command = [sys.executable, "-B", "-c", f"import own\n{before}\nprint(own.times(21))"]
    return subprocess.run(command, cwd=folder, env=given, text=True, stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize("mishap", [slow("1 / 0"), "os._exit(1)"], ids=["a failed write", "a kill"])
def test_a_changed_kernel_never_runs_its_old_code(mishap, tmp_path):
    assert run_a_kernel(tmp_path, 2) == "42\n"
    spoil = f"import os, numba.core.caching; numba.core.caching.IndexDataCacheFile._save_data = lambda *_: {mishap}"
    run_a_kernel(tmp_path, 3, spoil)
    assert run_a_kernel(tmp_path, 3) == "63\n"


@pytest.mark.slow
def test_a_change_in_a_shared_kernel_file_gives_another_cache(tmp_path):
    shutil.copytree(ROOT / "hyperbench", tmp_path / "hyperbench", ignore=shutil.ignore_patterns("__pycache__"))
    run_a_kernel(tmp_path)
    assert "data loaded" in run_a_kernel(tmp_path, NUMBA_DEBUG_CACHE="1")
    with (tmp_path / "hyperbench" / "kernels" / "lanes.py").open("a") as file:
        file.write("# changed\n")
    assert "data saved" in run_a_kernel(tmp_path, NUMBA_DEBUG_CACHE="1")


def test_a_kernel_compiles_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "__pycache__").touch()  # a file is in the way, which stops even root
    nowhere = str(tmp_path / "__pycache__" / "home")
    assert run_a_kernel(tmp_path, HOME=nowhere, XDG_CACHE_HOME=nowhere) == "42\n"


@pytest.mark.parametrize("pattern", ["*.nbi", slow("*.nbc")])
def test_a_damaged_cache_is_compiled_again_and_mended(pattern, tmp_path):
    run_a_kernel(tmp_path)
    (damaged,) = (tmp_path / "__pycache__").rglob(pattern)
    damaged.write_bytes(b"")
    assert run_a_kernel(tmp_path) == "42\n"
    assert "data loaded" in run_a_kernel(tmp_path, NUMBA_DEBUG_CACHE="1")
