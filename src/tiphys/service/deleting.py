"""What deleting an app would do, and approving deletions that wait. Only `approve_deletions` writes."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tiphys.controller.comparer import Comparer
from tiphys.controller.world import Subject
from tiphys.engine.comparison import Live, resource_states
from tiphys.engine.family import Family, cascades
from tiphys.engine.holds import losses_of, prune_option
from tiphys.engine.teardown import delete_option, reason_to_leave
from tiphys.kube.applications import Edits
from tiphys.model.application import DELETION_APPROVED, HELD_PRUNES, Application
from tiphys.model.errors import InvalidSpec, TiphysError
from tiphys.model.holds import Holds
from tiphys.model.live import LiveObject
from tiphys.model.objects import NAMESPACE, ResourceKey
from tiphys.model.times import format_time, parse_time
from tiphys.service.apps import edit_app, every_app, list_apps
from tiphys.service.installation import Installed, read_installation
from tiphys.service.session import Session

DELETED, LEFT, HANDED_OVER = "deleted", "left behind", "handed over"


@dataclass
class Fate:
    key: ResourceKey
    outcome: str
    note: str = ""
    children: list["Fate"] = field(default_factory=list)

    def walk(self) -> Iterator["Fate"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Preview(NamedTuple):
    fate: Fate
    needs_confirmation: bool


async def preview_deletion(session: Session, app: Application, cascade: bool, beside: tuple[str, ...] = ()) -> Preview:
    """`beside` names the other apps that are deleted at the same time."""
    installed = await read_installation(session)
    family = Family.of(await every_app(session), installed.clusters)
    fate = await _Fates(session, installed, family).of(app, cascade=cascade, beside=beside)
    return Preview(fate, installed.subject(app).safeguards.confirm_delete)


class _Fates:
    def __init__(self, session: Session, installed: Installed, family: Family) -> None:
        self._session, self._installed, self._family = session, installed, family

    async def of(self, app: Application, *, cascade: bool, beside: tuple[str, ...] = ()) -> Fate:
        leaving, family = {app.name, *beside}, self._family.around(app)
        own = [key for key in map(ResourceKey.from_row, app.resources) if not family.heir_of(key, leaving)]
        leaving.update(family.names_of([key for top in own for key in family.taken_along(top, leaving)]))
        left_because = "" if cascade else "--cascade=false"
        return Fate(app.key, DELETED, "", await self._below(app, left_because, leaving, {app.key}))

    async def _below(
        self, app: Application, left_because: str, leaving: set[str], seen: set[ResourceKey]
    ) -> list[Fate]:
        comparer, subject = self._installed.for_app(app)
        if subject.clusters.lacks(app) and self._session.controller:
            left_because = left_because or "its cluster is not registered"
        try:
            live = list((await _live_in_reach(self._session, comparer, subject)).values())
        except TiphysError:  # the status still shows what there is
            outcome = LEFT if left_because else DELETED
            return [
                Fate(key, outcome, left_because or "not checked") for key in map(ResourceKey.from_row, app.resources)
            ]
        fates = []
        for found in sorted(live, key=lambda found: found.key):
            fate = self._fate(app, found, left_because, leaving if subject.safeguards.hand_over else None)
            if (
                (child := self._family.around(app).app(found.key))
                and child.key not in seen
                and self._session.may_on(child, "get")
            ):
                stays = f"{child.name} stays" if fate.outcome != DELETED else ""
                why = stays or ("" if cascades(child) else f"{child.name} has no resources finalizer")
                fate.children = await self._below(child, why, leaving, seen | {child.key})
            fates.append(fate)
        return fates

    def _fate(self, app: Application, found: LiveObject, left_because: str, leaving: set[str] | None) -> Fate:
        untracked = "" if found.app == app.name else f"it is part of {found.app}" if found.app else "it is not tracked"
        if why := left_because or reason_to_leave(app, found) or untracked:
            return Fate(found.key, LEFT, why)
        if leaving and (heir := self._family.around(app).heir_of(found.key, leaving)):
            return Fate(found.key, HANDED_OVER, f"{heir} declares it too")
        if leaving and (resident := self._family.around(app).resident_of(found.key, leaving)):
            return Fate(found.key, LEFT, f"{resident} has objects in it")
        if delete_option(app, found) == "confirm":
            return Fate(found.key, DELETED, f"after `tiphys app confirm-deletion {app.name}`")
        return Fate(found.key, DELETED, "with all that is in it" if found.key.group_kind == NAMESPACE else "")


async def _live_in_reach(session: Session, comparer: Comparer, subject: Subject) -> Live:
    if subject.reasons and (session.controller or not subject.cluster):
        raise InvalidSpec(subject.reasons[0])
    await comparer.connect()
    return await comparer.view(subject, None)


async def awaiting_approval(session: Session, app: Application) -> list[ResourceKey]:
    """With all that child apps would take along."""
    comparer, subject = (await read_installation(session)).for_app(app)
    states, holds = resource_states(app.name, None, await _live_in_reach(session, comparer, subject), {}), Holds.of(app)
    is_asked = DELETION_APPROVED in app.text("status", "operationState", "message") and app.is_syncing
    strays = {ResourceKey.from_row(row) for row in app.resources if row.get("requiresPruning")}
    waiting = [
        state
        for state in states
        if state.live and not state.live.deleting_since
        if (delete_option(app, state.live) == "confirm" if app.deleting_since else holds.waits(state.live, app))
        or (is_asked and state.key in strays and prune_option(state, app) == "confirm")
    ]
    family = Family.of(await list_apps(session) if waiting else (), subject.clusters).around(app)
    losses = losses_of(waiting, family, app.name, hands_over=False)
    return [key for keys in losses.values() for key in keys]


async def approve_deletions(session: Session, name: str, seen: str) -> None:
    """`seen` is the app's record of holds as the user was shown it."""

    def approval(app: Application) -> Edits:
        if app.annotations.get(HELD_PRUNES, "") != seen:
            raise TiphysError(f"what {app.name} holds has changed meanwhile, so nothing was approved; look again")
        # It must differ from the last one, and not predate what it approves by the controller's clock.
        asked_at = max(app.deleting_since, parse_time(app.operation_state.get("startedAt")))
        moment = max(time.time(), asked_at)
        moment += format_time(moment) == app.annotations.get(DELETION_APPROVED)
        return {("metadata", "annotations", DELETION_APPROVED): format_time(moment)}

    await edit_app(session, name, approval, deed="approved the deletions that were waiting")
