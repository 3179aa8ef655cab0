"""Reading the fields that the calls on applications share."""

from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.server.api.endpoint import Call
from tiphys.service.app_calls.listing import app_in_projects
from tiphys.service.app_calls.revisions import by_position

SERVICE = "application.ApplicationService"
APPS = "/api/v1/applications"


def fields_of(call: Call) -> Fields:
    return Fields(call.request, "request")


def projects_in(fields: Fields) -> tuple[str, ...]:
    """A query has lists under two names; other requests have one project."""
    if isinstance(fields.raw.get("project"), str):
        return tuple(filter(None, [fields.text("project")]))
    return tuple(filter(None, fields.texts("projects") + fields.texts("project")))


async def app_of(call: Call, name_field: str = "name") -> Application:
    fields = fields_of(call)
    return await app_named(call, fields.text(name_field), fields.text("appNamespace"))


async def app_named(call: Call, name: str, namespace: str) -> Application:
    qualified = f"{namespace}/{name}" if namespace else name
    return await app_in_projects(call.session, qualified, projects_in(fields_of(call)))


def revisions_asked(fields: Fields, app: Application) -> tuple[str, ...]:
    positions = fields.raw.get("sourcePositions") or []
    if not isinstance(positions, list) or any(type(position) is not int for position in positions):
        raise TiphysError("sourcePositions must be a list of whole numbers")
    return by_position(app, fields.text("revision"), positions, fields.texts("revisions"))
