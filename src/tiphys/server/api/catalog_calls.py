"""What the catalog's endpoints share."""

from tiphys.model.fields import Fields
from tiphys.model.objects import Json
from tiphys.server.api.endpoint import Call


def request_of(call: Call) -> Fields:
    return Fields(call.request, "request")


def listing(items: list[Json]) -> Json:
    """Argo CD's empty list is null."""
    return {"metadata": {}, "items": items or None}
