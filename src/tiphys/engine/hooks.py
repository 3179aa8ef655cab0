"""The life of a hook: named, created, watched to its end, released, and perhaps deleted."""

from collections.abc import Iterator
from dataclasses import replace

from tiphys.engine.actions import Release, Remove
from tiphys.engine.comparison import Live
from tiphys.engine.plan import Task
from tiphys.engine.progress import APPLIED, Progress, Result
from tiphys.model.directives import BEFORE_CREATION, HOOK_FINALIZER
from tiphys.model.live import DEGRADED, HEALTHY, UNKNOWN, LiveObject
from tiphys.model.operation import FAILED, RUNNING, SUCCEEDED


def outcome(hook: LiveObject) -> tuple[str, str]:
    """Running, Succeeded or Failed, and a message. A kind with no health succeeds by existing."""
    if hook.health is None or hook.health.status == HEALTHY:
        return SUCCEEDED, hook.health.message if hook.health else ""
    if hook.health.status in (DEGRADED, UNKNOWN):
        return FAILED, hook.health.message or "it failed"
    if hook.deleting_since and hook.key.kind != "Pod":  # a pod that is deleted still reports its end
        return FAILED, "it was deleted before it finished"
    return RUNNING, ""


def with_ended_hooks(progress: Progress, live: Live) -> Progress:
    ended = []
    for result in progress.results.values():
        if result.is_running_hook and result.status == APPLIED:
            hook = live.get(result.key)
            state, message = outcome(hook) if hook else (FAILED, "it was deleted before it finished")
            if state != RUNNING:
                ended.append(replace(result, state=state, message=message or result.message))
    return progress.with_results(ended)


def releases(progress: Progress, live: Live) -> list[Release]:
    """For hooks that have ended. One name may be in use again, in a later phase."""
    hooks = [result for result in progress.results.values() if result.is_hook]
    ended = {result.key for result in hooks} - {result.key for result in hooks if result.is_running_hook}
    return [Release(live[key]) for key in sorted(ended) if key in live and HOOK_FINALIZER in live[key].finalizers]


def is_recreated(task: Task) -> bool:
    """Whether an object with the hook's name must go first. A generated name is never meant to be reused."""
    assert task.target
    is_generated = "generateName" in task.target.body["metadata"]
    is_forced = task.options.enabled("Replace") and task.options.enabled("Force")
    return BEFORE_CREATION in task.directives.delete_policies or is_generated or is_forced


def removals(progress: Progress, live: Live, policy: str) -> Iterator[Remove]:
    """As in Argo CD, the outcome of the whole sync picks the policy, so that later hooks can use earlier ones."""
    for key in dict.fromkeys(result.key for result in progress.results.values() if result.is_hook):
        if (hook := live.get(key)) and policy in hook.directives.delete_policies and not hook.deleting_since:
            yield Remove(hook)


def intent(task: Task) -> Result:
    """Saved before the hook is created. Whatever then has its name is this run's, and is not started again."""
    return Result.of(task, "", RUNNING, "")
