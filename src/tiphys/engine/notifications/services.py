"""The `service.*` keys: where messages go. Options hold secrets, so no error quotes one."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.objects import Json

SECRET_NAME = "argocd-notifications-secret"
SLACK, WEBHOOK, TEAMS = "slack", "webhook", "teams"

# For each type, the options that it needs, and those that it may have.
_OPTIONS = {
    SLACK: ("token", "apiURL username icon disableUnfurl insecureSkipVerify signingSecret channels"),
    WEBHOOK: ("url", "headers basicAuth insecureSkipVerify"),
    TEAMS: ("recipientUrls", "insecureSkipVerify"),
    "teams-workflows": ("recipientUrls", ""),
    "apprise": ("", "url recipientUrls"),
    "email": ("host from", "port username password html insecure_skip_verify"),
    "googlechat": ("webhooks", ""),
    "mattermost": ("apiURL token", "insecureSkipVerify"),
    "opsgenie": ("apiKeys", "apiUrl"),
    "pagerdutyv2": ("serviceKeys", ""),
    "pushover": ("token", ""),
    "rocketchat": ("serverUrl email password", ""),
    "telegram": ("token", ""),
    "webex": ("token", ""),
}
_BY_RECIPIENT = ("recipientUrls", "webhooks", "apiKeys", "serviceKeys")
_FLAGS = ("disableUnfurl", "insecureSkipVerify", "insecure_skip_verify", "html")
_REFERENCE = re.compile(r"\$([\w-]+)", re.ASCII)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True)
class Service:
    name: str
    type: str
    options: Json = field(repr=False)

    @classmethod
    def parse(cls, key: str, value: Any, secret: dict[str, str] | None) -> "Service":
        """With no `secret`, as for a user who may not read it, values are not checked."""
        kind, name = key.split(".")[1], key.split(".")[-1]
        if key.count(".") > 2:
            raise InvalidSpec(f"{key} must be service.TYPE or service.TYPE.NAME")
        if kind not in _OPTIONS:
            raise InvalidSpec(f"{key}: Tiphys has no service of the type {kind}; a webhook or apprise one may do")
        fields = Fields(value if secret is None else _with_secrets(value, secret, key), key)
        for option in _OPTIONS[kind][0].split():
            if not fields.raw.get(option):
                raise InvalidSpec(f"{key}.{option} is missing")
        _check_types(fields, kind)
        if secret is not None:
            _check_values(fields, kind)
        return cls(name, kind, fields.raw)

    @property
    def ignored(self) -> list[str]:
        known = " ".join(_OPTIONS[self.type]).split()
        return [option for option, value in self.options.items() if value and option not in known]

    def text(self, option: str) -> str:
        return str(self.options.get(option) or "")

    def entry_for(self, recipient: str) -> str:
        """The address or key of a recipient, for the types that list them."""
        return next((str(self.options[name].get(recipient) or "") for name in _BY_RECIPIENT if self.text(name)), "")

    def objection_to(self, recipient: str) -> str:
        if self.type == WEBHOOK or (self.type == "apprise" and self.text("url")):
            return ""
        if not recipient:
            return f"the service {self.name} needs a recipient"
        listing = next((name for name in _BY_RECIPIENT if self.text(name)), "")
        is_missing = listing and not self.entry_for(recipient)
        return f"{listing} of the service {self.name} has no entry {recipient}" if is_missing else ""


def _with_secrets(value: Any, secret: dict[str, str], path: str) -> Any:
    if isinstance(value, dict):
        return {name: _with_secrets(item, secret, f"{path}.{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [_with_secrets(item, secret, path) for item in value]
    if not isinstance(value, str):
        return value
    # In the middle of a word, a `$` is more likely part of a password or an address, and must not be quoted.
    for name in re.findall(r"(?:^|(?<=[ /=]))\$([\w-]+)", value, re.ASCII):
        if name not in secret:
            raise InvalidSpec(f"{path} refers to the key {name}, which {SECRET_NAME} does not have")
    return _REFERENCE.sub(lambda found: secret.get(found[1], found[0]).rstrip("\r\n"), value)


def _check_types(fields: Fields, kind: str) -> None:
    for option in " ".join(_OPTIONS[kind]).split():
        if option in (*_BY_RECIPIENT, "basicAuth"):
            fields.text_map(option)
        elif option in _FLAGS:
            fields.flag(option)
        elif option not in ("headers", "channels", "port"):
            fields.text(option)
    for header in fields.children("headers"):
        if not _HEADER_NAME.fullmatch(header.text("name")):
            raise InvalidSpec(f"{header.path}.name is not the name of a header")
        header.text("value")
    if kind == "apprise" and not fields.raw.get("url") and not fields.raw.get("recipientUrls"):
        raise InvalidSpec(f"{fields.path}.url is missing")


def _check_values(fields: Fields, kind: str) -> None:
    addresses = {name: fields.text(name) for name in ("url", "apiURL", "apiUrl", "serverUrl") if kind != "apprise"}
    if kind == TEAMS:
        addresses |= {f"recipientUrls.{name}": url for name, url in fields.text_map("recipientUrls").items()}
    for option, url in addresses.items():
        if url and not _is_web_address(url):
            raise InvalidSpec(f"{fields.path}.{option} is not an http or https address")
    values = [(f"{header.path}.value", header.text("value")) for header in fields.children("headers")]
    for path, value in (*values, (f"{fields.path}.token", fields.text("token"))):
        if not value.isprintable():
            raise InvalidSpec(f"{path} holds a line break or a control character")
    if not str(fields.raw.get("port") or 0).isdecimal():
        raise InvalidSpec(f"{fields.path}.port must be a whole number")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
