"""The programs that this machine needs for these apps. None is installed here."""

import shutil
from collections.abc import Iterable

from tiphys.host.programs import is_installed
from tiphys.model.application import Application
from tiphys.model.logins import is_ssh
from tiphys.model.source import sources_in
from tiphys.service.doctor.check import OK, PROBLEM, Check
from tiphys.service.doctor.inventory import Inventory
from tiphys.service.doctor.repositories import addresses_in
from tiphys.sources.git_program import needs_program

_RENDERERS = ("helm", "kustomize")


def check_tools(inventory: Inventory, met_in_renders: Iterable[str]) -> list[Check]:
    renderers = {*met_in_renders, *(name for app in inventory.apps or () for name in _renderers_of(app))}
    checks = [
        Check("tools", OK, f"{name} is installed" if is_installed(name) else f"{name} will be installed on first use")
        for name in _RENDERERS
        if name in renderers
    ]
    in_git = [(url, login) for url, chart, login in addresses_in(inventory) if not chart]
    if any(needs_program(url, login) for url, login in in_git):
        checks.append(_on_path("git", "repositories with credentials, certificates or a proxy"))
    if any(is_ssh(url) for url, _ in in_git):
        checks.append(_on_path("ssh", "repositories with an SSH address"))
    checks += inventory.unread("tools", "applications", "secrets")
    return checks or [Check("tools", OK, "none is needed")]


def _on_path(name: str, users: str) -> Check:
    if shutil.which(name):
        return Check("tools", OK, f"{name} is installed")
    return Check("tools", PROBLEM, f"{name} is not on PATH, and {users} need it", fix=f"install {name}")


def _renderers_of(app: Application) -> set[str]:
    recorded = str([app.status.get("sourceType"), app.status.get("sourceTypes")]).lower()
    sources = sources_in(app.body.get("spec"))
    named = {name for name in _RENDERERS if name in recorded or any(source.get(name) for source in sources)}
    return named | {"helm" for source in sources if source.get("chart")}
