"""argocd-notifications-cm, and the subscriptions of apps and projects. Nothing is sent."""

import time
from collections import defaultdict
from collections.abc import Iterator

from tiphys.controller.notifications.composer import TEMPLATE_SECONDS
from tiphys.controller.notifications.configuration import secret_texts
from tiphys.controller.notifications.senders import APPRISE_SECONDS
from tiphys.engine.notifications.apprise_urls import apprise_url
from tiphys.engine.notifications.messages import ignored_fields, sources_of
from tiphys.engine.notifications.services import SECRET_NAME, SLACK, TEAMS, WEBHOOK
from tiphys.engine.notifications.settings import CONFIG_NAME, NotificationSettings
from tiphys.engine.notifications.subscriptions import Destination, subscribing, subscriptions_of
from tiphys.engine.notifications.triggers import BUILT_IN, USUAL_TEMPLATES, event_of
from tiphys.kube.discovery import CONFIG_MAPS, SECRETS
from tiphys.model.objects import Json, annotations_of
from tiphys.scripts.pool import ScriptError, Scripts
from tiphys.service.doctor.check import NOT_CHECKED, OK, PROBLEM, WARNING, Check, apps_named, some_of
from tiphys.service.doctor.inventory import Inventory, list_unless_forbidden, take_inventory
from tiphys.service.session import Session

_AREA = "notifications"


async def unsupported_notifications(session: Session) -> list[str]:
    """What in the notification settings Tiphys cannot do."""
    checks = await check_notifications(session, await take_inventory(session), Scripts(), asks_for_link=False)
    return [check.summary for check in checks if check.status in (PROBLEM, WARNING)]


async def check_notifications(
    session: Session, inventory: Inventory, scripts: Scripts, *, asks_for_link: bool = True
) -> list[Check]:
    """None at all where notifications are not in use."""
    config_maps, secrets = [
        await list_unless_forbidden(session, served, session.namespace, fieldSelector=f"metadata.name={name}")
        for served, name in ((CONFIG_MAPS, CONFIG_NAME), (SECRETS, SECRET_NAME))
    ]
    if config_maps is None:
        return []  # the check of the settings tells
    data = (config_maps and config_maps[0].get("data")) or {}
    secret = None if secrets is None else secret_texts(secrets[0] if secrets else {})
    settings = NotificationSettings.parse(data, secret)
    users, destinations = _try_on_apps(inventory, settings)
    faults = [*settings.faults.values(), *_missing_templates(settings), *await _broken_templates(settings, scripts)]
    faults += await _refused_by_apprise(settings, destinations, scripts) if secret is not None else ()
    checks = [
        *(Check(_AREA, PROBLEM, f"{CONFIG_NAME}: {fault}", _effects(fault, users.pop(fault, []))) for fault in faults),
        *(Check(_AREA, PROBLEM, fault, _effects(fault, names)) for fault, names in users.items()),
        *(Check(_AREA, WARNING, f"{CONFIG_NAME}: {what} has no effect in Tiphys") for what in _ignored(settings)),
    ]
    if destinations and asks_for_link and not (settings.context.get("argocdUrl") or inventory.settings.data.get("url")):
        checks.append(Check(_AREA, WARNING, "the link in messages has no host", fix="set url in argocd-cm"))
    if settings.services and secret is None:
        checks.append(Check(_AREA, NOT_CHECKED, f"you may not read {SECRET_NAME}, so its keys were not checked"))
    return checks or ([Check(_AREA, OK, f"{CONFIG_NAME} parses, and every subscription can be served")] if data else [])


def _try_on_apps(inventory: Inventory, settings: NotificationSettings) -> tuple[dict[str, list[str]], set[Destination]]:
    """The apps that each fault touches, and the destinations in use."""
    users: defaultdict[str, list[str]] = defaultdict(list)
    destinations: set[Destination] = set()
    projects = inventory.projects or {}
    for project in projects.values():  # also those that have no app yet
        for fault in subscriptions_of(subscribing(annotations_of(project)), {}, settings).faults:
            users.setdefault(fault, [])
    for app in inventory.apps or ():
        project = projects.get(app.project, {})
        asked = subscribing(app.annotations) + subscribing(annotations_of(project))
        wanted = subscriptions_of(asked, app.section("metadata", "labels"), settings)
        destinations.update(*wanted.by_trigger.values())
        variables = {"app": app.body, "context": settings.context, "appProject": project}
        for fault in (*wanted.faults, *_failing_rules(list(wanted.by_trigger), settings, variables)):
            users[fault].append(app.name)
    return dict(users), destinations


def _failing_rules(triggers: list[str], settings: NotificationSettings, variables: Json) -> Iterator[str]:
    for trigger in triggers:
        for index, rule in enumerate(settings.triggers.get(trigger, ())):
            try:
                event_of(rule, variables, time.time())
            except ValueError as error:
                yield f"trigger.{trigger}[{index}] cannot be evaluated: {error}"


def _effects(fault: str, apps: list[str]) -> tuple[str, ...]:
    if any(fault.startswith(f"trigger.{name}") for name in BUILT_IN) and not apps:
        return ("the built-in trigger of that name is used",)
    if fault.startswith("template.") or " sends the template " in fault:
        return ("the built-in message is sent in its place",)
    return (f"it stops notifications of {apps_named(apps)}",) if apps else ()


def _missing_templates(settings: NotificationSettings) -> Iterator[str]:
    for trigger, rules in settings.triggers.items():
        for name in dict.fromkeys(name for rule in rules for name in rule.templates):
            is_there = name in settings.templates or f"template.{name}" in settings.faults
            if not is_there and name not in USUAL_TEMPLATES:
                yield f"trigger.{trigger} sends the template {name}, which does not exist"


async def _broken_templates(settings: NotificationSettings, scripts: Scripts) -> list[str]:
    faults = []
    for name, template in settings.templates.items():
        sources = {"message": (template.get("message") or "", "text")}
        for service in settings.services.values():
            sources |= {f"{service.name} {part}": one for part, one in sources_of([template], service)[0].items()}
        try:
            await scripts.run("message_template", TEMPLATE_SECONDS, sources=sources, data=None)
        except ScriptError as error:
            faults.append(f"template.{name} does not compile: {error}")
    return faults


async def _refused_by_apprise(settings: NotificationSettings, used: set[Destination], scripts: Scripts) -> list[str]:
    faults = []
    for destination in sorted(used):
        service = settings.services[destination.service]
        if service.type not in (SLACK, WEBHOOK, TEAMS):
            try:
                await scripts.run("apprise", APPRISE_SECONDS, url=apprise_url(service, destination.recipient))
            except ScriptError as error:
                faults.append(f"{destination}: {error}")
    return faults


def _ignored(settings: NotificationSettings) -> Iterator[str]:
    yield from (f"the key {key}" for key in settings.unknown_keys)
    for service in settings.services.values():
        yield from (f"{option} of the service {service.name}" for option in service.ignored)
        fields = {field for template in settings.templates.values() for field in ignored_fields(template, service)}
        if fields:
            yield f"{some_of(fields)} in templates"
