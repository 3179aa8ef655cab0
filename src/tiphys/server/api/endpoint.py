"""One call of the API, whichever way it arrives: gRPC, gRPC-web or REST."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tiphys.model.objects import Json
from tiphys.service.accounts import Gate
from tiphys.service.session import Session


@dataclass(frozen=True)
class Call:
    request: Json  # the request message in the JSON names of Argo CD's REST API; empty values may be left out
    session: Session  # its caller is None only on a public endpoint, when there is no valid token
    gate: Gate
    token: str = ""
    peer: str = ""  # the client's address
    is_tls: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)  # with names in lower case
    reply_headers: list[tuple[str, str]] = field(default_factory=list)  # a handler may add to these, as for a cookie


class Page(NamedTuple):
    """A reply over plain HTTP that is not JSON."""

    status: int
    body: str = ""
    media: str = "text/plain; charset=utf-8"


@dataclass(frozen=True)
class Endpoint:
    """It has either `handle` or `stream`."""

    rpc: str  # as `application.ApplicationService/Get`; empty for one that is only a route
    routes: tuple[str, ...]  # as `GET /api/v1/applications/{name}`; `{repo.repo}` fills a nested field
    handle: Callable[[Call], Awaitable[Json | Page]] | None = None
    stream: Callable[[Call], AsyncIterator[Json]] | None = None
    body: str = "*"  # the field that a REST body fills; * is the whole request
    is_public: bool = False
    # For an endpoint with no rpc: the type of each query parameter that is not text. One of bool, int and list.
    query: Mapping[str, type] = field(default_factory=dict)
    summary: str = ""  # for the OpenAPI document
