"""Running a program to its end, within limits."""

import contextlib
import os
import resource
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from tiphys.host.concurrency import in_thread

_ERROR_BYTES = 64 * 1024


class Finished(NamedTuple):
    code: int
    output: bytes
    errors: str


class TooMuchOutput(Exception):
    pass


async def run_program(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    seconds: float,
    output_bytes: int,
    folder: Path | None = None,
    memory_bytes: int = 0,
) -> Finished:
    """Raises TimeoutError or TooMuchOutput after killing the program, and OSError if it cannot be started."""
    process = _start(command, env, folder)
    if memory_bytes and sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    try:
        return await in_thread(lambda: _collect(process, time.monotonic() + seconds, output_bytes))
    finally:
        _kill(process)


def run_program_blocking(
    command: Sequence[str], *, env: Mapping[str, str], seconds: float, output_bytes: int
) -> Finished:
    """The same, from a thread."""
    return _collect(_start(command, env, None), time.monotonic() + seconds, output_bytes)


def _start(command: Sequence[str], env: Mapping[str, str], folder: Path | None) -> subprocess.Popen[bytes]:
    """The event loop's own subprocesses fork the whole controller; Popen does not."""
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, process_group=0
    )


def _collect(process: subprocess.Popen[bytes], deadline: float, output_bytes: int) -> Finished:
    assert process.stdout and process.stderr
    output, errors = bytearray(), bytearray()
    streams: dict[IO[bytes], bytearray] = {process.stdout: output, process.stderr: errors}
    with process, selectors.DefaultSelector() as selector:
        try:
            for stream, buffer in streams.items():
                selector.register(stream, selectors.EVENT_READ, buffer)
            while selector.get_map():
                if time.monotonic() > deadline:
                    raise TimeoutError
                for key, _ in selector.select(deadline - time.monotonic()):
                    if chunk := os.read(key.fd, 2**16):
                        key.data.extend(chunk)
                    else:
                        selector.unregister(key.fileobj)
                del errors[_ERROR_BYTES:]
                if len(output) > output_bytes:
                    raise TooMuchOutput
        except BaseException:
            _kill(process)
            raise
    return Finished(process.returncode, bytes(output), errors.decode(errors="replace").strip())


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
