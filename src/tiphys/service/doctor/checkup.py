"""The two things that a user asks of the doctor."""

import asyncio

from tiphys.engine.bindings import Account
from tiphys.kube.errors import ApiError, Unreachable
from tiphys.model.masking import mask_text
from tiphys.scripts.pool import Scripts
from tiphys.service.app_sets.checking import check_app_sets
from tiphys.service.catalog.store import subject_of
from tiphys.service.doctor.check import NOT_CHECKED, OK, PROBLEM, Check
from tiphys.service.doctor.clusters import check_clusters
from tiphys.service.doctor.inventory import take_inventory
from tiphys.service.doctor.notifications import check_notifications
from tiphys.service.doctor.objects import check_apps, check_definitions, check_projects
from tiphys.service.doctor.permissions import Fix, check_permissions, mend_permissions
from tiphys.service.doctor.repositories import check_repositories
from tiphys.service.doctor.secrets import check_secrets
from tiphys.service.doctor.settings import check_expressions_of_apps, check_settings
from tiphys.service.doctor.tools import check_tools
from tiphys.service.doctor.usage import find_usage
from tiphys.service.errors import PermissionDenied
from tiphys.service.session import Session


def may_see_report(session: Session) -> bool:
    """It names things of every team, so in the server it is for those who may see them all."""
    if not session.controller:
        return True
    installation = session.controller.installation
    subjects = (
        *((kind, "*") for kind in ("projects", "repositories", "clusters")),
        ("applications", "*/*"),
        *(("projects", name) for name in installation.project_names),
        *(("repositories", subject_of(one.login.project, one.url)) for one in installation.logins.stored),
    )
    return all(session.may(kind, "get", subject) for kind, subject in subjects) and all(
        session.may_on(app, "get") for app in installation.all_apps()
    )


async def check_installation(session: Session, account: Account | None) -> list[Check]:
    """The permissions are those of `account`, or else of the caller."""
    if not may_see_report(session):
        raise PermissionDenied(
            "permission denied: the report needs get on all apps, projects, repositories and clusters"
        )
    try:
        checks = await _run_checks(session, account)
    except Unreachable as error:
        checks = [Check("cluster", PROBLEM, str(error), ("nothing else was checked",))]
    return [check._replace(summary=mask_text(check.summary)) for check in checks]


async def find_fix(session: Session, account: Account | None) -> Fix:
    usage = await find_usage(session, await take_inventory(session), Scripts())
    return await mend_permissions(session, account, usage)


async def _run_checks(session: Session, account: Account | None) -> list[Check]:
    inventory, scripts = await take_inventory(session), Scripts()
    repositories, usage = await asyncio.gather(check_repositories(inventory), find_usage(session, inventory, scripts))
    expressions = await check_expressions_of_apps(inventory, scripts)
    return [
        *check_definitions(session.discovery),
        *await check_settings(inventory, scripts),
        *check_secrets(inventory),
        *await check_clusters(session, inventory),
        *check_projects(inventory),
        *(check for check in check_apps(inventory) if check.status != OK or not expressions),
        *expressions,
        *await _check_sets(session),
        *await check_notifications(session, inventory, scripts),
        *repositories,
        *check_tools(inventory, usage.renderers),
        *await check_permissions(session, account, usage),
    ]


async def _check_sets(session: Session) -> list[Check]:
    try:
        sets = await check_app_sets(session)
    except ApiError as error:
        return [Check("sets", NOT_CHECKED, str(error))]
    problems = [Check("sets", PROBLEM, f"the ApplicationSet {one.name}: {why}") for one in sets for why in one.faults]
    return problems or ([Check("sets", OK, f"{len(sets)} found, and each generates its apps")] if sets else [])
