"""Creating an application, from a form or from YAML."""

import re

from tiphys.model.application import API_VERSION, CASCADE_FINALIZER, IN_CLUSTER_SERVER, Application
from tiphys.model.errors import TiphysError
from tiphys.model.masking import mask_text
from tiphys.model.objects import Json
from tiphys.model.source import sources_in
from tiphys.model.yaml_text import to_yaml
from tiphys.service.app_calls import editing
from tiphys.service.app_calls.listing import controller_of, visible_apps
from tiphys.service.app_calls.showing import shown_app
from tiphys.service.apps import find_app
from tiphys.service.catalog.store import subject_of
from tiphys.web.rendering import app_url
from tiphys.web.views import spec_form
from tiphys.web.views.standing import cluster_of
from tiphys.web.visit import Done, Handler, Screen, Visit, WrongFields

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_START: Json = {
    "project": "default",
    "source": {"repoURL": "", "targetRevision": "HEAD", "path": ""},
    "destination": {"server": IN_CLUSTER_SERVER, "namespace": ""},
}


async def _page(visit: Visit) -> Screen:
    session, apps = visit.session, await visible_apps(visit.session)
    projects = controller_of(session).installation.project_names
    urls = {str(source.get("repoURL")) for app in apps for source in sources_in(shown_app(app).get("spec"))}
    clusters = [
        mask_text(cluster.name or cluster.server)
        for cluster in controller_of(session).installation.clusters.all()
        if not cluster.is_own and session.may("clusters", "get", subject_of(cluster.project, cluster.server))
    ]
    template = {"apiVersion": API_VERSION, "kind": "Application", "metadata": {"name": ""}, "spec": _START}
    values = {
        "sections": spec_form.sections_of(_START),
        "template": to_yaml(template),
        "suggestions": {
            "project": [name for name in projects if session.may("projects", "get", name)],
            "source.repoURL": sorted(urls)[:200],
            "cluster": sorted({IN_CLUSTER_SERVER, *map(cluster_of, apps), *clusters}),
        },
    }
    return Screen("new_app", "New application", values)


async def _create_from_form(visit: Visit) -> Done:
    name = visit.form.text("name").strip()
    errors = {} if _NAME.fullmatch(name) else {"name": "Use lower-case letters and digits, with - or . between them."}
    if not errors and await find_app(visit.session, name):
        errors["name"] = f"An application named {name} exists already."
    try:
        spec = spec_form.revised(_START, visit.form)
    except WrongFields as wrong:
        errors |= wrong.errors
    if errors:
        raise WrongFields(errors)
    finalizers = [CASCADE_FINALIZER] if visit.form.flag("finalizer") else []
    with spec_form.blaming_fields(spec):
        return await _create(visit, {"metadata": {"name": name, "finalizers": finalizers}, "spec": spec})


async def _create_from_yaml(visit: Visit) -> Done:
    try:
        body = spec_form.one_map(visit.form.text("yaml"))
        if body.get("kind", "Application") != "Application":
            raise TiphysError("the kind must be Application")
        return await _create(visit, body)
    except TiphysError as error:
        raise WrongFields({"yaml": str(error)}) from None


async def _create(visit: Visit, body: Json) -> Done:
    created = Application(await editing.create(visit.session, body, upsert=False, validate=True))
    return Done(f"Created {created.name}.", app_url(created))


HANDLERS: dict[str, Handler] = {
    "GET /new": _page,
    "POST /new": _create_from_form,
    "POST /new/yaml": _create_from_yaml,
}
