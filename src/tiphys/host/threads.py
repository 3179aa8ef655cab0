"""A thread for each blocking call.

The standard pool would let a few stalled calls block all others, and the exit of the process. A thread that has
finished stays for a moment, since on a busy machine starting one holds up the event loop for milliseconds.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_LINGER_SECONDS = 2
_calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
_idle = threading.Semaphore(0)  # threads that wait for a call, less the calls that wait for them


def submit(function: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    if not _idle.acquire(blocking=False):
        threading.Thread(target=_work, daemon=True).start()
    _calls.put((function, future))
    return future


def _work() -> None:
    while True:
        try:
            _call(*_calls.get(timeout=_LINGER_SECONDS))
        except Empty:
            if _idle.acquire(blocking=False):
                return
        else:
            _idle.release()


def _call(function: Callable[[], T], future: Future[T]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
