import signal
import threading
import time

import numpy as np
import pytest

from hyperbench import parallel, progress


def count_for_ever():
    with progress.phase("Counting") as step:
        for _ in range(20_000):
            step()
            time.sleep(0.001)
    raise AssertionError("it was not ended")


@pytest.mark.parametrize("threads", [None, 1, 2, 5])
def test_results_come_in_the_order_of_the_items(threads):
    assert parallel.map(lambda n: time.sleep(0.001 * (n % 3)) or n * n, range(9), threads) == [n * n for n in range(9)]
    assert parallel.map(abs, [], threads) == []


def test_as_many_work_at_once_as_were_asked_for():
    together = threading.Barrier(3, timeout=20)
    assert sorted(parallel.map(lambda _: together.wait(), range(3), 3)) == [0, 1, 2]
    assert set(parallel.map(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}
    with parallel.sharing(4):
        assert set(parallel.map(lambda _: threading.get_ident(), range(4), 1)) == {threading.get_ident()}


def test_nested_work_takes_no_further_threads():
    working, counts = set(), []

    def piece(name):
        working.add(name)
        time.sleep(0.002)
        counts.append(len(working))
        working.remove(name)

    parallel.map(lambda outer: parallel.map(piece, [(outer, inner) for inner in range(4)], 8), range(5), 2)
    assert (len(counts), max(counts)) == (20, 2)


def test_nested_work_gets_the_core_of_a_caller_that_only_waits():
    def threads_used(n_pieces):
        return set(parallel.map(lambda _: time.sleep(0.005) or threading.get_ident(), range(n_pieces)))

    assert [len(used) for used in parallel.map(threads_used, [1, 40], 2)] == [1, 2]


def test_the_first_failure_in_order_is_raised_and_later_pieces_end():
    def piece(number):
        if number == 2:
            count_for_ever()
        time.sleep(0.05 if number == 0 else 0.01)
        raise ValueError(number)

    begun, before = time.monotonic(), threading.active_count()
    with pytest.raises(ValueError, match="0"):
        parallel.map(piece, range(6), 3)
    assert time.monotonic() - begun < 10
    assert threading.active_count() == before


def test_ctrl_c_ends_nested_work_on_other_threads(request):
    counting = threading.Event()
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def piece(number):
        if number:
            parallel.map(lambda _: counting.set() or count_for_ever(), range(3))
        counting.wait(20)
        signal.raise_signal(signal.SIGINT)

    begun, before = time.monotonic(), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        parallel.map(piece, range(2), 2)
    assert time.monotonic() - begun < 10
    assert threading.active_count() == before


def test_every_thread_has_the_callers_numpy_error_state():
    together = threading.Barrier(2, timeout=20)
    with np.errstate(divide="ignore"):
        states = parallel.map(lambda _: (together.wait(), np.geterr()["divide"])[1], range(2), 2)
    assert states == ["ignore", "ignore"]
