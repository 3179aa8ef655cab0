"""From a password to a token, and from a token to a caller."""

import logging
import time
import uuid
from dataclasses import dataclass

from tiphys.controller.controller import Controller
from tiphys.host.concurrency import background
from tiphys.model.objects import Json
from tiphys.model.settings import RBAC_NAME
from tiphys.model.times import parse_duration
from tiphys.service.accounts import tokens
from tiphys.service.accounts.first_start import FirstStart
from tiphys.service.accounts.identity import ANONYMOUS, Identity, account_token, own_identity, provided_identity
from tiphys.service.accounts.local import LOGIN, Account, is_true
from tiphys.service.accounts.passwords import is_password
from tiphys.service.accounts.policy import Policy
from tiphys.service.accounts.revocations import is_revoked
from tiphys.service.accounts.sign_on import SignOn
from tiphys.service.accounts.store import Store
from tiphys.service.accounts.throttle import Throttle
from tiphys.service.errors import Unauthenticated

log = logging.getLogger(__name__)

_SESSION_SECONDS = 24 * 3600
_SEPARATE_RESOURCE_RIGHTS = "server.rbac.disableApplicationFineGrainedRBACInheritance"


class Gate:
    """One for the server."""

    def __init__(self, controller: Controller) -> None:
        self._installation = controller.installation
        self.store = Store(controller.world.client, self._installation)
        self.sign_on = SignOn(self.store)
        self._throttle = Throttle()
        self._policy = Policy({}, self._installation.project)

    async def run(self) -> None:
        """Until cancelled."""
        async with background(self.sign_on.run()):
            await FirstStart(self.store).run()

    @property
    def policy(self) -> Policy:
        if self._policy.data is not self._installation.policy:
            self._policy = Policy(self._installation.policy, self._installation.project)
            if lines := ", ".join(self._policy.unreadable):
                log.warning("only admin has any rights until these lines of %s parse: %s", RBAC_NAME, lines)
        return self._policy

    async def caller_for(self, token: str) -> "User":
        """Raises Unauthenticated. It is quick, since every call asks, and each open stream asks again and again."""
        await self.store.current()
        if not token:
            if is_true(self.store.settings.get("users.anonymous.enabled", "")):
                return User(ANONYMOUS, self)
            raise Unauthenticated("no session information")
        identity = await self._identify(token)
        if identity.session and is_revoked(self._installation.revocations, identity.session):
            raise tokens.invalid("the token was revoked; log in again")
        return User(identity, self)

    async def log_in(self, name: str, password: str, peer: str) -> str:
        await self.store.current()
        account = await self.account_with(name, password, peer)
        if not account:
            log.info("a login from %s failed", peer)  # without the name, where people type passwords by mistake
            raise Unauthenticated("Invalid username or password")
        if not account.is_enabled:
            raise Unauthenticated(f"the account {name} is disabled")
        if LOGIN not in account.capabilities:
            raise Unauthenticated(f"the account {name} does not have the {LOGIN} capability")
        return account_token(self.store, account, LOGIN, str(uuid.uuid4()), int(time.time()), self._session_seconds())

    async def account_with(self, name: str, password: str, peer: str) -> Account | None:
        """None alike for an unknown name and a wrong password. Raises TooMany."""
        account = self.store.account(name)
        hashed = account.password_hash if account else ""
        return account if await self._throttle.attempt(name, peer, lambda: is_password(password, hashed)) else None

    async def issue_project_token(self, project: str, role: str, token_id: str, issued_at: int, seconds: int) -> str:
        """With 0 seconds it never expires. It is valid while the project lists it."""
        await self.store.current()
        return tokens.issue(self.store.signing_key, f"proj:{project}:{role}", token_id, issued_at, seconds)

    def note_project(self, body: Json) -> None:
        """Take in the reply to a write of ours."""
        self._installation.note_project(body)

    def sso_settings(self) -> Json | None:
        """The `oidcConfig` that clients are told, which has no secret."""
        return self.sign_on.provider.config.public if self.sign_on.provider else None

    async def _identify(self, token: str) -> Identity:
        issuer = tokens.peek(token).issuer
        if issuer == tokens.ISSUER:
            return own_identity(self.store, token)
        provider = await self.sign_on.current()
        if not provider or issuer != provider.config.issuer:
            raise tokens.invalid("the token is from an unknown issuer")
        return provided_identity(self.store, token, await provider.verify(token), self.policy.scopes)

    def _session_seconds(self) -> int:
        try:
            seconds = parse_duration(self.store.settings.get("users.session.duration") or str(_SESSION_SECONDS))
        except ValueError as error:
            log.warning("sessions last a day, since users.session.duration cannot be read: %s", error)
            return _SESSION_SECONDS
        return max(1, int(seconds)) if seconds else 0


@dataclass(frozen=True)
class User:
    """The Caller that the gate gives."""

    identity: Identity
    gate: Gate

    @property
    def name(self) -> str:
        return self.identity.name

    def may(self, resource: str, action: str, subject: str) -> bool:
        policy, who = self.gate.policy, self.identity.principal
        if policy.allows(who, resource, action, subject):
            return True
        is_on_a_part = resource == "applications" and action.startswith(("update/", "delete/"))
        is_inherited = is_on_a_part and self.gate.store.settings.get(_SEPARATE_RESOURCE_RIGHTS) == "false"
        return is_inherited and policy.allows(who, resource, action.partition("/")[0], subject)
