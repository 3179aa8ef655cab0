"""The git program, for SSH and for a repository with its own credentials, certificates or proxy.

libgit2 has one set of certificates for the whole process, and its SSH library can abort the process on a refused key.
"""

import os
import shutil
import tempfile
from pathlib import Path
from urllib.parse import quote, urlsplit

from tiphys.host.processes import TooMuchOutput, run_program_blocking
from tiphys.model import limits
from tiphys.model.errors import RepositoryUnavailable
from tiphys.model.logins import KNOWN_HOSTS_NAME, Login, is_ssh
from tiphys.model.masking import mask_text

_INHERITED = (
    "PATH",
    "GIT_SSL_CAINFO",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "http_proxy",
    "https_proxy",
    "HTTPS_PROXY",
    "no_proxy",
    "NO_PROXY",
)


_SSH_OPTIONS = {
    "BatchMode": "yes",
    "IdentitiesOnly": "yes",
    "GlobalKnownHostsFile": os.devnull,
    "LogLevel": "ERROR",
    "ConnectTimeout": str(limits.GIT_CONNECT_SECONDS),
    "ServerAliveInterval": str(limits.GIT_SILENCE_SECONDS // 3),
}
NO_CREDENTIALS = "it asks for credentials, and no repository Secret has any for this address"


def needs_program(url: str, login: Login) -> bool:
    is_special = login.has_credentials or login.authority or login.proxy or login.insecure
    return is_ssh(url) or (url.startswith(("http://", "https://")) and bool(is_special))


def run_git(folder: Path, url: str, login: Login, *arguments: str) -> str:
    """Secrets reach git in a private folder and its environment, never on its command line."""
    problem = f"cannot read the repository {url}"
    if not (program := shutil.which("git")) or (is_ssh(url) and not shutil.which("ssh")):
        raise RepositoryUnavailable(
            mask_text(f"{problem}: it needs {'ssh' if program else 'git'}, which is not on PATH")
        )
    if is_ssh(url) and login.proxy:
        raise RepositoryUnavailable(mask_text(f"{problem}: a proxy for SSH is not supported by Tiphys"))
    with tempfile.TemporaryDirectory(prefix="tiphys-git-") as private:
        env = _environment(Path(private), url, login)
        try:
            command = [program, f"--git-dir={folder}", *arguments]
            finished = run_program_blocking(
                command, env=env, seconds=limits.FETCH_SECONDS, output_bytes=limits.INDEX_BYTES
            )
        except (TimeoutError, TooMuchOutput):
            raise RepositoryUnavailable(mask_text(f"{problem}: git ran past its limit of time or output")) from None
    if finished.code == 0:
        return finished.output.decode(errors="replace")
    raise RepositoryUnavailable(mask_text(f"{problem}: {_reason(finished.errors, login)}", login.secrets))


def _reason(errors: str, login: Login) -> str:
    if "Host key verification failed" in errors:
        return f"its SSH host key is not in {KNOWN_HOSTS_NAME}, or differs from the one there"
    if "Load key" in errors:
        return f"the SSH key in the Secret {login.secret} is damaged, or has a passphrase"
    if any(words in errors for words in ("Authentication failed", "Permission denied (", "could not read Username")):
        what = "SSH key" if login.ssh_key else "credentials"
        return f"it refuses the {what} in the Secret {login.secret}" if login.has_credentials else NO_CREDENTIALS
    told = errors.partition("fatal: Could not read from remote")[0].rpartition("fatal: ")[2].rpartition("': ")[2]
    return " ".join((told or errors).split())


def _environment(home: Path, url: str, login: Login) -> dict[str, str]:
    def file(name: str, content: str) -> str:
        (home / name).touch(0o600)
        (home / name).write_text(content)
        return str(home / name)

    config = {
        "http.lowSpeedLimit": "1",
        "http.lowSpeedTime": str(limits.GIT_SILENCE_SECONDS),
        "gc.auto": "0",
        "fetch.unpackLimit": "1",
    }
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if is_ssh(url):
        options = {
            "IdentityFile": file("key", login.ssh_key) if login.ssh_key else "none",
            "UserKnownHostsFile": file("known_hosts", "" if login.insecure else f"{login.known_hosts}\n"),
            "StrictHostKeyChecking": "no" if login.insecure else "yes",
        }
        file("ssh_config", "".join(f'{name} "{value}"\n' for name, value in (options | _SSH_OPTIONS).items()))
        env |= {"GIT_SSH_COMMAND": 'ssh -F "$HOME/ssh_config"', "GIT_SSH_VARIANT": "ssh"}
    elif login.bearer_token or (login.password and login.sends_unasked):
        # git would send this header on to wherever it is redirected.
        header = f"Bearer {login.bearer_token}" if login.bearer_token else f"Basic {login.basic}"
        config |= {"http.extraHeader": f"Authorization: {header}", "http.followRedirects": "false"}
    elif login.password or login.username:
        address = urlsplit(url)
        user = f"{quote(login.username or 'x-access-token', safe='')}:{quote(login.password, safe='')}"
        file(".git-credentials", f"{address.scheme}://{user}@{address.netloc.rpartition('@')[2]}\n")
        config["credential.helper"] = "store"
    if login.authority:
        env["GIT_SSL_CAINFO"] = file("authority.pem", login.authority)
    if login.client_certificate:
        config["http.sslCert"] = config["http.sslKey"] = file("client.pem", login.client_certificate)
    if login.insecure:
        config["http.sslVerify"] = "false"
    if login.proxy:
        config["http.proxy"], env["no_proxy"], env["NO_PROXY"] = login.proxy, login.no_proxy, login.no_proxy
    for index, (key, value) in enumerate(config.items()):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    fixed = {
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_ALLOW_PROTOCOL": "ssh" if is_ssh(url) else "http:https",
        "LC_ALL": "C",
    }
    return env | fixed | {"HOME": str(home), "GIT_CONFIG_COUNT": str(len(config))}
