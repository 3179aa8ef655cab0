"""The dialogs of an application's page. Each shows what would happen before anything does."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from tiphys.model.application import HELD_PRUNES, Application
from tiphys.model.objects import Json
from tiphys.model.source import revisions_in, sources_in
from tiphys.service.app_calls.revisions import history_entry
from tiphys.service.deleting import awaiting_approval, preview_deletion
from tiphys.service.planned import REFUSED, AppPlan
from tiphys.service.planning import plan_app
from tiphys.web.views.commits import commits_of
from tiphys.web.views.current import current_app
from tiphys.web.views.differences import hunk_of
from tiphys.web.views.overview import parent_of
from tiphys.web.views.standing import Standing
from tiphys.web.visit import Region, Visit

_MOST_DIFFS = 40  # steps; the others are only named


class Dialog(NamedTuple):
    title: str
    region: Region


def dialog_of(visit: Visit, app: Application) -> Dialog | None:
    name = visit.text("do")
    if name not in _DIALOGS or not visit.session.may_on(app, _DIALOGS[name][1]):
        return None
    title, _, load = _DIALOGS[name]
    about = " ".join((visit.text("cascade"), visit.text("entry"), *_asked_revisions(visit, app)))
    return Dialog(title.format(app.name), Region(name, partial(load, visit), about, is_slow=name != "pause"))


def _asked_revisions(visit: Visit, app: Application) -> tuple[str, ...]:
    return tuple(visit.text(f"revision{at}") for at in range(len(sources_in(app.section("spec")))))


async def _sync(visit: Visit) -> Json:
    app = await current_app(visit)
    revisions = _asked_revisions(visit, app)
    plan = await plan_app(visit.session, app, revisions)
    commits = await commits_of(visit.session, app, {"revisions": list(plan.revisions)})
    return {"app": app, "revisions": revisions, "commits": commits} | _shown(plan)


async def _rollback(visit: Visit) -> Json:
    app, number = await current_app(visit), visit.text("entry")
    entry = history_entry(app, int(number) if number.isdecimal() and len(number) < 19 else -1)
    sources = {name: entry.get(name) for name in ("source", "sources")}
    as_it_was = app.with_body({"spec": app.section("spec") | sources})
    plan = await plan_app(visit.session, as_it_was, revisions_in(entry))
    plan.steps = [step for step in plan.steps if step.action != "hook"]  # a rollback runs none
    return {
        "app": app,
        "entry": entry,
        "commits": await commits_of(visit.session, app, entry),
        "standing": Standing(app),
        "parent": await parent_of(visit.session, app),
    } | _shown(plan)


def _shown(plan: AppPlan) -> Json:
    """What is refused or destroys something comes first."""
    steps = sorted(plan.steps, key=lambda step: (step.verdict != REFUSED, step.action not in ("prune", "replace")))
    return {
        "plan": plan,
        "steps": [
            (step, list(map(hunk_of, step.changes)) if at < _MOST_DIFFS else []) for at, step in enumerate(steps)
        ],
        "counts": Counter(step.action for step in steps),
    }


async def _delete(visit: Visit) -> Json:
    app, cascades = await current_app(visit), visit.text("cascade") != "false"
    _, *below = (await preview_deletion(visit.session, app, cascades)).fate.walk()
    fates = list({(fate.key, fate.outcome): fate for fate in below}.values())  # child apps may share a namespace
    return {"app": app, "cascades": cascades, "fates": fates, "parent": await parent_of(visit.session, app)}


async def _approve(visit: Visit) -> Json:
    app = await current_app(visit)
    return {"app": app, "doomed": await awaiting_approval(visit.session, app), "seen": app.annotations.get(HELD_PRUNES)}


async def _pause(visit: Visit) -> Json:
    return {"app": await current_app(visit)}


_DIALOGS = {
    "sync": ("Sync {}", "sync", _sync),
    "rollback": ("Roll {} back", "sync", _rollback),
    "delete": ("Delete {}", "delete", _delete),
    "approve": ("Approve deletions in {}", "update", _approve),
    "pause": ("Pause automation of {}", "update", _pause),
}
