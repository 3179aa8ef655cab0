"""Rendering a real repository, with no cluster."""

import asyncio
import base64
import time

from tiphys.model import limits
from tiphys.model.fields import Fields
from tiphys.model.logins import SECRET_TYPE, Logins, StoredRepository
from tiphys.model.source import SourceList
from tiphys.scripts.pool import Scripts
from tiphys.sources import renderer
from tiphys.sources.job import Capabilities, Request
from tiphys.sources.remotes import Remotes, Resolver
from tiphys.sources.workspace import Workspaces

CLUSTER = Capabilities("1.31.4", ("v1", "example.test/v1", "example.test/v1/Widget"))


def stored(url, kind="repository", **data):
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in {"url": url, **data}.items()}
    return StoredRepository.parse({"metadata": {"name": "login", "labels": {SECRET_TYPE: kind}}, "data": encoded})


class Renderer:
    def __init__(self, repo, cache):
        self.repo, self.commit, self.logins = repo, None, Logins()
        self._remotes, self._loop = Remotes(cache), asyncio.new_event_loop()
        self._renderer = renderer.Renderer(Workspaces(), Scripts())

    def __call__(self, most_bytes=limits.MANIFEST_BYTES, cluster=CLUSTER, options="", others=(), **source):
        """The render of the first source."""
        first = {"repoURL": self.repo.url, **({} if "chart" in source else {"path": "app"}), **source}
        sources = SourceList.parse(Fields({"sources": [first, *others]} if others else {"source": first}, "spec"))
        order = renderer.Order(Request("shop", "default", "prod", most_bytes, options), sources, (), cluster)

        async def render():
            resolver = Resolver(self._remotes, self.logins, "shop", "default", time.monotonic())
            resolved = await self._renderer.resolve(order, resolver)
            self.commit = resolved[0].snapshot.revision
            return (await self._renderer.render(order, resolved, resolver))[0]

        return self._loop.run_until_complete(render())

    def bodies(self, **source):
        return {manifest.body["metadata"]["name"]: manifest.body for manifest in self(**source).manifests}

    def close(self):
        self._loop.close()
