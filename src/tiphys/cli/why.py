"""tiphys why, and tiphys app logbook"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tiphys.cli.command import command
from tiphys.cli.connection import (
    Connection,
    app_argument,
    ask,
    connected,
    connection_options,
    health_scripts_option,
    optional_app_argument,
    output_option,
    selector_option,
)
from tiphys.cli.text import print_data, print_error
from tiphys.model.errors import TiphysError

if TYPE_CHECKING:
    from tiphys.model.settings import HealthScript
    from tiphys.service.explaining import Explanation
    from tiphys.service.session import Session

_COULD_NOT_LOOK = 2


@command()
@optional_app_argument
@selector_option
@health_scripts_option
@output_option("wide", "json", "yaml")
@connection_options
def why(
    connection: Connection, name: str | None, selector: str, health_scripts: tuple[HealthScript, ...], output: str
) -> int:
    """Say why an app is unwell, and how to fix it. With no APP, list every unwell app.

    It only reads, and works while Argo CD is in charge. It exits 1 if it finds an error, 2 if it could not look.
    """
    from tiphys.cli.why_view import print_explanation, print_overview
    from tiphys.service.apps import get_app
    from tiphys.service.explaining import explain_app, explain_unwell_apps

    async def look(session: Session) -> list[Explanation]:
        if health_scripts and session.is_remote:
            raise TiphysError("a server uses its own health scripts; --health-scripts needs --kubeconfig")
        if name is None:
            return await ask(session, explain_unwell_apps, selector, health_scripts)
        return [await ask(session, explain_app, await ask(session, get_app, name), health_scripts)]

    try:
        found: list[Explanation] = connection.call(look)
    except TiphysError as error:
        print_error(error)
        return _COULD_NOT_LOOK
    if output != "wide":
        print_data(found[0].to_json() if name else [one.to_json() for one in found], output)
    elif name:
        print_explanation(found[0])
    else:
        print_overview(found)
    return 1 if any(one.has_errors for one in found) else 0 if all(one.could_look for one in found) else _COULD_NOT_LOOK


@command()
@app_argument
@output_option("wide", "json", "yaml")
@connected
async def logbook(session: Session, name: str, output: str) -> None:
    """Show the edits that syncs undid, and the syncs and hooks that failed."""
    from tiphys.cli.why_view import print_logbook
    from tiphys.service.apps import get_app
    from tiphys.service.explaining import logbook_entries

    entries = await ask(session, logbook_entries, await ask(session, get_app, name))
    if output == "wide":
        print_logbook(entries)
    else:
        print_data(list(entries), output)
