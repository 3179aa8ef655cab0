"""Keeping the apps of one set as it generates them."""

import math
import time
from dataclasses import dataclass

from tiphys.controller.app_sets.generation import (
    Generated,
    GenerationFailed,
    Inputs,
    generate,
    login_project,
    read_options,
)
from tiphys.controller.app_sets.planning import Present, SetPlan, Update, plan_set
from tiphys.controller.app_sets.writing import Writer
from tiphys.controller.installation import Installation
from tiphys.controller.world import World
from tiphys.engine.app_sets.holds import SetHold, describe_hold, review_hold
from tiphys.engine.app_sets.removal import finalizers_at_removal
from tiphys.engine.app_sets.status import UPDATE_ERROR, VALIDATION_ERROR, Problem, status_of
from tiphys.engine.app_sets.updates import owners_without
from tiphys.kube.applications import Edits
from tiphys.model.app_set import OPTIONS_NAME, SET_REFRESH, AppSet
from tiphys.model.application import CASCADE_FINALIZER, HELD_PRUNES, Application
from tiphys.model.clusters import Clusters
from tiphys.model.errors import TiphysError
from tiphys.model.safeguards import Safeguards, unreadable_switches
from tiphys.sources.remotes import Resolver

_RETRY_SECONDS, _REPEAT_SECONDS = 20, 0.1
_DRY_RUN = f"applicationsetcontroller.dryrun in {OPTIONS_NAME} is true, so no application is written"


@dataclass
class SetReconciler:
    """It keeps what was generated, so a change to an app costs only a comparison."""

    user: str
    installation: Installation
    world: World
    listed_after: float = 0  # refs must have been listed since, on the monotonic clock
    is_stale: bool = True  # it must generate again
    must_compare: bool = True
    ran_at: float = -math.inf
    _result: Generated | GenerationFailed | None = None
    _retry_at: float = math.inf
    _relist_at: float = math.inf

    def wants(self, name: str) -> bool:
        return isinstance(self._result, Generated) and name in self._result.names

    async def reconcile(self, writer: Writer) -> float | None:
        """Gives the time to run again, if no watch will tell."""
        if time.time() >= self._relist_at:
            self.listed_after, self._relist_at = time.monotonic(), math.inf
        self.must_compare |= time.time() >= self._retry_at
        try:
            if writer.app_set.is_deleting:
                await self._let_go(writer)
            else:
                await self._keep_up(writer)
        except BaseException:
            self.must_compare = True
            raise
        wake_at = min(self._retry_at, self._relist_at)
        return None if wake_at == math.inf else wake_at

    async def _keep_up(self, writer: Writer) -> None:
        result = await self._current_result(writer.app_set)
        if isinstance(result, Generated) and self._relist_at == math.inf:
            self._relist_at = time.time() + writer.app_set.spec.relist_seconds
        if not self.must_compare:
            return
        self.must_compare, self._retry_at = False, math.inf
        if isinstance(result, GenerationFailed):
            problems, held = [Problem(result.reason, str(result))], ""
        elif result.options.is_dry_run:
            problems, held = [Problem(UPDATE_ERROR, _DRY_RUN)], ""
        else:
            problems, held = await self._carry_out(writer, result)
        self._retry_after(writer, may_pass=isinstance(result, GenerationFailed) and result.may_pass)
        if not writer.must_repeat:
            await writer.save(status_of(writer.app_set, self._members(writer.app_set), problems, held, time.time()))
            await writer.annotate({SET_REFRESH: None})

    def _retry_after(self, writer: Writer, *, may_pass: bool = False) -> None:
        if writer.must_repeat or writer.problems or may_pass:
            self._retry_at = time.time() + (_REPEAT_SECONDS if writer.must_repeat else _RETRY_SECONDS)

    async def _current_result(self, app_set: AppSet) -> Generated | GenerationFailed:
        installation, remotes = self.installation, self.world.remotes
        resolver = Resolver(remotes, installation.logins, self.user, login_project(app_set), self.listed_after)
        if self._result and await _still_holds(self._result, resolver) and not self.is_stale:
            return self._result
        self.is_stale, self.must_compare, self._result = False, True, None
        inputs = Inputs(self.world.client, self.world.scripts, resolver, installation.project)
        resolver.used.clear()
        try:
            self._result = await generate(app_set, inputs)
        except GenerationFailed as failure:
            self._result = failure
        remotes.keep_only(self.user, resolver.used)
        return self._result

    async def _carry_out(self, writer: Writer, generated: Generated) -> tuple[list[Problem], str]:
        """Gives the problems, and what is held."""
        app_set, present = writer.app_set, self._present(writer.app_set, generated)
        plan = await plan_set(app_set, generated, present, self.world.scripts)
        if plan.create or plan.update or plan.unwanted:
            await writer.confirm()
        hold = self._hold(app_set, plan)
        # First, since the apps that are then made would make the loss look smaller.
        await writer.annotate({HELD_PRUNES: hold.to_annotation() if hold else None})
        await writer.create(plan.create)
        await writer.update(plan.update)
        odd_switches = unreadable_switches({}, app_set.annotations)
        problems = [*plan.problems, *(Problem(VALIDATION_ERROR, text) for text in odd_switches)]
        if hold and not hold.is_approved(app_set):
            return problems + writer.problems, describe_hold(app_set, hold, plan.unwanted)
        if plan.may_delete and not (writer.problems or writer.must_repeat or self.is_stale):
            is_sure = generated.clusters is not None or not self.installation.clusters_problem
            clusters = present.clusters if is_sure else None
            doomed = [app for app in plan.unwanted if not hold or hold.covers(app)]
            await writer.delete(doomed, lambda app: finalizers_at_removal(app, app_set, clusters))
        return problems + writer.problems, ""

    def _hold(self, app_set: AppSet, plan: SetPlan) -> SetHold | None:
        is_on = Safeguards.of(self.installation.settings.data, app_set.annotations).hold_prunes
        return review_hold(app_set, plan.unwanted, plan.size, time.time()) if is_on else None

    async def _let_go(self, writer: Writer) -> None:
        """Kubernetes deletes the apps, by their owner references. A finalizer on the set gives us time before that."""
        app_set, self._retry_at = writer.app_set, math.inf
        may_delete = (await read_options(self.world.client, app_set.namespace)).allows(app_set, "delete")
        updates = []
        for app in (app for app in self._members(app_set) if not app.deleting_since):
            edits: Edits = {}
            if not may_delete:
                edits["metadata", "ownerReferences"] = owners_without(app, app_set) or None
            elif (finalizers := finalizers_at_removal(app, app_set, None)) != app.finalizers:
                edits["metadata", "finalizers"] = finalizers or None
            updates += [Update(app, edits, list(map(".".join, edits)))] if edits else []
        await writer.update(updates)
        self._retry_after(writer)
        if writer.problems:
            await writer.save(status_of(app_set, self._members(app_set), writer.problems, "", time.time()))
        elif not writer.must_repeat:
            await writer.remove_finalizer(CASCADE_FINALIZER)

    def _present(self, app_set: AppSet, generated: Generated) -> Present:
        installation = self.installation
        apps = {app.name: app for app in installation.all_apps() if app.key.namespace == app_set.namespace}
        clusters = installation.clusters
        if generated.clusters is not None:
            clusters = Clusters(generated.clusters, has_own=installation.settings.has_own_cluster)
        return Present(apps, lambda name: installation.project(name) is not None, clusters)

    def _members(self, app_set: AppSet) -> list[Application]:
        return list(filter(app_set.owns, self.installation.all_apps()))


async def _still_holds(result: Generated | GenerationFailed, resolver: Resolver) -> bool:
    if isinstance(result, GenerationFailed):  # a commit may have mended it
        return not result.may_pass and not resolver.remotes.used_by(resolver.app)
    try:
        return all([(await resolver.resolve(one)).commit == commit for one, commit in result.commits.items()])
    except TiphysError:
        return False
