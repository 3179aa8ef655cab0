"""The `tiphys` command, run as a user would."""

import asyncio
import http.client
import os
import re
import subprocess
import sys
from pathlib import Path

from support.waiting import eventually
from tiphys.host.programs import find_program

TIPHYS = str(Path(sys.executable).with_name("tiphys"))


def environment(home):
    """An empty cache of its own, with the programs that are already installed."""
    programs = {str(Path(asyncio.run(find_program(name))).parent) for name in ("helm", "kustomize", "etcd", "kubectl")}
    path = os.pathsep.join([os.environ["PATH"], *programs])
    return {"PATH": path, "HOME": str(home), "TMPDIR": str(home), "KUBECONFIG": os.devnull, "LANG": "C.UTF-8"}


def run_tiphys(home, *arguments, stdin="", **env):
    result = subprocess.run(
        [TIPHYS, *map(str, arguments)],
        env=environment(home) | env,
        input=stdin,
        text=True,
        capture_output=True,
        timeout=150,
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result


class Server:
    """`tiphys serve`."""

    def __init__(self, home, kubeconfig, namespace, plaintext=True, port=0):
        home.mkdir(exist_ok=True)
        self.home, self._log = home, home / "serve.log"
        flags = ["--kubeconfig", kubeconfig, "--namespace", namespace, "--listen", f"127.0.0.1:{port}"]
        with self._log.open("w") as log:
            command = [TIPHYS, "serve", *flags, *(["--plaintext"] if plaintext else [])]
            self.process = subprocess.Popen(
                command, env=environment(home), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.port = int(eventually(lambda: re.search(r"listening on \S+:(\d+)", self.log), lambda: self.log)[1])

    @property
    def log(self):
        return self._log.read_text()

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=40)
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()

    def kill(self):
        self.process.kill()
        self.process.wait()
        assert "Traceback" not in self.log, self.log
