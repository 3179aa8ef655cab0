"""A browser's round trip to the identity provider. A signed cookie holds its state, so any replica can finish it."""

import base64
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from tiphys.model.documents import read_value
from tiphys.model.errors import TiphysError
from tiphys.model.packed import pack
from tiphys.service.accounts import tokens
from tiphys.service.accounts.gate import Gate
from tiphys.service.accounts.oidc_requests import error_code
from tiphys.service.accounts.provider import Provider
from tiphys.service.errors import Unauthenticated, WrongState

TRIP_SECONDS = 600

# Browsers read a backslash as a slash, and skip blanks, so neither may come before a second slash.
_OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]{0,2000}")


class Redirect(NamedTuple):
    location: str
    cookie: str


async def begin(gate: Gate, origin: str, return_url: str) -> Redirect:
    """`origin` is how the browser reached us."""
    provider = await _provider(gate)
    config, base = provider.config, own_address(gate.store.settings, origin)
    trip = {name: secrets.token_urlsafe(32) for name in ("state", "nonce", "verifier")}
    trip |= {"back": own_page(return_url, base), "callback": f"{base}/auth/callback"}
    challenge = base64.urlsafe_b64encode(hashlib.sha256(trip["verifier"].encode()).digest()).rstrip(b"=")
    query = {
        "response_type": "code",
        "client_id": config.client_id,
        "redirect_uri": trip["callback"],
        "scope": " ".join(config.scopes),
        "state": trip["state"],
        "nonce": trip["nonce"],
        "code_challenge": challenge,
        "code_challenge_method": "S256",
        "claims": config.claims and pack({"id_token": config.claims}),
        "domain_hint": config.domain_hint,
    }
    address = await provider.address_of("authorization_endpoint")
    location = address + ("&" if "?" in address else "?") + urlencode([pair for pair in query.items() if pair[1]])
    return Redirect(location, tokens.sign(trip | {"exp": int(time.time()) + TRIP_SECONDS}, _trip_key(gate)))


async def finish(gate: Gate, cookie: str, state: str, code: str, error: str) -> Redirect:
    """Its cookie is the user's token."""
    provider = await _provider(gate)
    try:
        trip = tokens.verify_own(cookie, _trip_key(gate))
    except Unauthenticated:
        raise Unauthenticated("this login was not begun in this browser, or took too long; log in again") from None
    if not hmac.compare_digest(tokens.digest(state), tokens.digest(trip["state"])):
        raise Unauthenticated("this is the answer to another login; log in again")
    if error or not code:
        raise Unauthenticated(f"the identity provider refused the login: {error_code(error)}")
    token, claims = await provider.redeem(code, trip["verifier"], trip["callback"])
    if claims.get("nonce") != trip["nonce"]:
        raise tokens.invalid("the token is for another login")
    return Redirect(trip["back"], token)


def page_after_logout(gate: Gate, origin: str, token: str) -> str:
    """The provider's own logout, if `token` is its token and `logoutURL` is set."""
    provider = gate.sign_on.provider
    if not token or not provider or not provider.config.logout_url:
        return "/"
    base = quote(own_address(gate.store.settings, origin), safe=":/")
    return provider.config.logout_url.replace("{{token}}", token).replace("{{logoutRedirectURL}}", base)


def own_address(settings: Mapping[str, str], origin: str) -> str:
    more = read_value(settings.get("additionalUrls", ""), "additionalUrls")
    listed = (settings.get("url", ""), *(more if isinstance(more, list) else ()))
    known = [str(url).strip().rstrip("/") for url in listed if url] or [origin]
    return next((url for url in known if urlsplit(url).netloc == origin.partition("://")[2]), known[0])


def own_page(url: str, base: str) -> str:
    path = (url.removeprefix(base) or "/") if url.startswith(base) else url or "/"
    if not _OWN_PATH.fullmatch(path):
        raise TiphysError("return_url must be a page of this server")
    return url or "/"


def _trip_key(gate: Gate) -> bytes:
    """Another key than that of tokens, so that neither can pass for the other."""
    return tokens.digest("login cookie", gate.store.signing_key).encode()


async def _provider(gate: Gate) -> Provider:
    await gate.store.current()
    if provider := await gate.sign_on.current():
        return provider
    raise WrongState("single sign-on is not set up; see oidc.config in argocd-cm, and the server's log")
