"""Fetch the uv that uv.lock names. It needs neither pip nor venv, which many systems' python3 comes without."""

import hashlib
import io
import platform
import re
import sys
import urllib.request
import zipfile
from pathlib import Path

WHEEL = re.compile(r'url = "(\S+/uv-[\d.]+-py3-none-(\S+)\.whl)", hash = "sha256:(\w+)"')


def main(target: Path) -> None:
    system = {"linux": "musllinux", "darwin": "macosx"}.get(sys.platform, sys.platform)  # musl builds run anywhere
    machine = platform.machine()
    wheels = WHEEL.findall(Path("uv.lock").read_text())
    fitting = [(url, digest) for url, tags, digest in wheels if system in tags and tags.endswith(machine)]
    if not fitting:
        sys.exit(f"uv.lock has no uv for {sys.platform} on {machine}. Install uv, then run make again.")
    url, digest = fitting[0]
    try:
        with urllib.request.urlopen(url, timeout=180) as reply:
            wheel = reply.read()
    except OSError as error:
        sys.exit(f"Cannot download uv: {error}. Install uv, then run make again.")
    if hashlib.sha256(wheel).hexdigest() != digest:
        sys.exit("The download of uv does not match its hash in uv.lock.")
    archive = zipfile.ZipFile(io.BytesIO(wheel))
    target.parent.mkdir(exist_ok=True)
    partial = target.with_suffix(".partial")
    partial.write_bytes(archive.read(next(name for name in archive.namelist() if name.endswith("/scripts/uv"))))
    partial.chmod(0o755)
    partial.replace(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
