"""Where accounts are kept. What we write holds at once, without waiting for the watch."""

import asyncio
import base64
from collections.abc import Callable, Mapping

from tiphys.controller.installation import REVOCATIONS_NAME, Installation, secret_data
from tiphys.kube.client import Client
from tiphys.kube.discovery import CONFIG_MAPS, SECRETS, Served
from tiphys.kube.errors import AlreadyExists, ApiError, Conflict
from tiphys.kube.writes import MANAGER
from tiphys.model.objects import Json
from tiphys.model.settings import SECRET_NAME
from tiphys.service.accounts.local import SIGNING_KEY, Account, find_account
from tiphys.service.errors import Unauthenticated, WrongState

_ATTEMPTS = 10


class Store:
    def __init__(self, client: Client, installation: Installation) -> None:
        self.installation = installation
        self._client, self._namespace = client, installation.api.namespace
        self._writing = asyncio.Lock()

    async def current(self) -> None:
        try:
            await self.installation.accounts_current()
        except ApiError:
            raise Unauthenticated("the server may not read its accounts; see its /readyz") from None

    @property
    def settings(self) -> Mapping[str, str]:
        return self.installation.settings.data

    @property
    def signing_key(self) -> bytes:
        if key := self.installation.secret.get(SIGNING_KEY):
            return key
        raise Unauthenticated(f"{SECRET_NAME} has no {SIGNING_KEY} yet")

    def account(self, name: str) -> Account | None:
        return find_account(name, self.settings, self.installation.secret)

    async def edit_secret(
        self, decide: Callable[[dict[str, bytes]], Mapping[str, bytes]], name: str = SECRET_NAME
    ) -> Json:
        """`decide` gives the entries to set. It is asked again whenever someone else has written in between."""

        def edited(body: Json) -> Json:
            entries = decide(secret_data(body))
            return (body.get("data") or {}) | {key: base64.b64encode(value).decode() for key, value in entries.items()}

        written = await self._edit(SECRETS, "Secret", name, edited)
        if name == SECRET_NAME:
            self.installation.note_secret(written)
        return written

    async def edit_revocations(self, decide: Callable[[dict[str, str]], dict[str, str]]) -> Json:
        written = await self._edit(
            CONFIG_MAPS, "ConfigMap", REVOCATIONS_NAME, lambda body: decide(body.get("data") or {})
        )
        self.installation.note_revocations(written)
        return written

    async def _edit(self, served: Served, kind: str, name: str, decide: Callable[[Json], Json]) -> Json:
        metadata = {"name": name, "namespace": self._namespace, "labels": {"app.kubernetes.io/part-of": "argocd"}}
        async with self._writing:
            for _ in range(_ATTEMPTS):
                found = await self._client.find(served.path(self._namespace, name))
                body = found or {"apiVersion": "v1", "kind": kind, "metadata": metadata}
                data = decide(body)
                if found and data == found.get("data"):
                    return found
                method, path = "PUT" if found else "POST", served.path(self._namespace, name if found else "")
                try:
                    reply = await self._client.request(
                        method, path, body | {"data": data}, query={"fieldManager": MANAGER}
                    )
                except (Conflict, AlreadyExists):
                    continue
                return reply.body
        raise WrongState(f"the {kind} {name} keeps changing; try again")
