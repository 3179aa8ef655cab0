"""Worker processes, started on demand."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tiphys.host.concurrency import SoftLimit, in_thread
from tiphys.model import limits
from tiphys.model.errors import TiphysError
from tiphys.model.objects import Json
from tiphys.model.packed import pack, unpack

_KEPT_IDLE = 2
_START = "import sys; sys.path.insert(0, sys.argv[1]); from tiphys.scripts.worker import main; main()"


class ScriptError(TiphysError):
    pass


class ScriptLimitExceeded(ScriptError):
    pass


class Scripts:
    def __init__(self) -> None:
        self._idle: list[subprocess.Popen[bytes]] = []
        self._limit = SoftLimit(_KEPT_IDLE, patience=0.3)

    async def run(self, language: str, seconds: float, **arguments: object) -> Any:
        """`seconds` is of processor time, so that a busy machine fails no script."""
        request = pack({"language": language, "seconds": seconds, "arguments": arguments}) + b"\n"
        async with self._limit.slot():
            self._idle = [worker for worker in self._idle if worker.poll() is None]
            worker = self._idle.pop() if self._idle else _start()
            try:
                reply = await in_thread(lambda: _ask(worker, request, seconds))
            except BaseException:
                worker.kill()
                raise
            if len(self._idle) < _KEPT_IDLE:
                self._idle.append(worker)
            else:
                await in_thread(lambda: _end(worker))
        if "error" in reply:
            raise ScriptError(reply["error"])
        return reply["result"]


def _start() -> subprocess.Popen[bytes]:
    """It ends by itself when we do, as its input closes."""
    command = [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[2])]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, env={}, cwd="/", stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, process_group=0
    )


def _ask(worker: subprocess.Popen[bytes], request: bytes, seconds: float) -> Json:
    assert worker.stdin and worker.stdout
    with contextlib.suppress(BrokenPipeError):
        worker.stdin.write(request)
        worker.stdin.flush()
    reply, deadline = bytearray(), time.monotonic() + 10 * seconds + 30
    readable = select.poll()
    readable.register(worker.stdout, select.POLLIN)
    while not reply.endswith(b"\n"):
        is_late = not readable.poll(max(deadline - time.monotonic(), 0) * 1000)
        chunk = b"" if is_late else os.read(worker.stdout.fileno(), 2**20)
        reply += chunk
        if not chunk or len(reply) > limits.SCRIPT_MEMORY_BYTES // 4:
            if _end(worker) == -signal.SIGVTALRM or is_late:
                raise ScriptLimitExceeded(f"it ran past the limit of {seconds:g} s")
            raise ScriptLimitExceeded(
                f"it needs more memory than the limit of {limits.in_mib(limits.SCRIPT_MEMORY_BYTES)}"
            )
    answer: Json = unpack(reply)
    return answer


def _end(worker: subprocess.Popen[bytes]) -> int:
    with contextlib.suppress(BrokenPipeError), worker:
        worker.kill()
    return worker.wait()
