"""The ConfigMap argocd-cm."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from tiphys.model import globs, limits
from tiphys.model.application import IN_CLUSTER_SERVER
from tiphys.model.documents import read_value
from tiphys.model.errors import InvalidSpec, TiphysError
from tiphys.model.fields import Fields
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.objects import GroupKind
from tiphys.model.times import parse_duration

T = TypeVar("T")

SETTINGS_NAME, SECRET_NAME, RBAC_NAME = "argocd-cm", "argocd-secret", "argocd-rbac-cm"
PARAMETERS_NAME = "argocd-cmd-params-cm"
MANIFEST_LIMIT_KEY = "tiphys.limits.manifestBytes"

_CUSTOMIZATIONS = "resource.customizations"
_SIZE = re.compile(r"([1-9][0-9]{0,12})(Ki|Mi|Gi|K|M|G|)")
_SIZE_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


@dataclass(frozen=True, slots=True)
class Tracking:
    method: str = "annotation"
    label: str = "app.kubernetes.io/instance"
    installation: str = ""


@dataclass(frozen=True, slots=True)
class KindFilter:
    groups: tuple[str, ...]
    kinds: tuple[str, ...]

    def covers(self, kind: GroupKind) -> bool:
        return _any_matches(self.groups, kind.group) and _any_matches(self.kinds, kind.kind)


@dataclass(frozen=True, slots=True)
class HealthScript:
    where: str  # the setting or file that holds it
    kinds: GroupKind  # may be patterns
    text: str


@dataclass(frozen=True)
class Settings:
    poll_seconds: float = 120  # 0 turns polling off
    poll_jitter_seconds: float = 60
    tracking: Tracking = Tracking()
    ignore_rules: tuple[IgnoreRule, ...] = ()
    exclusions: tuple[KindFilter, ...] = ()
    inclusions: tuple[KindFilter, ...] = ()
    health_scripts: tuple[HealthScript, ...] = ()
    manifest_bytes: int = limits.MANIFEST_BYTES
    errors: tuple[str, ...] = ()  # unreadable settings that decide what is compared or deleted
    warnings: tuple[str, ...] = ()  # unreadable settings whose default is safe to use
    data: dict[str, str] = field(default_factory=dict)
    _by_server: dict[str, "Settings"] = field(default_factory=dict, compare=False, repr=False, init=False)

    @classmethod
    def parse(cls, data: dict[str, str], server: str = IN_CLUSTER_SERVER) -> "Settings":
        errors: list[str] = []
        warnings: list[str] = []

        def read(key: str, parse: Callable[[str], T], default: T, problems: list[str]) -> T:
            try:
                return parse(data[key]) if data.get(key, "").strip() else default
            except (ValueError, TiphysError) as error:
                problems.append(
                    f"{SETTINGS_NAME}: {error}" if key in str(error) else f"{SETTINGS_NAME}: {key}: {error}"
                )
                return default

        def read_yaml(key: str, parse: Callable[[str, Any], Iterator[T]]) -> tuple[T, ...]:
            return read(key, lambda text: tuple(parse(key, read_value(text, key))), (), errors)

        poll = read("timeout.reconciliation", parse_duration, 120.0, warnings)
        method = read("application.resourceTrackingMethod", _tracking_method, "annotation", errors)
        label = data.get("application.instanceLabelKey") or Tracking().label
        rule_keys = [key for key in data if key.startswith(f"{_CUSTOMIZATIONS}.ignoreDifferences.")]
        rules = [rule for key in rule_keys for rule in read_yaml(key, _ignore_rules)]
        scripts = [
            HealthScript(key, _kinds_in_key(key), text)
            for key, text in data.items()
            if key.startswith(f"{_CUSTOMIZATIONS}.health.") and text.strip()
        ]
        return cls(
            poll_seconds=poll,
            poll_jitter_seconds=read("timeout.reconciliation.jitter", parse_duration, min(60, poll / 2), warnings),
            tracking=Tracking(method, label, data.get("installationID", "")),
            ignore_rules=(*rules, *read_yaml(_CUSTOMIZATIONS, _combined_ignore_rules)),
            exclusions=read_yaml("resource.exclusions", partial(_kind_filters, server)),
            inclusions=read_yaml("resource.inclusions", partial(_kind_filters, server)),
            health_scripts=(*scripts, *read_yaml(_CUSTOMIZATIONS, _combined_health_scripts)),
            manifest_bytes=read(MANIFEST_LIMIT_KEY, _size, limits.MANIFEST_BYTES, warnings),
            errors=tuple(dict.fromkeys(errors)),
            warnings=tuple(warnings),
            data=data,
        )

    def for_cluster(self, server: str) -> "Settings":
        """Which kinds are excluded can depend on the cluster."""
        if server == IN_CLUSTER_SERVER:
            return self
        if server not in self._by_server:
            self._by_server[server] = Settings.parse(self.data, server)
        return self._by_server[server]

    @property
    def has_own_cluster(self) -> bool:
        return self.data.get("cluster.inClusterEnabled", "").strip() != "false"

    def excludes(self, kind: GroupKind) -> bool:
        if any(rule.covers(kind) for rule in self.exclusions):
            return True
        return bool(self.inclusions) and not any(rule.covers(kind) for rule in self.inclusions)


def _any_matches(patterns: tuple[str, ...], text: str) -> bool:
    return not patterns or any(globs.matches(pattern, text) for pattern in patterns)


def _tracking_method(text: str) -> str:
    if text.strip() not in ("annotation", "label", "annotation+label"):
        raise InvalidSpec(f"{text!r} is none of annotation, label and annotation+label")
    return text.strip()


def _size(text: str) -> int:
    if not (size := _SIZE.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a size such as 128Mi")
    return int(size[1]) * _SIZE_UNITS[size[2]]


def _kinds_in_key(key: str) -> GroupKind:
    """From `resource.customizations.WHAT.apps_Deployment`."""
    name = key.split(".", 3)[3]
    return GroupKind("*", "*") if name == "all" else GroupKind(*name.rpartition("_")[::2])


def _ignore_rules(key: str, value: Any) -> Iterator[IgnoreRule]:
    yield IgnoreRule.parse(Fields(value, key), *_kinds_in_key(key))


def _combined(key: str, value: Any) -> Iterator[tuple[GroupKind, Fields]]:
    """The older form: one map from `group/Kind` to all of that kind's customizations."""
    fields = Fields(value, key)
    for name in fields.raw:
        yield GroupKind(*name.rpartition("/")[::2]), fields.child(name)


def _combined_ignore_rules(key: str, value: Any) -> Iterator[IgnoreRule]:
    for kinds, entry in _combined(key, value):
        if text := entry.text("ignoreDifferences"):
            where = f"{entry.path}.ignoreDifferences"
            yield IgnoreRule.parse(Fields(read_value(text, where), where), *kinds)


def _combined_health_scripts(key: str, value: Any) -> Iterator[HealthScript]:
    for kinds, entry in _combined(key, value):
        if text := entry.text("health.lua"):
            yield HealthScript(f"{entry.path}.health.lua", kinds, text)


def _kind_filters(server: str, key: str, value: Any) -> Iterator[KindFilter]:
    for entry in Fields({key: value}, SETTINGS_NAME).children(key):
        if _any_matches(entry.texts("clusters"), server):
            yield KindFilter(entry.texts("apiGroups"), entry.texts("kinds"))


def listed_namespaces(parameters: dict[str, str], key: str = "application.namespaces") -> tuple[str, ...]:
    """The patterns for the other namespaces whose Applications are served, from argocd-cmd-params-cm."""
    return tuple(filter(None, map(str.strip, parameters.get(key, "").split(","))))
