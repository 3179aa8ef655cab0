"""Carrying out the engine's actions on the cluster."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import assert_never

from tiphys.controller.comparer import Comparer
from tiphys.controller.task_writer import TaskWriter
from tiphys.controller.world import Subject, World
from tiphys.engine import hooks
from tiphys.engine.actions import Action, Apply, Check, HandOver, Prune, Release, Remove, StartHook
from tiphys.engine.dependencies import Find
from tiphys.engine.plan import Task
from tiphys.engine.progress import APPLIED, NOT_PRUNED, PRUNED, REFUSED, Result
from tiphys.engine.targets import Target
from tiphys.engine.tracking import TRACKING_ID, stamp
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.cache import ClusterCache
from tiphys.kube.errors import AlreadyExists, ApiError, Conflict
from tiphys.kube.writes import Writer, Written
from tiphys.model.directives import HOOK_FINALIZER
from tiphys.model.live import LiveObject
from tiphys.model.objects import Json, without_empty
from tiphys.model.operation import FAILED, RUNNING, SUCCEEDED

_PROPAGATIONS = {"background": "Background", "orphan": "Orphan"}
# Discovery trails a CRD's Established condition by a moment.
_DISCOVERY_PAUSES = (0, 0.05, 0.2, 0.5, 1, 2)


class Executor:
    """An action that finds its object changed only brings the cache up to date; the next step decides anew."""

    def __init__(self, world: World, cache: ClusterCache, comparer: Comparer, subject: Subject, find_app: Find) -> None:
        self.results: list[Result] = []  # kept here, so that an error in one action does not lose those of the others
        self._world, self._cache, self._comparer, self._subject = world, cache, comparer, subject
        self._writer = world.writer(subject)
        self._housekeeper = Writer(world.client, world.discovery)  # our finalizer is no matter of the app's rights
        self.tasks = TaskWriter(world, comparer.verdicts, subject)
        self._find_app = find_app

    async def run(self, actions: Sequence[Action]) -> None:
        writes = [action.task for action in actions if isinstance(action, Apply | StartHook)]
        if await self._discovers_new_kinds(writes):
            return
        await map_concurrently(self._run_one, actions)

    async def hand_over(self, live: LiveObject, heir: str) -> None:
        body, other = live.body, self._find_app(heir)
        marks = {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": live.key._asdict()}
        stamp(marks, heir, other.destination_namespace if other else "", self._subject.settings.tracking)
        parts = {part: marks["metadata"].get(part) for part in ("labels", "annotations")}
        # A CRD gets no mark, so the old one just goes.
        tracking = self._subject.settings.tracking
        unmarked = {"annotations": {TRACKING_ID: None}, "labels": {tracking.label: None}}
        self._cache.note(await self._writer.relabel(live, without_empty(parts) or unmarked))

    async def delete(self, live: LiveObject, propagation: str, *, if_unchanged: bool = True) -> None:
        if HOOK_FINALIZER in live.finalizers:
            await self.release(live)
            if_unchanged = False
        self._note(live, await self._writer.delete(live, propagation, if_unchanged=if_unchanged))

    async def release(self, hook: LiveObject) -> None:
        for _ in range(5):
            try:
                return self._note(hook, await self._housekeeper.release(hook))
            except Conflict:
                newer = await self._cache.reload(hook.kind, hook.key)
                if not newer or newer.uid != hook.uid or HOOK_FINALIZER not in newer.finalizers:
                    return None
                hook = newer
        raise Conflict(409, f"{hook.key} keeps changing")

    async def create_hook(self, hook: Target) -> Written | None:
        """None if it exists."""
        try:
            written = await self._writer.create(_held(hook.body))
        except AlreadyExists:
            await self._cache.reload(hook.kind, hook.key)
            return None
        self._cache.note(written.body)
        return written

    async def _discovers_new_kinds(self, tasks: list[Task]) -> bool:
        """If so, the plan must be made again: scopes and existing objects are only now known."""
        discovery = self._world.discovery
        unknown = {task.kind for task in tasks}.difference(discovery.served)
        for pause in _DISCOVERY_PAUSES if unknown else ():
            await asyncio.sleep(pause)
            await discovery.refresh()
            if not unknown.isdisjoint(discovery.served):
                return True
        return False

    async def _run_one(self, action: Action) -> None:
        if isinstance(action, Release):
            return await self.release(action.live)
        try:
            if result := await self._perform(action):
                self.results.append(result)
        except (Conflict, AlreadyExists):
            subject = action.live or action.task
            assert subject
            if not (action.live and self._cache.has_newer(action.live)):
                await self._cache.reload(subject.kind, subject.key)
        except ApiError as error:
            if not action.task:
                raise
            self.results.append(Result.of(action.task, REFUSED, FAILED, str(error)))
        return None

    def _perform(self, action: Apply | Check | StartHook | Prune | HandOver | Remove) -> Awaitable[Result | None]:
        match action:
            case Apply(task, live):
                return self._apply(task, live)
            case Check(task, live):
                return self._check(task, live)
            case StartHook(task, live):
                return self._start_hook(task, live)
            case Prune(task, live):
                return self._prune(task, live)
            case HandOver(task, live, heir):
                return self._hand_over(task, live, heir)
            case Remove(live):
                return self.delete(live, "Background", if_unchanged=False)
            case _:
                assert_never(action)

    async def _apply(self, task: Task, live: LiveObject | None) -> Result | None:
        assert task.target
        live = live and self._cache.with_newest_status(live)
        written = await self.tasks.write(task, live)
        if not written:
            assert live
            await self.delete(live, "Background")
            return None
        self._cache.note(written.body)
        self._comparer.verdicts.note_written(task.target, written, self._subject.ignore_rules)
        return Result.of(task, APPLIED, RUNNING, self._describe(task, "configured" if live else "created", written))

    async def _check(self, task: Task, live: LiveObject | None) -> Result:
        if task.kind not in self._world.discovery.served:
            return Result.of(
                task, APPLIED, SUCCEEDED, f"not checked: the cluster does not serve {task.kind} yet (dry run)"
            )
        verb, written = await self.tasks.check(task, live)
        return Result.of(task, APPLIED, SUCCEEDED, self._describe(task, f"{verb} (dry run)", written))

    async def _start_hook(self, task: Task, live: LiveObject | None) -> Result:
        assert task.target
        if not live:
            return Result.of(
                task, APPLIED, RUNNING, self._describe(task, "created", await self.create_hook(task.target))
            )
        if hooks.is_recreated(task):
            return Result.of(task, APPLIED, RUNNING, "created")  # by us, just before a crash
        self._cache.note((await self.tasks.writer_for(task).apply(_held(task.target.body), live.body)).body)
        return Result.of(
            task,
            APPLIED,
            RUNNING,
            "reused; the delete policy BeforeHookCreation would run it anew" if live.health else "configured",
        )

    async def _prune(self, task: Task, live: LiveObject) -> Result:
        if not live.deleting_since:
            await self.delete(live, _PROPAGATIONS.get(task.options.value("PrunePropagationPolicy"), "Foreground"))
        return Result.of(task, PRUNED, SUCCEEDED, "pruned")

    async def _hand_over(self, task: Task, live: LiveObject, heir: str) -> Result:
        await self.hand_over(live, heir)
        return Result.of(task, NOT_PRUNED, SUCCEEDED, f"handed over to {heir}, which declares it")

    def _describe(self, task: Task, verb: str, written: Written | None) -> str:
        assert task.target
        warnings = list(written.warnings) if written else []
        if written and task.options.value("Validate") != "false":
            places = ((field, self._comparer.place_of(task.target, field)) for field in written.unknown_fields)
            warnings += (f'unknown field "{field}" at {place}' for field, place in places)
        return "; ".join([verb, *(f"warning: {warning}" for warning in warnings)])

    def _note(self, before: LiveObject, after: Json | None) -> None:
        if after:
            self._cache.note(after)
        else:
            self._cache.note_gone(before)


def _held(hook: Json) -> Json:
    """With our finalizer, a hook cannot vanish before its result is saved."""
    finalizers = hook["metadata"].get("finalizers")
    hook["metadata"]["finalizers"] = [*(finalizers if isinstance(finalizers, list) else ()), HOOK_FINALIZER]
    return hook
