"""Real Git repositories, served on loopback by `git http-backend`."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePath

GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True, env=GIT_ENV).strip()


class Repo:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        folder.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        return git(self.folder, *arguments)

    def commit(self, files):
        """Text and bytes as given, a path as a link, manifests as JSON documents; None removes. Gives the commit."""
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if isinstance(content, PurePath):
                path.symlink_to(content)
            elif isinstance(content, bytes | str):
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
            elif content is not None:
                documents = content if isinstance(content, list) else [content]
                path.write_text("".join(f"---\n{json.dumps(document, indent=1)}\n" for document in documents))
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")


class GitServer(ThreadingHTTPServer):
    """`failing` maps a repository to the status that it answers with; `stalled`, to an Event that it waits for."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Backend)
        self.home = home
        self.failing, self.stalled, self.requests = {}, {}, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def new_repo(self, name):
        return Repo(self.home / f"{name}.git", f"http://127.0.0.1:{self.server_port}/{name}.git")

    def handle_error(self, request, client_address):
        """Controllers are killed in mid-request."""


class _Backend(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        name = path.split("/")[1].removesuffix(".git")
        self.server.requests.append(name)
        body = self._body()
        if name in self.server.stalled:
            self.server.stalled[name].wait()
        if name in self.server.failing:
            return self._reply(self.server.failing[name], {"WWW-Authenticate": 'Basic realm="test"'}, b"")
        env = GIT_ENV | {
            "GIT_PROJECT_ROOT": str(self.server.home),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n") if line)
        return self._reply(int(headers.pop("Status", "200").split()[0]), headers, content)

    do_POST = do_GET

    def log_message(self, *_):
        pass

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def _reply(self, status, headers, content):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content)
