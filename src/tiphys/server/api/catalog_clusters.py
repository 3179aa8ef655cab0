"""Clusters."""

from urllib.parse import unquote_plus

from tiphys.model.fields import Fields
from tiphys.model.objects import Json
from tiphys.server.api.catalog_calls import listing, request_of
from tiphys.server.api.endpoint import Call, Endpoint
from tiphys.service.catalog import clusters
from tiphys.service.catalog.clusters import Choice


def _choice(request: Fields, otherwise: Fields) -> Choice:
    kind, value = map(request.child("id").text, ("type", "value"))
    if not value:
        return Choice(otherwise.text("server"), otherwise.text("name"))
    if kind == "name_escaped":
        return Choice(name=unquote_plus(value))
    return Choice(name=value) if kind == "name" else Choice(server=value)


async def _list(call: Call) -> Json:
    request = request_of(call)
    return listing(await clusters.list_clusters(call.session, _choice(request, request)))


async def _get(call: Call) -> Json:
    request = request_of(call)
    return await clusters.get_cluster(call.session, _choice(request, request))


async def _create(call: Call) -> Json:
    request = request_of(call)
    return await clusters.create_cluster(call.session, request.child("cluster"), upsert=request.flag("upsert"))


async def _update(call: Call) -> Json:
    request = request_of(call)
    given = request.child("cluster")
    return await clusters.update_cluster(call.session, _choice(request, given), given, request.texts("updatedFields"))


async def _delete(call: Call) -> Json:
    request = request_of(call)
    await clusters.delete_cluster(call.session, _choice(request, request))
    return {}


_RPC, _ROOT = "cluster.ClusterService", "/api/v1/clusters"

ENDPOINTS = (
    Endpoint(f"{_RPC}/List", (f"GET {_ROOT}",), _list, summary="List clusters"),
    Endpoint(f"{_RPC}/Create", (f"POST {_ROOT}",), _create, body="cluster", summary="Add a cluster"),
    Endpoint(f"{_RPC}/Get", (f"GET {_ROOT}/{{id.value}}",), _get, summary="Get a cluster"),
    Endpoint(f"{_RPC}/Update", (f"PUT {_ROOT}/{{id.value}}",), _update, body="cluster", summary="Update a cluster"),
    Endpoint(f"{_RPC}/Delete", (f"DELETE {_ROOT}/{{id.value}}",), _delete, summary="Remove a cluster"),
)
