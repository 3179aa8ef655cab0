"""What Tiphys would make of each set, worked out with a kubeconfig and no write."""

import time
from dataclasses import dataclass, field

from tiphys.controller.app_sets.generation import GenerationFailed, Inputs, generate, login_project
from tiphys.controller.app_sets.planning import Present, plan_set
from tiphys.engine.app_sets.holds import review_hold
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.applications import application_from
from tiphys.kube.discovery import APPLICATION_SETS
from tiphys.model.app_set import AppSet
from tiphys.model.masking import mask_text
from tiphys.model.safeguards import Safeguards
from tiphys.service.installation import Installed, list_if_allowed, read_installation
from tiphys.service.session import Session
from tiphys.sources.remotes import Resolver

_AT_ONCE = 4


@dataclass
class SetCheck:
    name: str
    faults: list[str] = field(default_factory=list)  # what is not supported, fails or is invalid
    writes: list[str] = field(default_factory=list)  # the apps that Tiphys would create, change or delete

    @property
    def problems(self) -> list[str]:
        return [*self.faults, *self.writes]


async def check_app_sets(session: Session, installed: Installed | None = None) -> list[SetCheck]:
    """One for each set, by name. None if their CRD is absent, or the user may not list them."""
    if not (sets := [AppSet.of(body) for body in await list_if_allowed(session, APPLICATION_SETS)]):
        return []
    known = installed or await read_installation(session)
    apps = map(application_from, await session.client.items(session.applications.path()))
    present = Present({app.name: app for app in apps}, known.projects.__contains__, known.clusters)
    return await map_concurrently(lambda app_set: _check(app_set, known, present), sets, _AT_ONCE)


async def _check(app_set: AppSet, installed: Installed, present: Present) -> SetCheck:
    if app_set.is_deleting:
        return SetCheck(app_set.name)
    world = installed.world
    resolver = Resolver(world.remotes, installed.logins, app_set.name, login_project(app_set), listed_after=0)
    try:
        generated = await generate(app_set, Inputs(world.client, world.scripts, resolver, installed.projects.get))
    except GenerationFailed as failure:
        return SetCheck(app_set.name, [mask_text(str(failure))])
    plan = await plan_set(app_set, generated, present, world.scripts)
    check = SetCheck(app_set.name, [mask_text(problem.message) for problem in plan.problems])
    if generated.options.is_dry_run:
        return check
    is_on = Safeguards.of(installed.settings.data, app_set.annotations).hold_prunes
    hold = review_hold(app_set, plan.unwanted, plan.size, time.time()) if is_on else None
    after = ", once that is approved" if hold and not hold.is_approved(app_set) else ""
    check.writes += (f"would create the application {body['metadata']['name']}" for body in plan.create)
    check.writes += (f"would change the application {one.app.name}: {', '.join(one.fields)}" for one in plan.update)
    check.writes += (f"would delete the application {app.name}{after}" for app in plan.unwanted if plan.may_delete)
    return check
