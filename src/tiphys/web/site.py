"""From a browser's request to a page, a stream of updates or the answer to a form."""

import hmac
from dataclasses import replace
from urllib.parse import parse_qs, urlencode

from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.objects import Json, without_empty
from tiphys.model.packed import pack
from tiphys.server import limits, rest
from tiphys.server.api.endpoint import Endpoint
from tiphys.server.dispatch import Dispatcher
from tiphys.server.failures import failure_of
from tiphys.server.listener import Headers, HttpRequest, Response, Streamed
from tiphys.server.router import Router
from tiphys.server.wire.shape import read_json
from tiphys.service.errors import PermissionDenied, Unauthenticated
from tiphys.web import assets, live
from tiphys.web.pages import HANDLERS, PUBLIC
from tiphys.web.rendering import render
from tiphys.web.visit import Done, Redirect, Screen, Visit, WrongFields

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS: Headers = (
    ("content-security-policy", _POLICY),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
)
_HTML, _JSON = "text/html; charset=utf-8", "application/json"
_ROUTER = Router([Endpoint("", (route,), is_public=route in PUBLIC) for route in HANDLERS])


async def answer(dispatcher: Dispatcher, request: HttpRequest) -> Response | Streamed:
    if asset := assets.find(request):
        return asset
    visit = None
    try:
        method = "GET" if request.method == "HEAD" else request.method
        endpoint, place = _ROUTER.find(method, request.raw_path.rstrip("/") or "/")
        visit = Visit(await dispatcher.admit(endpoint, request), request.raw_path, place, _query_of(request))
        if method != "GET":
            _refuse_forgery(visit, request)
            visit = replace(visit, call=await dispatcher.read(visit.call, request, _form_in))
        outcome = await HANDLERS[endpoint.routes[0]](visit)
        if isinstance(outcome, Screen) and "text/event-stream" in request.headers.get("accept", ""):
            updates = replace(endpoint, stream=lambda _: live.updates(visit, outcome))
            return Streamed(rest.streamed(dispatcher.stream(updates, visit.call), as_events=True))
        return await _response(visit, outcome)
    except Exception as error:
        return _refusal(request, visit, error)


def _query_of(request: HttpRequest) -> dict[str, list[str]]:
    try:
        return parse_qs(request.query, max_num_fields=limits.QUERY_PARAMETERS)
    except ValueError:
        raise TiphysError(f"the address has more parameters than the limit of {limits.QUERY_PARAMETERS}") from None


def _form_in(body: bytes) -> Json:
    return Fields(read_json(body), "the form").raw


def _refuse_forgery(visit: Visit, request: HttpRequest) -> None:
    """Another site can neither read the token nor, without our consent, make a browser send the header."""
    given = request.headers.get("x-csrf-token", "").encode()
    is_from_here = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not is_from_here or not hmac.compare_digest(given, visit.csrf_token.encode()):
        raise PermissionDenied("this form is from another site or an earlier login; reload the page")


async def _response(visit: Visit, outcome: Screen | Redirect | Done) -> Response:
    headers = [*_HEADERS, *visit.call.reply_headers]
    if isinstance(outcome, Redirect):
        return Response(303, "", headers=[*headers, ("location", outcome.location)])
    if isinstance(outcome, Done):
        return Response(200, pack(without_empty(outcome._asdict())), _JSON, headers)
    return Response(200, await live.whole_page(visit, outcome), _HTML, headers)


def _refusal(request: HttpRequest, visit: Visit | None, error: Exception) -> Response:
    failure, accepted = failure_of(error), request.headers.get("accept", "")
    if request.method not in ("GET", "HEAD"):
        fields = dict(error.errors) if isinstance(error, WrongFields) else {}
        return Response(failure.status, pack({"problems": [failure.message], "fields": fields}), _JSON, _HEADERS)
    if isinstance(error, Unauthenticated) and "text/event-stream" not in accepted:
        back = urlencode({"return_url": request.raw_path + (request.query and f"?{request.query}")})
        return Response(303, "", headers=[*_HEADERS, ("location", f"/login?{back}")])
    is_unknown = not visit and failure.status == 404
    message = "There is no such page." if is_unknown else failure.message
    if "text/html" not in accepted:
        return Response(failure.status, "not found\n" if is_unknown else f"{message}\n", headers=_HEADERS)
    values = {"title": {403: "Not allowed", 404: "Not found"}.get(failure.status, "This page cannot be shown")}
    page = render("pages/error.html", visit, values | {"message": message, "is_passing": failure.status >= 500})
    return Response(failure.status, page, _HTML, _HEADERS)
