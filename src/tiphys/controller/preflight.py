"""Having the server check a sync's writes before any of them is made."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tiphys.controller.task_writer import TaskWriter
from tiphys.engine.comparison import Comparison
from tiphys.engine.plan import Plan, Task
from tiphys.engine.preflight import can_be_checked, may_be_mended, pending_writes
from tiphys.engine.progress import Progress
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.errors import ApiError, Conflict
from tiphys.model.objects import ResourceKey, dig

_POLICY_BINDING = re.compile(r"with binding '([^']+)' denied")
_BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"


class Checked(NamedTuple):
    task: Task
    verb: str = ""  # what would be done, if the server accepts it
    refusal: str = ""
    is_final: bool = False
    is_malformed: bool = False


class Preflight:
    """One attempt's."""

    def __init__(self) -> None:
        self._passed: set[tuple[ResourceKey, str]] = set()

    async def refusals(
        self, writer: TaskWriter, plan: Plan, comparison: Comparison, progress: Progress
    ) -> list[tuple[Task, str]]:
        """Asked before each round of writes, so that what had to wait is checked as soon as it can be."""
        pending = pending_writes(plan, progress)
        if len(pending) < 2 and not plan.refusals:
            return []  # one write is all or nothing by itself
        due = [
            task
            for task in pending
            if task.id not in self._passed
            and can_be_checked(task, pending, comparison)
            and not writer.was_just_accepted(task)
        ]
        checks = await check_writes(writer, due, plan, pending, comparison)
        self._passed.update(check.task.id for check in checks if check.verb)
        # With the safeguard off, only what Argo CD's own check on the client would catch.
        is_on = writer.subject.safeguards.preflight
        return [(check.task, check.refusal) for check in checks if check.is_final and (is_on or check.is_malformed)]


async def check_writes(
    writer: TaskWriter, tasks: Sequence[Task], plan: Plan, pending: Sequence[Task], comparison: Comparison
) -> list[Checked]:
    live = comparison.live or {}

    async def check(task: Task) -> Checked:
        if task.key in plan.heirs:
            return Checked(task, "handed over")
        try:
            return Checked(task, (await writer.check(task, live.get(task.key)))[0])
        except Conflict:
            return Checked(task)
        except ApiError as error:
            said = f"{error} {await _parameters_of_policy(writer, str(error))}"
            return Checked(
                task, "", str(error), not may_be_mended(task, said, plan, pending, comparison), error.is_malformed
            )

    return await map_concurrently(check, tasks)


async def _parameters_of_policy(writer: TaskWriter, said: str) -> str:
    """A policy may take its rules from an object that this sync changes."""
    if not (binding := _POLICY_BINDING.search(said)):
        return ""
    try:
        found = await writer.world.client.find(f"{_BINDINGS}/{binding[1]}")
    except ApiError:
        return ""
    return repr(dig(found, "spec", "paramRef", "name") or "")
