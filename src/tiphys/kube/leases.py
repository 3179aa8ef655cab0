"""The Lease of a replica. docs/production.md describes it."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

from tiphys.host.identity import Process
from tiphys.kube.client import MERGE_PATCH, Client
from tiphys.kube.discovery import Served
from tiphys.model.objects import ApiKind, Json, annotations_of
from tiphys.model.packed import pack, unpack

LEASES = Served(ApiKind("coordination.k8s.io", "v1", "Lease"), "leases", True)
REPLICA_LABEL = "tiphys.io/replica"
LEASE_SECONDS = 14
_PROCESS, _MEMBERS, _NEWS = "tiphys.io/process", "tiphys.io/members", "tiphys.io/news"


class News(NamedTuple):
    """Of repositories that have changed: how many times in all, and which were the latest."""

    total: int = 0
    latest: tuple[str, ...] = ()


class Lease(NamedTuple):
    name: str
    version: str
    process: Process | None
    members: tuple[str, ...]
    news: News

    @classmethod
    def parse(cls, body: Json) -> "Lease":
        annotations, metadata = annotations_of(body), body["metadata"]
        try:
            table, pid, started, pod = unpack(annotations.get(_PROCESS, ""))
            process = Process(str(table), int(pid), str(started), str(pod))
        except (ValueError, TypeError):
            process = None
        total, *latest = annotations.get(_NEWS, "").split() or ["0"]
        news = News(int(total) if total.isdecimal() else 0, tuple(latest))
        members = tuple(annotations.get(_MEMBERS, "").split())
        return cls(metadata["name"], metadata["resourceVersion"], process, members, news)


class Leases(NamedTuple):
    client: Client
    namespace: str

    async def create(self, name: str, process: Process, members: tuple[str, ...]) -> None:
        annotations = {_PROCESS: pack(list(process)).decode(), _MEMBERS: " ".join(members)}
        metadata = {"name": name, "labels": {REPLICA_LABEL: "true"}, "annotations": annotations}
        spec = {"holderIdentity": name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": _now()}
        await self.client.request("POST", LEASES.path(self.namespace), {"metadata": metadata, "spec": spec})

    async def renew(self, name: str, members: tuple[str, ...], news: News) -> None:
        """Raises NotFound if another replica has taken it for dead."""
        annotations = {_MEMBERS: " ".join(members), _NEWS: " ".join((str(news.total), *news.latest))}
        patch = {"metadata": {"annotations": annotations}, "spec": {"renewTime": _now()}}
        await self.client.request("PATCH", LEASES.path(self.namespace, name), patch, media=MERGE_PATCH)

    async def delete(self, name: str, version: str = "") -> None:
        options = {"preconditions": {"resourceVersion": version}} if version else {}
        await self.client.request("DELETE", LEASES.path(self.namespace, name), options)


def _now() -> str:
    return datetime.fromtimestamp(time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
