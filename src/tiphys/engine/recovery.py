"""Whether a failed sync could work if it were run again, with no new commit."""

from tiphys.engine.comparison import Comparison
from tiphys.engine.operation_state import progress_of, retry_at
from tiphys.engine.plan import Plan, Role, Run, Task, make_plan
from tiphys.engine.progress import REFUSED
from tiphys.model.live import HEALTHY
from tiphys.model.operation import ERROR, FAILED, Operation
from tiphys.model.times import parse_time


def obstacles(comparison: Comparison) -> list[Task] | None:
    """The refused writes: once the server accepts them, the cause is gone. None while something else is in the way.

    A hook that ran and failed stays in the way, since only running it again would tell. So does a person's terminate.
    """
    app, state = comparison.app, comparison.app.operation_state
    if state.get("phase") not in (FAILED, ERROR) and not retry_at(state):
        return None
    failed = [result for result in progress_of(state).results.values() if result.has_failed]
    if "Operation terminated" in str(state.get("message")) or not (failed or state["phase"] == ERROR):
        return None
    plan = _plan_again(comparison)
    tasks, refused = {task.id: task for task in plan.tasks}, []
    edited = {state.key for state in comparison.resources if state.differs}  # healthy by a hotfix, not as Git has it
    for result in failed:
        task, found = tasks.get((result.key, result.phase)), (comparison.live or {}).get(result.key)
        if result.status == REFUSED:
            refused += [task] if task and task.needs_write else []
        elif result.is_hook or not found or not found.health or found.health.status != HEALTHY or result.key in edited:
            return None
    is_unserved = any(task.kind in comparison.unserved for task in refused if task.role is not Role.PRUNE)
    return None if plan.refusals or is_unserved or app.deleting_since else refused


def _plan_again(comparison: Comparison) -> Plan:
    app, state = comparison.app, comparison.app.operation_state
    return make_plan(comparison, app.spec, Run(Operation.parse(state["operation"]), parse_time(state.get("startedAt"))))
