"""Waiting for an application, with a line for each thing that changes meanwhile."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

import click

from tiphys.cli.resource_choice import chosen_resources
from tiphys.cli.text import printable, remark, status_word, styled
from tiphys.engine.hearsay import is_up_to_date
from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.objects import ResourceKey
from tiphys.service.following import NextVersion, follow_app
from tiphys.service.session import Session
from tiphys.service.tree import listed_resources


@dataclass(frozen=True)
class Goal:
    synced: bool
    healths: tuple[str, ...]  # any one of them
    idle: bool
    resources: Sequence[str]

    def is_met(self, app: Application) -> bool:
        if not is_up_to_date(app) or (self.idle and app.is_syncing):
            return False
        return all(
            (not self.synced or sync == "Synced") and (not self.healths or health in self.healths)
            for sync, health in self.states(app)
        )

    def states(self, app: Application) -> list[tuple[str, str]]:
        if not self.resources:
            return [(app.text("status", "sync", "status"), app.text("status", "health", "status"))]
        keys = chosen_resources(app, self.resources)
        return [(node.sync, node.health or "Healthy") for node in listed_resources(app) if node.key in keys]

    def is_degraded(self, app: Application) -> bool:
        return is_up_to_date(app) and any(health == "Degraded" for _, health in self.states(app))


class Progress:
    """Prints what differs from the version before. With `quiet`, to stderr, so that stdout is only data."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._shown: dict[str, tuple[str, ...]] = {}

    def show(self, app: Application) -> None:
        for subject, words in _lines(app):
            if self._shown.get(subject) != words and any(words):
                self._shown[subject] = words
                line = "  ".join(map(status_word, filter(None, words)))
                click.echo(
                    f"{styled(time.strftime('%H:%M:%S'), dim=True)}  {printable(subject):40}  {line}", err=self._quiet
                )


async def run_operation(
    session: Session, name: str, start: Callable[[], Awaitable[Application]], progress: Progress, timeout: int
) -> Application:
    """The app as the operation left it. We watch from before the start, so no later one is mistaken for it."""
    async with follow_app(session, name) as next_version:
        requested = int((await start()).version)
        return await _wait(name, next_version, lambda app: not app.is_syncing, progress, timeout, since=requested)


async def wait_for(session: Session, name: str, goal: Goal, progress: Progress, timeout: int) -> Application:
    was_well = False

    def is_done(app: Application) -> bool:
        nonlocal was_well
        if goal.is_met(app):
            return True
        # As the argocd client does, give up on turning Degraded, but not on starting out so.
        if was_well and "Healthy" in goal.healths and "Degraded" not in goal.healths and goal.is_degraded(app):
            raise TiphysError(f"{name} has become Degraded: {describe_trouble(app)}")
        was_well = is_up_to_date(app) and not goal.is_degraded(app)
        return False

    async with follow_app(session, name) as next_version:
        return await _wait(name, next_version, is_done, progress, timeout)


async def wait_until_gone(session: Session, app: Application, timeout: int = 0) -> None:
    said = ""
    try:
        async with asyncio.timeout(timeout or None), follow_app(session, app.name) as next_version:
            while (current := await next_version()) and current.uid == app.uid:
                problems = (str(row.get("message")) for row in current.conditions if row.get("type") == "DeletionError")
                if (reason := next(problems, current.text("status", "health", "message"))) not in ("", said):
                    remark(said := reason)
    except TimeoutError:
        raise TiphysError(
            f"timed out ({timeout}s) waiting for {app.name} to be deleted{said and f': {said}'}"
        ) from None


async def _wait(
    name: str,
    next_version: NextVersion,
    is_done: Callable[[Application], bool],
    progress: Progress,
    timeout: int,
    since: int = 0,
) -> Application:
    last: Application | None = None
    try:
        async with asyncio.timeout(timeout or None):
            while last := await next_version():
                if int(last.version) >= since:
                    progress.show(last)
                    if is_done(last):
                        return last
    except TimeoutError:
        raise TiphysError(f"timed out ({timeout}s) waiting for {name}: {describe_trouble(last)}") from None
    raise TiphysError(f"the application {name} was deleted")


def _lines(app: Application) -> Iterator[tuple[str, tuple[str, ...]]]:
    states: dict[str, tuple[str, ...]] = {}
    results = {ResourceKey.from_row(row): row for row in app.sync_results}
    for key, row in results.items():
        if phase := row.get("hookType"):
            states[f"{key.kind}/{key.name} ({phase} hook)"] = (row.get("hookPhase", ""), row.get("message", ""))
    for node in listed_resources(app):
        if not node.is_hook:
            message = node.message or results.pop(node.key, {}).get("message", "")
            place = f" in {node.key.namespace}" if node.key.namespace not in ("", app.destination_namespace) else ""
            states[f"{node.key.kind}/{node.key.name}{place}"] = (node.sync, node.health, message)
    for key, row in results.items():
        if row.get("status") == "Pruned":
            states[f"{key.kind}/{key.name}"] = ("Pruned",)
    yield from states.items()
    for row in app.conditions:
        yield str(row.get("type")), (str(row.get("message")),)
    yield (
        f"sync of {app.name}",
        (app.text("status", "operationState", "phase"), app.text("status", "operationState", "message")),
    )


def describe_trouble(app: Application | None) -> str:
    if not app or not is_up_to_date(app):
        return "no controller has compared it; is `tiphys serve` running?"
    reasons = [app.text("status", "operationState", "message") or "its sync has not begun"] if app.is_syncing else []
    reasons += [str(row.get("message")) for row in app.conditions if str(row.get("type")).endswith("Error")]
    for node in listed_resources(app):
        if node.health not in ("", "Healthy") or node.sync == "OutOfSync":
            state = node.health if node.health not in ("", "Healthy") else node.sync
            reasons.append(f"{node.key} is {state}" + (f" ({node.message})" if node.message else ""))
    return (
        "; ".join(reasons[:5])
        or f"it is {app.text('status', 'sync', 'status')} and {app.text('status', 'health', 'status')}"
    )
