"""The write that a task calls for. A dry run takes the same way, so it meets the same refusals."""

from dataclasses import dataclass, replace

from tiphys.controller.verdicts import Verdicts
from tiphys.controller.world import Subject, World
from tiphys.engine import hooks
from tiphys.engine.ignore import Ignored
from tiphys.engine.plan import NEVER_RECREATED, Role, Task
from tiphys.engine.restoring import restoring_patch
from tiphys.kube.errors import AlreadyExists, ApiError
from tiphys.kube.writes import Writer, Written
from tiphys.model.live import LiveObject
from tiphys.model.objects import Json


@dataclass(frozen=True)
class TaskWriter:
    world: World
    verdicts: Verdicts
    subject: Subject

    def writer_for(self, task: Task, *, dry_run: bool = False) -> Writer:
        records = not task.options.enabled("ServerSideApply")
        return self.world.writer(self.subject, dry_run=dry_run, records=records)

    def was_just_accepted(self, task: Task) -> bool:
        """By the comparison's own dry run."""
        is_plain = task.role is Role.APPLY and not task.options.enabled("Replace")
        return is_plain and task.target is not None and self.verdicts.was_just_accepted(task.target)

    async def check(self, task: Task, live: LiveObject | None) -> tuple[str, Written | None]:
        """What would be done. Raises the server's refusal."""
        if task.role is Role.PRUNE and live:
            await self.writer_for(task, dry_run=True).delete(live, "Background", if_unchanged=False)
            return "pruned", None
        assert task.target
        if task.role is Role.HOOK and (not live or hooks.is_recreated(task)):
            return "created", await _check_create(self.writer_for(task, dry_run=True), task.target.body, live)
        written = await self.write(task, live, dry_run=True)
        return "created" if not live else "configured" if written else "replaced", written

    async def write(self, task: Task, found: LiveObject | None, *, dry_run: bool = False) -> Written | None:
        """None if the object must be deleted first. By then the server has accepted the one that will follow it."""
        assert task.target
        desired, replaces, writer = (
            task.target.body,
            task.options.enabled("Replace"),
            self.writer_for(task, dry_run=dry_run),
        )
        if not found:
            return await writer.apply(desired, None)
        live = found.body
        is_plain = not (replaces or self.subject.safeguards.strict)
        patch = restoring_patch(desired, live, self.verdicts.only_changes(task.target, found)) if is_plain else None
        if patch and (restored := await writer.restore(found, patch)):
            return restored
        if self.subject.safeguards.strict:
            added = await self.verdicts.additions(task.target, found, self.subject.ignore_rules)
            writer = replace(writer, removes=tuple(change.path for change in added))
        if task.options.enabled("RespectIgnoreDifferences"):
            ignored = Ignored.for_resource(task.key, self.subject.ignore_rules)
            desired = (await self.verdicts.with_selections(ignored, desired, live)).kept_as_live(desired, live)
        forces = task.options.enabled("Force") and task.key.group_kind not in NEVER_RECREATED
        if not (forces and replaces):
            try:
                return await (writer.replace if replaces else writer.apply)(desired, live)
            except ApiError as error:
                # A binding holds no state, and Argo CD too makes it anew for another role.
                if error.status != 422 or not (forces or "cannot change roleRef" in str(error)):
                    raise
        await _check_create(replace(writer, dry_run=True), task.target.body, found)
        return None


async def _check_create(dry_runs: Writer, body: Json, predecessor: LiveObject | None) -> Written | None:
    try:
        return await dry_runs.create(body)
    except ApiError as error:
        # These clash with the very object that is about to make room.
        is_clash = "already allocated" in str(error) or "exceeded quota" in str(error)
        if isinstance(error, AlreadyExists) or (predecessor and is_clash):
            return None
        raise
