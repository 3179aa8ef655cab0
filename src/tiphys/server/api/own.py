"""The routes that Argo CD lacks."""

from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.objects import Json
from tiphys.model.packed import unpack
from tiphys.model.times import parse_duration
from tiphys.server.api.endpoint import Call, Endpoint
from tiphys.service.adoption import adoption_patch
from tiphys.service.apps import get_app
from tiphys.service.explaining import explain_app, logbook_entries
from tiphys.service.offered import run_offered
from tiphys.service.pausing import pause_app, resume_app
from tiphys.service.planning import plan_app

_APP = "/api/v1/applications/{name}"


def _fields(call: Call) -> Fields:
    return Fields(call.request, "request")


async def _app(call: Call) -> Application:
    return await get_app(call.session, _fields(call).text("name"))


async def _why(call: Call) -> Json:
    return (await explain_app(call.session, await _app(call))).to_json()


async def _plan(call: Call) -> Json:
    revision = _fields(call).text("revision")
    revisions = (revision,) if revision else _fields(call).texts("revisions")
    return (await plan_app(call.session, await _app(call), revisions)).to_json()


async def _logbook(call: Call) -> Json:
    return {"entries": await logbook_entries(call.session, await _app(call))}


async def _adopt(call: Call) -> Json:
    return (await adoption_patch(call.session, await _app(call)))._asdict()


async def _pause(call: Call) -> Json:
    fields = _fields(call)
    try:
        seconds = parse_duration(fields.text("for", "30m"))
    except ValueError as error:
        raise TiphysError(f"for: {error}") from None
    pause: Json = unpack(
        (await pause_app(call.session, fields.text("name"), seconds, fields.text("reason"))).to_annotation()
    )
    return pause


async def _resume(call: Call) -> Json:
    return {"wasPaused": await resume_app(call.session, await _app(call))}


async def _run(call: Call) -> Json:
    fields = _fields(call)
    return {"result": await run_offered(call.session, fields.text("function"), fields.child("arguments").raw)}


ENDPOINTS = (
    Endpoint("", (f"GET {_APP}/why",), _why, summary="The findings, as `tiphys why -o json` gives them"),
    Endpoint(
        "", (f"GET {_APP}/plan",), _plan, query={"revision": str, "revisions": list}, summary="What a sync would do"
    ),
    Endpoint("", (f"GET {_APP}/logbook",), _logbook, summary="Edits that were undone, failed syncs and pauses"),
    Endpoint("", (f"GET {_APP}/adopt",), _adopt, summary="A patch that puts the app's drift in Git"),
    Endpoint("", (f"POST {_APP}/pause",), _pause, summary="Pause automation; the body may have `for` and `reason`"),
    Endpoint("", (f"POST {_APP}/resume",), _resume, summary="End a pause"),
    Endpoint("", ("POST /api/v1/tiphys/{function}",), _run, summary="For the tiphys command of the same version"),
)
