"""An OpenID Connect provider: its addresses, its keys and its tokens."""

import asyncio
import base64
import contextlib
import math
import time
from urllib.parse import quote_plus

from tiphys.model.objects import Json, maps_at
from tiphys.service.accounts import tokens
from tiphys.service.accounts.oidc_config import OidcConfig
from tiphys.service.accounts.oidc_requests import ask, checked_url
from tiphys.service.errors import TooMany, Unauthenticated

# Anyone can send a token that names an unknown key, so that may cost the provider a request only this often.
_PAUSE_SECONDS = 2
_KEY_SECONDS = 600
_MOST_EXCHANGES = 32


class Provider:
    def __init__(self, config: OidcConfig) -> None:
        self.config = config
        self._description: Json = {}
        self._keys: list[tuple[str, object]] = []
        self._asked_at = -math.inf
        self._problem = ""
        self._asking = asyncio.Lock()
        self._exchanges = asyncio.Semaphore(_MOST_EXCHANGES)

    async def address_of(self, endpoint: str) -> str:
        if not self._description:
            await self._refresh()
        return checked_url(self.config, self._description.get(endpoint))

    async def drop_withdrawn_keys(self) -> None:
        """While the provider is down, the keys that we have stay in use."""
        if self._keys:
            with contextlib.suppress(Unauthenticated):
                await self._refresh(_KEY_SECONDS)

    async def verify(self, token: str, pause: float = _PAUSE_SECONDS) -> Json:
        key_id = tokens.peek(token).key_id
        try:
            claims = tokens.verify_provided(token, self._keys_named(key_id))
        except tokens.WrongSignature:
            await self._refresh(pause)
            claims = tokens.verify_provided(token, self._keys_named(key_id))
        if claims.get("iss") != self.config.issuer or not claims.get("sub") or "exp" not in claims:
            raise tokens.invalid("the token lacks the right issuer, a subject or an expiry")
        if not self._is_for_us(claims.get("aud")):
            raise tokens.invalid("the token is for another audience")
        return claims

    async def redeem(self, code: str, verifier: str, redirect_uri: str) -> tuple[str, Json]:
        """The ID token for an authorization code, and its claims."""
        if self._exchanges.locked():
            raise TooMany("too many logins are under way; try again")
        async with self._exchanges:
            url = await self.address_of("token_endpoint")
            form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
            fields, authorization = self._credentials()
            reply = await ask(self.config, url, form | {"redirect_uri": redirect_uri} | fields, authorization)
            token = str(reply.get("id_token"))
            return token, await self.verify(token, pause=0)

    def _credentials(self) -> tuple[dict[str, str], str]:
        """As form fields, or as a header."""
        name, secret = self.config.client_id, self.config.client_secret
        methods = self._description.get("token_endpoint_auth_methods_supported")
        if not secret or (isinstance(methods, list) and "client_secret_basic" not in methods):
            return {"client_id": name} | ({"client_secret": secret} if secret else {}), ""
        return {}, "Basic " + base64.b64encode(f"{quote_plus(name)}:{quote_plus(secret)}".encode()).decode()

    def _is_for_us(self, audience: object) -> bool:
        if not audience:
            return self.config.allows_no_audience
        listed = audience if isinstance(audience, list) else [audience]
        return not self.config.audiences.isdisjoint(map(str, listed))

    def _keys_named(self, key_id: str) -> list[object]:
        return [key for name, key in self._keys if not key_id or name in (key_id, "")]

    async def _refresh(self, pause: float = _PAUSE_SECONDS) -> None:
        async with self._asking:
            if time.monotonic() - self._asked_at >= pause:
                try:
                    await self._fetch()
                    self._problem = ""
                except Unauthenticated as error:
                    self._problem = str(error)
                finally:
                    self._asked_at = time.monotonic()
        if self._problem:
            raise Unauthenticated(self._problem)

    async def _fetch(self) -> None:
        description = await ask(self.config, f"{self.config.issuer.rstrip('/')}/.well-known/openid-configuration")
        if description.get("issuer") != self.config.issuer:
            raise Unauthenticated("the identity provider names another issuer than oidc.config does")
        published = maps_at(await ask(self.config, str(description.get("jwks_uri"))), "keys")
        self._keys = [(str(entry.get("kid", "")), key) for entry in published if (key := tokens.public_key(entry))]
        self._description = description
