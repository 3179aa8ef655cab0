"""The application that a page is about."""

from tiphys.model.application import Application
from tiphys.service.apps import get_app
from tiphys.service.errors import NoSuchThing, PermissionDenied
from tiphys.web.visit import Gone, Visit


def app_name(visit: Visit) -> str:
    return "/".join(filter(None, (visit.place.get("namespace"), visit.place["name"])))


async def current_app(visit: Visit) -> Application:
    """Read anew for each look, and so is the user's right to it."""
    try:
        return await get_app(visit.session, app_name(visit))
    except (NoSuchThing, PermissionDenied) as error:
        raise Gone(str(error)) from None
