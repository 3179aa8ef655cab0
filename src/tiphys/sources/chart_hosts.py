"""Where packaged charts come from: an HTTP repository or an OCI registry. Calls block."""

import hashlib
import re
from dataclasses import replace
from typing import Any, Protocol
from urllib.parse import quote, urlencode, urljoin

from tiphys.model import limits
from tiphys.model.documents import decode, read_value
from tiphys.model.errors import InvalidSpec, RenderError
from tiphys.model.logins import Login
from tiphys.model.masking import mask_text
from tiphys.model.objects import dig, maps_at
from tiphys.model.packed import unpack
from tiphys.sources.web import Reply, Site

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CHART_LAYERS = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip")
_MOST_TAG_PAGES = 200


class ChartHost(Protocol):
    needs_listing: bool  # to download even an exact version

    def versions(self) -> list[str]: ...

    def archive(self, version: str) -> bytes: ...


def chart_host(url: str, chart: str, login: Login) -> ChartHost:
    if url.startswith(("http://", "https://")):
        return _Index(url, chart, login)
    if "://" in url.removeprefix("oci://") or not re.fullmatch(r"[\w./-]+", chart) or ".." in chart:
        raise InvalidSpec(
            f"{mask_text(url)} with the chart {chart!r} is neither a chart repository nor an OCI registry"
        )
    return _Registry(url.removeprefix("oci://").rstrip("/"), chart, login)


class _Index:
    needs_listing = True

    def __init__(self, url: str, chart: str, login: Login) -> None:
        self._site, self._chart = Site(url, login), chart
        self._address = f"{url.rstrip('/')}/index.yaml"
        self._downloads: dict[str, str] = {}
        self._unless: dict[str, str] = {}

    def versions(self) -> list[str]:
        site = self._site
        reply = site.checked(
            self._address, site.get(self._address, limits.INDEX_BYTES, site.authorization, self._unless)
        )
        if reply.status != 304:
            entries = [entry for entry in self._entries(decode(reply.body)) if entry.get("urls")]
            self._downloads = {
                str(entry.get("version")): urljoin(self._address, str(entry["urls"][0])) for entry in entries
            }
            self._unless = {"If-None-Match": tag} if (tag := reply.headers.get("ETag")) else {}
        return list(self._downloads)

    def archive(self, version: str) -> bytes:
        return self._site.download(self._downloads[version], limits.CHART_BYTES)

    def _entries(self, index: str) -> list[dict[str, Any]]:
        """A public index can have tens of megabytes. In Helm's own layout, one chart's part can be cut out."""
        section = re.search(rf"^  {re.escape(self._chart)}:\n(?:(?:  - |    ).*\n|\n)+", index, re.MULTILINE)
        if section and not re.search(r"(: |- )\*\w", section[0]):
            index = f"entries:\n{section[0]}"
        found = dig(read_value(index, mask_text(self._address)), "entries")
        if not isinstance(found, dict):
            raise self._site.failure(self._address, "it is not the index of a chart repository")
        return maps_at(found, self._chart)


class _Registry:
    needs_listing = False

    def __init__(self, location: str, chart: str, login: Login) -> None:
        host, _, name = f"{location}/{chart}".partition("/")
        host = "registry-1.docker.io" if host == "docker.io" else host
        self._root = f"{'http' if login.plain_http else 'https'}://{host}/v2/{name}"
        self._site = Site(self._root, login)
        self._authorization = ""

    def versions(self) -> list[str]:
        tags: list[str] = []
        url = f"{self._root}/tags/list"
        for _ in range(_MOST_TAG_PAGES):
            reply = self._site.checked(url, self._get(url, limits.INDEX_BYTES))
            tags += map(str, dig(self._json(url, reply), "tags") or [])
            if not (following := re.search(r'<([^>]+)>;\s*rel="?next', reply.headers.get("Link", ""))):
                break
            url = urljoin(url, following[1])
        return [tag.replace("_", "+") for tag in tags]  # a tag cannot hold a +

    def archive(self, version: str) -> bytes:
        url = f"{self._root}/manifests/{quote(version.replace('+', '_'), safe=':')}"
        reply = self._get(url, limits.MIB)
        if reply.status == 404:
            raise RenderError(f"{self._root.replace('/v2/', '/', 1)} has no version {version!r}")
        layers = maps_at(self._json(url, self._site.checked(url, reply)), "layers")
        digest = next((str(layer.get("digest")) for layer in layers if layer.get("mediaType") in _CHART_LAYERS), None)
        if not digest:
            raise RenderError(f"{url} is not a Helm chart")
        url = f"{self._root}/blobs/{quote(digest, safe=':')}"
        archive = self._site.checked(url, self._get(url, limits.CHART_BYTES)).body
        if digest != f"sha256:{hashlib.sha256(archive).hexdigest()}":
            raise self._site.failure(url, "its content does not match its digest")
        return archive

    def _get(self, url: str, most_bytes: int) -> Reply:
        reply = self._site.get(url, most_bytes, self._authorization, {"Accept": f"{_MANIFEST}, */*"})
        if reply.status != 401:
            return reply
        self._authorization = self._answer(reply.headers.get("WWW-Authenticate", ""))
        return self._site.get(url, most_bytes, self._authorization, {"Accept": f"{_MANIFEST}, */*"})

    def _answer(self, challenge: str) -> str:
        """A registry names the service that trades its login for a token."""
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or "realm" not in fields or self._site.login.bearer_token:
            return self._site.authorization
        realm = fields.pop("realm")
        if self._root.startswith("https:") and not realm.startswith("https:"):
            raise self._site.failure(realm, "the registry's token service does not use TLS")
        query = urlencode({name: fields[name] for name in ("service", "scope") if name in fields})
        body = replace(self._site, url=realm).download(f"{realm}{'&' if '?' in realm else '?'}{query}", limits.MIB)
        granted = self._json(realm, body)
        return f"Bearer {dig(granted, 'token') or dig(granted, 'access_token')}"

    def _json(self, url: str, reply: Reply | bytes) -> Any:
        try:
            return unpack(reply if isinstance(reply, bytes) else reply.body)
        except ValueError:
            raise self._site.failure(url, "the reply is not JSON") from None
