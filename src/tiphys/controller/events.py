"""Kubernetes Events, mostly about Applications. They are sent one by one in the background, and never delay a sync."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from tiphys.host import tally
from tiphys.kube.client import Client
from tiphys.kube.discovery import EVENTS
from tiphys.kube.errors import Unreachable
from tiphys.model.application import API_VERSION, Application
from tiphys.model.errors import TiphysError
from tiphys.model.finding import HEADLINE
from tiphys.model.limits import shorten
from tiphys.model.masking import mask_text
from tiphys.model.objects import Json, dig
from tiphys.model.operation import IN_PROGRESS, SUCCEEDED
from tiphys.model.source import revisions_in
from tiphys.model.times import format_time

log = logging.getLogger(__name__)

_MOST_WAITING = 20_000
_DRAIN_SECONDS = 3
# Syncs go first: the API server takes as long over an Event as over an apply.
_LONGEST_WAIT = 15
_LONGEST_RETRYING = 300


class Events:
    def __init__(self, client: Client, is_busy: Callable[[], bool]) -> None:
        self._client, self._is_busy, self._is_stopping = client, is_busy, False
        self._waiting: asyncio.Queue[tuple[float, Json]] = asyncio.Queue(_MOST_WAITING)

    def emit(self, app: Application, reason: str, message: str, *, warning: bool = False) -> None:
        if reason == "ResourceDeleted":
            tally.syncs.pop(app.name, None)
        about = {"apiVersion": API_VERSION, "kind": "Application", "metadata": app.body["metadata"]}
        self.emit_about(about, reason, message, warning=warning)

    def emit_about(self, body: Json, reason: str, message: str, *, warning: bool = False, user: str = "") -> None:
        message, metadata = shorten(mask_text(message), 1000), body["metadata"]
        name, namespace, moment = metadata["name"], metadata["namespace"], format_time(time.time())
        log.log(logging.WARNING if warning else logging.INFO, "%s: %s", name, message)
        about = {field: body[field] for field in ("apiVersion", "kind")} | {
            field: metadata.get(field, "") for field in ("namespace", "name", "uid")
        }
        event = {
            "metadata": {"name": f"{name[:230].rstrip('.-')}.{time.time_ns():x}", "namespace": namespace}
            | ({"annotations": {"user": user}} if user else {}),
            "involvedObject": about,
            "source": {"component": "tiphys"},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": moment,
            "lastTimestamp": moment,
        }
        with contextlib.suppress(asyncio.QueueFull):
            self._waiting.put_nowait((time.monotonic(), event))

    def emit_changes(self, before: Application, after: Application) -> None:
        """Tell what one write of ours changed."""
        old, new = before.operation_state, after.operation_state
        was_running = old.get("phase") in IN_PROGRESS
        is_another = not was_running or new.get("operation") != old.get("operation")
        if new != old and is_another:
            self.emit(after, "OperationStarted", _describe_start(new))
        for part in ("sync", "health"):
            was, now = before.text("status", part, "status"), after.text("status", part, "status")
            if was != now:
                self.emit(after, "ResourceUpdated", f"Updated {part} status: {was or 'none'} -> {now}")
        if new != old and new.get("phase") not in IN_PROGRESS:
            tally.syncs[after.name][str(new.get("phase")), bool(dig(new, "operation", "sync", "dryRun"))] += 1
            self.emit(after, "OperationCompleted", _describe_end(new), warning=new.get("phase") != SUCCEEDED)
        known = {(row.get("type"), row.get("message")) for row in before.conditions}
        for row in after.conditions:
            if (row["type"], row["message"]) not in known and row["type"].endswith("Error"):
                self.emit(after, row["type"], row["message"], warning=True)
            elif (row["type"], row["message"]) not in known and row["type"] == HEADLINE:
                code, _, summary = row["message"].partition(": ")
                self.emit(after, code, summary, warning=True)

    async def run(self) -> None:
        while True:
            since, event = await self._waiting.get()
            while self._is_busy() and not self._is_stopping and time.monotonic() < since + _LONGEST_WAIT:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            await self._send(event, until=since + _LONGEST_RETRYING)
            self._waiting.task_done()

    async def _send(self, event: Json, until: float) -> None:
        while True:
            try:
                await self._client.request("POST", EVENTS.path(event["metadata"]["namespace"]), event)
            except TiphysError as error:
                if isinstance(error, Unreachable) and time.monotonic() < until:
                    await asyncio.sleep(1)
                    continue
                log.debug("an event was not recorded: %s", error)
            return

    async def drain(self) -> None:
        """Before a stop, so that what was done is on record."""
        self._is_stopping = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._waiting.join(), _DRAIN_SECONDS)


def _describe_start(state: Json) -> str:
    revisions = revisions_in(state.get("syncResult")) or revisions_in(dig(state, "operation", "sync"))
    revision = ", ".join(revisions) or "the latest commit"
    if dig(state, "operation", "initiatedBy", "automated"):
        return f"Initiated automated sync to {revision}"
    return f"{dig(state, 'operation', 'initiatedBy', 'username') or 'Someone'} initiated sync to {revision}"


def _describe_end(state: Json) -> str:
    what = "Partial sync operation" if dig(state, "operation", "sync", "resources") else "Sync operation"
    revision = ", ".join(revisions_in(state.get("syncResult")))
    outcome = "succeeded" if state.get("phase") == SUCCEEDED else f"failed: {state.get('message')}"
    return f"{what} to {revision} {outcome}" if revision else f"{what} {outcome}"
