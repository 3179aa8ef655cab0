"""Where an Application's manifests come from."""

import re
from dataclasses import dataclass

from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.objects import Json

_KNOWN_FIELDS = ("repoURL", "path", "targetRevision", "name", "directory", "helm", "kustomize")
_URL = re.compile(r"(?:(?P<scheme>[a-zA-Z+]+)://)?(?:[^/]*@)?(?P<host>[^/:]*)(?::\d+(?=/))?[:/]*(?P<path>.*)")


@dataclass(frozen=True, slots=True)
class Source:
    url: str
    path: str
    revision: str
    raw: Json  # status repeats it, and each renderer reads its own section

    @classmethod
    def parse(cls, fields: Fields) -> "Source":
        fields.allow_only(_KNOWN_FIELDS)
        if not fields.text("repoURL"):
            raise InvalidSpec(f"{fields.path}.repoURL is required")
        if fields.has("plugin"):
            raise InvalidSpec(f"{fields.path}.plugin is not supported by Tiphys")
        if not fields.text("path"):
            raise InvalidSpec(f"{fields.path}.path is required; write . for the top of the repository")
        revision = fields.text("targetRevision").strip() or "HEAD"
        return cls(fields.text("repoURL").strip(), fields.text("path"), revision, fields.raw)


def repository_identity(url: str) -> str:
    """The same text for a repository's web, HTTPS and SSH addresses."""
    parts = _URL.match(url.strip().lower())
    assert parts, "every group of the pattern is optional"
    return f"{parts['host']}/{parts['path'].rstrip('/').removesuffix('.git')}"
