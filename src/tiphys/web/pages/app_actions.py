"""What the buttons and forms of an application's page do."""

from collections.abc import Awaitable, Callable

from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.objects import without_empty
from tiphys.model.times import parse_duration
from tiphys.service.actions import Target, run_action
from tiphys.service.adoption import adoption_patch
from tiphys.service.app_calls import editing, objects, operating
from tiphys.service.app_calls.listing import take_in
from tiphys.service.app_calls.revisions import history_entry, resolved_revisions
from tiphys.service.apps import delete_app, get_app
from tiphys.service.deleting import approve_deletions
from tiphys.service.errors import WrongState
from tiphys.service.following import ask_for_refresh
from tiphys.service.pausing import pause_app, resume_app
from tiphys.service.syncing import terminate_operation
from tiphys.web.rendering import key_named
from tiphys.web.views import details, spec_form
from tiphys.web.views.current import app_name
from tiphys.web.visit import Done, Handler, Visit, WrongFields

_Action = Callable[[Visit, Application], Awaitable[Done]]
_PROGRESS = "?view=sync#views"


async def _refresh(visit: Visit, app: Application) -> Done:
    take_in(visit.session, await ask_for_refresh(visit.session, app.name, hard=visit.form.text("kind") == "hard"))
    return Done()


async def _sync(visit: Visit, app: Application) -> Done:
    form, session = visit.form, visit.session
    session.require_on(app, "sync")
    revisions = form.texts("revisions")
    if tuple(await resolved_revisions(session, app, revisions)) != form.texts("planned"):
        await ask_for_refresh(session, app.name)
        raise WrongState("a newer commit has arrived since this plan was made, so nothing was synced; look again")
    chosen, offered = form.texts("resources"), form.texts("offered")
    if offered and not chosen:
        raise TiphysError("choose at least one resource")
    resources = [without_empty(key_named(name)._asdict()) for name in chosen] if set(chosen) != set(offered) else []
    options = {"prune": form.flag("prune"), "dryRun": form.flag("dryRun"), "resources": resources}
    await operating.sync(session, app, revisions, without_empty(options), {})
    return Done(location=_PROGRESS)


async def _terminate(visit: Visit, app: Application) -> Done:
    take_in(visit.session, await terminate_operation(visit.session, app.name))
    return Done("Terminating the sync.")


async def _roll_back(visit: Visit, app: Application) -> Done:
    session, number = visit.session, visit.form.text("entry")
    session.require_on(app, "sync")
    entry_id = history_entry(app, int(number) if number.isdecimal() and len(number) < 19 else -1)["id"]
    if app.spec.automated and visit.form.flag("stopAutomation") and not app.is_syncing:
        off = Fields({"automated": False}, "form")
        await editing.revise_spec(session, app, lambda shown: spec_form.revised(shown.section("spec"), off))
    await operating.rollback(session, app, entry_id, prune=visit.form.flag("prune"), dry_run=False)
    return Done(location=_PROGRESS)


async def _pause(visit: Visit, app: Application) -> Done:
    try:
        seconds = parse_duration(visit.form.text("for"))
    except ValueError as error:
        raise WrongFields({"for": str(error)}) from None
    await pause_app(visit.session, app.name, seconds, visit.form.text("reason").strip())
    return Done("Automation is paused.")


async def _resume(visit: Visit, app: Application) -> Done:
    await resume_app(visit.session, app)
    return Done("Automation is running again.")


async def _approve(visit: Visit, app: Application) -> Done:
    await approve_deletions(visit.session, app.name, visit.form.text("seen"))
    return Done("The deletions are approved.")


async def _ignore(visit: Visit, app: Application) -> Done:
    key = key_named(visit.form.text("node"))
    await editing.ignore_fields(visit.session, app, key, visit.form.texts("selectors"))
    return Done(f"Added to ignoreDifferences for {key}.")


async def _adopt(visit: Visit, app: Application) -> Done:
    patch = await adoption_patch(visit.session, app)
    name = f"adopt-{app.key.name}.patch"
    return Done(f"Run `git apply {name}` in the repository.", problems=patch.notes, download=(name, patch.patch))


async def _save(visit: Visit, app: Application) -> Done:
    await details.save(visit, app)
    return Done("Saved.")


async def _delete(visit: Visit, app: Application) -> Done:
    cascades = visit.form.text("cascade") == "true"
    if visit.form.text("name").strip() != app.name:
        raise WrongFields({"name": f"Type {app.name} to confirm."})
    await delete_app(visit.session, app.name, cascade=cascades)
    stays = "" if cascades else " Its resources stay in the cluster."
    return Done(f"Deleting {app.name}.{stays}", "/applications")


async def _delete_resource(visit: Visit, app: Application) -> Done:
    key = key_named(visit.form.text("node"))
    await objects.delete_object(visit.session, app, key, "", force=False, orphan=False)
    return Done(f"Deleting {key}.")


async def _run_action(visit: Visit, app: Application) -> Done:
    form, key = visit.form, key_named(visit.form.text("node"))
    given = (name for name in form.raw if name.startswith("parameter."))
    parameters = {name.removeprefix("parameter."): form.text(name) for name in given}
    await run_action(visit.session, Target(app.name, key), form.text("deed"), parameters)
    return Done(f"Ran {form.text('deed')} on {key}.")


def _on_the_app(action: _Action) -> Handler:
    async def handle(visit: Visit) -> Done:
        return await action(visit, await get_app(visit.session, app_name(visit)))

    return handle


_ACTIONS: dict[str, _Action] = {
    "refresh": _refresh,
    "sync": _sync,
    "terminate": _terminate,
    "rollback": _roll_back,
    "pause": _pause,
    "resume": _resume,
    "approve": _approve,
    "ignore": _ignore,
    "adopt": _adopt,
    "save": _save,
    "delete": _delete,
    "delete-resource": _delete_resource,
    "action": _run_action,
}
HANDLERS = {f"POST /applications/{{namespace}}/{{name}}/{verb}": _on_the_app(act) for verb, act in _ACTIONS.items()}
