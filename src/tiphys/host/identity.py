"""Who this process is, told so that another can know for certain when it has gone."""

import base64
import contextlib
import os
import socket
import time
from pathlib import Path
from typing import NamedTuple

from tiphys.model.objects import dig
from tiphys.model.packed import unpack

_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Process(NamedTuple):
    table: str  # names the table of processes that `pid` is in: one boot of one host, and one container
    pid: int
    started: str
    pod: str

    @classmethod
    def own(cls) -> "Process":
        table = [socket.gethostname()]
        with contextlib.suppress(OSError):
            table += (
                Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
                str(Path("/proc/self/ns/pid").readlink()),
            )
        return cls(" ".join(table), os.getpid(), _start_of(os.getpid()) or "", _own_pod())

    def has_outlived(self, other: "Process") -> bool:
        """False where it cannot be told."""
        if other.table == self.table and other.pid > 0:
            return _start_of(other.pid) not in (other.started, "")
        return False

    def succeeds(self, other: "Process") -> bool:
        """A pod's container is started again only after it has ended."""
        return bool(self.pod) and other.pod == self.pod and other.table != self.table


def uptime() -> float:
    """A monotonic clock that also runs while the machine is suspended."""
    return time.clock_gettime(_CLOCK)


def _start_of(pid: int) -> str | None:
    """None if there is no such process; empty if there is one, and no more can be told."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except (OSError, OverflowError):
        pass
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ""
    return None if fields[0] in "ZX" else fields[19]


def _own_pod() -> str:
    """With the host's network, pods share a host name, so the token goes first."""
    if not os.environ.get("KUBERNETES_SERVICE_HOST"):
        return ""
    with contextlib.suppress(OSError, ValueError, IndexError):
        claims = unpack(base64.urlsafe_b64decode(_TOKEN.read_bytes().split(b".")[1] + b"=="))
        if uid := dig(claims, "kubernetes.io", "pod", "uid"):
            return str(uid)
    return socket.gethostname()
