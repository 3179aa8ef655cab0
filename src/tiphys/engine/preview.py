"""What a sync would write, without running it."""

from typing import NamedTuple

from tiphys.engine.changes import Change
from tiphys.engine.comparison import Comparison
from tiphys.engine.plan import NEVER_RECREATED, Plan, Role, Task, reason_to_keep
from tiphys.model.objects import ResourceKey


class PlannedWrite(NamedTuple):
    key: ResourceKey
    action: str  # create, update, replace or prune
    phase: str
    is_hook: bool
    changes: tuple[Change, ...]


def planned_writes(plan: Plan, comparison: Comparison) -> list[PlannedWrite]:
    """In order, and without what stays as it is."""
    changes = {state.key: state.verdict.changes for state in comparison.resources}
    return [
        PlannedWrite(task.key, _action(task, comparison), task.phase, task.role is Role.HOOK, changes.get(task.key, ()))
        for stage in plan.stages
        for task in stage.tasks
        if task.needs_write and not (task.role is Role.PRUNE and reason_to_keep(task, plan))
    ]


def _action(task: Task, comparison: Comparison) -> str:
    if task.role is Role.PRUNE:
        return "prune"
    if task.role is Role.HOOK or task.key not in (comparison.live or {}):
        return "create"
    is_recreated = task.options.enabled("Force") and task.options.enabled("Replace")
    return "replace" if is_recreated and task.key.group_kind not in NEVER_RECREATED else "update"
