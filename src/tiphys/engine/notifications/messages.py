"""What a notification says, in our own words or by the parts of the user's templates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tiphys.engine.entries import SELF_HEAL, changes_in
from tiphys.engine.explain.reverted import describe_revert
from tiphys.engine.notifications.escaping import FORM, JSON, PATH, TEXT
from tiphys.engine.notifications.memory import News
from tiphys.engine.notifications.services import SLACK, WEBHOOK, Service
from tiphys.engine.notifications.triggers import DRIFT_REVERTED, FINDING, is_heal
from tiphys.model.application import Application
from tiphys.model.limits import shorten
from tiphys.model.logbook import DRIFT, Logbook
from tiphys.model.masking import mask_text
from tiphys.model.objects import Json, ResourceKey, dig, maps_at
from tiphys.model.source import short_revisions

_MOST_DETAILS = 10
_TITLES = {
    "on-created": "{app} was created",
    "on-deleted": "{app} is being deleted",
    "on-sync-running": "{app} has started a sync{to}",
    "on-sync-succeeded": "The sync of {app}{to} succeeded",
    "on-sync-failed": "The sync of {app}{to} failed",
    "on-deployed": "{app} is deployed and Healthy{at}",
    "on-health-degraded": "{app} is Degraded",
    "on-sync-status-unknown": "The sync status of {app} is Unknown",
    DRIFT_REVERTED: "Self-heal reverted drift in {app}",
    "on-prune-held": "A prune in {app} is held until someone approves it",
    FINDING: "{app} needs attention",
}
# By type of service: the fields of its section in a template, and the part of a message that each gives.
_FIELDS = {
    SLACK: {name: name for name in ("attachments", "blocks", "groupingKey", "username", "icon")},
    WEBHOOK: {"body": "body", "path": "path"},
    "email": {"subject": "title", "body": "message"},
    "teams": {"title": "title", "text": "message"},
    "teams-workflows": {"title": "title", "text": "message"},
    "opsgenie": {"description": "title"},
    "pagerdutyv2": {"summary": "message"},
}
_SWITCHES = {SLACK: ("notifyBroadcast", "deliveryPolicy"), WEBHOOK: ("method",)}


@dataclass(frozen=True)
class Message:
    id: str  # the same for each attempt
    trigger: str
    app: Application
    title: str
    details: tuple[str, ...]
    finding: str
    link: str
    is_bad_news: bool
    parts: Json = field(default_factory=dict)  # from the user's templates, escaped already

    def text(self, escape: Callable[[str], str] = str, *, has_title: bool = True) -> str:
        own = map(escape, (self.title, *self.details) if has_title else self.details)
        body = str(self.parts.get("message") or "").strip() or "\n".join(own)
        return "\n".join(filter(None, (body, *self.missing_from(body, escape))))

    def missing_from(self, text: str, escape: Callable[[str], str]) -> list[str]:
        """The finding and the link, unless a template has used them."""
        finding = escape(self.finding)
        return [line for line, used in ((f"Cause: {finding}", finding), (self.link, self.link)) if used not in text]

    def variables(self) -> Json:
        code, _, summary = self.finding.partition(": ")
        finding = {"code": code, "summary": summary} if self.finding else None
        return {"trigger": self.trigger, "title": self.title, "details": list(self.details), "finding": finding}


def title_of(news: News, app: Application) -> str:
    if news.trigger not in _TITLES:
        return f"{app.name}: {(news.rule and news.rule.description) or news.trigger}"
    state = app.operation_state
    revision = short_revisions(state.get("syncResult")) or short_revisions(dig(state, "operation", "sync"))
    to, at = (f" {word} {revision}" if revision else "" for word in ("to", "at"))
    return _TITLES[news.trigger].format(app=app.name, to=to, at=at)


def details_of(trigger: str, app: Application) -> list[str]:
    if trigger == "on-sync-failed":
        return [app.text("status", "operationState", "message")]
    if trigger == "on-sync-status-unknown":
        return [str(row.get("message")) for row in app.conditions if str(row.get("type")).endswith("Error")]
    if trigger == "on-health-degraded":
        rows = [row for row in app.resources if dig(row, "health", "status") == "Degraded"]
        return [f"{ResourceKey.from_row(row)}: {row['health'].get('message') or 'Degraded'}" for row in rows]
    if trigger == "on-prune-held":
        rows = [row for row in app.resources if row.get("requiresPruning") and row.get("requiresDeletionConfirmation")]
        held = [f"It would delete {ResourceKey.from_row(row)}." for row in rows]
        return [f"To approve: tiphys app confirm-deletion {app.name}", *held]
    if trigger in _TITLES:
        return []
    sync, health = (app.text("status", part, "status") or "Unknown" for part in ("sync", "health"))
    return [f"It is {sync} and {health}."]


def reverts_of(app: Application, logbook: Logbook) -> list[str]:
    """What the app's last sync undid; nothing, if it only brought a commit."""
    state = app.operation_state
    chosen = set(map(ResourceKey.from_row, maps_at(state, "operation", "sync", "resources")))
    undone = {
        ResourceKey.from_row(entry.get("resource") or {}): entry
        for entry in logbook.of_type(DRIFT)
        if entry.get("undoneBy") == SELF_HEAL and str(entry.get("id")).startswith(f"drift {state.get('startedAt')} ")
    }
    lines = [describe_revert(key, changes_in(entry)) for key, entry in undone.items() if key in chosen or not chosen]
    return lines or [f"Self-heal applied {key} again." for key in sorted(chosen) if is_heal(state)]


def bounded(details: list[str]) -> tuple[str, ...]:
    more = [f"and {len(details) - _MOST_DETAILS} more"] if len(details) > _MOST_DETAILS else []
    return (*(shorten(mask_text(line), 1000) for line in details[:_MOST_DETAILS] if line), *more)


def sources_of(templates: Iterable[Json], service: Service) -> tuple[dict[str, tuple[str, str]], Json]:
    """Each part's Go template and what it must yield, and the parts that are taken as they are."""
    sources, fixed = {}, dict[str, object]()
    for template in templates:
        section = _section_of(template, service)
        if template.get("message"):
            sources["message"] = (template["message"], TEXT)
        for name, part in _FIELDS.get(service.type, {}).items():
            if section.get(name):
                sources[part] = (str(section[name]), _form_of(part, service))
        fixed |= {name: section[name] for name in _SWITCHES.get(service.type, ()) if section.get(name)}
        if section and service.type == WEBHOOK:
            fixed.setdefault("method", "GET")
    return sources, fixed


def ignored_fields(template: Json, service: Service) -> list[str]:
    used = (*_FIELDS.get(service.type, ()), *_SWITCHES.get(service.type, ()))
    return [f"{service.type}.{name}" for name in _section_of(template, service) if name not in used]


def _section_of(template: Json, service: Service) -> Json:
    section = dig(template, WEBHOOK, service.name) if service.type == WEBHOOK else template.get(service.type)
    return section if isinstance(section, dict) else {}


def _form_of(part: str, service: Service) -> str:
    if part == "body":
        is_form = any("x-www-form-urlencoded" in str(row.get("value")) for row in maps_at(service.options, "headers"))
        return FORM if is_form else JSON
    return {"attachments": JSON, "blocks": JSON, "path": PATH}.get(part, TEXT)
