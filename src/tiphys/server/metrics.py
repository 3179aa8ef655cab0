"""Prometheus metrics under Argo CD's names, so that dashboards and alerts go on working. Owns prometheus_client."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tiphys.controller.controller import Controller
from tiphys.host import tally
from tiphys.host.concurrency import in_thread
from tiphys.model.application import IN_CLUSTER_SERVER, Application
from tiphys.model.clusters import Clusters
from tiphys.model.finding import HEADLINE
from tiphys.model.objects import dig

MEDIA = "text/plain; version=0.0.4; charset=utf-8"

_Labels = dict[str, str]

_one_at_a_time = asyncio.Lock()  # a scrape needs no token, so many at once must not mean many threads


class _Snapshot(NamedTuple):
    namespace: str
    clusters: Clusters
    versions: dict[str, str]  # by server
    unavailable: set[str]
    apps: list[Application]
    syncs: dict[str, Mapping[tuple[str, bool], int]]
    git_requests: Mapping[tuple[str, str], int]
    reconciles: tally.Durations


async def render_metrics(controller: Controller) -> bytes:
    async with _one_at_a_time:
        families = _Families(_snapshot(controller))
        return await in_thread(lambda: generate_latest(families))


def _snapshot(controller: Controller) -> _Snapshot:
    """A copy, which a thread can read while the controller goes on."""
    return _Snapshot(
        controller.installation.api.namespace,
        controller.installation.clusters,
        {site.cluster.server: site.world.discovery.version for site in controller.sites.all()}
        | {IN_CLUSTER_SERVER: controller.world.discovery.version},
        {site.cluster.server for site in controller.sites.all() if site.outage},
        # Each replica tells of its own, so that a sum counts each app once.
        [app for app in controller.installation.all_apps() if not controller.replicas.leaves_to_others(app.name)],
        {name: dict(counts) for name, counts in tally.syncs.items()},
        dict(tally.git_requests),
        tally.Durations(list(tally.reconciles.counts), tally.reconciles.seconds),
    )


class _Families(Collector):
    def __init__(self, snapshot: _Snapshot) -> None:
        self._now = snapshot

    def collect(self) -> Iterator[Metric]:
        now = self._now
        clusters = {
            server: {"server": _without_login(server), "name": one.name, "k8s_version": now.versions[server]}
            for server, one in now.clusters.by_server.items()
            if server in now.versions
        }
        yield _family(
            "argocd_app_info", "gauge", "One for each application.", ((_info(now, app), 1) for app in now.apps)
        )
        yield _family("argocd_app_sync", "counter", "Syncs that have ended.", _syncs(now))
        yield _reconciles(now)
        yield _family("argocd_cluster_info", "gauge", "One for each cluster.", ((one, 1) for one in clusters.values()))
        connected = ((labels, int(server not in now.unavailable)) for server, labels in clusters.items())
        yield _family("argocd_cluster_connection_status", "gauge", "1 while the cluster answers.", connected)
        yield _family("argocd_git_request", "counter", "Requests to Git servers.", _git_requests(now))
        yield _family("tiphys_findings", "gauge", "Applications by their main finding.", _findings(now.apps))


def _family(name: str, kind: str, description: str, samples: Iterable[tuple[_Labels, int]]) -> Metric:
    family = Metric(name, description, kind)
    for labels, value in samples:
        family.add_sample(f"{name}_total" if kind == "counter" else name, labels, value)
    return family


def _identity(now: _Snapshot, app: Application) -> _Labels:
    server = _without_login(now.clusters.server_of(app))
    return {"namespace": app.key.namespace, "name": app.key.name, "project": app.project, "dest_server": server}


def _info(now: _Snapshot, app: Application) -> _Labels:
    sources = dig(app.body, "spec", "sources")
    source = sources[0] if sources and isinstance(sources, list) else dig(app.body, "spec", "source")
    automated = dig(app.body, "spec", "syncPolicy", "automated")
    is_automated = isinstance(automated, dict) and automated.get("enabled") is not False
    return _identity(now, app) | {
        "autosync_enabled": str(is_automated).lower(),
        "repo": _without_login(str(dig(source, "repoURL") or "")).lower().removesuffix(".git"),
        "dest_namespace": app.destination_namespace,
        "sync_status": app.text("status", "sync", "status") or "Unknown",
        "health_status": app.text("status", "health", "status") or "Unknown",
        "operation": "delete" if app.deleting_since else "sync" if app.operation else "",
    }


def _syncs(now: _Snapshot) -> Iterator[tuple[_Labels, int]]:
    for app in now.apps:
        for (phase, is_dry_run), count in now.syncs.get(app.name, {}).items():
            yield _identity(now, app) | {"phase": phase, "dry_run": str(is_dry_run).lower()}, count


def _reconciles(now: _Snapshot) -> Metric:
    family = HistogramMetricFamily(
        "argocd_app_reconcile", "Seconds that a reconcile took.", labels=["namespace", "dest_server"]
    )
    bounds = [*map(str, tally.BUCKET_SECONDS), "+Inf"]
    buckets = list(zip(bounds, itertools.accumulate(now.reconciles.counts), strict=True))
    family.add_metric([now.namespace, IN_CLUSTER_SERVER], buckets, now.reconciles.seconds)
    return family


def _git_requests(now: _Snapshot) -> list[tuple[_Labels, int]]:
    counts: Counter[tuple[str, str]] = Counter()
    for (url, kind), count in now.git_requests.items():
        counts[_without_login(url), kind] += count
    return [({"repo": url, "request_type": kind}, count) for (url, kind), count in counts.items()]


def _findings(apps: Sequence[Application]) -> list[tuple[_Labels, int]]:
    headlines = (row for app in apps for row in app.conditions if row.get("type") == HEADLINE)
    codes = Counter(str(row.get("message")).partition(": ")[0] for row in headlines)
    return [({"code": code}, count) for code, count in codes.items()]


def _without_login(url: str) -> str:
    """The query goes too, since it may hold a token."""
    scheme, separator, rest = url.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}" if separator else url
