"""Repositories, clusters, projects and the doctor's report."""

import base64
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import quote

from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.objects import Json
from tiphys.service.app_calls.listing import controller_of, visible_apps
from tiphys.service.catalog import clusters, projects, repositories
from tiphys.service.doctor.check import NOT_CHECKED, OK, PROBLEM, WARNING
from tiphys.service.doctor.checkup import check_installation, may_see_report
from tiphys.service.session import Session
from tiphys.web.views.spec_form import one_map
from tiphys.web.visit import Done, Handler, Redirect, Region, Screen, Visit, WrongFields

_TITLES = {"repos": "Repositories", "clusters": "Clusters", "projects": "Projects", "doctor": "Doctor"}
_PROJECT_START: Json = {"sourceRepos": [], "destinations": [], "clusterResourceWhitelist": []}


def _screen(visit: Visit, section: str, region: Region) -> Screen:
    titles = {name: title for name, title in _TITLES.items() if name != "doctor" or may_see_report(visit.session)}
    return Screen("settings", _TITLES[section], {"section": section, "sections": titles}, [region])


def _section(name: str, load: Callable[[Visit], Awaitable[Json]], every: float = 10) -> Handler:
    async def page(visit: Visit) -> Screen:
        return _screen(visit, name, Region(name, partial(load, visit), is_slow=True, every=every))

    return page


def _may_add(session: Session, resource: str) -> bool:
    subjects = ("*", *(f"{name}/*" for name in controller_of(session).installation.project_names))
    return any(session.may(resource, "create", subject) for subject in subjects)


async def _home(visit: Visit) -> Redirect:
    return Redirect("/settings/repos")


async def _repositories(visit: Visit) -> Json:
    listed = await repositories.list_repositories(visit.session)
    return {"repositories": listed, "may_add": _may_add(visit.session, "repositories")}


async def _add_repository(visit: Visit) -> Done:
    given = {name: value.strip() if isinstance(value, str) else value for name, value in visit.form.raw.items()}
    if given.get("sshPrivateKey"):
        given["sshPrivateKey"] = f"{given['sshPrivateKey']}\n"  # ssh refuses a key without its last newline
    try:
        await repositories.create_repository(visit.session, Fields(given, "form"))
    except TiphysError as error:
        raise WrongFields({"repo": str(error)}) from None
    return Done("The repository is connected.")


async def _remove_repository(visit: Visit) -> Done:
    await repositories.delete_repository(visit.session, visit.form.text("repo"), visit.form.text("project"))
    return Done("The repository is removed.")


async def _clusters(visit: Visit) -> Json:
    listed = await clusters.list_clusters(visit.session, clusters.Choice())
    return {"clusters": listed, "may_add": _may_add(visit.session, "clusters")}


async def _add_cluster(visit: Visit) -> Done:
    form = visit.form
    authority = base64.b64encode(form.text("authority").strip().encode()).decode()
    given = {
        **{name: form.text(name).strip() for name in ("server", "name", "project")},
        "namespaces": form.text("namespaces").replace(",", " ").split(),
        "config": {"bearerToken": form.text("token").strip(), "tlsClientConfig": {"caData": authority}},
    }
    try:
        await clusters.create_cluster(visit.session, Fields(given, "form"))
    except TiphysError as error:
        raise WrongFields({"server": str(error)}) from None
    return Done("The cluster is connected.")


async def _remove_cluster(visit: Visit) -> Done:
    await clusters.delete_cluster(visit.session, clusters.Choice(visit.form.text("server")))
    return Done("The cluster is removed.")


async def _projects(visit: Visit) -> Json:
    return {
        "projects": list(map(projects.shown_project, await projects.list_projects(visit.session))),
        "apps": Counter(app.project for app in await visible_apps(visit.session)),
        "may_add": visit.session.may("projects", "create", "*"),
        "start": _PROJECT_START,
    }


async def _project_page(visit: Visit) -> Screen:
    async def load() -> Json:
        return {"project": projects.shown_project(await projects.get_project(visit.session, visit.place["name"]))}

    await load()  # a missing project is a missing page
    return _screen(visit, "projects", Region("project", load, every=5))


async def _add_project(visit: Visit) -> Done:
    name = visit.form.text("name").strip()
    try:
        body = {"metadata": {"name": name}, "spec": one_map(visit.form.text("spec"))}
        await projects.create_project(visit.session, Fields(body, "project"))
    except TiphysError as error:
        raise WrongFields(
            {"name" if "project name" in str(error) or "exists" in str(error) else "spec": str(error)}
        ) from None
    return Done(f"Created the project {name}.", f"/settings/projects/{quote(name)}")


async def _save_project(visit: Visit) -> Done:
    stored = await projects.get_project(visit.session, visit.place["name"], "update")
    metadata = stored["metadata"] | {"resourceVersion": visit.form.text("version")}
    try:
        body = {"metadata": metadata, "spec": one_map(visit.form.text("spec"))}
        await projects.update_project(visit.session, Fields(body, "project"))
    except TiphysError as error:
        raise WrongFields({"spec": str(error)}) from None
    return Done("Saved.")


async def _remove_project(visit: Visit) -> Done:
    await projects.delete_project(visit.session, visit.place["name"])
    return Done(f"Deleted the project {visit.place['name']}.", "/settings/projects")


async def _report(visit: Visit) -> Json:
    checks = await check_installation(visit.session, None)
    return {
        "checks": sorted(checks, key=lambda check: (PROBLEM, WARNING, NOT_CHECKED, OK).index(check.status)),
        "counts": Counter(check.status for check in checks),
    }


HANDLERS: dict[str, Handler] = {
    "GET /settings": _home,
    "GET /settings/repos": _section("repos", _repositories),
    "POST /settings/repos": _add_repository,
    "POST /settings/repos/remove": _remove_repository,
    "GET /settings/clusters": _section("clusters", _clusters),
    "POST /settings/clusters": _add_cluster,
    "POST /settings/clusters/remove": _remove_cluster,
    "GET /settings/projects": _section("projects", _projects),
    "POST /settings/projects": _add_project,
    "GET /settings/projects/{name}": _project_page,
    "POST /settings/projects/{name}": _save_project,
    "POST /settings/projects/{name}/remove": _remove_project,
    "GET /settings/doctor": _section("doctor", _report, every=120),
}
