"""argocd-rbac-cm and the roles of projects, with the meaning that Argo CD gives them."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tiphys.model.objects import Json, maps_at
from tiphys.service.accounts.local import ADMIN
from tiphys.service.accounts.rules import Lines, Rules, parse_lines

_WRITING = "create,update,delete"
_ADMIN_MAY = {
    "applications": f"{_WRITING},sync,override,update/*,delete/*,action/*",
    **dict.fromkeys(("applicationsets", "certificates", "clusters", "projects"), _WRITING),
    **dict.fromkeys(("repositories", "write-repositories"), _WRITING),
    "accounts": "update",
    "gpgkeys": "create,delete",
    "logs": "get",
    "exec": "create",
}
RESOURCES = (*_ADMIN_MAY, "extensions")
ACTIONS = ("get", "create", "update", "delete", "sync", "override", "action", "invoke")

_ALWAYS_IN_A_PROJECT = ("applications", "applicationsets", "logs", "exec")
_IN_A_PROJECT = frozenset((*_ALWAYS_IN_A_PROJECT, "repositories", "clusters"))
_ADMIN_ROLE, _READER_ROLE = "role:admin", "role:readonly"


class Principal(NamedTuple):
    subject: str = ""
    groups: frozenset[str] = frozenset()
    project: str = ""  # only for the token of a project's role


class Policy:
    """One version of argocd-rbac-cm. Projects are looked up as they are at each question."""

    def __init__(self, data: Mapping[str, str], find_project: Callable[[str], Json | None]) -> None:
        self.data = data
        self.scopes = _scopes(data.get("scopes", ""))
        self._find_project = find_project
        self._is_regex = data.get("policy.matchMode", "").strip() == "regex"
        self._default_role = data.get("policy.default", "").strip()
        files = {
            key: parse_lines(text, is_regex=self._is_regex)
            for key, text in sorted(data.items())
            if key.startswith("policy.") and key.endswith(".csv")
        }
        self.unreadable = [f"{key}:{number}" for key, lines in files.items() for number, _ in lines.unreadable]
        suspects = {name for lines in files.values() for _, fields in lines.unreadable for name in fields[:2]}
        self._spares_admin = not suspects & {ADMIN, _ADMIN_ROLE, _READER_ROLE}
        parts = (_BUILT_IN, *files.values())
        self._rules = Rules(
            (rule for part in parts for rule in part.rules), (link for part in parts for link in part.links)
        )
        self._by_project: dict[str, tuple[Json, Rules]] = {}

    def allows(self, who: Principal, resource: str, action: str, target: str) -> bool:
        if self.unreadable:  # such a line may have been meant to deny anything to anyone
            return self._spares_admin and who.subject == ADMIN and self._rules.allow(ADMIN, resource, action, target)
        project = _project_of(resource, target)
        rules = self._rules_in(project) if project else self._rules
        if self._default_role and rules.allow(self._default_role, resource, action, target):
            return True
        if who.project and project and who.project != project:
            return False
        if who.subject and rules.allow(who.subject, resource, action, target):
            return True
        return any(rules.allow(group, resource, action, target) for group in rules.with_a_role(who.groups))

    def _rules_in(self, name: str) -> Rules:
        project = self._find_project(name)
        if not project:
            self._by_project.pop(name, None)
            return self._rules
        known = self._by_project.get(name)
        if not known or known[0] is not project:
            lines = self._lines_of(name, project)
            known = self._by_project[name] = project, Rules(lines.rules, lines.links, self._rules)
        return known[1]

    def _lines_of(self, name: str, project: Json) -> Lines:
        """A project speaks only of its own roles, and can let them do no more to the project itself than see it."""
        found = Lines()
        roles = {f"proj:{name}:{role.get('name')}": role for role in maps_at(project, "spec", "roles")}
        for subject, role in roles.items():
            lines = parse_lines("\n".join(_texts(role.get("policies"))), is_regex=self._is_regex)
            if lines.unreadable:
                return Lines()
            found.rules += parse_lines(f"p, {subject}, projects, get, *, allow").rules
            found.rules += (
                rule._replace(resource=_within_a_project(rule.resource))
                for rule in lines.rules
                if rule.subject in roles
            )
            found.links += ((group.strip().strip('"'), subject) for group in _texts(role.get("groups")))
        return found


def _within_a_project(matches: Callable[[str], object]) -> Callable[[str], object]:
    return lambda resource: resource in _IN_A_PROJECT and matches(resource)


def _project_of(resource: str, target: str) -> str:
    if resource == "projects":
        return target
    project, separator, _ = target.partition("/")
    is_url = project.endswith(":")
    return project if separator and resource in _IN_A_PROJECT and not is_url else ""


def _texts(value: object) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else []


def _scopes(text: str) -> tuple[str, ...]:
    """From a YAML list, such as `[groups, email]`."""
    items = text.strip().strip("[]").replace("\n", ",").split(",")
    names = (item.strip().removeprefix("- ").strip(" '\"") for item in items)
    return tuple(filter(None, names)) if text.strip() else ("groups",)


def _built_in_lines() -> Iterator[str]:
    yield f"g, {ADMIN}, {_ADMIN_ROLE}"
    yield f"g, {_ADMIN_ROLE}, {_READER_ROLE}"
    for resource, actions in _ADMIN_MAY.items():
        target = "*/*" if resource in _ALWAYS_IN_A_PROJECT else "*"
        yield f'p, {_ADMIN_ROLE}, {resource}, "{{{actions}}}", {target}, allow'
        if resource != "exec":
            yield f"p, {_READER_ROLE}, {resource}, get, {target}, allow"


_BUILT_IN = parse_lines("\n".join(_built_in_lines()))
