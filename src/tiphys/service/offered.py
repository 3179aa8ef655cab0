"""The service functions that a `tiphys` command may have the server run. Each checks the caller's rights itself."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.objects import Json
from tiphys.service import activity, apps, comparing, deleting, explaining, following, pausing, planning, syncing, tree
from tiphys.service.adoption import adoption_patch
from tiphys.service.carrying import from_wire, to_wire
from tiphys.service.errors import Unimplemented
from tiphys.service.session import Session, namespace_of

_FUNCTIONS: tuple[Callable[..., Awaitable[Any]], ...] = (
    namespace_of,
    *(apps.list_apps, apps.find_app, apps.get_app, apps.create_app, apps.change_spec, apps.delete_app),
    *(comparing.check_source, comparing.diff_app, comparing.desired_manifests, comparing.live_manifests),
    *(syncing.start_sync, syncing.roll_back, syncing.terminate_operation, following.refresh_app),
    *(tree.resource_tree, activity.find_pods, activity.list_events),
    *(explaining.explain_app, explaining.explain_unwell_apps, explaining.logbook_entries),
    *(pausing.pause_app, pausing.resume_app, planning.plan_app, adoption_patch),
    *(deleting.preview_deletion, deleting.awaiting_approval, deleting.approve_deletions),
)
OFFERED = {function.__name__: function for function in _FUNCTIONS}


async def run_offered(session: Session, name: str, given: Json) -> Any:
    """An app is given by its name and read here: a caller's own copy of it would be believed about its project."""
    if name not in OFFERED:
        raise Unimplemented(f"this server has no function {name[:100]!r}; is it older than the command?")
    function = OFFERED[name]
    hints, arguments = get_type_hints(function), {}
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        hint, value = hints[parameter.name], given.get(parameter.name)
        if parameter.name not in given and parameter.default is parameter.empty:
            raise TiphysError(f"{name} needs the argument {parameter.name}")
        if hint is Application:
            arguments[parameter.name] = await apps.get_app(session, from_wire(str, value, parameter.name))
        elif parameter.name in given:
            arguments[parameter.name] = from_wire(hint, value, parameter.name)
    return to_wire(await function(session, **arguments))
