"""Blocking calls beside the event loop."""

import threading

import pytest

from tiphys.host import threads


def test_stalled_calls_block_no_other():
    release = threading.Event()
    for _ in range(3):  # from the second round on, with threads that have been used before
        release.clear()
        stalled = [threads.submit(release.wait) for _ in range(50)]
        assert threads.submit(lambda: 7).result(timeout=30) == 7
        release.set()
        assert all(future.result(timeout=30) for future in stalled)


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.submit(lambda: 1 / 0).result(timeout=30)
