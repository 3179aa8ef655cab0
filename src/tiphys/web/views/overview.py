"""The top of an application's page: how it stands, what holds it back, and why it is unwell."""

import contextlib
import textwrap
import time
from itertools import groupby
from typing import NamedTuple

from tiphys.engine.tracking import tracking_app
from tiphys.model.application import DELETION_APPROVED, Application
from tiphys.model.errors import TiphysError
from tiphys.model.finding import HEADLINE, Finding
from tiphys.model.logbook import DRIFT
from tiphys.model.objects import Json, ResourceKey
from tiphys.model.times import parse_time
from tiphys.service.app_calls.listing import controller_of
from tiphys.service.apps import find_app
from tiphys.service.explaining import explain_app, logbook_entries
from tiphys.service.session import Session
from tiphys.web.views.commits import commits_of
from tiphys.web.views.current import current_app
from tiphys.web.views.standing import Standing
from tiphys.web.visit import Visit

_MOST_FINDINGS = 30
_DRIFTS = ("ManualDrift", "DriftReverted")
# The findings and the other notices say these better.
_TOLD_ELSEWHERE = (HEADLINE, "AutomationPausedWarning")


class Card(NamedTuple):
    """A finding, with what can be done about it."""

    finding: Finding
    owner: Application  # this app, or the child that it is about
    fix: list[tuple[bool, str]]  # whether it is to be copied, and the text
    offers: set[str]


async def heading(visit: Visit) -> Json:
    app = await current_app(visit)
    return {"app": app, "standing": Standing(app), "parent": await parent_of(visit.session, app)}


async def standing(visit: Visit) -> Json:
    app = await current_app(visit)
    return {"app": app, "standing": Standing(app)}


async def commit(visit: Visit) -> Json:
    app = await current_app(visit)
    return {"commits": await commits_of(visit.session, app, app.section("status", "sync"))}


async def notices(visit: Visit) -> Json:
    app = await current_app(visit)
    return {
        "app": app,
        "standing": Standing(app),
        "awaits_approval": awaits_approval(app),
        "next_heal": await _next_heal(visit.session, app),
        "has_error": any(str(row.get("type")).endswith("Error") for row in app.conditions),
        "conditions": [row for row in app.conditions if row.get("type") not in _TOLD_ELSEWHERE],
    }


async def why(visit: Visit) -> Json:
    session, app = visit.session, await current_app(visit)
    explanation = await explain_app(session, app, controller_of(session).world.health_scripts)
    findings = explanation.findings[:_MOST_FINDINGS]
    owners = {name: await find_app(session, name) for name in {finding.app for finding in findings}}
    cards = [_card(session, finding, owners[finding.app] or app) for finding in findings]
    return {"app": app, "explanation": explanation, "cards": cards}


async def parent_of(session: Session, app: Application) -> Application | None:
    """The app that declares this one, if the user may see it."""
    name = tracking_app(app.body, controller_of(session).installation.settings.tracking)
    return await find_app(session, name) if name and name != app.name else None


def awaits_approval(app: Application) -> bool:
    is_asked = app.is_syncing and DELETION_APPROVED in app.text("status", "operationState", "message")
    is_confirming = app.deleting_since and any(row.get("requiresDeletionConfirmation") for row in app.resources)
    return bool(Standing(app).held or is_asked or (is_confirming and app.deletion_approved_at < app.deleting_since))


async def _next_heal(session: Session, app: Application) -> float:
    standing = Standing(app)
    if standing.sync != "OutOfSync" or standing.pause or not (standing.automated or {}).get("selfHeal"):
        return 0
    drifted = {ResourceKey.from_row(row) for row in app.resources if row.get("status") == "OutOfSync"}
    with contextlib.suppress(TiphysError):  # the findings tell of a logbook that cannot be read
        heals = (entry for entry in await logbook_entries(session, app) if entry.get("type") == DRIFT)
        due = (
            parse_time(one.get("nextHeal"))
            for one in heals
            if ResourceKey.from_row(one.get("resource") or {}) in drifted
        )
        return min((moment for moment in due if moment > time.time()), default=0)
    return 0


def _card(session: Session, finding: Finding, owner: Application) -> Card:
    may_update, standing = session.may_on(owner, "update"), Standing(owner)
    offers = {
        "pause": may_update and finding.code in _DRIFTS and standing.automated is not None and not standing.pause,
        "approve": may_update and (finding.code == "PruneHeld" or "confirm-deletion" in finding.fix),
        "ignore": may_update and finding.ignorable,
        "adopt": "tiphys app adopt" in finding.fix,
        "sync": session.may_on(owner, "sync") and "tiphys app sync" in finding.fix and not owner.is_syncing,
    }
    return Card(finding, owner, _pieces(finding.fix), {name for name, is_offered in offers.items() if is_offered})


def _pieces(fix: str) -> list[tuple[bool, str]]:
    """A command or a snippet is indented, except for several YAML documents, which run to the end."""
    words, separator, documents = fix.partition("\n---\n")
    runs = groupby(words.split("\n"), key=lambda line: line.startswith("  ") or not line)
    pieces = [(is_block, textwrap.dedent("\n".join(lines))) for is_block, lines in runs]
    return [piece for piece in pieces if piece[1].strip()] + ([(True, f"---\n{documents}")] if separator else [])
