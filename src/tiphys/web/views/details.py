"""An application's spec, to read and to edit."""

import zlib

from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.objects import Json, maps_at
from tiphys.model.packed import pack
from tiphys.service.app_calls import editing
from tiphys.service.app_calls.showing import shown_app
from tiphys.service.errors import WrongState
from tiphys.web.views import spec_form
from tiphys.web.views.current import current_app
from tiphys.web.views.overview import parent_of
from tiphys.web.visit import Visit, WrongFields


async def load(visit: Visit) -> Json:
    stored = await current_app(visit)
    app = stored.with_body(shown_app(stored))
    return {
        "app": app,
        "sections": spec_form.sections_of(app.section("spec"), app.status),
        "info": maps_at(app.body, "spec", "info"),
        "version": _version(app),
        "parent": await parent_of(visit.session, app),
    }


async def save(visit: Visit, app: Application) -> None:
    """The form sends only the fields that were edited, so it undoes nobody's change to the others."""
    form = visit.form
    if not form.has("yaml"):
        with spec_form.blaming_fields(spec_form.revised(app.section("spec"), form)):
            await editing.revise_spec(visit.session, app, lambda shown: spec_form.revised(shown.section("spec"), form))
        return

    def replaced(shown: Application) -> Json:
        if _version(shown) != form.text("version"):
            raise WrongState("someone else has changed the spec since you began; copy your edit, and reset the form")
        return spec_form.one_map(form.text("yaml"))

    try:
        await editing.revise_spec(visit.session, app, replaced)
    except TiphysError as error:
        raise WrongFields({"yaml": str(error)}) from None


def _version(shown: Application) -> str:
    return f"{zlib.crc32(pack(shown.section('spec'))):x}"
