"""Every address of the pages. What is not listed as public needs a login."""

from tiphys.web.pages import app_actions, app_list, application, login, new_app, settings
from tiphys.web.visit import Handler

HANDLERS: dict[str, Handler] = {
    **login.HANDLERS,
    **app_list.HANDLERS,
    **new_app.HANDLERS,
    **application.HANDLERS,
    **app_actions.HANDLERS,
    **settings.HANDLERS,
}
PUBLIC = frozenset(login.HANDLERS)
