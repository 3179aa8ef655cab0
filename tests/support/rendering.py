"""Rendering a real repository, with no cluster."""

import asyncio
import time

from tiphys.model import limits
from tiphys.model.fields import Fields
from tiphys.model.source import Source
from tiphys.sources.job import Capabilities, Request
from tiphys.sources.render import Sources

CLUSTER = Capabilities("1.31.4", ("v1", "example.test/v1", "example.test/v1/Widget"))


class Renderer:
    def __init__(self, repo, cache):
        self.repo, self.commit = repo, None
        self._sources, self._loop = Sources(cache), asyncio.new_event_loop()

    def __call__(self, most_bytes=limits.MANIFEST_BYTES, cluster=CLUSTER, options="", **source):
        parsed = Source.parse(Fields({"repoURL": self.repo.url, "path": "app", **source}, "spec.source"))

        async def render():
            snapshot = await self._sources.repository(parsed.url).resolve(parsed.revision, time.monotonic())
            self.commit = snapshot.commit
            return await self._sources.render(
                Request("shop", "default", "prod", parsed, most_bytes, options), snapshot, cluster
            )

        return self._loop.run_until_complete(render())

    def bodies(self, **source):
        return {manifest.body["metadata"]["name"]: manifest.body for manifest in self(**source).manifests}

    def close(self):
        self._loop.close()
